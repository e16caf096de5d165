"""`compress` and `decompress`, and through them the habits that all commands share."""

import os
import resource
import signal
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
from command import fail, run, snapshot, succeed
from safetensors.numpy import save_file
from support import assert_same, noise, run_python, weights

import tensorzip as tz
from tensorzip.archive.format.options import Options
from tensorzip.archive.packing import pack
from tensorzip.cli import progress

TENSORS = {"weight": weights((300, 400), "bfloat16"), "bias": weights(400), "step": np.array(7), "none": noise((0, 3))}
PLAIN = {"weight": weights((300, 400)), "a/b": np.arange(500)}


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_file(TENSORS, "model", {"format": "pt"})
    return Path("model").read_bytes()


def save_with_torch(file):
    torch = pytest.importorskip("torch")
    weight = torch.from_numpy(PLAIN["weight"])
    torch.save({"state": {"weight": weight, "tied": weight.T}, "epoch": 3}, file)


WRITERS = {
    "safetensors": lambda file: file.write(Path("model").read_bytes()),
    "npy": lambda file: np.save(file, PLAIN["weight"]),
    "fortran npy": lambda file: np.save(file, np.asfortranarray(PLAIN["weight"])),
    "big-endian npy": lambda file: np.save(file, PLAIN["weight"].astype(">f4")),
    "pickled npy": lambda file: np.save(file, np.array([{}, None])),
    "npz": lambda file: np.savez(file, **PLAIN),
    "deflated npz": lambda file: np.savez_compressed(file, **PLAIN),
    "torch": save_with_torch,
    "archive": lambda file: tz.save(file, PLAIN),
    "text": lambda file: file.write(b"to be or not to be\n" * 999),
    "noise": lambda file: file.write(noise(100_001)),
    "empty": lambda file: None,
}
DAMAGE = {
    "whole": lambda data: data,
    "cut": lambda data: data[: len(data) // 2],
    "extended": lambda data: data + b"more",
    "bad header": lambda data: data[:12] + b"\xff" * 9 + data[21:],
}


def write(kind):
    with Path("in").open("wb") as file:
        WRITERS[kind](file)
    return Path("in").read_bytes()


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", WRITERS)
def test_any_file_comes_back_identical(kind, damage):
    data = DAMAGE[damage](write(kind))
    Path("in").write_bytes(data)
    status, out, notes = run("compress", "in")
    assert (status, out) == (0, b"")
    assert all("cannot be loaded" in note and damage in ("cut", "extended", "bad header") for note in notes)
    Path("in").rename("kept")
    assert succeed("decompress", "in.tzip") == b""
    assert {sha256(Path(name).read_bytes()).digest() for name in ("in", "kept")} == {sha256(data).digest()}
    assert Path("in.tzip").exists()


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("safetensors", TENSORS),
        ("npz", PLAIN),
        *((kind, {"tensor": PLAIN["weight"]}) for kind in ("npy", "fortran npy")),
    ],
)
def test_the_archive_loads_under_the_tensors_names(kind, expected):
    size = len(write(kind))
    succeed("compress", "in")
    assert Path("in.tzip").stat().st_size < 0.87 * size
    found = tz.load("in.tzip")
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert_same(found[name], tensor)


@pytest.mark.parametrize("arguments", [[], ["-"], ["-", "-c"], ["-o", "-"]])
def test_pipes(model, arguments):
    packed = succeed("compress", *arguments, stdin=model)
    assert packed == succeed("compress", "model", "-c")
    assert succeed("decompress", *arguments, stdin=packed) == model
    assert os.listdir() == ["model"]  # noqa: PTH208


def test_decompress_joins_several_files_on_stdout(model):
    text = write("text")
    succeed("compress", "model", "-T", "0", "in")
    assert succeed("decompress", "-c", "in.tzip", "model.tzip") == text + model


def test_options_reach_the_library(monkeypatch):
    seen = {}
    monkeypatch.setattr(pack, "pack", lambda *_, **options: seen.update(options))
    succeed("compress", "model", "--quality", "2", "-T3")
    assert seen == {"options": Options(quality=2, threads=3), "base": None, "progress": None}


def test_delta():
    tuned = TENSORS["weight"].copy()
    tuned[::50] = 1
    save_file(TENSORS | {"weight": tuned}, "tuned")
    save_file(TENSORS | {"weight": tuned[::-1].copy()}, "other")
    succeed("compress", "tuned", "--base", "model")
    assert Path("tuned.tzip").stat().st_size < 0.15 * len(succeed("compress", "tuned", "-c"))
    assert succeed("decompress", "tuned.tzip", "-c", "--base", "model") == Path("tuned").read_bytes()
    assert b"base: model" in succeed("info", "tuned.tzip")
    assert succeed("verify", "tuned.tzip", "--base", "model") == b"tuned.tzip: ok\n"
    Path("model").rename("moved")
    assert "model" in fail("decompress", "tuned.tzip", "-o", "out")
    Path("moved").rename("model")
    assert "base" in fail("decompress", "tuned.tzip", "-o", "out", "--base", "other")
    assert "absent: No such file" in fail("compress", "other", "--base", "absent")


def test_an_existing_output_needs_force(model):
    Path("model.tzip").write_bytes(b"old")
    assert fail("compress", "model").endswith("model.tzip already exists; use -f to overwrite it")
    succeed("compress", "-f", "model")
    assert "already exists" in fail("decompress", "model.tzip")
    Path("model").write_bytes(b"old")
    succeed("decompress", "-f", "model.tzip")
    assert Path("model").read_bytes() == model
    succeed("decompress", "model.tzip", "-o", os.devnull)


@pytest.mark.parametrize("output", ["model", "./model", "soft", "hard", "in"])
def test_an_input_is_never_overwritten(output):
    write("npy")
    Path("soft").symlink_to("model")
    Path("hard").hardlink_to("model")
    assert "is an input" in fail("compress", "-f", "model", "--base", "in", "-o", output)


def test_a_later_input_is_not_overwritten_either():
    Path("model.tzip").write_bytes(b"precious")
    status, _, [error] = run("compress", "-f", "model", "model.tzip")
    assert (status, Path("model.tzip").read_bytes()) == (1, b"precious")
    assert "model.tzip is an input" in error


def test_permissions_and_time_are_kept():
    Path("model").chmod(0o440)
    os.utime("model", ns=(10**18, 10**18))
    succeed("compress", "model")
    succeed("decompress", "model.tzip", "-o", "back")
    for status in (Path("model.tzip").stat(), Path("back").stat()):
        assert (status.st_mode & 0o777, status.st_mtime_ns) == (0o440, 10**18)


def test_one_failure_does_not_stop_the_rest():
    Path("folder").mkdir()
    Path("folder.tzip").mkdir()
    status, _, errors = run("compress", "missing", "folder", "model")
    assert errors[0] == "tensorzip: missing: No such file or directory"
    assert errors[1].startswith("tensorzip: folder: the output must be a file")
    assert status == 1
    assert set(snapshot()) == {Path("model"), Path("model.tzip")}


@pytest.mark.parametrize("name", ["-rf", "-", "a b", "naïve", "=1+1", "\x1b[2J\n", os.fsdecode(b"\xff"), "x.TZIP"])
def test_awkward_file_names(model, name):
    Path("model").rename(name)
    succeed("compress", "--", "./-" if name == "-" else name)
    assert fail("decompress", "--", f"{name}.tzip").isprintable()
    Path(name).unlink()
    succeed("decompress", "--", f"{name}.tzip")
    assert Path(name).read_bytes() == model


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("compress model model -o out", 2, "one input"),
        ("compress model model -c", 2, "one input"),
        ("compress model -c -o out", 2, "not allowed with"),
        ("compress - -", 2, "only once"),
        ("compress model --quality 3", 2, "--quality"),
        ("compress model -T many", 2, "whole number"),
        ("compress model -o absent/out", 1, "there is no folder absent"),
        ("compress model -o .", 1, ". names a folder"),
        ("decompress a.tzip b.tzip -o out", 2, "one input"),
        ("decompress model", 1, "does not end in .tzip"),
        ("decompress model -o out", 1, "not tensorzip data"),
        ("decompress saved.tzip", 1, "convert"),
    ],
)
def test_mistakes_get_one_line(arguments, status, message):
    tz.save("saved.tzip", PLAIN)
    assert message in fail(*arguments.split(), status=status)


@pytest.mark.parametrize("damage", ["cut", "extended", "bad header"])
def test_a_damaged_archive_leaves_the_old_file(damage):
    Path("model.tzip").write_bytes(DAMAGE[damage](succeed("compress", "model", "-c")))
    assert fail("decompress", "-f", "model.tzip").startswith("tensorzip: model.tzip: ")


def test_terminals(model):
    assert "terminal" in fail("compress", "model", "-c", terminals=["stdout"])
    assert "name a file" in fail("compress", terminals=["stdin"], status=2)
    packed = succeed("compress", "model", "-cf", terminals=["stdout"])
    assert succeed("decompress", stdin=packed, terminals=["stdout"]) == model


@pytest.mark.parametrize("arguments", ["compress model -f", "decompress model.tzip -f", "convert model out.tzip -f"])
def test_progress_shows_on_a_terminal_only(monkeypatch, arguments):
    monkeypatch.setattr(progress, "_DELAY", 0)
    succeed("compress", "model")
    succeed(*arguments.split())
    succeed(*arguments.split(), "-q", terminals=["stderr"])
    status, _, drawn = run(*arguments.split(), terminals=["stderr"])
    assert status == 0
    assert "B/s" in "".join(drawn)


@pytest.mark.parametrize(
    "arguments", ["compress model -fo old", "decompress model.tzip -fo old", "convert model old -f --to safetensors"]
)
def test_a_full_disk_leaves_the_old_file(arguments):
    succeed("compress", "model")
    succeed(*arguments.split())  # no kernel may be left to compile and cache
    Path("old").write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        error = fail(*arguments.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert error == "tensorzip: old: File too large"


STALLED_WRITER = """
import ctypes, sys, time
from tensorzip.cli import main
from tensorzip.archive.packing import pack

def stall():
    print(flush=True)
    time.sleep(600)

def stalling(source, target, **_):
    target.write(b"half")
    target.flush()
    ctypes.CFUNCTYPE(None)(stall)() if sys.argv[1] == "True" else stall()

pack.pack = stalling
sys.exit(main(["compress", "-f", "model"]))
"""


@pytest.mark.parametrize(
    ("number", "in_callback", "status", "message"),
    [
        (signal.SIGINT, False, 130, b"tensorzip: interrupted\n"),
        (signal.SIGTERM, False, 143, b"tensorzip: terminated\n"),
        (signal.SIGTERM, True, 143, b"tensorzip: terminated\n"),
        (signal.SIGKILL, False, -9, b""),
    ],
)
def test_a_killed_writer_leaves_the_old_file(number, in_callback, status, message):
    Path("model.tzip").write_bytes(b"old")
    before = snapshot()
    # A test run in the background inherits an ignored SIGINT.
    program = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + STALLED_WRITER
    command = [sys.executable, "-c", program, str(in_callback)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as writer:
        writer.stdout.readline()
        writer.send_signal(number)
        assert (writer.stderr.read(), writer.wait()) == (message, status)
    assert snapshot().items() >= before.items()
    assert len(snapshot()) == len(before) + (number == signal.SIGKILL)


def test_real_pipeline(model):
    pipeline = '"$0" -m tensorzip compress < model | "$0" -u -m tensorzip decompress'
    assert subprocess.run(["sh", "-c", pipeline, sys.executable], stdout=subprocess.PIPE, check=True).stdout == model


def test_compress_imports_only_what_it_needs():
    code = """
        import sys
        at_start = set(sys.modules)
        from tensorzip.cli import main
        unwanted = {"PIL", "ml_dtypes", "tensorzip.compare", "tensorzip.archive.converting.convert", "torch", "tqdm"}
        print(main(), *unwanted & (set(sys.modules) - at_start))
    """
    succeed("compress", "model", "-c")  # compiling imports more than running does
    assert run_python(code, "compress", "model") == "0"


def test_openblas_can_still_be_tuned_when_the_command_starts():
    assert run_python("import sys, tensorzip.cli; print('numpy' in sys.modules)") == "False"


def test_a_caller_of_main_keeps_its_settings(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    succeed("compress", "model")
    assert "OPENBLAS_NUM_THREADS" not in os.environ
