"""Inputs that change under a command, or that are their own base."""

from pathlib import Path

import numpy as np
import pytest
from command import run, succeed
from support import assert_same, weights

import tensorzip as tz
from tensorzip.io.ranges import RandomReader


@pytest.fixture(autouse=True)
def steps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(2):
        np.savez(f"{number}.npz", w=weights(9000) + (np.arange(9000) < number))
    succeed("compress", "1.npz", "-o", "packed")


@pytest.mark.parametrize(
    ("changed", "line"),
    [
        ("1.npz", "compress 1.npz -o out"),
        ("0.npz", "compress 1.npz -o out --base 0.npz"),
        ("packed", "decompress packed -o out"),
        ("1.npz", "convert 1.npz out --to tzip"),
        ("0.npz", "convert 1.npz out --to tzip --base 0.npz"),
        ("packed", "verify packed"),
    ],
)
def test_an_input_that_is_rewritten_meanwhile_fails_the_command(monkeypatch, changed, line):
    read_into, contents = RandomReader.read_into, Path(changed).read_bytes()

    def rewriting(*arguments):
        read_into(*arguments)
        with Path(changed).open("r+b") as file:
            file.write(contents)

    monkeypatch.setattr(RandomReader, "read_into", rewriting)
    status, _, [error] = run(*line.split())
    assert (status, Path("out").exists()) == (1, False)
    assert f"{changed!r} changed while it was being read" in error


@pytest.mark.parametrize("line", ["compress 0.npz 1.npz --base 0.npz", "convert 0.npz 0.npz.tzip --base ./0.npz"])
def test_no_file_becomes_its_own_base(line):
    status, _, [note] = run(*line.split())
    assert (status, note) == (0, "tensorzip: note: 0.npz is the base, so it is stored whole")
    assert_same(tz.load("0.npz.tzip")["w"], np.load("0.npz")["w"])
