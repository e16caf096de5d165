"""Arrays of h5py, Zarr, Dask and xarray are saved a block at a time, with the bytes that their NumPy copies give."""

import io
import sys
import threading
import tracemalloc
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import tensorzip as tz
from tensorzip.arrays import out_of_core

RANDOM = np.random.default_rng(0)
VIDEO = (RANDOM.normal(size=(256, 256)) + 1e-4 * np.arange(20)[:, None, None]).astype("f4")


class Dataset:
    """As much of h5py's as a save uses. It counts how often each value is read, and notes the threads that read."""

    def __init__(self, values, chunks):
        self._values, self.shape, self.dtype, self.chunks = values, values.shape, values.dtype, chunks
        self.reads, self.threads = np.zeros(values.shape, "u2"), set()

    def __getitem__(self, region):
        self.reads[region] += 1
        self.threads.add(threading.get_ident())
        return self._values[region].copy()

    def __array__(self, dtype=None, copy=None):
        return self[...]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(out_of_core, "_BLOCK_BYTES", 128 << 10)
    monkeypatch.setattr(out_of_core, "_MEMORY_BYTES", 512 << 10)
    monkeypatch.setitem(sys.modules, "h5py", SimpleNamespace(Dataset=Dataset))


def saved(tensors, save=tz.save, **options):
    save(file := io.BytesIO(), tensors, **options)
    return file.getvalue()


@pytest.mark.parametrize("chunks", [None, (1, 256, 256), (20, 16, 16), (7, 100, 33), (10, 256, 256), (50, 300, 300)])
@pytest.mark.parametrize("options", [{}, {"chunks": (2, -1, -1)}, {"chunks": (-1, -1, 8)}, {"rel_error": 1e-3}])
def test_each_chunk_is_read_about_once_and_by_the_caller(chunks, options):
    dataset = Dataset(VIDEO, chunks)
    assert saved({"x": dataset}, threads=3, **options) == saved({"x": VIDEO}, **options)
    assert dataset.reads.mean() <= 1.6 + ("rel_error" in options)
    assert dataset.threads == {threading.get_ident()}


@pytest.mark.parametrize("wrap", [lambda x: Dataset(x, None), zarr.array, lambda x: da.from_array(x, 70_000)])
@pytest.mark.parametrize(
    "values",
    [
        np.array(2.5),
        np.zeros((3, 0), "i2"),
        np.array(["a", "bcd", ""]),
        np.arange(9).astype("M8[s]"),
        np.arange(300_000, dtype=">i4"),
        np.cumsum(RANDOM.integers(0, [2, 50, 9000], (90_000, 3)), 0),
        RANDOM.integers(0, 9, (3, 900, 900), "u1"),
    ],
    ids=lambda values: f"{values.dtype}{values.shape}",
)
@pytest.mark.filterwarnings("ignore:The data type")
def test_the_bytes_are_those_of_the_numpy_copy(wrap, values):
    assert saved({"x": (array := wrap(values))}) == saved({"x": np.asarray(array)})


def test_dask_with_uneven_unknown_or_misdeclared_chunks():
    values = da.from_array(VIDEO, ((1, 0, 12, 7), 100, -1))
    for array in values, values[values > 3], values.map_blocks(lambda block: block.astype("f8"), dtype="f4"):
        assert saved({"x": array}) == saved({"x": np.asarray(array)})


def test_repeats_deltas_and_states():
    first, second = Dataset(VIDEO, (5, 64, 64)), Dataset(VIDEO, None)
    assert saved({"a": first, "b": second}, threads=3) == saved({"a": VIDEO, "b": VIDEO})
    assert second.threads == {threading.get_ident()}
    base = {"a": VIDEO + np.float32(1e-5)}
    assert saved({"a": first}, base=base) == saved({"a": VIDEO}, base=base)
    assert saved({"a": [first], "step": 1}, tz.save_state) == saved({"a": [VIDEO], "step": 1}, tz.save_state)


@pytest.mark.parametrize("chunks", [None, {}])
def test_xarray(tmp_path, chunks):
    data = xr.Dataset({"t": (("time", "y", "x"), VIDEO)}, {"time": np.arange(20)})
    data.to_zarr(tmp_path / "a.zarr", encoding={"t": {"chunks": (5, 64, 64)}}, consolidated=False)
    with xr.open_zarr(tmp_path / "a.zarr", chunks=chunks, consolidated=False) as stored:
        assert saved(stored) == saved(data)
        with pytest.warns(UserWarning, match="coordinates"):
            assert saved({"t": stored.t}) == saved({"t": VIDEO})
        assert not stored.t._in_memory


def test_strings_of_any_length_are_refused_after_one_block():
    dataset = Dataset(np.full(100_000, "a", object), (1000,))
    with pytest.raises(TypeError, match="no fixed size"):
        saved({"x": dataset})
    assert dataset.reads.mean() < 0.5


@pytest.mark.parametrize("chunks", [(1, 256, 256), (160, 16, 16)])
def test_memory_is_flat(tmp_path, chunks):
    values = np.broadcast_to(VIDEO[0], (160, 256, 256))
    tensors = {"a": Dataset(values, chunks), "b": Dataset(values[:, ::-1], chunks)}
    saved({"x": VIDEO})
    tracemalloc.start()
    try:
        tz.save(tmp_path / "x.tzip", tensors, threads=1, chunks=(2, -1, -1))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < values.nbytes / 2  # The codec takes about 10 MB of its own.


def test_a_base_is_read_a_block_at_a_time_and_by_the_caller(tmp_path):
    values = np.broadcast_to(VIDEO[0], (160, 256, 256))
    base = {"x": Dataset(values, (3, 256, 256))}
    delta = saved({"x": values}, base=base, threads=3, chunks=(2, -1, -1))
    assert delta == saved({"x": values}, base={"x": values.copy()}, chunks=(2, -1, -1))
    assert base["x"].threads == {threading.get_ident()}
    assert np.array_equal(tz.load(io.BytesIO(delta), base=base, threads=3)["x"], values)
    tracemalloc.start()
    try:
        tz.save(tmp_path / "x.tzip", {"x": values}, base=base, threads=1, chunks=(2, -1, -1))
        with tz.open(tmp_path / "x.tzip", base=base) as archive:
            assert np.array_equal(archive["x"][100], VIDEO[0])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < values.nbytes / 2


def test_a_zarr_group_is_a_mapping():
    group, tensors = zarr.group(), {"a": VIDEO[:2], "b": np.arange(5)}
    for name, values in tensors.items():
        group.create_array(name, data=values)
    assert saved(group) == saved(tensors)
    assert saved(tensors, base=group) == saved(tensors, base={name: each.copy() for name, each in tensors.items()})
    group.attrs["unit"] = "m"
    with pytest.warns(UserWarning, match="attributes are left out"):
        saved(group)
    group.create_group("inner")
    with pytest.raises(TypeError, match="'inner' is a dict"):
        saved(group, metadata=dict(group.attrs))
