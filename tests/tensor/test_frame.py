"""Damaged, dishonest and tiny frames."""

import numpy as np
import pytest
from support import CODECS, assert_round_trip, assert_same, noise, put_together, take_apart, weights

import tensorzip as tz
from tensorzip.codecs.protocol import Chunk
from tensorzip.common import wire
from tensorzip.tensor import encoding
from tensorzip.tensor.frame import MAGIC, Header


@pytest.fixture(params=CODECS)
def data(request, monkeypatch):
    monkeypatch.setattr(encoding, "CHUNK_BYTES", 64)
    return tz.compress(weights((2, 30), "bfloat16"), 2, codec=request.param)


def test_any_flipped_bit_is_noticed(data):
    for bit in range(8 * len(data)):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(tz.CorruptDataError):
            tz.decompress(damaged, threads=1)


def test_any_cut_or_addition_is_noticed(data):
    for damaged in [*(data[:size] for size in range(len(data))), data + b"\0", data + data, b"\0" + data]:
        for read in (tz.decompress, tz.CompressedTensor.from_bytes):
            with pytest.raises(tz.CorruptDataError):
                read(damaged)


def test_chunks_that_changed_places_are_noticed():
    data = tz.compress(noise(2 << 20), codec="stored")
    start = len(put_together(take_apart(data)[0], []))
    middle = (start + len(data)) // 2
    with pytest.raises(tz.CorruptDataError, match="checksum"):
        tz.decompress(data[:start] + data[middle:] + data[start:middle])


def test_what_is_unknown_is_refused_by_name():
    data = tz.compress([1])
    with pytest.raises(tz.CorruptDataError, match="version 99"):
        tz.decompress(MAGIC + bytes([99]) + data[len(MAGIC) + 1 :])
    with pytest.raises(tz.CorruptDataError, match="codec number 999"):
        tz.decompress(put_together(take_apart(data)[0], [Chunk(999, b"", b"")]))


@pytest.mark.parametrize(
    "fields", [((4,), (0,)), ((4,), (5,)), ((4,), (4,), 1), ((4,), (4,), None, [1]), ((2**20,), (1,))], ids=str
)
def test_a_header_that_makes_no_sense(fields):
    shape, chunk_shape, *rest = fields
    draft = Header(np.dtype("u1"), shape, shape, *rest)
    draft.chunk_shape = chunk_shape  # The constructor would divide by it.
    header = Header(draft.dtype, shape, shape, packed=draft._pack())
    with pytest.raises(tz.CorruptDataError):
        tz.decompress(put_together(header, [Chunk(1, bytes(4), b"")]))


@pytest.mark.parametrize("shape", [(2**60,), (2**63, 2**63), (0, 2**63), (1,) * 65], ids=lambda shape: str(shape[:2]))
def test_a_claim_beyond_the_machine(shape):
    with pytest.raises(tz.LimitError):
        tz.decompress(put_together(Header(np.dtype("u1"), shape, (1,) * len(shape)), []))


def test_max_bytes():
    array = np.zeros(1000, "f4")
    data = tz.compress(array)
    assert_same(tz.decompress(data, max_bytes=4000), array)
    for read in (tz.decompress, tz.CompressedTensor.from_bytes):
        with pytest.raises(tz.LimitError, match=r"4,000 bytes.*max_bytes"):
            read(data, max_bytes=3999)


@pytest.mark.parametrize("dtype", ["u1", ">f8", "c16", "M8[ns]", "bfloat16", "float8_e4m3b11fnuz"])
@pytest.mark.parametrize("shape", [(), (0,), (3,), (200,), (2, 2, 2, 2)])
def test_a_frame_costs_at_most_48_bytes(dtype, shape):
    array = noise(shape, dtype)
    assert len(assert_round_trip(array)) <= array.nbytes + 48


def test_varints_hold_64_bits_and_no_more():
    numbers = [0, 127, 128, 2**32, 2**63, 2**64 - 1]
    reader = wire.Reader(wire.varints(*numbers, 2**64), "it")
    assert [reader.varint() for _ in numbers] == numbers
    with pytest.raises(tz.CorruptDataError, match="damaged"):
        reader.varint()
