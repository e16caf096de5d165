"""Folders as people have them: with links, hidden files and many shards, and with only a few files wanted."""

import errno
import json
import os
import resource
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support import noise, weights

import tensorzip as tz
from tensorzip.archive.format import members
from tensorzip.archive.format.options import Options
from tensorzip.archive.reading import folder_tensors
from tensorzip.archive.reading.folder_files import FolderFiles
from tensorzip.archive.reading.inputs import Opener
from tensorzip.cli import main
from tensorzip.io.identity import OpenFiles

A, B = weights((300, 400)), noise((50, 60), "i2")
MODEL, CONFIG = "snapshots/main/model.safetensors", "snapshots/main/config.json"
SIDECAR = b"\0\5\x16\7\0\2\0\0Mac OS X".ljust(4096, b"\0")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("repo/blobs").mkdir(parents=True)
    safetensors.numpy.save_file({"a": A}, "repo/blobs/abc")
    Path("repo/blobs/def").write_text("{}")
    Path("repo/notes [1].json").write_text("[1]")
    for revision in "main", "old":
        Path("repo/snapshots", revision).mkdir(parents=True)
        Path("repo/snapshots", revision, "model.safetensors").symlink_to("../../blobs/abc")
    Path("repo", CONFIG).symlink_to("../../blobs/def")
    Path("repo/latest").symlink_to("snapshots/main")


def contents(folder):
    """Each link's target, and each file's bytes."""
    paths = (path for path in Path(folder).rglob("*") if path.is_symlink() or path.is_file())
    return {
        path.relative_to(folder).as_posix(): str(path.readlink()) if path.is_symlink() else path.read_bytes()
        for path in paths
    }


def restored(only=None, **options):
    return contents(tz.decompress_file(tz.compress_file("repo", overwrite=True), "out", only=only, **options))


def loaded_both_ways(folder="repo"):
    plain, packed = tz.load(folder), tz.load(tz.compress_file(folder, overwrite=True))
    assert plain.keys() == packed.keys() and all(np.array_equal(plain[name], packed[name]) for name in plain)
    return plain


def test_links_inside_come_back_as_they_were():
    links = {"here": ".", "chain": "latest/config.json", "dead": "gone/x", "circle": "circle", "blobs/up": ".."}
    for name, target in links.items():
        Path("repo", name).symlink_to(target)
    os.utime("repo/latest", ns=(10**18, 10**18), follow_symlinks=False)
    Path("repo/blobs/def").chmod(0o640)
    assert restored() == restored(overwrite=True) == contents("repo")
    assert Path("out/latest").lstat().st_mtime_ns == 10**18
    assert Path("out/blobs/def").stat().st_mode & 0o777 == 0o640
    assert list(loaded_both_ways()) == ["a"]
    assert main(["verify", "repo.tzip"]) == main(["convert", "repo", "out.npz"]) == 0


def test_a_roundabout_link_is_made_direct():
    Path("door").symlink_to("repo/blobs")
    ways = [Path("repo/blobs/def").absolute(), "../repo/blobs/def", "../door/def", "latest/../../blobs/def"]
    for number, way in enumerate(ways):
        Path(f"repo/{number}").symlink_to(way)
    found = restored()
    assert [found[str(number)] for number in range(4)] == ["blobs/def"] * 4


def test_links_that_lead_out_are_stored_as_contents_or_named():
    Path("repo/snapshots/main/dead").symlink_to("../../blobs/gone")
    Path("repo/snapshots/main/last.safetensors").symlink_to("model.safetensors")
    with pytest.warns(UserWarning, match="is left out: .*dead"):
        assert list(loaded_both_ways("repo/snapshots/main")) == ["a"]
    found = contents(tz.decompress_file("repo/snapshots/main.tzip", "out"))
    assert found.pop("last.safetensors") == "model.safetensors"
    assert found == {"config.json": b"{}", "model.safetensors": Path("repo/blobs/abc").read_bytes()}


def test_a_dead_link_with_the_name_of_tensors_is_named_by_a_load():
    Path("repo/snapshots/main/more.safetensors").symlink_to("../../blobs/gone")
    for folder in "repo", "repo/snapshots/main":
        with pytest.warns(UserWarning, match=r"more\.safetensors"):
            assert list(tz.load(folder)) == ["a"]


def test_a_dead_link_among_images_stops_no_conversion(capsys):
    Path("photos").mkdir()
    Path("photos/one.pgm").write_bytes(b"P5 2 2 255 abcd")
    Path("photos/two.png").symlink_to("gone.png")
    assert main(["convert", "photos", "photos.tzip"]) == 0
    assert list(tz.load("photos.tzip")) == ["one.pgm"] and "two.png" in capsys.readouterr().err


def test_a_linked_file_gives_its_tensors_once_under_its_best_path():
    Path("repo/.annex").mkdir()
    with Path("repo/.annex/key").open("wb") as file:
        np.savez_compressed(file, a=B)
    Path("repo/more.npz").symlink_to(".annex/key")
    assert loaded_both_ways().keys() == {f"{MODEL}/a", "more.npz/a"}


@pytest.mark.parametrize("subfolder", ["snapshots/main", "latest"])
def test_a_models_files_are_found_through_links(subfolder):
    for path in "repo", tz.compress_file("repo"):
        with OpenFiles() as stack:
            files = FolderFiles(path, None, stack).under(subfolder)
            assert files.read("config.json") == b"{}"
            assert np.array_equal(files.tensors("model.safetensors")["a"][...], A)


def test_nothing_is_written_through_a_link_that_was_restored():
    Path("other/latest").mkdir(parents=True)
    Path("other/latest/new").touch()
    before = restored()
    with pytest.raises(tz.TensorzipError, match="nothing is written through"):
        tz.decompress_file(tz.compress_file("other"), "out", overwrite=True)
    assert contents("out") == before


def test_a_link_replaces_a_link_and_leaves_its_target():
    Path("elsewhere").mkdir()
    Path("out").mkdir()
    Path("out/latest").symlink_to("../elsewhere")
    assert restored(overwrite=True) == contents("repo") and not contents("elsewhere")


@pytest.mark.parametrize(
    "records",
    [
        *([["d/l", 0, 0, [], False, way]] for way in ["/x", "../..", "../../d", "x/..", "", "a\0", "\ud800", 1]),
        [["l", 0, 0, [], False, "d"], ["l/x", 0, 0, [], False]],
        [["l", 0, 0, None, False, "d"]],
        [["l", 0, 0, [0], False, "d"]],
        [["l", 0, 0, [], True, "d"]],
        [["l", 0, 0, [], False, "d", "d"]],
    ],
)
def test_a_bad_link_is_refused(records):
    sound = [["", 0, 0, None, False], ["d", 0, 0, None, False, None], ["d/up", 0, 0, [], False, "./../d/"]]
    assert [member.link for member in members.parse(sound)] == [None, None, "./../d/"]
    with pytest.raises(ValueError, match=r"inside|malformed|encode"):
        members.parse(sound + records)


def test_where_links_cannot_be_made_they_become_copies(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    found = restored()
    assert found[CONFIG] == found["latest/config.json"] == b"{}"
    with pytest.raises(tz.LimitError):
        tz.decompress_file("repo.tzip", "again", max_bytes=2 * A.nbytes)


def test_salvage_keeps_links():
    archive = tz.compress_file("repo")
    os.truncate(archive, archive.stat().st_size - 30)
    assert tz.salvage(archive, "rescued.tzip")
    assert contents(tz.decompress_file("rescued.tzip")) == contents("repo")


def test_hidden_files_are_stored_but_give_no_tensors():
    Path("repo/.git").mkdir()
    Path("repo/.git/object").write_bytes(Path("repo/blobs/abc").read_bytes())
    np.save("repo/blobs/.old.npy", B)
    Path("repo/._model.safetensors").write_bytes(SIDECAR)
    assert list(loaded_both_ways()) == ["a"]
    assert restored() == contents("repo")
    assert Path("repo.tzip").stat().st_size < 1.1 * A.nbytes
    assert tz.compress_file("repo", "delta.tzip", base="out").stat().st_size < A.nbytes / 10
    assert list(tz.load("repo/.git")) == ["a"]


def test_an_archive_that_marks_a_hidden_file_still_gives_its_tensors(monkeypatch):
    np.savez_compressed("repo/.old.npz", b=B)
    with monkeypatch.context() as patch:
        patch.setattr(folder_tensors, "is_hidden", lambda _: False)
        tz.compress_file("repo")
    assert tz.load("repo.tzip").keys() == {"a", "b"}


@pytest.mark.parametrize("name", ["blobs/abc/a", f"{MODEL}/a", ".git/object/a"])
def test_a_delta_finds_its_base_by_the_names_of_release_0_2(name):
    Path("repo/.git").mkdir()
    Path("repo/.git/object").write_bytes(Path("repo/blobs/abc").read_bytes())
    Path("repo/._model.safetensors").write_bytes(SIDECAR)
    tz.save("delta.tzip", {"a": A}, base={name: A.copy()})
    assert tz.info("delta.tzip")["tensors"]["a"]["base"] == name
    assert np.array_equal(tz.load("delta.tzip", base="repo")["a"], A)


@pytest.mark.parametrize(
    ("only", "wanted"),
    [
        ("*.json", {"notes [1].json": b"[1]", CONFIG: b"{}"}),
        (["**/*.json"], {"notes [1].json": b"[1]", CONFIG: b"{}"}),
        (["./notes [1].json"], {"notes [1].json": b"[1]"}),
        ([Path("blobs/def"), CONFIG], {"blobs/def": b"{}", CONFIG: "../../blobs/def"}),
    ],
)
def test_only_some_files(only, wanted):
    assert restored(only, max_bytes=10) == wanted


@pytest.mark.parametrize("folder", ["latest", "snapshots/main/"])
def test_only_a_folder(folder):
    wanted = {"config.json": b"{}", "model.safetensors": Path("repo/blobs/abc").read_bytes()}
    assert len(restored([folder])) == 2 and contents(Path("out", folder)) == wanted


def test_only_the_ends_of_a_chain_of_links():
    Path("repo/chain").symlink_to(CONFIG)
    assert restored(["chain", "blobs/def"]) == {"chain": b"{}", "blobs/def": b"{}"}


def test_the_other_files_are_not_read():
    data = bytearray(tz.compress_file("repo").read_bytes())
    with OpenFiles() as stack:
        index = Opener(stack, Options()).open_archive("repo.tzip").index
    record = index.frames[index.tensors["a"].frame]
    data[record.offset : record.end] = bytes(record.end - record.offset)
    Path("repo.tzip").write_bytes(data)
    assert main(["decompress", "repo.tzip", "-o", "out", "--only", CONFIG, "--only", "n*", "--max-bytes", "9"]) == 0
    assert contents("out") == {"notes [1].json": b"[1]", CONFIG: b"{}"}


@pytest.mark.parametrize(
    ("source", "only", "error", "words"),
    [
        ("repo", ["*.json", "*.txt"], tz.TensorzipError, r"matches '\*.txt'"),
        ("repo", [""], tz.TensorzipError, "matches ''"),
        ("repo", [], ValueError, "no pattern"),
        ("repo", 3, TypeError, "glob pattern"),
        ("repo/blobs/def", ["*"], tz.TensorzipError, "not the archive of a folder"),
    ],
)
def test_a_mistaken_choice_writes_nothing(source, only, error, words):
    with pytest.raises(error, match=words):
        tz.decompress_file(tz.compress_file(source), "out", only=only)
    assert not Path("out").exists()


def test_info_lists_files_and_links(capsys):
    assert main(["info", str(tz.compress_file("repo"))]) == 0
    rows = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert {"3 notes [1].json", f"2 {CONFIG} -> ../../blobs/def", "- latest -> snapshots/main"} <= rows


@pytest.mark.parametrize("are_packed", [False, True])
def test_more_shards_than_can_be_open(are_packed):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = max(int(path.name) for path in Path("/dev/fd").iterdir()) + 40
    shards = {f"w{number}": f"{number}.safetensors" for number in range(most + 20)}
    for name, shard in shards.items():
        safetensors.numpy.save_file({name: B}, shard)
        if are_packed:
            tz.compress_file(shard)
            Path(shard).unlink()
    Path("index.json").write_text(json.dumps({"weight_map": shards}))
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, limits[1]))
    try:
        if are_packed:
            with OpenFiles() as stack:
                files = FolderFiles(".", None, stack)
                found = {name: files.tensors(shard)[name][...] for name, shard in shards.items()}
        else:
            assert main(["convert", "index.json", "all.tzip"]) == 0
            found = tz.load("index.json")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert found.keys() == shards.keys() and all(np.array_equal(each, B) for each in found.values())
