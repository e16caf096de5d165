"""Every script runs, on a tiny input. Times are printed, and never judged."""

import json
import os
import pickle
import re
import runpy
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import c_reader
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from support import assert_same, weights

import tensorzip as tz
from tensorzip.codecs import plug_ins

ROOT = Path(__file__).parents[2]
SCRIPTS = ROOT / "scripts"
RUN_ELSEWHERE = "check_gpu", "compare_png", "fuzz"

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads a process's peak memory as Linux gives it")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a script in this process, which has its imports already, and give the lines that it prints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(name, *arguments, folder=SCRIPTS):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(folder / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


@pytest.fixture
def copied(tmp_path):
    """Scripts that write into their own checkout get an empty one."""
    return shutil.copytree(SCRIPTS, tmp_path / "scripts", ignore=shutil.ignore_patterns("__pycache__"))


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    with Image.open(files("tensorzip") / "data" / "chelsea.png") as photo:
        photo.crop((120, 60, 248, 188)).save(folder / "cat.png")
    return folder


@pytest.fixture
def model(tmp_path):
    save_file({"weight": weights((256, 256)), "step": np.arange(3)}, path := tmp_path / "model.safetensors")
    return path


def numbers(lines, label):
    """Those after the label, on the first line that starts with it."""
    rest = next(line for line in lines if line.startswith(label)).removeprefix(label)
    return [float(number.replace(",", "")) for number in re.findall(r"\d[\d,]*(?:\.\d+)?(?:e[+-]\d+)?", rest)]


def assert_drawn(*paths):
    for path in paths:
        with Image.open(path) as picture:
            assert len(np.unique(picture.convert("L"))) > 16


def test_every_script_is_run():
    here = {name.removeprefix("test_") for name in globals() if name.startswith("test_")}
    assert {path.stem for path in SCRIPTS.glob("*.py")} - here == set(RUN_ELSEWHERE)
    tests = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    for name in RUN_ELSEWHERE:
        assert f'{name}.py"' in tests


def test_add_golden(run, copied, tmp_path, monkeypatch):
    monkeypatch.setattr(plug_ins, "registered", {})
    folder = shutil.copytree(ROOT / "tests" / "golden", tmp_path / "tests" / "golden")
    manifest = json.loads((folder / "manifest.json").read_text("utf-8"))
    lost = manifest.pop(name := "codec-stored.frame")
    (folder / name).unlink()
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert run("add_golden", folder=copied) == [f"added {name}, {(folder / name).stat().st_size:,} bytes"]
    assert json.loads((folder / "manifest.json").read_text("utf-8")) == manifest | {name: lost}


def test_add_golden_pickles(run, copied, tmp_path):
    assert run("add_golden_pickles", folder=copied) == []
    folder = tmp_path / "tests" / "golden_pickles" / tz.__version__
    found = {path.stem: pickle.loads(path.read_bytes()) for path in folder.iterdir()}
    assert found.keys() >= {path.stem for path in ROOT.glob("tests/golden_pickles/*/*.pickle")}
    assert_same(found["compressed-tensors"][0][...], found["open-archives"][0]["values"][...])


def test_compare_palettes(run, photos):
    lines = run("compare_palettes", photos, "--picture", photos / "cat.png", "out.png", "--crop", 0, 0, 50, 40)
    photo = np.asarray(Image.open(photos / "cat.png"))
    error = tz.quantize(photo, 16).to_array() - photo.astype(float)
    plain, dithered = (numbers(lines, f"k-means, 16 colours{end}") for end in (" ", ", dithered"))
    assert plain[0] == pytest.approx(10 * np.log10(255**2 / np.mean(error**2)), abs=0.01)
    assert dithered[0] < plain[0] < plain[1] < dithered[1]  # Dithering adds error, which a blur takes away.
    assert_drawn("out.png")


@on_linux
def test_measure_dask(tmp_path):
    """In a process of its own, as its workers import the main module."""
    command = [sys.executable, SCRIPTS / "measure_dask.py", "--gigabytes", "0", "--chunk-rows", "64"]
    done = subprocess.run(command, env=os.environ | {"TMPDIR": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert 80 < numbers(lines, "tensorzip")[0] < numbers(lines, "Zarr's default, zstd")[0] < 100
    assert 20 < numbers(lines, "the most memory")[0] < 1500


@on_linux
def test_measure_files(run, model):
    lines = run("measure_files", model, "--rounds", 1, "--gigabytes", 0.01, "--tensors", 5)
    assert 0.8 < numbers(lines, "tensorzip to a pipe")[0] / model.stat().st_size < 0.9
    assert 10 < numbers(lines, "compress")[1] < 1000
    assert [line.split(":")[0] for line in lines[-3:]] == ["decompress 0.0 GB", "5 tensors", "50 tensors"]


def test_measure_growth(run):
    lines = run("measure_growth", "--scale", 0.01)
    assert len(lines[2:]) == len(runpy.run_path(str(SCRIPTS / "measure_growth.py"))["CASES"])
    *_, megabytes, growth = numbers(lines, "| decompress the weights")
    assert (megabytes, growth) == pytest.approx((1, 10), rel=0.2)


def test_fit_search(run):
    rows = np.random.default_rng(0).integers(-9, 10, (4, 32, 64)).cumsum(axis=2)
    np.savez("arrays.npz", integers=rows.astype("i2"), floats=(rows / 7).astype("f4"), signs=rows > 0)
    lines = run("fit_search", "arrays.npz", "--seeds", 0)
    assert lines[0].startswith("present: Quality(level=1")
    assert (numbers(lines, "fitting")[0], numbers(lines, "held out")[0]) == (2, 1)
    assert re.search(r"loss (-|\+0.00%)", lines[2])


def test_measure_startup(run):
    lines = run("measure_startup", "sub_filter", "--rounds", 1)
    assert [line.split()[0] for line in lines] == ["seconds", "sub_filter"]
    assert len(numbers(lines, "sub_filter")) == 2
    script = runpy.run_path(str(SCRIPTS / "measure_startup.py"))
    script["write_inputs"](Path())
    for code in script["CALLS"].values():  # A process for each would compile for minutes.
        exec(code, {})


def test_plot_bounded(run):
    field = np.random.default_rng(0).normal(size=(64, 64)).cumsum(0).cumsum(1).astype("f4")
    np.savez("fields.npz", field=field)
    lines = run("plot_bounded", "fields.npz", ".", "field")
    loosest = tz.compress(field, abs_error=0.01 * float(np.ptp(field)))
    assert numbers(lines, "tensorzip, quality 1")[-1] == round(field.nbytes / len(loosest), 1)
    for coder in "tensorzip, quality 2", "SPERR", "SZ3", "ZFP":
        ratios = numbers(lines, coder)
        assert 1 < ratios[0] < ratios[-1]
    assert_drawn("bounded-ratios.png", "bounded-error.png")


def test_plot_fractal(run, photos):
    lines = run("plot_fractal", photos, ".")
    scores = numbers(lines, "fractal")[1::2]
    assert len(scores) == 6
    assert scores == sorted(scores)
    assert 0.9 < numbers(lines, "bpp=1:")[0] <= 1
    assert_drawn("fractal-curves.png", "fractal-zoom.png")


def test_plot_weights(run, model):
    lines = run("plot_weights", model, "out.png", "--rounds", 1)
    weight = tz.load(model)["weight"]
    for quality in range(3):
        share = len(tz.compress(weight, quality)) / weight.nbytes
        assert numbers(lines, f"tensorzip, quality {quality}")[0] == pytest.approx(100 * share, abs=0.01)
    assert_drawn("out.png")


def test_time_c_reader(run):
    tz.save("a.tzip", {"a": weights(1000)})
    assert "all" in run("time_c_reader", "a.tzip", c_reader.products())[-1]
