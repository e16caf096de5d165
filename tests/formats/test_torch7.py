import io
import json
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
import torchfile
from formats_support import read
from support import assert_same
from torch7_support import KINDS, Function, Instance, Storage, View, as_bytes, compressed, dumps

import tensorzip as tz
from tensorzip.cli import main
from tensorzip.errors import CorruptDataError, LimitError, TensorzipError
from tensorzip.formats import torch7
from tensorzip.formats.torch7.objects import MAX_DEPTH

every_encoding = pytest.mark.parametrize("encoding", ["binary", "long4", "ascii"])
GRID = np.arange(12, dtype=np.float32).reshape(3, 4) / 7
FLAT = Storage(GRID.ravel())
NETWORK = Instance(
    "nn.Sequential",
    {
        "modules": [Instance("nn.Linear", {"weight": GRID, "output": View(None), "train": True, "f": Function([1])})],
        "extra": Instance("tds.Vec", [View(FLAT, (4, 3), (1, 4)), "text"]),
        "packed": compressed(GRID, sub=True),
    },
)


def load(value, encoding="binary", **options):
    return tz.load(io.BytesIO(dumps(value, encoding)), **options)


def assert_all_same(found, expected):
    assert sorted(found) == sorted(expected)
    for name, array in expected.items():
        assert_same(found[name], array)


def arrays_in(value, seen):
    if isinstance(value, np.ndarray):
        yield value
    elif id(value) not in seen:
        seen[id(value)] = value
        if isinstance(value, torchfile.TorchObject):
            yield from arrays_in(value._obj, seen)
        elif isinstance(value, dict | list):
            for child in [*value.keys(), *value.values()] if isinstance(value, dict) else value:
                yield from arrays_in(child, seen)


def test_real_files_agree_with_torchfile(shared):
    def summary(arrays):
        return sorted((a.dtype.str, a.shape, a.tobytes()) if a.size else () for a in arrays)

    counts = []
    for path in (shared / "torch7").glob("*.t7"):
        found = tz.load(path)
        expected = arrays_in(torchfile.load(str(path), use_list_heuristic=False), {})
        assert summary(found.values()) == summary(expected), path.name
        counts.append(len(found))
    assert min(counts) == 0
    assert max(counts) > 1


@pytest.mark.parametrize("name", ["hello=123", "list_table", "map_table1", "map_table2", "tds_hash"])
def test_real_plain_values_agree_with_torchfile(shared, name):
    def text(value):
        return value.decode() if isinstance(value, bytes) else value

    path = shared / "torch7" / f"{name}.t7"
    expected = torchfile.load(str(path), use_list_heuristic=False)
    assert read(path.read_bytes()).metadata == {str(text(key)): text(value) for key, value in expected.items()}


def test_torchfile_reads_what_the_test_writer_writes(tmp_path):
    (tmp_path / "a").write_bytes(dumps({"t": View(FLAT, (2, 3), (1, 4), 2)}))
    assert_same(torchfile.load(str(tmp_path / "a"))[b"t"], GRID.T[1:3])


@every_encoding
@pytest.mark.parametrize("kind", KINDS)
def test_every_type_on_the_cpu_and_the_gpu(kind, encoding):
    array = (GRID * 70 - 9).astype(np.int64 if KINDS[kind][0] != "f" else np.float64).astype(KINDS[kind])
    expected = array.astype(np.int32) if (kind, encoding) == ("Long", "long4") else array
    on_gpu = View(Storage(array.ravel(), "Cuda" + kind.replace("Float", "")), (3, 4), (4, 1))
    for value in array, on_gpu:
        assert_all_same(load(value, encoding), {"tensor": expected})


@every_encoding
def test_views_of_one_storage_become_separate_arrays(encoding):
    whole = View(FLAT, (3, 4), (4, 1))
    views = {"a": whole, "b": whole, "t": View(FLAT, (4, 3), (1, 4)), "wide": View(FLAT, (2, 4), (0, 1), 5)}
    found = load(views | {"empty": View(None), "cleared": View(FLAT), "storage": FLAT}, encoding)
    empty = np.empty(0, np.float32)
    expected = {"a": GRID, "b": GRID, "t": GRID.T, "wide": GRID[[1, 1]], "empty": empty, "cleared": empty}
    assert_all_same(found, expected | {"storage": GRID.ravel()})
    found["a"][:] = 0
    assert_same(found["b"], GRID)


@every_encoding
def test_a_network_gets_dotted_names(encoding):
    checkpoint = read(dumps(NETWORK, encoding))
    assert list(checkpoint.tensors) == ["extra.1", "modules.1.output", "modules.1.weight", "packed"]
    assert checkpoint.metadata == {
        "__class__": "nn.Sequential",
        "extra.2": "text",
        "modules.1.__class__": "nn.Linear",
        "modules.1.train": True,
    }


@every_encoding
def test_plain_values_become_metadata(encoding):
    values = {"labels": ["cat", ""], "options": {"rate": 0.5}, "best": float("inf"), b"\xff": 3, True: False}
    checkpoint = read(dumps(values, encoding))
    assert not checkpoint.tensors
    expected = {"labels": ["cat", ""], "options": {"rate": 0.5}, "best": "inf", "\\xff": 3, "true": False}
    assert checkpoint.metadata == expected


@pytest.mark.parametrize("value", [1.5, "text", True])
def test_a_bare_plain_value(value):
    assert read(dumps(value)).metadata == {"value": value}


def test_ascii_values_that_are_not_finite():
    array = np.array([np.inf, -np.inf, np.nan], np.float32)
    np.testing.assert_array_equal(read(dumps(array, "ascii").replace(b"nan", b"-nan")).tensors["tensor"], array)


@every_encoding
@pytest.mark.parametrize("tag", [6, 7, 8])
def test_functions_are_skipped_but_their_upvalues_can_be_referred_to(tag, encoding):
    assert_all_same(load({"f": Function([GRID, GRID + 1], tag), "w": GRID}, encoding), {"w": GRID})
    assert load(Function([GRID], tag), encoding) == {}


def test_colliding_names_and_odd_keys_lose_nothing():
    hashed = Instance("tds.Hash", {"b": GRID + 1})
    found = load({"a.b": GRID, "a": hashed, 1: GRID + 2, "1": GRID + 3, FLAT: Instance("Old", {"w": GRID}, None)})
    expected = {"a.b": GRID + 1, "a.b#2": GRID, "1": GRID + 2, "1#2": GRID + 3, "key1": GRID.ravel(), "value1.w": GRID}
    assert_all_same(found, expected)


def test_cycles_and_shared_tables_are_named_once():
    table = {"w": GRID}
    table["self"] = table
    for _ in range(60):
        table = {"a": table, "b": table}
    checkpoint = read(dumps(table))
    assert list(checkpoint.tensors) == ["a." * 60 + "w"]
    assert checkpoint.metadata["b"] == {"same_as": "a"}
    assert len(checkpoint.metadata) == 61


def chain(depth, beside=b""):
    key = struct.pack("<ii", 2, 1) + b"k"
    levels = (struct.pack("<iii", 3, level + 1, 1 + bool(beside)) + beside + key for level in range(depth))
    return b"".join(levels) + struct.pack("<id", 1, 7)


def test_nesting_has_a_limit_far_above_pythons():
    assert read(chain(MAX_DEPTH)).metadata == {".".join("k" * (MAX_DEPTH - 1)): {"k": 7}}
    with pytest.raises(LimitError, match=r"k\.k.*nested more than 20,000 deep"):
        read(chain(MAX_DEPTH + 1))
    with pytest.raises(LimitError, match="names are long beyond reason"):
        read(chain(10_000, beside=dumps("x") + dumps(1)))


@pytest.mark.parametrize("encoding", ["binary", "ascii"])
@pytest.mark.parametrize("sub", [False, True])
@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"Half"}))
def test_compressed_tensors(kind, sub, encoding):
    array = np.random.default_rng(0).integers(0, 256, (2, 1, 5, 6)).astype(KINDS[kind])
    assert_all_same(load({"x": compressed(array, sub)}, encoding), {"x": array})


@every_encoding
def test_filtered_floats_are_summed_from_the_left_in_their_own_type(encoding):
    array = np.random.default_rng(0).uniform(0, 255, (3, 126)).astype(np.float32)
    expected = array.copy()
    for i in range(1, 126):
        expected[:, i] = expected[:, i - 1] + (array[:, i] - array[:, i - 1])
    assert_all_same(load(compressed(array, sub=True), encoding), {"tensor": expected})
    assert_all_same(load(compressed(array, apply_sub_filter=None), encoding), {"tensor": array})


STREAM = zlib.compress(GRID.tobytes())


@every_encoding
@pytest.mark.parametrize(
    ("part", "message"),
    [
        (View(FLAT, (3, 4), (4, 1), 2), "outside its storage"),
        (View(FLAT, (3,), (1,), 0), "outside its storage"),
        (View(FLAT, (3,), (-1,)), "outside its storage"),
        (View(Storage(GRID.ravel(), length=10**9), (3,), (1,)), "cut short|stated 1,000,000,000"),
        (Instance("my.Class", 5), "'my.Class' is saved in a layout of its own"),
        (compressed(GRID, data=as_bytes(zlib.compress(bytes(10**6)))), "inflates past the stated 48 bytes"),
        (compressed(GRID, data=as_bytes(STREAM[:-2])), "cut short"),
        (compressed(GRID, data=as_bytes(zlib.compress(bytes(47)))), "47 of the stated 48"),
        (compressed(GRID, data=as_bytes(STREAM + b"!")), "followed by other bytes"),
        (compressed(GRID, data=as_bytes(STREAM[:-4] + bytes(4))), "damaged"),
        (compressed(GRID, size=Storage(np.array([10**9]))), "cannot hold"),
        (compressed(GRID, size=None), "`size`"),
        (compressed(GRID, data=GRID), "`data`"),
        (compressed(GRID, src_type="torch.Nothing"), "`src_type`"),
    ],
)
def test_errors_name_the_file_and_the_part(part, message, encoding, tmp_path):
    (tmp_path / "bad.t7").write_bytes(dumps({"layers": [part]}, encoding))
    with pytest.raises(CorruptDataError, match=rf"'layers\.1'.*({message}).*\n.*bad\.t7"):
        tz.load(tmp_path / "bad.t7")


@every_encoding
def test_every_cut_and_any_surplus_is_refused(encoding):
    whole = dumps(NETWORK, encoding)
    for length in range(16, len(whole)):
        with pytest.raises(CorruptDataError, match="Torch7"):
            read(whole[:length])
    with pytest.raises(CorruptDataError, match="ends 2 bytes before the file"):
        read(whole + b"0\n")


def test_max_bytes_comes_before_any_large_allocation():
    large = np.zeros(1 << 23, np.uint8)
    values = large, compressed(large), View(FLAT, (1 << 21,), (0,)), View(Storage(large), (1,), (1,)), [bytes(large)]
    for data in map(dumps, values):
        tracemalloc.start()
        try:
            with pytest.raises(LimitError, match="max_bytes"):
                read(data, max_bytes=1000)
            assert tracemalloc.get_traced_memory()[1] < 1 << 20
        finally:
            tracemalloc.stop()
    assert list(load(GRID, max_bytes=GRID.nbytes)) == ["tensor"]


@every_encoding
def test_mutations_give_a_result_or_our_error(encoding):
    whole, rng, outcomes = dumps(NETWORK, encoding), np.random.default_rng(7), set()
    for _ in range(1500):
        data = bytearray(whole)
        for position in rng.integers(len(data), size=rng.integers(1, 4)):
            data[position] = rng.choice([rng.integers(256), rng.integers(9), ord("0") + rng.integers(10)])
        try:
            json.dumps(read(bytes(data), max_bytes=1 << 20).metadata, allow_nan=False)
            outcomes.add("result")
        except TensorzipError:
            outcomes.add("error")
    assert outcomes == {"result", "error"}


@pytest.mark.parametrize(
    "head", [bytes(4), bytes(99), b"3\n1\n", b"4\n1\n5\n9\n", b"\4\0\0\0TFL3", np.arange(1, 40, dtype="<i4").tobytes()]
)
def test_other_files_are_not_mistaken_for_it(head):
    assert not torch7.matches(head)


@pytest.mark.parametrize("name", ["out.safetensors", "out.npz", "out.tzip"])
def test_convert(name, tmp_path):
    (tmp_path / "model.net").write_bytes(dumps(NETWORK))
    assert not main(["convert", str(tmp_path / "model.net"), str(tmp_path / name)])
    assert_all_same(tz.load(tmp_path / name), load(NETWORK))
