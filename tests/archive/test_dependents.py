"""A save leaves the deltas beside it loadable."""

import json
import os
import shutil
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from command import succeed
from safetensors.numpy import save_file
from support import assert_same

import tensorzip as tz
from tensorzip.archive.format import layout
from tensorzip.archive.format.reader import StoredFrame
from tensorzip.archive.writing import local_listings, standalone
from tensorzip.io import folders


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def step(number, shape=(100, 300)):
    array = np.random.default_rng(0).standard_normal(shape, "f4")
    array[: number + 1, 0] += number
    return {"w": array}


def holds(path, number, **options):
    assert_same(tz.load(path, **options)["w"], step(number)["w"])


def chain(length=3):
    for number in range(length):
        tz.save(f"{number}.tzip", step(number), base=f"{number - 1}.tzip" if number else None)


def by_open(name):
    with tz.open(name, "w") as archive:
        archive["w"] = step(9)["w"]


WAYS = {
    "save": lambda name: tz.save(name, step(9)),
    "save_state": lambda name: tz.save_state(name, step(9)),
    "open": by_open,
    "compress": lambda name: tz.compress_file("new.safetensors", name, overwrite=True),
    "decompress": lambda name: tz.decompress_file(tz.compress_file("new.safetensors"), name, overwrite=True),
    "convert": lambda name: succeed("convert", "new.safetensors", name, "-f"),
}


@pytest.mark.parametrize("way", WAYS)
def test_only_the_nearest_delta_is_rewritten(way):
    chain()
    save_file(step(9), "new.safetensors")
    untouched = Path("2.tzip").read_bytes()
    WAYS[way]("0.tzip")
    for name, number in ("0.tzip", 9), ("1.tzip", 1), ("2.tzip", 2):
        holds(name, number)
    assert (tz.info("1.tzip")["base"], Path("2.tzip").read_bytes()) == (None, untouched)


@pytest.mark.parametrize("names", [2, 3])
@pytest.mark.parametrize("way", ["save", "compress", "convert"])
def test_a_ring(names, way):
    for number in range(8):
        name, base = f"{number % names}.tzip", f"{(number - 1) % names}.tzip" if number else None
        save_file(step(number), "new.safetensors")
        if way == "save":
            tz.save(name, step(number), base=base)
        else:
            output = ["-o", name] if way == "compress" else [name]
            succeed(way, "new.safetensors", *output, "-f", *(["--base", base] if base else []))
        assert tz.info(name)["base"] == base
        for kept in range(max(0, number - names + 1), number + 1):
            holds(f"{kept % names}.tzip", kept)


def test_a_link_that_is_needed_from_another_folder_is_not_replaced():
    chain(1)
    Path("other").mkdir()
    tz.save("other/1.tzip", step(1), base="0.tzip")
    with pytest.raises(ValueError, match="the base needs"):
        tz.save("0.tzip", step(2), base="other/1.tzip")


def test_a_detached_state_keeps_everything():
    old = step(0) | {"mixed": step(0)["w"] * 2, "one": np.array(2.5)}
    tz.save_state("best", old)
    mixed = np.concatenate([old["mixed"][:50], old["mixed"][50:] + 0.01])
    state = {"z": np.zeros((0, 3)), **old, "mixed": mixed, "tied": old["w"], "more": (1, [None])}
    options = {"abs_error": {"mixed": 0.1}, "chunks": {"mixed": (50, 300)}, "metadata": {"a": 1}}
    tz.save_state("last", state, base="best", **options)
    with tz.open("last", "a") as archive:
        archive["added"] = np.arange(9)
    Path("last").chmod(0o440)
    os.utime("last", ns=(10**18, 10**18))
    tensors, before = tz.load("last"), tz.info("last")
    tz.save_state("best", step(9))
    after, status = tz.info("last"), Path("last").stat()
    assert (status.st_mode & 0o777, status.st_mtime_ns) == (0o440, 10**18)
    assert (after["metadata"], list(after["tensors"]), after["base"]) == ({"a": 1}, list(tensors), None)
    assert "delta > same" in before["tensors"]["mixed"]["codecs"]
    assert (after["tensors"]["mixed"]["lossy"], after["tensors"]["mixed"]["abs_error"]) == (True, 0.1)
    assert tz.load_state("last")["more"] == (1, [None])
    for name, tensor in tz.load("last").items():
        assert_same(tensor, tensors[name])


@pytest.mark.parametrize("name", ["model", "model/model.safetensors"])
def test_a_detached_file_or_folder_is_restored(name):
    chain(1)
    Path("model/empty").mkdir(parents=True)
    Path("model/config.json").write_text("{}")
    save_file(step(1), "model/model.safetensors")
    tz.compress_file(name, "delta.tzip", base="0.tzip")
    tz.save("0.tzip", step(9))
    out = tz.decompress_file("delta.tzip", "out")
    restored = out / "model.safetensors" if out.is_dir() else out
    assert restored.read_bytes() == Path("model/model.safetensors").read_bytes()


def test_a_folder_is_restored_over_a_base():
    Path("model").mkdir()
    save_file(step(9), "model/model.safetensors")
    tz.compress_file("model")
    save_file(step(0), "model/model.safetensors")
    tz.save("delta.tzip", step(1), base="model")
    tz.decompress_file("model.tzip", overwrite=True)
    holds("delta.tzip", 1)


def test_an_abandoned_save_changes_nothing():
    chain()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(KeyError), tz.open("0.tzip", "w"):
        raise KeyError
    with (
        mock.patch.object(standalone, "_copy", side_effect=OSError("full")),
        pytest.raises(OSError, match="full"),
    ):
        tz.save("0.tzip", step(9))
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_everything_loads_after_each_replacement():
    chain()
    shutil.copy("1.tzip", "copy")
    replace, replaced = os.replace, []

    def checking(source, target, **options):
        replace(source, target, **options)
        replaced.append(Path(target).name)
        for name, number in ("1.tzip", 1), ("copy", 1), ("2.tzip", 2):
            holds(name, number)

    with mock.patch("os.replace", checking):
        tz.save("0.tzip", step(9), base="2.tzip")
    assert replaced == ["1.tzip", "copy", "0.tzip"]


def test_a_delta_that_was_orphaned_already_stops_nothing():
    chain(2)
    Path("0.tzip").unlink()
    tz.save("0.tzip", step(8))
    with pytest.warns(UserWarning, match="cannot be made to stand alone"):
        tz.save("0.tzip", step(9))
    holds("1.tzip", 1, base=step(0))


def crowd():
    tz.save("other", {"w": np.ones(3)})
    for number in range(300):
        shutil.copy("other", f"other{number}")


def test_other_archives_are_read_once_at_most_and_not_for_a_new_name():
    crowd()
    with mock.patch.object(layout, "read", wraps=layout.read) as read:
        tz.save("0.tzip", step(0))
        assert read.call_count == 0
        tz.save("other", step(0))
        read.reset_mock()
        for number in range(5):
            tz.save("1.tzip", step(number + 1), base="0.tzip")
            tz.save("0.tzip", step(number + 20))
            holds("1.tzip", number + 1)
        assert read.call_count < 100


def test_archives_older_than_the_file_are_not_read():
    crowd()
    while Path("other").stat().st_ctime_ns <= Path("other299").stat().st_ctime_ns:  # The clock is coarse.
        Path("other").touch()
    tz.save("0.tzip", step(5))
    chain(2)
    local_listings._listings.clear()  # As in a new process.
    if not hasattr(os, "listxattr") or not os.listxattr("0.tzip"):
        pytest.skip("the file system has no extended attributes")
    with mock.patch.object(layout, "read", wraps=layout.read) as read:
        tz.save("0.tzip", step(9))
    assert read.call_count < 10
    holds("1.tzip", 1)


@pytest.mark.parametrize("way", ["copied", "restored"])
def test_a_base_may_be_newer_than_its_delta(way):
    chain(2)
    crowd()
    tz.compress_file(Path("0.tzip").rename("away"), "packed.tzip")
    shutil.copy("away", "0.tzip") if way == "copied" else tz.decompress_file("packed.tzip", "0.tzip")
    tz.save("0.tzip", step(9))
    holds("1.tzip", 1)


def test_a_link_is_remembered_as_its_target_but_an_index_stays_with_its_shards():
    for folder in "blobs", "snapshot":
        Path(folder).mkdir()
    save_file(step(0), "blobs/a")
    Path("blobs/b").write_text(json.dumps({"weight_map": {"w": "1.safetensors"}}))
    Path("snapshot/1.safetensors").symlink_to("../blobs/a")
    Path("snapshot/index.json").symlink_to("../blobs/b")
    tz.save("of_index", step(1), base="snapshot/index.json")
    tz.save("of_shard", step(2), base="snapshot/1.safetensors")
    holds("of_index", 1)
    shutil.rmtree("snapshot")
    holds("of_shard", 2)


@pytest.mark.parametrize("moved", ["0.tzip", "1.tzip", "2.tzip"])
def test_advice_about_a_moved_link_works(moved):
    chain(4)
    Path("away").mkdir()
    place = Path(moved).rename("away/moved")
    with pytest.raises(tz.TensorzipError, match=moved) as caught:
        tz.load("3.tzip")
    if moved == "2.tzip":
        assert "pass that checkpoint as the base" in str(caught.value)
        holds("3.tzip", 3, base=place)
    else:
        assert "or a link to it, back there" in str(caught.value)
        Path(moved).symlink_to(place)
        holds("3.tzip", 3)


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("chunks", [(100, 10), (100, 300), (33, 70)])
def test_a_base_is_decoded_once_whatever_its_chunks(chunks, threads):
    tz.save("base", step(0), chunks=chunks)
    read_chunk, reads = StoredFrame.read_chunk, []

    def counting(frame, number):
        reads.append((frame.subject, number))
        return read_chunk(frame, number)

    with mock.patch.object(StoredFrame, "read_chunk", counting):
        tz.save("delta", step(1), base="base", chunks=(5, 300), threads=threads)
        assert max(Counter(reads).values()) <= 2  # A sample is taken first.
        reads.clear()
        holds("delta", 1, threads=threads)
    assert max(Counter(reads).values()) == 1


@pytest.mark.parametrize("way", ["saved anew", "renamed"])
def test_a_base_that_was_put_back_is_still_needed(way):
    crowd()
    chain(2)
    Path("0.tzip").unlink()
    for _ in range(2 if way == "renamed" else 1):
        tz.save(name := "copy.tzip" if way == "renamed" else "0.tzip", step(0))
    Path(name).replace("0.tzip")
    local_listings._listings.clear()
    tz.save("0.tzip", step(9))
    holds("1.tzip", 1)


@pytest.mark.parametrize("mode", ["w", "a"])
def test_a_write_whose_base_is_replaced_meanwhile_is_refused(mode):
    tz.save("best.tzip", step(0))
    tz.save("last.tzip", {"kept": np.arange(3)})
    archive = tz.open("last.tzip", mode, base="best.tzip")
    archive["w"] = step(1)["w"]
    tz.save("best.tzip", step(9))
    with pytest.raises(tz.TensorzipError, match="was replaced during this write"):
        archive.close()
    assert list(tz.load("last.tzip")) == ["kept"]


def test_a_damaged_delta_keeps_its_intact_tensors():
    tz.save("best.tzip", step(0))
    tz.save("last.tzip", {"bad": np.random.default_rng(0).integers(0, 256, 900, "u1")} | step(1), base="best.tzip")
    data = bytearray(Path("last.tzip").read_bytes())
    data[400] ^= 1
    Path("last.tzip").write_bytes(data)
    tz.save("best.tzip", step(9))
    with pytest.raises(tz.CorruptDataError, match="'bad'"):
        tz.load("last.tzip")
    assert tz.salvage("last.tzip", "rescued.tzip") == ["tensor 'bad' is damaged"]
    assert np.array_equal(tz.load("rescued.tzip")["w"], step(1)["w"])


@pytest.mark.parametrize("harm", ["cut", "lost start", "packed"])
def test_a_delta_that_cannot_be_rewritten_keeps_one_copy_of_its_base(harm):
    chain(2)
    delta = Path("1.tzip")
    if harm == "packed":
        delta = tz.compress_file(delta)
        Path("1.tzip").unlink()
    else:
        delta.write_bytes(delta.read_bytes()[:-20] if harm == "cut" else bytes(8) + delta.read_bytes()[8:])
    before = delta.read_bytes()
    with pytest.warns(UserWarning, match="is kept as") as caught:
        tz.save("0.tzip", step(8))
    tz.save("0.tzip", step(9))
    [kept] = Path().glob("base-*")
    assert kept.name in str(caught[0].message)
    assert delta.read_bytes() == before
    if harm == "packed":
        holds(delta, 1, base=kept)
    else:
        tz.salvage(delta, "rescued.tzip", base=kept)
        holds("rescued.tzip", 1)


@pytest.mark.parametrize("mode", ["w", "a"])
def test_a_delta_that_another_process_writes_during_our_save_is_found(mode):
    crowd()
    tz.save("1.tzip", {"other": np.ones(3)})
    with mock.patch.object(local_listings, "_LISTING_LIFETIME", 10**9):
        for _ in range(3):
            tz.save("0.tzip", step(0))
        status = Path().stat()
        with mock.patch.object(local_listings, "_listings", {}), tz.open("1.tzip", mode, base="0.tzip") as archive:
            archive["w"] = step(1)["w"]
        os.utime(".", ns=(status.st_atime_ns, status.st_mtime_ns))  # The folder's time does not show it.
        tz.save("0.tzip", step(9))
    holds("1.tzip", 1)


def test_a_delta_of_a_folder_does_not_need_the_archives_in_it():
    Path("model").mkdir()
    save_file(step(0), "model/model.safetensors")
    tz.save("model/delta.tzip", step(1), base="model")
    for _ in range(2):
        tz.save("model/other.tzip", step(9))
    assert tz.info("model/delta.tzip")["base"] == "model"


def save_plain(name, number):
    np.save(name, step(number)["w"]) if name.endswith(".npy") else save_file(step(number), name)


def replace_plain(name):
    tz.save("new.tzip", step(9))
    succeed("convert", "new.tzip", name, "-f")


@pytest.mark.parametrize("name", ["m.safetensors", "m.npy"])
@pytest.mark.parametrize("inside", ["a", "a/b"])
def test_a_stray_delta_of_a_folder_above_makes_no_save_walk_that_folder(name, inside):
    for top in "model", "home":
        Path(top, inside).mkdir(parents=True)
    save_plain(f"model/{name}", 0)
    tz.save(f"model/{inside}/delta.tzip", step(1), base="model")
    stray = Path(shutil.copy(f"model/{inside}/delta.tzip", f"home/{inside}"))
    save_plain(f"home/{inside}/{name}", 5)
    before = stray.read_bytes()
    with mock.patch.object(folders, "walk", wraps=folders.walk) as walk:
        replace_plain(f"home/{inside}/{name}")
    assert walk.call_count == 0
    assert (stray.read_bytes(), {each.name for each in stray.parent.iterdir()}) == (before, {name, stray.name})


@pytest.mark.parametrize("name", ["m.safetensors", "m.npy"])
@pytest.mark.parametrize("is_name_shared", [False, True])
def test_a_true_delta_of_a_folder_above_is_detached(name, is_name_shared):
    Path("model/a").mkdir(parents=True)
    save_plain(f"model/a/{name}", 0)
    if is_name_shared:
        save_file({"w": np.ones(3), "tensor": np.ones(3)}, "model/other.safetensors")
    tz.save("model/a/delta.tzip", step(1), base="model")
    Path("model").rename("moved")
    replace_plain(f"moved/a/{name}")
    assert tz.info("moved/a/delta.tzip")["base"] is None
    holds("moved/a/delta.tzip", 1)
