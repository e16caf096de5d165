"""A short run of scripts/fuzz.py, and the smallest input of each kind of fault that a reader once had."""

import gzip
import io
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tflite_support
from formats_support import zip_of
from fuzzing import frames
from support import noise, run_python
from test_limits import a_frame, npy, written

import tensorzip as tz

SCRIPTS = Path(__file__).parents[2] / "scripts"
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="the fuzzer's caps are Linux's")


@needs_linux
@tflite_support.needs_extra
@pytest.mark.slow
def test_a_short_run_finds_nothing(tmp_path):
    pytest.importorskip("torch")
    command = [sys.executable, SCRIPTS / "fuzz.py", "--count", "15000", "--findings", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for row in done.stdout.splitlines()[1:]:
        _, _, results, refusals, _ = row.split()
        assert "0" not in (results, refusals), row


def test_encoders_stay_inside_their_buffers():
    """A checked kernel that leaves a buffer raises IndexError. The run above has compiled most of them."""
    code = """
        import numpy as np
        from samples import STRUCTURES, photo, sweep
        from support import CODECS, assert_round_trip, noise, weights

        arrays = [weights(20_001, "bfloat16"), weights(700), weights(300, "f8"), noise(99) & 0x11, noise(50, "u2")]
        arrays += [np.zeros(40, "u4"), (noise(70_001) // 100) ** 3, noise(999, "u8") >> noise(999) % 64]
        # On tiny inputs, an encoder's own overhead is what overflows.
        arrays += [noise(size, "u8") & 0x7F7F_7F7F_7F7F_7F7F for size in range(1, 67)]
        for codec in CODECS[1:]:
            for array in arrays:
                assert_round_trip(array, codec=codec)
        for structure in STRUCTURES:
            sweep(structure, 96, seed=1)
        for size in [(8, 1025), (1025, 8), (91, 93)]:
            assert_round_trip(photo(*size, 4), 2)
    """
    run_python(code, TENSORZIP_CHECKED=1)


@needs_linux
def test_the_fuzzer_notices_and_shrinks_each_kind_of_fault():
    code = """
        import os, sys
        sys.path.append(sys.argv[1])
        from fuzzing import shrinking, workers
        from fuzzing.cases import Case

        def dies(data): os.kill(os.getpid(), 9)
        def spins(data): all(iter(lambda: 1, 0))
        def swells(data): bytearray(workers.MEMORY_BYTES + (50 << 20))
        def slips(data): data.count(b"x") and data[99]

        cases = [Case([b"a x b"], b"".join, call) for call in (dies, len, spins, swells, slips)]
        counts, faults = workers.run(cases)
        print(counts["result"], *(fault.kind.split()[0] for fault in faults.values()))
        print(shrinking.shrink(cases[4], faults[4].kind).data())
    """
    assert run_python(code, SCRIPTS) == "1 crash hang MemoryError IndexError\nb'x'"


def pax_member(**fields):
    member = tarfile.TarInfo("w")
    member.pax_headers = fields
    return member.tobuf(tarfile.PAX_FORMAT)


REFUSED = {
    "a list as a title": a_frame('{"fields":[["a","|u1",0,[]]],"itemsize":1,"aligned":false}'),
    "a list as a title in .npy": npy([(([], "a"), "|u1")]) + b"\0",
    "a size past 64 bits in a tar": pax_member(size="-" + "9" * 20),
    "a word for a number in a tar": gzip.compress(pax_member(**{"GNU.sparse.map": "x"})),
    "bzip2, which inflates with no bound": zip_of([("a.npy", npy() + b"\0")], zipfile.ZIP_BZIP2),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    with pytest.raises(tz.TensorzipError if "bzip2" in name else tz.CorruptDataError):  # That file is sound.
        tz.load(io.BytesIO(REFUSED[name]))


def test_a_title_that_would_not_come_back_is_not_stored():
    with pytest.raises(TypeError, match="title"):
        tz.compress(np.zeros(1, [(((1, 2), "a"), "u1")]))


@pytest.mark.parametrize(("dtype", "shape"), [("|u1", (2**31 - 1, 0)), ("|V0", (2**16, 2**16))])
def test_pillow_is_not_asked_for_a_huge_image_of_no_bytes(dtype, shape):
    data = frames.join([dtype, shape, (0, 2**64 - 1) if 0 in shape else (), (), '{"image":{"mode":"L"}}'])
    with pytest.raises(tz.CorruptDataError, match="do not fit"):
        tz.decompress(data, framework="pillow")


def test_equal_tensors_of_no_bytes_are_not_copied_one_by_one():
    empty = np.ndarray(2**60, "V0")
    assert tz.load(io.BytesIO(written(tz.save, {"a": empty, "b": empty})))["b"].shape == empty.shape


@tflite_support.needs_extra
def test_names_stay_short_when_one_tensor_is_decoded_in_many_ways():
    result = tz.codecs.PruningCompressor().compress(values := noise(1, "i1"))
    sketch = tflite_support.Sketch()
    encoded, output = sketch.tensor(np.frombuffer(result.encoded_data, "u1")), sketch.tensor(values, constant=False)
    for _ in range(50):
        ancillary = sketch.tensor(np.frombuffer(result.ancillary_data, "u1")[:17])
        sketch.operator("CUSTOM", [encoded, ancillary], [output], "TFLM_DECODE")
    names = list(tz.load(io.BytesIO(bytes(sketch))))
    assert (len(names), names[:2], names[-1]) == (50, ["w", "w#0.0"], "w#0.0#49")
