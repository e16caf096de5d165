import numpy as np
import pytest
from gpu_cases.weights import kinds
from support import assert_same, put_together, take_apart, weights

import tensorzip as tz
from tensorzip.backend.gpu import Place, stage
from tensorzip.codecs.entropy import rans, runs
from tensorzip.codecs.weights import planes
from tensorzip.tensor import decoding

KINDS = {name: rest for name, *rest in kinds(20_011)}
KINDS["skewed"] = np.random.default_rng(0).geometric(0.93, 20_011).astype("u1") * 37, 2, "planes"


def on_gpu(data, like):
    out = Place().empty(like.shape, like.dtype)
    tz.decompress(data, out=out.value, backend="cuda")
    return out.download()


def outcome(decode, *arguments):
    try:
        return decode(*arguments).tobytes()
    except tz.CorruptDataError as error:
        return str(error)


@pytest.mark.parametrize(
    ("dtype", "quality"), [("bfloat16", 0), ("bfloat16", 1), ("bfloat16", 2), ("f4", 1), ("f2", 1)]
)
def test_chunks_of_full_size_need_nothing_of_the_host(dtype, quality, thread_order, monkeypatch):
    tensor = weights(600_011, dtype)
    data = tz.compress(tensor, quality)
    monkeypatch.setattr(decoding, "decode_chunk", None)
    assert_same(on_gpu(data, tensor), tensor)


def test_several_rans_blocks(thread_order, monkeypatch):
    tensor = np.random.default_rng(0).geometric(0.93, 2 * rans.BLOCK_SYMBOLS + 13).astype("u1") * 37
    data = tz.compress(tensor, 2, codec="planes")
    assert take_apart(data)[1][0].encoded_data[planes.MODES_AT] == runs.RANS
    monkeypatch.setattr(decoding, "decode_chunk", None)
    assert_same(on_gpu(data, tensor), tensor)


@pytest.mark.parametrize("name", KINDS)
def test_forged_chunks_stay_inside_their_arrays_and_meet_the_cpus_verdict(name, thread_order, monkeypatch):
    tensor, quality, codec = KINDS[name]
    header, (chunk,) = take_apart(tz.compress(tensor, quality, codec=codec))
    on_gpu(put_together(header, [chunk]), tensor)  # The self-check needs a larger stage.
    random, refusals = np.random.default_rng(thread_order), 0
    for turn in range(20):
        forged = bytearray(chunk.encoded_data)
        at = [turn // 3 + 7 * thread_order, random.integers(len(forged)), len(forged) - 1 - random.integers(400)][
            turn % 3
        ]
        if turn % 10 == 9:
            del forged[at:]
        else:
            forged[at] ^= 1 << random.integers(8)
        data = put_together(header, [chunk._replace(encoded_data=bytes(forged))])
        monkeypatch.setattr(stage, "BYTES", len(data) - len(header.packed))  # So that the guard page comes next.
        monkeypatch.setattr(stage, "_free", {0: []})
        expected = outcome(tz.decompress, data)
        assert outcome(on_gpu, data, tensor) == expected
        refusals += isinstance(expected, str)
    assert 0 < refusals < 20


def test_damage_anywhere_is_noticed():
    tensor = weights(40_001, "bfloat16")
    data = tz.compress(tensor)
    start = len(take_apart(data)[0].packed)
    for at in [*range(start, start + 9), *range(start + 9, len(data), 1021), *range(len(data) - 9, len(data))]:
        damaged = bytearray(data)
        damaged[at] ^= 0x10
        with pytest.raises(tz.CorruptDataError):
            on_gpu(damaged, tensor)
