"""A save at a URL leaves the deltas beside it loadable, in few requests."""

import io
import json
from unittest import mock

import fsspec
import numpy as np
import pytest
import safetensors.numpy
from servers import s3_server
from support import assert_same

import tensorzip as tz
from tensorzip.archive.writing import store_listings
from tensorzip.io.remote import stores, transfers


def step(number):
    array = np.random.default_rng(0).standard_normal((100, 300), "f4")
    array[: number + 1, 0] += number
    return {"w": array}


class Folder:
    def __init__(self, url, options):
        self.url, self.options = url, options
        self.store, self.path = fsspec.url_to_fs(url, **options)

    def save(self, name, tensors, base=None):
        tz.save(f"{self.url}/{name}", tensors, base=base and f"{self.url}/{base}", storage_options=self.options)

    def put(self, files):
        self.store.pipe({f"{self.path}/{name}": data for name, data in files.items()})

    def get(self, name):
        return self.store.cat_file(f"{self.path}/{name}")

    def holds(self, name, number):
        assert_same(tz.load(f"{self.url}/{name}", storage_options=self.options)["w"], step(number)["w"])


@pytest.fixture
def memory(tmp_path):
    yield (folder := Folder(f"memory://models/{tmp_path.name}", {}))
    folder.store.rm(folder.path, recursive=True)


@pytest.fixture
def s3():
    with s3_server() as options:
        yield Folder("s3://models/dependents", options)


def test_a_base_that_was_copied_in_after_its_delta_is_still_needed(memory):
    memory.save("base", step(0))
    memory.save("delta", step(1), "base")
    memory.put({f"{number}.txt": b"text" for number in range(300)})
    memory.put({"base": memory.get("base")})
    memory.save("base", step(9))
    memory.holds("delta", 1)


def test_an_object_that_becomes_a_delta_is_read_again(memory):
    memory.save("base", step(0))
    memory.save("delta", step(1), "base")
    delta = memory.get("delta")
    memory.put({"delta": bytes(len(delta))})
    memory.save("base", step(0))
    memory.put({"delta": delta})
    memory.save("base", step(9))
    memory.holds("delta", 1)


def test_a_delta_whose_index_is_longer_than_the_end_that_is_fetched(memory, monkeypatch):
    monkeypatch.setattr(store_listings, "_END_BYTES", 10)
    memory.save("base", step(0))
    memory.save("delta", step(1) | {"new": np.random.default_rng(1).random(2000)}, "base")
    memory.save("base", step(9))
    memory.holds("delta", 1)


@pytest.mark.parametrize("answer", [ConnectionError(), b"x"])
def test_a_failed_read_never_passes_for_an_object_with_no_base(memory, answer, monkeypatch):
    monkeypatch.setattr(transfers, "_PAUSES", ())
    memory.save("base", step(0))
    memory.save("delta", step(1), "base")
    with mock.patch.object(type(memory.store), "cat_file", side_effect=[answer] * 9):
        with (
            mock.patch.object(stores.StoredObject, "read", side_effect=ConnectionError),
            pytest.raises(OSError, match="the transfer failed"),
        ):
            memory.save("base", step(9))
        memory.holds("base", 0)
        memory.save("base", step(9))
    memory.holds("delta", 1)


@pytest.mark.parametrize("base", ["a/index.json", "a", ""])
def test_a_delta_needs_the_shards_of_its_base_and_no_other_object(memory, base, tmp_path):
    index = json.dumps({"weight_map": {"w": "1.safetensors"}}).encode()
    memory.put({"a/index.json": index, "a/1.safetensors": safetensors.numpy.save(step(0)), "a/notes": b"text"})
    tz.save(delta := f"{memory.url}/a/delta", step(1), base=f"{memory.url}/{base}".rstrip("/"))
    (tmp_path / "new").write_bytes(safetensors.numpy.save({"other": np.ones(3)}))
    packed = tz.compress_file(tmp_path / "new")
    tz.decompress_file(packed, f"{memory.url}/a/notes", overwrite=True)
    for _ in range(2):
        memory.save("a/copy", step(0))
    assert tz.info(delta)["base"] is not None
    tz.decompress_file(packed, f"{memory.url}/a/1.safetensors", overwrite=True)
    memory.holds("a/delta", 1)


def test_each_object_costs_at_most_two_requests_once(s3):
    s3.save("base", step(0))
    s3.save("delta", step(1), "base")
    tz.save(small := io.BytesIO(), {"w": np.ones(3)})
    s3.put({"x-empty": b"", "x-text": bytes(100_000), "x-small": small.getvalue(), "x-large": s3.get("base")})
    call_s3, asked = type(s3.store)._call_s3, []

    async def counting(self, method, *arguments, **keywords):
        if (name := keywords.get("Key", "").rpartition("/")[2]).startswith("x-"):
            asked.append(name)
        return await call_s3(self, method, *arguments, **keywords)

    with mock.patch.object(type(s3.store), "_call_s3", counting):
        for number in 8, 9:
            s3.save("base", step(number))
            assert sorted(asked) == ["x-large", "x-large", "x-small", "x-text"]
    s3.holds("delta", 1)
