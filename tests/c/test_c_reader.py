"""The C reader beside tensorzip. tests/project/test_golden.py has it decode the golden frames."""

import random

import c_fuzzing
import c_reader
import numpy as np
import pytest
from c_fuzzing import GOLDEN
from c_reader import RefusedError, Status
from reference_decoder import varints

import tensorzip as tz

FIELD = (5 + 4 * np.sin(np.hypot(*np.ogrid[:70, :90]) / 9)).astype("f4")


def status_of(frame, size, **options):
    with pytest.raises(RefusedError) as refusal:
        c_reader.decode(frame, size, **options)
    return refusal.value.status


@pytest.mark.parametrize(("name", "status"), [("fractal-grey", Status.FRACTAL), ("plug-in", Status.PLUG_IN)])
def test_it_names_what_it_refuses(name, status):
    assert status_of((GOLDEN / f"codec-{name}.frame").read_bytes(), 2**20) == status


def test_it_keeps_to_the_callers_limits():
    frame = tz.compress(FIELD, abs_error=0.01)
    assert c_reader.decode(frame, FIELD.nbytes, memory_limit=2**20) == tz.decompress(frame).tobytes()
    assert status_of(frame, FIELD.nbytes, memory_limit=1000) == Status.OVER_LIMIT
    assert status_of(frame, FIELD.nbytes - 1) == Status.OVER_LIMIT


def test_it_checks_the_values_crc():
    header, chunk = c_fuzzing.split((GOLDEN / "codec-checked-decimal.frame").read_bytes())
    assert status_of(c_fuzzing.join(header, chunk[:3] + bytes(4) + chunk[7:]), 2**20) == Status.CORRUPT


def test_a_cut_or_a_flipped_bit_is_refused():
    frame = tz.compress(FIELD[:9, :9])
    with c_fuzzing.sanitized_reader() as read:
        for at, byte in enumerate(frame):
            assert read(frame[:at])[0] != Status.OK
            assert read(frame[:at] + bytes([byte ^ 4]) + frame[at + 1 :])[0] != Status.OK


def test_both_refuse_a_zstd_frame_without_a_last_block():
    header, _ = c_fuzzing.split(tz.compress(np.zeros(4, "u1"), codec="zstd"))
    whole, unfinished = (
        c_fuzzing.join(header, varints(3, 0) + bytes.fromhex("28b52ffd 2004") + bytes([32 + is_last, 0, 0]) + b"abcd")
        for is_last in (True, False)
    )
    assert c_reader.decode(whole, 4) == tz.decompress(whole).tobytes() == b"abcd"
    assert status_of(unfinished, 4) == Status.CORRUPT
    with pytest.raises(tz.CorruptDataError):
        tz.decompress(unfinished)


def test_damaged_frames_give_both_the_same_bytes_or_neither_any():
    assert list(c_fuzzing.disagreements(seed=0, rounds=60)) == []


def test_a_damaged_index_is_read_within_bounds():
    rng, statuses = random.Random(0), set()
    with c_fuzzing.sanitized_reader() as read:
        for path in sorted(GOLDEN.glob("*.tzip")):
            statuses |= {read(c_fuzzing.damaged_archive(path.read_bytes(), rng))[0] for _ in range(20)}
    assert statuses >= {Status.OK, Status.CORRUPT}
