"""What a newcomer types. Each mistake gets one line that says what to do, and costs no file."""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from command import fail, run, succeed
from PIL import Image
from safetensors.numpy import save_file

import tensorzip as tz
from tensorzip.backend.gpu import driver


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tensors = {"weight": np.ones(9, "f4")}
    save_file(tensors, "model")
    tz.save("saved.tzip", tensors)
    Path("index.json").write_text(json.dumps({"weight_map": {"weight": "model"}}))
    Image.new("RGB", (8, 8)).save("a.png")
    Path("folder").mkdir()
    Path("-notes").touch()
    Path("loop").symlink_to("loop")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "name a command: compress, decompress, "),
        ("compres model", "'compres' is not a command; did you mean compress?"),
        ("INFO model", "did you mean info?"),
        ("unzip saved.tzip", "did you mean decompress?"),
        ("help", "did you mean --help?"),
        ("model", "the commands are compress, decompress, "),
        ("-d saved.tzip", "a command must come first, not -d; use `tensorzip decompress`"),
        ("-T 2 compress model", "a command must come first, not -T"),
        ("compress -dc saved.tzip", "there is no option -dc; use `tensorzip decompress`"),
        ("compress -kf model", "inputs are always kept"),
        ("compress -r folder", "name the files"),
        ("compress -9 model", "there is no option -9; `compress` and `convert` take --quality"),
        ("compress model --level 3", "--quality 0, 1 or 2"),
        ("compress model --qual=2", "there is no option --qual; did you mean --quality?"),
        ("compress model --thread 2", "did you mean --threads?"),
        ("compress model --quality best", "--quality: must be a whole number from 0 to 2, not 'best'"),
        ("compress -notes", "for the file of that name, write ./-notes"),
        ("compress model -o ''", "an argument is empty"),
        ("quantize ''", "an argument is empty"),
        ("quantize a.png --colours 8", "did you mean --colors?"),
        ("convert model -o out.npz", "the output is the second argument"),
        ("convert model out.pt", "OUT must end in one of .tzip, "),
        ("convert a b out.tzip", "out.tzip is one argument too many (see"),
        ("tflite in out", "out is one argument too many; name the output with -o"),
    ],
)
def test_wrong_words(line, message):
    assert message in fail(*shlex.split(line), status=2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        *((f"{command} folder", "folder: this is a folder; name ") for command in ("decompress", "info")),
        *((f"{command} folder", "this is a folder") for command in ("verify", "fractal encode", "tflite -c")),
        ("convert new.tzip saved.tzip", "new.tzip: No such file"),  # and no advice to overwrite the real input
        ("compress model -o new/", "the output must be a file, but new/ names a folder"),
        ("compress model -o model/out", "there is no folder model"),
        ("compress model -o loop", "loop: Too many levels of symbolic links"),
        ("quantize a.png -o absent/b.png", "there is no folder absent"),
        ("fractal decode saved.tzip", "not a fractal image; read it with `tensorzip decompress` or"),
    ],
)
def test_wrong_files(line, message):
    assert message in fail(*line.split())


@pytest.mark.parametrize("command", ["compress", "quantize"])
def test_an_output_without_its_option(command):
    assert run(command, "a.png", "out").errors[0].endswith("if this is the output, put -o before it")


def test_a_missing_image_makes_no_output_folder():
    fail("quantize", "absent", "-o", "new/")
    assert not Path("new").exists()


def test_a_format_may_have_its_dot():
    assert succeed("convert", "model", "-", "--to", ".NPY").startswith(b"\x93NUMPY")


@pytest.mark.parametrize("index", ["index.json", "index.json.tzip"])
@pytest.mark.parametrize(
    "line",
    [
        "convert INDEX model --to safetensors",
        "convert saved.tzip model --to tzip --base INDEX",
        "compress a.png --base INDEX -o model",
        "decompress index.json.tzip --base INDEX -o model",
    ],
)
def test_a_shard_is_never_overwritten(line, index):
    succeed("compress", "index.json")
    assert "model is an input" in fail(*line.replace("INDEX", index).split(), "-f")


def test_nor_is_a_shard_of_an_index_on_standard_input():
    command = [sys.executable, "-m", "tensorzip", "convert", "-", "model", "--to", "npz", "-f"]
    with Path("index.json").open() as index:
        assert "model is an input" in subprocess.run(command, stdin=index, capture_output=True, text=True).stderr


@pytest.mark.parametrize("line", ["compress model a.png", "backends", "warmup"])
@pytest.mark.parametrize("variable", ["TENSORZIP_BACKEND", "TENSORZIP_NUM_THREADS"])
def test_a_wrong_variable_is_reported_once(monkeypatch, variable, line):
    monkeypatch.setenv(variable, "gpu")
    assert fail(*line.split()).startswith(f"tensorzip: {variable} must be ")


def test_a_missing_gpu_names_the_variable_that_asked_for_it(monkeypatch):
    monkeypatch.setenv("TENSORZIP_BACKEND", "cuda")
    monkeypatch.setattr(driver, "problem", lambda: SimpleNamespace(reason="there is none"))
    assert fail("compress", "model").endswith("TENSORZIP_BACKEND=cuda cannot run here: there is none")
    assert b"not used: there is none" in succeed("backends")
