import io
import pickle

import numpy as np
import pytest
from numba import cuda
from support import assert_same, noise, put_together, take_apart, weights

import tensorzip as tz
from tensorzip.backend.gpu import Gpu, Place, stage
from tensorzip.codecs.entropy import runs
from tensorzip.codecs.weights import on_gpu as weights_on_gpu
from tensorzip.codecs.weights.cuda import descriptor, huffman
from tensorzip.tensor import decoding, encoding


def on_gpu(data, like, **options):
    out = cuda.device_array_like(like)
    assert tz.decompress(data, out=out, **{"backend": "cuda", **options}) is out
    return out.copy_to_host()


def modes(data):
    payloads = [bytes(chunk.encoded_data) for chunk in take_apart(data)[1]]
    return {mode for payload in payloads for mode in payload[3 : 3 + payload[0]]}


def skewed(count):
    return np.random.default_rng(0).geometric(0.93, count).astype("u1") * 37


@pytest.mark.parametrize("dtype", ["f2", "f8", "c8"])
@pytest.mark.parametrize("quality", [1, 2])
def test_each_width_and_rotation(dtype, quality):
    tensor = weights(701, dtype)
    assert_same(on_gpu(tz.compress(tensor, quality, codec="planes"), tensor), tensor)


def test_the_self_check_meets_every_mode(monkeypatch):
    seen, decode = [], huffman.decode
    monkeypatch.setattr(huffman, "decode", lambda *given: (seen.append(given[2].copy_to_host()), decode(*given)))
    assert weights_on_gpu.JOB.agrees(Gpu(Place()))
    assert set(seen[0][:, descriptor.MODE]) == {0, 1, 2, 3}


def test_more_streams_than_a_block_has_threads(monkeypatch):
    monkeypatch.setattr(huffman, "_MAX_THREADS", 4)
    tensor = np.random.default_rng(0).geometric(0.5, 2003).astype("u1")
    data = tz.compress(tensor, codec="planes")
    assert modes(data) == {runs.HUFFMAN}
    assert_same(on_gpu(data, tensor), tensor)


def test_only_compressed_bytes_cross_the_bus(monkeypatch):
    tensor, sent, copy = weights(2309, "bfloat16"), [], Gpu.copy
    data = tz.compress(tensor)
    on_gpu(tz.compress(tensor[:9]), tensor[:9])  # The self-check comes first.
    monkeypatch.setattr(Gpu, "copy", lambda gpu, array, target: (sent.append(array.nbytes), copy(gpu, array, target)))
    monkeypatch.setattr(decoding, "decode_chunk", None)
    assert_same(on_gpu(data, tensor), tensor)
    assert len(data) - 50 < sum(sent) < len(data) + 100 < 0.8 * tensor.nbytes


def test_chunks_of_several_codecs_in_several_batches(monkeypatch):
    monkeypatch.setattr(stage, "ROWS", 3)
    monkeypatch.setattr(stage, "_free", {0: []})
    monkeypatch.setattr(encoding, "CHUNK_BYTES", 4004)
    tensor = weights(5002)
    header, parts = take_apart(tz.compress(tensor))
    parts[2] = take_apart(tz.compress(tensor, codec="zlib"))[1][2]
    data = put_together(header, parts)
    assert [chunk.codec for chunk in parts] == [4, 4, 2, 4, 4]
    assert_same(on_gpu(data, tensor), tensor)


@pytest.mark.parametrize(
    ("tensor", "options"),
    [
        (weights(99, ">f4"), {}),
        (weights(99), {"apply_sub_filter": True}),
        (noise((9, 11, 3)), {"codec": "zlib"}),
        (np.zeros((0, 3), "f4"), {}),
        (np.array(1.5), {}),
    ],
)
@pytest.mark.parametrize("backend", ["auto", "cpu", "cuda"])
def test_what_has_no_kernel_goes_by_way_of_the_host(tensor, options, backend):
    assert_same(on_gpu(tz.compress(tensor, **options), tensor, backend=backend), tensor)


def test_results_for_the_host(launches):
    tensor, before = weights((21, 33)), len(launches)
    data, out = tz.compress(tensor, codec="planes"), np.zeros((33, 21), "f4").T
    assert_same(tz.decompress(data, backend="cuda"), tensor)
    assert_same(tz.decompress(data, out=out, backend="cuda"), tensor)
    assert len(launches) > before


def test_a_compressed_tensor_goes_back_to_the_gpu(launches):
    tensor = weights((21, 33))
    stored = pickle.loads(pickle.dumps(tz.CompressedTensor(cuda.to_device(tensor), codec="planes", backend="cuda")))
    before = len(launches)
    assert_same(stored.decompress().copy_to_host(), tensor)
    assert len(launches) > before
    assert_same(stored[3:5].copy_to_host(), tensor[3:5])
    assert_same(np.asarray(stored, "f4"), tensor)


def test_an_archive_and_a_delta():
    base = {"w": weights(5001)}
    changed = {"w": np.where(np.arange(5001) == 7, 0, base["w"]), "new": weights(5001, seed=1)}
    tz.save(file := io.BytesIO(), {name: cuda.to_device(array) for name, array in changed.items()}, base=base)
    with tz.open(io.BytesIO(file.getvalue()), base=base, backend="cuda") as archive:
        for name, array in changed.items():
            assert_same(archive[name].decompress(out=cuda.device_array_like(array)).copy_to_host(), array)


def test_damage_is_noticed():
    data = bytearray(tz.compress(tensor := weights(701), codec="planes"))
    data[-99] ^= 1
    with pytest.raises(tz.CorruptDataError, match="checksum"):
        on_gpu(data, tensor)


@pytest.mark.parametrize("tensor", [skewed(1501), np.random.default_rng(0).geometric(0.5, 301).astype("u1")])
def test_forged_chunks_stay_inside_their_arrays_and_meet_the_same_verdict(tensor):
    """The simulator raises IndexError for any access past an end."""
    header, (chunk,) = take_apart(tz.compress(tensor, 2, codec="planes"))
    random, verdicts = np.random.default_rng(0), set()

    def is_refused(data, backend):
        try:
            on_gpu(data, tensor, backend=backend)
        except tz.CorruptDataError:
            return True
        return False

    for _ in range(6):
        forged = bytearray(chunk.encoded_data)
        forged[random.integers(len(forged))] ^= 1 << random.integers(8)
        data = put_together(header, [chunk._replace(encoded_data=bytes(forged))])
        verdicts.add(refused := is_refused(data, "cuda"))
        assert refused == is_refused(data, "cpu")
    assert True in verdicts


def test_a_wrong_out_is_named():
    data = tz.compress(weights((4, 6)))
    with pytest.raises(ValueError, match=r"out is float32 \(6, 4\)"):
        tz.decompress(data, out=cuda.device_array((6, 4), "f4"))
    with pytest.raises(ValueError, match="C-contiguous"):
        tz.decompress(data, out=cuda.device_array((6, 4), "f4").T)
