import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from servers import web_server

import tensorzip as tz


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "temporary", "model/logs":
        Path(name).mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    np.save("model/weights.npy", np.random.default_rng(0).normal(size=5000))
    Path("model/logs/a.txt").write_text("a")
    yield
    assert not list(Path("temporary").iterdir())


def contents(folder):
    return {each.relative_to(folder).as_posix(): each.read_bytes() for each in Path(folder).rglob("*.*")}


def test_a_folder_is_private_and_goes_even_if_read_only():
    for name in "model/logs/a.txt", "model/logs":
        Path(name).chmod(0o555)
    with tz.unpacked(tz.compress_file("model")) as folder:
        assert (folder.name, contents(folder)) == ("model", contents("model"))
        assert os.name != "posix" or not folder.parent.stat().st_mode & 0o077


@pytest.mark.parametrize(("archive", "name"), [("weights.npy.tzip", "weights.npy"), ("...tzip", "unpacked")])
def test_a_file_has_its_name(archive, name):
    with tz.unpacked(tz.compress_file("model/weights.npy", archive)) as file:
        assert (file.name, file.read_bytes()) == (name, Path("model/weights.npy").read_bytes())


def test_part_of_a_folder_at_a_url():
    with web_server() as server:
        server.files["model.tzip"] = tz.compress_file("model").read_bytes()
        with tz.unpacked(f"{server.url}/model.tzip", only="logs", storage_options={}) as folder:
            assert (folder.name, contents(folder)) == ("model", {"logs/a.txt": b"a"})


def test_a_delta_whose_base_has_moved():
    np.save("old.npy", np.load("model/weights.npy"))
    archive = tz.compress_file("model/weights.npy", base="old.npy")
    Path("old.npy").rename("moved.npy")
    with pytest.raises(tz.TensorzipError, match="base"), tz.unpacked(archive):
        pass
    with tz.unpacked(archive, base="moved.npy") as file:
        assert file.read_bytes() == Path("model/weights.npy").read_bytes()


def test_an_error_in_the_block_passes_through():
    with pytest.raises(KeyError), tz.unpacked(tz.compress_file("model")):
        raise KeyError
