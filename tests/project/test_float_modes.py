"""No result depends on the floating-point modes of the caller's thread, and those are left as they were."""

import contextlib
import ctypes
import io
import platform

import numpy as np
import pytest
import torch
from add_golden import FOLDER, describe_tensors, read_manifest
from golden.inputs import make_photo
from support import assert_same, put_together, take_apart, weights

import tensorzip as tz
from tensorzip.backend import threads as pool
from tensorzip.codecs.deltas import bases
from tensorzip.common import float_modes
from tensorzip.formats import paddle
from tensorzip.integrations.numcodecs import Tensorzip

LIBC = ctypes.CDLL(None)
UPWARD, TOWARD_ZERO = (0x800, 0xC00) if platform.machine() == "x86_64" else (0x40_0000, 0xC0_0000)
SMALLEST, THREE = 5e-324, 3.0


@contextlib.contextmanager
def flushing():
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextlib.contextmanager
def rounding(direction):
    LIBC.fesetround(direction)
    try:
        yield
    finally:
        LIBC.fesetround(0)


MODES = {
    "flushing": flushing,
    "rounding up": lambda: rounding(UPWARD),
    "rounding to zero": lambda: rounding(TOWARD_ZERO),
    "raising": lambda: np.errstate(all="raise"),
}


def current_modes():
    return SMALLEST * THREE > 0, LIBC.fegetround(), np.geterr()


@pytest.fixture(params=MODES)
def mode(request):
    return MODES[request.param]


TINY = weights((300, 1000), "f8") * 1e-38
SINGLES, PHOTO = TINY.astype("f4"), make_photo(64, 72)
DECIMALS, SCALED = np.round(weights(9000, "f8"), 4), (np.arange(9000) ** 2 % 9973 * 37 * 2.0**-149).astype("f4")
FIELD = (np.sin(np.hypot(*np.ogrid[:90, :80]) / 9) * 1e-39).astype("f4")
SHADES, MIXED = PHOTO / np.float32(255), [SINGLES[0, :9], TINY[0, :9]]
SINGLES_AS_DOUBLES = SINGLES[:9, :9].astype("f8")


def saved(save, *arguments, **options):
    save(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def written_one_by_one():
    with tz.open(file := io.BytesIO(), "w", base={"a": TINY}, metadata={"tiny": SMALLEST}) as archive:
        archive["a"] = SINGLES
    with tz.open(file, base={"a": TINY}) as archive:
        return file.getvalue(), archive["a"][3:], archive["a"].decompress(), np.array(archive.metadata["tiny"])


CALLS = {
    "decimals": lambda: (data := tz.compress(DECIMALS), tz.decompress(data)),
    "scaled": lambda: (data := tz.compress(SCALED, 2), tz.decompress(data), tz.CompressedTensor(SCALED, 2)[5:]),
    "lattice": lambda: (data := tz.compress(FIELD, rel_error=1e-3), tz.decompress(data)),
    "wavelet": lambda: (data := tz.compress(FIELD, 2, rel_error=1e-2), tz.decompress(data)),
    "subnormal bound": lambda: (saved(tz.save, {"a": TINY[:2]}, abs_error=SMALLEST),),
    "list": lambda: (tz.compress(MIXED),),
    "delta": lambda: (
        data := saved(tz.save, {"a": SINGLES}, base={"a": TINY}, threads=2),
        tz.load(io.BytesIO(data), base={"a": TINY}, threads=2)["a"],
    ),
    "open": written_one_by_one,
    "state": lambda: (data := saved(tz.save_state, [SMALLEST, 0.1]), np.array(tz.load_state(io.BytesIO(data)))),
    "numcodecs": lambda: (Tensorzip(abs_error=1e-41).encode(FIELD),),
    "binning": lambda: (tz.bin_weights(SINGLES[:3], 3), tz.prune_weights(SINGLES[:3], 0.5)),
    "palette": lambda: (tz.quantize(SHADES, 16, dither="floyd-steinberg").to_array(),),
    "png": lambda: (tz.to_png(PHOTO),),
    "fractal": lambda: (data := tz.fractal.encode(PHOTO, bpp=2), tz.fractal.decode(data)),
    "block maps": lambda: (*(maps := tz.fractal.encode_blocks(PHOTO[..., 0])), tz.fractal.decode_blocks(*maps)),
    "paddle": lambda: paddle.from_torch([SINGLES_AS_DOUBLES[:4], SINGLES_AS_DOUBLES[0, :4]], ["fc"]).values(),
}


@pytest.mark.parametrize("call", CALLS)
def test_results_are_the_same_and_modes_are_left_alone(call, mode):
    expected = CALLS[call]()
    with mode():
        before, found, after = current_modes(), CALLS[call](), current_modes()
    assert before == after != current_modes()
    assert list(map(bytes, found)) == list(map(bytes, expected))


def test_released_files_read_the_same(mode):
    for name, entry in read_manifest().items():
        if any(word in name for word in ("subnormal", "bounded", "decimal", "scaled", "delta", "fractal")):
            with mode():
                found = tz.load(FOLDER / name, base=entry.get("base") and FOLDER / entry["base"])
            assert describe_tensors(found) == entry["tensors"], name


def test_modes_come_back_after_an_error(mode):
    with mode():
        before = current_modes()
        with pytest.raises(tz.CorruptDataError):
            tz.decompress(b"other bytes")
        assert current_modes() == before


def test_a_generator_runs_in_the_callers_modes_and_may_change_them():
    def tensors():
        assert current_modes()[1] == UPWARD
        with flushing():
            yield "a", SINGLES

    with rounding(UPWARD):
        data = saved(tz.save, tensors(), base={"a": TINY})
    assert_same(tz.load(io.BytesIO(data), base={"a": TINY})["a"], SINGLES)


def test_threads_that_were_started_in_another_mode_do_not_keep_it():
    seen = []
    with flushing():
        pool.run(lambda _: None, range(8), 8, 4)
    run = float_modes.standard(pool.run)
    run(lambda _: (np.sort(TINY), current_modes()[0])[1], range(16), 16, 4, seen.append)
    assert seen == [True] * 16


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (DECIMALS, {}),
        (DECIMALS.astype(">f8"), {"codec": "transforms"}),
        (np.rec.fromarrays([DECIMALS, np.arange(9000)]), {}),
        (SCALED, {"quality": 2}),
        (FIELD, {"rel_error": 1e-3}),
        (FIELD, {"rel_error": 1e-2, "quality": 2}),
    ],
)
def test_a_chunk_that_decodes_through_floats_has_a_check_of_its_values(values, options):
    header, [chunk] = take_apart(tz.compress(values, **options))
    with pytest.raises(tz.CorruptDataError, match="decodes to other values"):
        tz.decompress(put_together(header, [chunk._replace(values_crc=chunk.values_crc ^ 1)]))


def test_other_chunks_pay_for_no_check():
    assert [take_apart(tz.compress(values))[1][0].values_crc for values in (weights(9000), PHOTO)] == [None, None]


def test_arithmetic_that_differs_for_an_unknown_cause_is_an_error(monkeypatch):
    data = saved(tz.save, {"a": SINGLES}, base={"a": TINY})
    monkeypatch.setattr(bases, "_converted", lambda base, dtype: np.where(abs(base) < 1e-38, 0, base).astype(dtype))
    with pytest.raises(tz.CorruptDataError, match="floating-point arithmetic differs"):
        tz.load(io.BytesIO(data), base={"a": TINY})
