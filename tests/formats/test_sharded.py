import json
from contextlib import ExitStack

import numpy as np
import pytest
from formats_support import arrays_of, read
from safetensors.numpy import save_file

from tensorzip.errors import CorruptDataError, LimitError, TensorzipError
from tensorzip.formats import detect

SHARDS = {"b": "two", "a": "one"}


@pytest.fixture
def folder(tmp_path):
    (model := tmp_path / "model").mkdir()
    save_file({"a": np.array([1])}, model / "one", {"format": "pt"})
    save_file({"b": np.array([2]), "unlisted": np.array([3])}, model / "two")
    return model


def load(folder, weight_map, max_bytes=None):
    path = folder / "index.json"
    text = json.dumps({"metadata": {"total_size": 16}, "weight_map": weight_map}, indent=2)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    with ExitStack() as stack:
        checkpoint = detect.read(stack.enter_context(path.open("rb")), path, stack, max_bytes)
        return [(name, array.item()) for name, array in arrays_of(checkpoint).items()], checkpoint.metadata


def test_reads_the_shards_in_the_order_of_the_index(folder):
    assert load(folder, SHARDS) == ([("b", 2), ("a", 1), ("unlisted", 3)], {"format": "pt", "total_size": 16})


def test_follows_links_as_in_a_download_cache(folder):
    (snapshot := folder.parent / "snapshot").mkdir()
    (folder.parent / "blob").touch()
    (snapshot / "index.json").symlink_to("../blob")
    (snapshot / "one").symlink_to("../model/one")
    assert load(snapshot, {"a": "one"})[0] == [("a", 1)]


def test_limits_torch_shards_together(folder):
    torch = pytest.importorskip("torch")
    torch.save({"a": torch.tensor([-1])._neg_view()}, folder / "one")
    torch.save({"b": torch.tensor([-2])._neg_view()}, folder / "two")  # Such views are not lazy.
    assert load(folder, SHARDS, max_bytes=16)[0] == [("b", 2), ("a", 1)]
    with pytest.raises(LimitError):
        load(folder, SHARDS, max_bytes=15)


def test_a_shard_never_leaves_the_folder(folder):
    for name in ["../model/one", str(folder / "one"), "..\\one", "C:one"]:
        with pytest.raises(CorruptDataError, match="outside its folder"):
            load(folder, {"a": name})


@pytest.mark.parametrize(
    ("weight_map", "message"),
    [
        ({"a": "three"}, "shard 'three' is missing"),
        ({"a": "o\0ne"}, "is missing"),
        ({"a": "x" * 5000}, "is missing"),
        ({"a": ""}, "is missing"),
        ({"c": "one"}, "tensor 'c' in shard 'one', which lacks it"),
        ({"a": "index.json"}, "shard 'index.json': this is a JSON document"),
        ({"a": "pointer"}, "shard 'pointer': this is a Git LFS pointer"),
        ({"a": 1}, "weight_map must map"),
        (["one"], "weight_map must map"),
    ],
)
def test_names_what_is_wrong(folder, weight_map, message):
    (folder / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(TensorzipError, match=message):
        load(folder, weight_map)


def test_needs_a_path():
    with pytest.raises(TensorzipError, match="pass its path"):
        read(json.dumps({"weight_map": SHARDS}).encode())
