import pickle

import numpy as np
import pytest
from support import noise

import tensorzip as tz

torch = pytest.importorskip("torch")

NAMES = ["bool", "uint8", "int8", "int16", "uint16", "int32", "int64", "uint64", "float16", "bfloat16", "float32"]
NAMES += ["float64", "complex64", "complex128", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"]


def assert_same_tensor(found, expected):
    assert (type(found), found.dtype, found.shape) == (torch.Tensor, expected.dtype, expected.shape)
    found, expected = (torch.empty(t.numel(), dtype=t.dtype).copy_(t.detach().flatten()) for t in (found, expected))
    assert torch.equal(found.view(torch.uint8), expected.view(torch.uint8))


@pytest.mark.parametrize("name", NAMES)
def test_every_dtype(name):
    whole = torch.from_numpy(noise((6, 160)) & (1 if name == "bool" else 255)).view(getattr(torch, name))
    for tensor in (whole, whole.T, whole[1, 2], whole[:0], whole[0].expand(3, -1)):
        data = tz.compress(tensor)
        assert tz.decompress(data).dtype.name == name
        assert_same_tensor(tz.decompress(data, framework="torch"), tensor)
    assert_same_tensor(tz.inverse_sub_filter(tz.sub_filter(whole)), whole)


def test_parameters_and_lazy_views():
    numbers = torch.complex(torch.arange(9.0), torch.ones(9))
    for tensor in (torch.nn.Parameter(torch.ones(3)), torch.ones(3, requires_grad=True) * 2, numbers.conj()):
        assert_same_tensor(tz.CompressedTensor(tensor).decompress(), tensor)
    assert_same_tensor(tz.CompressedTensor(numbers.conj().imag).decompress(), -torch.ones(9))


def test_a_compressed_tensor_stays_torch():
    tensor = torch.arange(60.0).reshape(6, 10).bfloat16()
    stored = pickle.loads(pickle.dumps(tz.CompressedTensor(tensor)))
    assert stored.dtype == torch.bfloat16
    for index in [..., 2, (1, 3), (slice(1, 4), None), torch.tensor([3]), torch.tensor(3), tensor > 40]:
        assert_same_tensor(stored[index], tensor[index])
    assert_same_tensor(stored[::-1], tensor.flip(0))


def test_out_and_data_may_be_tensors():
    tensor, out = torch.arange(60.0).reshape(6, 10).bfloat16(), torch.empty(10, 6, dtype=torch.bfloat16).T
    assert tz.decompress(torch.frombuffer(bytearray(tz.compress(tensor)), dtype=torch.uint8), out=out) is out
    assert_same_tensor(out, tensor)


def test_what_torch_cannot_hold():
    swapped = tz.compress(np.arange(4, dtype=">f4"))
    assert_same_tensor(tz.decompress(swapped, framework="torch"), torch.arange(4.0))
    with pytest.raises(TypeError, match="framework"):
        tz.decompress(tz.compress(np.array(["text"])), framework="torch")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: torch.empty(3, device="meta"), "real device"),
        (lambda: torch.eye(3).to_sparse(), "to_dense"),
        (lambda: torch.eye(3).to_sparse_csr(), "to_dense"),
        (lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), "unbind"),
        (lambda: torch.quantize_per_tensor(torch.ones(3), 0.1, 0, torch.qint8), "int_repr"),
        (lambda: torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False])), "plain tensors"),
    ],
)
def test_tensors_that_would_lose_something(make, advice):
    with pytest.raises(TypeError, match=f"^tensor .*{advice}"):
        tz.compress(make())


def test_an_argument_can_still_be_resized():
    data = tz.compress(torch.ones(3))
    for call in (tz.compress, tz.sub_filter, lambda t: tz.compress([t, t]), lambda t: tz.decompress(data, out=t)):
        call(tensor := torch.zeros(3))
        assert tensor.resize_(1000).shape == (1000,)


def test_a_tensor_whose_storage_was_freed():
    (tensor := torch.ones(9)).untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="freed"):
        tz.compress(tensor)


def test_a_list_of_unlike_tensors_is_not_rounded():
    with pytest.raises(ValueError, match="would become"):
        tz.compress([torch.tensor([2**60 + 1]), torch.ones(1)])


def test_packed_float4():
    packed = torch.arange(32, dtype=torch.uint8).reshape(4, 8)
    found = tz.decompress(tz.compress(packed.view(torch.float4_e2m1fn_x2).T), framework="torch")
    assert found.dtype == torch.float4_e2m1fn_x2
    assert torch.equal(found.view(torch.uint8), packed.T)
