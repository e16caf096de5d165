"""The LUT, Huffman and pruning codecs: their bytes, their limits, and what they make of damage."""

import functools
import heapq

import numpy as np
import pytest
import reference_decoder
from support import assert_round_trip, assert_same, noise

import tensorzip as tz
from tensorzip.codecs import CompressionResult, HuffmanCompressor, LutCompressor, PruningCompressor
from tensorzip.codecs.tflm import huffman, lut, pruning

DTYPES = ["f4", "i1", "i2", "i4", "i8", "?", ">f4"]
SMALL = np.array([[5, -3, 5, 0], [7, 7, 1, 7]], "i1")
SKEWED = np.array([0, 0, -1, 0, 2, 5, 0, -1], "i1")


def fields(encoded, header, body):
    return CompressionResult(bytes.fromhex(encoded), bytes.fromhex(header).ljust(16, b"\0") + bytes.fromhex(body))


def few(shape, dtype, count):
    return noise(count, dtype)[np.random.default_rng(0).integers(0, count, shape)]


def assert_lossless(array, codec):
    assert_same(reference_decoder.decode(assert_round_trip(array, codec=codec)), array)


@pytest.mark.parametrize(
    ("codec", "array", "expected"),
    [
        (LutCompressor(2, 0), SMALL, fields("8951", "00010000010203", "fd0005010700")),
        (LutCompressor(3), SMALL, fields("619914", "0001000001f305", "fd00010507")),
        (LutCompressor(), SMALL, fields("619914", "0001000001f305", "fd00010507")),
        (HuffmanCompressor(), SKEWED, fields("26e80000", "010100000110", "00880088ff90010002880588")),
        (
            PruningCompressor(),
            np.array([0, 300, 0, 0, -2, 0, 0, 0, 0, 7], "i2"),
            fields("4840", "0201000001", "2c01feff0700"),
        ),
        (PruningCompressor([5, 7], 0), SMALL, fields("52", "0201000001", "fd0001 010507")),
        (PruningCompressor([7, 7], 0), SMALL, fields("f2", "0201000001", "05fd050001 0007")),
    ],
)
def test_known_bytes(codec, array, expected):
    assert codec.compress(array) == expected
    assert_lossless(array, codec)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_lut_and_pruning_are_lossless(dtype, axis):
    for bits in range(1, 8):
        assert_lossless(few((3, 67, 5), dtype, 1 << bits), LutCompressor(bits, axis))
    array = noise((3, 67, 5), dtype)
    array[noise(array.shape) < 200] = 0
    assert_lossless(array, PruningCompressor(axis=axis))


@pytest.mark.parametrize("axis", [0, 2])
def test_pruning_leaves_out_each_channels_zero_point(axis):
    points = np.array([-128, 0, 127], "i1")
    array = np.moveaxis(np.tile(points, (3, 11, 1)), 2, axis).copy()
    array[1, 2, 1] = 9
    result, out = PruningCompressor(points, axis).compress(array), np.empty_like(array)
    assert_lossless(array, PruningCompressor(points, axis))
    pruning.decode(result.encoded_data, result.ancillary_data[:17], out, axis, points.tolist())
    assert_same(out, array)


@pytest.mark.parametrize("codec", ["lut", "pruning"])
def test_every_zero_and_nan_is_kept(codec):
    array = np.array([0, 1 << 31, 0x7FC00000, 0x7F800001, 0xFFC00123, 0xFF800000, 1], "u4").view("f4")
    assert_lossless(array, codec)


def test_a_table_is_in_numpys_order():
    array = np.array([3, -np.nan, -np.inf, 0, -2.5, np.inf, -1], "f4")
    assert LutCompressor().compress(array).ancillary_data[16:] == array[np.argsort(array)].tobytes()


@pytest.mark.parametrize("codec", ["lut", "huffman", "pruning"])
@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (1100, 1000)])
def test_by_name_at_any_size(codec, shape):
    data = assert_round_trip(np.asarray(few(shape, "i1", 5)), codec=codec)
    assert 0 in shape or tz.info(data)["codec"] == codec


def test_the_caller_names_the_channels_of_an_older_lut():
    older, out = fields("619914", "00010000010305", "fd00010507"), np.empty_like(SMALL)
    lut.decode(older.encoded_data, older.ancillary_data, out)
    assert_same(out, SMALL)
    with pytest.raises(tz.CorruptDataError, match="tables should take 10 bytes, not 5"):
        lut.decode(older.encoded_data, older.ancillary_data, out, 0)


def test_wide_huffman_entries_decode_int8():
    wide = fields("26e80000", "010100000111", "00000088 00000088 ff000090 01000000 02000088 05000088")
    huffman.decode(wide.encoded_data, wide.ancillary_data, out := np.empty_like(SKEWED))
    assert_same(out, SKEWED)


def optimal_bits(counts):
    heap, total = sorted(counts), 0
    while len(heap) > 1:
        total += (merged := heapq.heappop(heap) + heapq.heappop(heap))
        heapq.heappush(heap, merged)
    return total


def read_codes(ancillary):
    """The symbol of each code, which is a string of bits."""
    size, codes = 32 if ancillary[5] & 1 else 16, {}
    entries, tables = np.frombuffer(ancillary[16:], f"<u{size // 8}").tolist(), [("", 0, (ancillary[5] >> 4) + 1)]
    for prefix, start, width in tables:
        for j in range(2**width):
            (is_leaf, count), value = divmod(entries[start + j] >> size - 5, 16), entries[start + j] % 2 ** (size - 5)
            if is_leaf:
                codes[prefix + f"{j:0{width}b}"[:count]] = value
            else:
                tables.append((prefix + f"{j:0{width}b}", start + j + value, count + 1))
    return codes


def fewest_entries(codes):
    branches = {code[:size] for code in codes for size in range(len(code))}

    @functools.cache
    def cost(top):
        below = [branch for branch in branches if branch.startswith(top)]
        return min(2**k + sum(cost(b) for b in below if len(b) == len(top) + k) for k in range(1, 16))

    return cost("")


@pytest.mark.parametrize(
    "array",
    [
        np.random.default_rng(0).normal(0, 20, 5000).astype("i1"),
        np.random.default_rng(0).laplace(0, 60, 5000).astype("i2"),
        np.arange(-9, 9, dtype="i1").repeat(2 ** np.arange(18)),
        np.arange(256).astype("i1"),
    ],
    ids=["normal", "int16", "deep", "flat"],
)
def test_huffman_has_the_shortest_code_and_the_smallest_tables_for_it(array):
    assert_lossless(array, "huffman")
    result = HuffmanCompressor().compress(array)
    codes = read_codes(result.ancillary_data)
    values, counts = np.unique(array.view(f"u{array.itemsize}"), return_counts=True)
    lengths = {symbol: len(code) for code, symbol in codes.items()}
    assert counts @ [lengths[value] for value in values] == optimal_bits(counts)
    assert len(result.ancillary_data) == 16 + 2 * array.itemsize * fewest_entries(codes)


def test_huffman_with_one_symbol_and_with_all():
    assert len(HuffmanCompressor().compress(np.full(999, -7, "i2")).encoded_data) == 4
    assert_lossless(np.full(999, -7, "i2"), "huffman")
    assert_round_trip(np.arange(1 << 16).astype("i2"), codec="huffman")


@pytest.mark.parametrize(
    ("codec", "array", "reason"),
    [
        (LutCompressor(2), SMALL, "the tensor has 5 distinct values, but 2-bit indices reach 4"),
        (LutCompressor(1, -1), SMALL[::-1].T, "channel 1 has 3 distinct values"),
        (LutCompressor(), np.arange(129), "129 distinct values"),
        (LutCompressor(4, 1), np.zeros((2, 2, 2), "i1"), "first or last axis"),
        (LutCompressor(4, 2), SMALL, "first or last axis"),
        (LutCompressor(4, -1), np.zeros((1,) * 16, "i1"), "no room for an axis"),
        (LutCompressor(), np.zeros(3, "f2"), "not float16"),
        (LutCompressor(), np.zeros(0, "i1"), "no elements"),
        (HuffmanCompressor(), np.zeros(3, "f4"), "int8, int16, not float32"),
        (PruningCompressor(3), np.zeros(3, "i2"), "only an int8 tensor"),
        (PruningCompressor(128), SMALL, "from -128 to 127"),
        (PruningCompressor([1, 2, 3], 0), SMALL, "3 zero points for 2 channels"),
    ],
)
def test_a_tensor_that_does_not_fit(codec, array, reason):
    with pytest.raises(tz.CompressionError, match=reason):
        codec.compress(array)


def test_bad_arguments():
    with pytest.raises(ValueError, match="index_bitwidth must be from 1 to 7"):
        LutCompressor(8)
    with pytest.raises(ValueError, match="need the axis"):
        PruningCompressor([1, 2])
    with pytest.raises(TypeError, match="zero_points must be integers"):
        PruningCompressor(0.5)
    with pytest.raises(ValueError, match="C-contiguous"):
        LutCompressor().decompress(LutCompressor().compress(SMALL), np.empty((4, 2), "i1").T)


MALFORMED = [
    (LutCompressor(), fields("619914", "0001000002f305", "fd00010507"), "versions 1 and 2"),
    (LutCompressor(), fields("ff9914", "0001000001f305", "fd00010507"), "past the end of its table"),
    (LutCompressor(), fields("6199", "0001000001f305", "fd00010507"), "indices should take 3 bytes"),
    (LutCompressor(), fields("", "0001000001f005", "fd00010507"), "0-bit"),
    (PruningCompressor(), fields("ff", "0201000001", "01"), "kept values should take 8 bytes"),
    (PruningCompressor(), fields("00", "0201000001", "0105"), "zero points should take 2 bytes"),
    (PruningCompressor(), CompressionResult(b"\0", b"\2\1"), "cut short"),
    (HuffmanCompressor(), fields("00000000", "0101000001", "00000000"), "past the end"),  # A link to itself.
    (HuffmanCompressor(), fields("00000000", "0101000001", "ff07ff07"), "outside the tables"),
]


@pytest.mark.parametrize(("codec", "result", "reason"), MALFORMED)
def test_malformed_data(codec, result, reason):
    with pytest.raises(tz.CorruptDataError, match=reason):
        codec.decompress(result, np.empty_like(SMALL))
