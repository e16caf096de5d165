"""`info` and `verify`, and the help of every command."""

import json
from pathlib import Path

import numpy as np
import pytest
from command import fail, run, succeed
from safetensors.numpy import save_file
from support import assert_same, noise, weights

import tensorzip as tz

AWKWARD = "../a b/é\x1b[2J\n"
TENSORS = {"weight": weights((100, 200), "bfloat16"), AWKWARD: noise(5000), "none": noise((0, 3))}


@pytest.fixture(autouse=True)
def archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tz.save("a.tzip", TENSORS, metadata={"note": "\x9b2J" + "long " * 99})
    return Path("a.tzip").read_bytes()


def test_info_as_text(archive):
    heading, metadata, columns, *rows = lines = succeed("info", "a.tzip").decode().splitlines()
    assert all(line.isprintable() for line in lines)
    assert f"3 tensors, 45,000 bytes stored in {len(archive):,}" in heading
    assert metadata.endswith("(--json has it all)")
    assert columns.split() == ["name", "dtype", "shape", "codec", "bytes", "ratio"]
    assert rows[0].split()[:4] == ["weight", "bfloat16", "(100,", "200)"]
    assert 1.4 < float(rows[0].split()[-1]) < 1.6
    assert rows[1].startswith(r"../a b/é\x1b[2J\n  uint8")


def test_info_as_json_has_the_same_keys_for_every_format(archive):
    save_file({"bias": weights(9)}, "b")
    Path("c").write_bytes(tz.compress(np.arange(99)))
    status, out, [error] = run("info", "--json", "-", "missing", "b", "c", stdin=archive)
    document = json.loads(out)
    assert (status, document["errors"]) == (1, [error.removeprefix("tensorzip: ")])
    assert [list(file["tensors"]) for file in document["files"]] == [list(TENSORS), ["bias"], ["tensor"]]
    assert len({frozenset(file) for file in document["files"]}) == 1
    assert document["files"][0]["tensors"]["weight"]["shape"] == [100, 200]


def test_info_on_archives_without_tensors():
    Path("empty").touch()
    succeed("compress", "empty")
    tz.save("none.tzip", {})
    out = succeed("info", "empty.tzip", "none.tzip").decode()
    assert (out.count("0 tensors"), out.count("holds a whole file")) == (2, 1)


def test_verify_names_the_damaged_tensor_and_convert_rescues_the_rest(archive):
    damaged = bytearray(archive)
    damaged[archive.index(TENSORS[AWKWARD][2000:2016].tobytes())] ^= 1
    Path("bad.tzip").write_bytes(damaged)
    status, out, errors = run("verify", "bad.tzip", "-", stdin=archive)
    fault, sound = out.decode().splitlines()
    assert (status, errors, sound) == (1, ["tensorzip: bad.tzip: damaged in 1 place"], "standard input: ok")
    assert fault.startswith(r"bad.tzip: ../a b/é\x1b[2J\n: ")
    succeed("convert", "bad.tzip", "rest.tzip", "--tensor", "weight")
    assert_same(tz.load("rest.tzip")["weight"], TENSORS["weight"])


@pytest.mark.parametrize("command", ["info", "verify"])
def test_files_that_are_not_archives(archive, command):
    for data in (archive[:-9], b"", b"words"):
        Path("bad").write_bytes(data)
        error = fail(command, "bad")
        assert error.startswith("tensorzip: bad: ")
        assert "Error" not in error


@pytest.mark.parametrize("command", ["compress", "decompress", "convert", "fractal", "info", "verify", "compare"])
def test_help_has_examples(command):
    assert f"    {command} ".encode() in succeed("--help").replace(b"\n", b" ")
    assert f"examples:\n  tensorzip {command}".encode() in succeed(command, "--help")


def test_info_lists_a_damaged_archive_and_fails(archive):
    Path("bad").write_bytes(archive[:999] + bytes([archive[999] ^ 1]) + archive[1000:])
    status, out, [error] = run("info", "bad")
    assert (status, [b"DAMAGED" in line for line in out.splitlines()[3:]]) == (1, [True, False, False])
    assert "chunk 0 is damaged" in error


def test_max_bytes():
    np.savez_compressed("a.npz", x=np.zeros(999))
    for command in ("info", "verify"):
        assert "over the limit of 9 " in fail(command, "a.tzip", "--max-bytes", "9")
        succeed(command, "a.tzip", "--max-bytes", "45000")
    assert "over the limit" in fail("verify", "a.tzip", "--max-bytes", "44999")


def test_verify_says_when_it_lacks_the_base():
    tz.save("delta", TENSORS, base="a.tzip")
    assert succeed("verify", "delta") == b"delta: ok\n"
    Path("a.tzip").rename("moved")
    assert "cannot be loaded: 'delta' is a delta of 'a.tzip'" in fail("verify", "delta")
    Path("moved").rename("a.tzip")
    assert succeed("verify", "delta", "--base", "a.tzip") == b"delta: ok\n"
