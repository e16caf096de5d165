import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import tensorzip as tz
import tensorzip.compare
from tensorzip import kernels
from tensorzip.cli import main
from tensorzip.cli.commands import compare
from tensorzip.kernels.runtime import store

SCRIPT = Path(__file__).parents[2] / "scripts" / "compare_png.py"


def complaints(stderr):
    """Whether kernels get compiled depends on which tests ran before."""
    return [line for line in stderr.splitlines() if "compiling kernels" not in line]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs the command in a folder that holds one small file of each format."""
    monkeypatch.chdir(tmp_path)
    Image.linear_gradient("L").resize((20, 10)).save("a.png")
    np.save("b.npy", np.arange(100, dtype="f4"))
    save_file({"weight": np.ones((4, 5), "f4"), "bias": np.ones(5, "f4")}, "c.safetensors")

    def run(*arguments):
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return status, out, complaints(err)

    return run


def python(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.run([sys.executable, *arguments], **options)


def test_version():
    assert python("-m", "tensorzip", "--version").stdout == f"tensorzip {tz.__version__}\n"


def test_script_compares_the_sample_photo():
    result = python(SCRIPT)
    heading, _, *rows = result.stdout.splitlines()
    assert (result.returncode, complaints(result.stderr)) == (0, [])
    assert heading == "chelsea.png: uint8 (300, 451, 3), 1 thread"
    assert [row.split("  ")[0] for row in rows] == [
        *("raw", "input file", "gzip", "zstd", "Blosc2"),
        *("PNG", "QOI", "WebP lossless", "JPEG XL effort 1", "JPEG XL effort 7"),
        *("tensorzip PNG quality 1", "tensorzip PNG quality 2", "zlib", "Sub + zlib"),
        *(f"tensorzip quality {quality}" for quality in range(3)),
    ]


def test_folder_as_json(run):
    status, out, errors = run("compare", ".", "--json")
    document = json.loads(out)
    assert (status, errors, document["errors"], document["threads"]) == (0, [], [], 1)
    assert {f["name"]: f["raw_bytes"] for f in document["files"]} == {"a.png": 200, "b.npy": 400, "c.safetensors": 100}
    assert document["total"]["raw_bytes"] == 700
    assert all(row["ratio"] == 700 / row["bytes"] for row in document["total"]["rows"])


def test_several_files_plot_their_total(run):
    status, out, _ = run("compare", "a.png", "b.npy", "--plot", "out.svg")
    assert status == 0
    assert "total: 2 files" in out
    assert "total: 2 files" in Path("out.svg").read_text("utf-8")


def test_any_checkpoint_is_compared(run):
    tz.save("d.tzip", tz.load("c.safetensors"))
    assert run("compare", "d.tzip")[1].startswith("d.tzip: 2 tensors of float32")


def test_plot_as_png(run):
    Path("OUT.PNG").touch()
    assert run("compare", "a.png", "-f", "--plot", "OUT.PNG")[0] == 0
    with Image.open("OUT.PNG") as image:
        assert image.format == "PNG"


@pytest.mark.parametrize(("options", "threads"), [([], 1), (["-T", "3"], 3)])
def test_threads(run, monkeypatch, options, threads):
    seen = set()
    for name in ("compress", "decompress"):
        real = getattr(tz, name)
        monkeypatch.setattr(tz, name, lambda *a, real=real, **k: seen.add(k["threads"]) or real(*a, **k))
    assert f"{threads} thread" in run("compare", "b.npy", *options)[1]
    assert seen == {threads}


def test_bad_files_are_reported_and_the_rest_go_on(run):
    Path("cut.png").write_bytes(Path("a.png").read_bytes()[:50])
    Path("notes\x1b[2J\n").write_text("words")
    Path("empty").touch()
    Path("folder").mkdir()
    status, out, errors = run("compare", "missing", "notes\x1b[2J\n", "empty", "folder", "cut.png", "b.npy")
    assert status == 1
    assert out.startswith("b.npy: float32 (100,)")
    assert errors[:2] == [
        "tensorzip: missing: No such file or directory",
        "tensorzip: folder: no images, .npy, safetensors, HDF5 or NetCDF files in this folder",
    ]
    assert errors[2].startswith(r"tensorzip: notes\x1b[2J\n: unknown format")
    assert errors[3] == "tensorzip: empty: the file is empty"
    assert errors[-1].startswith("tensorzip: cut.png: damaged PNG")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["compare", "-T", "0"], 2, "from 1 up"),
        (["compare", "--plot", "out.docx"], 1, "such as .png"),
        (["compare", "--plot", "missing/out.png"], 1, "there is no folder missing"),
        (["compare", "a.png", "--plot", "./a.png"], 1, "is an input"),
        (["compare", ".", "--plot", "a.png", "-f"], 1, "is an input"),
        (["compare", "--plot", "a.png"], 1, "already exists"),
    ],
)
def test_wrong_arguments_get_one_line_and_no_measuring(run, arguments, status, message):
    found, out, [error] = run(*arguments)
    assert (found, out) == (status, "")
    assert message in error


def test_missing_matplotlib_is_named_before_measuring(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.style", None)
    monkeypatch.delitem(sys.modules, "tensorzip.compare.plot", raising=False)
    monkeypatch.delattr(tensorzip.compare, "plot", raising=False)
    assert run("compare", "--plot", "p.png") == (1, "", ["tensorzip: --plot needs Matplotlib: pip install matplotlib"])


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [(KeyboardInterrupt, 130, "interrupted"), (MemoryError, 1, "b.npy: out of memory")],
)
def test_no_traceback(run, monkeypatch, error, status, message):
    def measure(*_, **__):
        raise error

    monkeypatch.setattr(compare, "measure", measure)
    assert run("compare", "b.npy") == (status, "", [f"tensorzip: {message}"])


def test_ctrl_c_inside_a_c_callback():
    program = (
        "import ctypes, signal; from tensorzip.cli import main; from tensorzip.cli.commands import compare\n"
        "compare.measure = lambda *_, **__: ctypes.CFUNCTYPE(None)(lambda: signal.default_int_handler(2, None))()\n"
        "main(['compare'])"
    )
    result = python("-c", program)
    assert (result.returncode, result.stderr) == (130, "tensorzip: interrupted\n")


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize("arguments", [["compare", "b.npy"], ["compare", "b.npy", "--json"], ["--help"]])
def test_closed_pipe(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        result = python("-m", "tensorzip", *arguments, stdout=pipe, env=os.environ | {"PYTHONUNBUFFERED": ""})
    assert (result.returncode, complaints(result.stderr)) == (141, ["tensorzip: the output pipe was closed"])


@pytest.mark.parametrize("folder", [Path(), None])
def test_compiling_is_explained_once(capsys, monkeypatch, folder):
    def compile_twice(_arguments):
        for listener in kernels.compile_listeners:
            listener("first"), listener("second")
        return 0

    before = list(kernels.compile_listeners)
    monkeypatch.setattr(store, "writable_folder", lambda: folder)
    monkeypatch.setattr(compare, "run", compile_twice)
    assert main(["compare"]) == 0
    [line] = capsys.readouterr().err.splitlines()
    assert "compiling kernels" in line
    assert ("set TENSORZIP_CACHE_DIR" in line) == (folder is None)
    assert kernels.compile_listeners == before
