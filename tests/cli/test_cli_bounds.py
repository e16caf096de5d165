"""Error bounds in `convert`, `compare` and `info`."""

import json
from pathlib import Path

import numpy as np
import pytest
from command import fail, run, succeed

import tensorzip as tz

GOLDEN = Path(__file__).parents[1] / "golden"
RAIN = np.exp(4 * np.random.default_rng(0).normal(size=(80, 90))).astype("f4")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rain.npy", RAIN)


def bounded_rows(*arguments):
    [report] = json.loads(succeed("compare", *arguments, "--json"))["files"]
    return [row for row in report["rows"] if row["max_error"] is not None]


def test_convert_within_a_pointwise_bound():
    succeed("convert", "rain.npy", "rain.tzip", "--pointwise-error", 0.01)
    assert 0 < np.abs(tz.load("rain.tzip")["tensor"].astype("f8") / RAIN - 1).max() <= 0.01
    assert b"(within 0.01 of each value)" in succeed("info", "rain.tzip")
    assert "only .tzip" in fail("convert", "rain.npy", "rain.npz", "--pointwise-error", 0.01, status=2)


@pytest.mark.parametrize("command", [("convert", "rain.npy", "rain.tzip"), ("compare", "rain.npy")])
def test_two_kinds_are_refused(command):
    line = fail(*command, "--abs-error", 1, "--pointwise-error", 0.01, status=2)
    assert "--pointwise-error: not allowed with argument --abs-error" in line


def test_compare_measures_beside_markers_zeros_and_nans():
    field = np.random.default_rng(0).uniform(1, 101, (80, 90)).astype(">f4")
    field[:5] = [[9.97e36], [-9999], [np.nan], [np.inf], [0]]
    np.save("field.npy", field)
    rows = bounded_rows("field.npy", "--pointwise-error", 0.01)
    assert [row["pointwise"] and 0.005 < row["max_error"] <= 0.01 for row in rows] == [True] * 3
    rows = bounded_rows("field.npy", "--rel-error", 0.01)
    assert [not row["pointwise"] and 0.5 < row["max_error"] <= 1.01 for row in rows] == [True] * 3
    assert b"max error / value" in succeed("compare", "field.npy", "--pointwise-error", 0.01)


@pytest.mark.parametrize("terminals", [(), ("stderr",)], ids=["no bar", "bar"])
@pytest.mark.parametrize("kind", ["abs_error", "pointwise_error"])
def test_rounded_chunks_are_copied(kind, terminals):
    tensors = {"one": RAIN, "cut": RAIN.astype(">f8"), "large": np.tile(RAIN, (8, 8)) * np.arange(720, dtype="f4")}
    tz.save("a.tzip", tensors, chunks={"cut": (30, 90), "large": (640, 720)}, **{kind: 0.01})
    assert run("convert", "a.tzip", "b.tzip", terminals=terminals).status == 0
    assert Path("b.tzip").read_bytes() == Path("a.tzip").read_bytes()


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("0.2.0-codec-bounded-*")), ids=lambda path: path.stem)
def test_rounded_chunks_of_a_release_are_copied(path):
    succeed("convert", path, "b.tzip")
    assert tz.load("b.tzip")["tensor"].tobytes() == tz.load(path)["tensor"].tobytes()
    assert tz.info("b.tzip")["tensors"]["tensor"]["abs_error"] == tz.info(path)["abs_error"]


@pytest.mark.parametrize(
    ("arguments", "outcome"), [(("b.tzip", "--abs-error", 1), "the new error adds"), (("b.npz",), ".npz cannot record")]
)
def test_a_bound_that_the_output_lacks_is_named(arguments, outcome):
    tz.save("a.tzip", {"rain": RAIN, "exact": RAIN}, pointwise_error={"rain": 0.01})
    status, _, [note] = run("convert", "a.tzip", *arguments)
    assert status == 0 and f"'rain' rounded within 0.01 of each value; {outcome}" in note and "exact" not in note
