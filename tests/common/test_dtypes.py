import ml_dtypes
import numpy as np
import pytest
from support import CODECS, assert_round_trip, assert_same, noise, run_python

import tensorzip as tz
from tensorzip.common import dtypes

EXTENDED = [np.dtype(t) for t in vars(ml_dtypes).values() if isinstance(t, type) and issubclass(t, np.generic)]
PLAIN = [np.dtype(code) for code in [*"?bBhHiIlLqQefdgFDG", "M8[ns]", "M8", "m8[25s]", "S1", "S7", "U3", "V3", "V16"]]
RECORDS = [
    np.dtype([("é", "u1"), ("b", ">f8")]),
    np.dtype([("a", "u1"), ("b", "f8")], align=True),
    np.dtype([(("a title", "a"), "f2", (2, 3)), ("inner", [("b", ml_dtypes.bfloat16), ("s", "S3")])]),
    np.dtype({"names": ["late", "early"], "formats": ["u2", "u1"], "offsets": [4, 0], "itemsize": 9}),
]
SWAPPED = [dtype.newbyteorder(">") for dtype in [*PLAIN, np.dtype(ml_dtypes.bfloat16)] if dtype.byteorder != "|"]


@pytest.mark.parametrize("dtype", PLAIN + EXTENDED + RECORDS + SWAPPED, ids=str)
def test_every_bit_of_every_dtype(dtype):
    random = noise((7, 43), dtype)
    skewed = (random.view("u1") & random.view("u1") >> 3 & 0x87).view(dtype)
    for array in (random, skewed):
        for codec in CODECS:
            assert_round_trip(array, 2, codec=codec)
        assert_round_trip(array, 1, True)
        assert_same(tz.inverse_sub_filter(tz.sub_filter(array, 0), 0), array)


@pytest.mark.parametrize("dtype", RECORDS, ids=str)
def test_padding_of_strided_records_is_kept(dtype):
    array = noise(50, dtype)
    result = tz.decompress(tz.compress(array[::2]))
    assert result.dtype.isalignedstruct == dtype.isalignedstruct
    assert_same(result.view(f"V{dtype.itemsize}"), array.view(f"V{dtype.itemsize}")[::2])


@pytest.mark.parametrize("dtype", ["S0", "U0", "V0", [], "V1100000"], ids=str)
def test_elements_of_no_size_or_larger_than_a_chunk(dtype):
    assert_round_trip(np.ndarray(2, dtype, bytes(2_200_000)), 1, True)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, "f2", "f4", "f8"])
@pytest.mark.parametrize("codec", CODECS)
def test_special_floats(dtype, codec):
    words = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1.0], dtype).view(f"u{np.dtype(dtype).itemsize}")
    # Adding to the bits makes subnormals of the zeros, and NaNs with payloads of the infinities.
    array = np.tile(np.concatenate([words, words + 1, words + 5]), 40).view(dtype)
    for filtered in (False, True):
        assert_round_trip(array, 2, filtered, codec=codec)


def test_a_new_process_needs_no_imports_to_know_a_dtype():
    names = ["bfloat16", "float8_e4m3fn", "float8_e5m2"]
    frames = [tz.compress(np.ones(3, name)).hex() for name in names]
    code = "import sys, tensorzip; print(*(tensorzip.decompress(bytes.fromhex(h)).dtype for h in sys.argv[1:]))"
    assert run_python(code, *frames).split() == names


@pytest.mark.parametrize(
    "text",
    [
        *["", "O", "|O8", "<i3", "float99", "u1,O", "<M8[x]", "{", "{}", '{"fields":3}'],
        '{"fields":[["a","|O",0]],"itemsize":8,"aligned":false}',
        '{"fields":[["a","<f8",4]],"itemsize":8,"aligned":false}',
    ],
    ids=lambda text: text[:24],
)
def test_unknown_or_unsafe_stored_dtypes_are_refused(text):
    with pytest.raises(tz.CorruptDataError, match="dtype"):
        dtypes.from_text(text)


def test_the_words_of_extended_types_are_fixed_by_name():
    wide = {"bfloat16": 2, "complex32": 2, "bcomplex32": 2}
    found = {name: dtypes.word_size(dtype) for name, dtype in dtypes._extended().items()}
    assert found == {name: wide.get(name, 1) for name in found}
