"""The HDF5 filter, through h5py and xarray."""

import _thread
import ctypes
import io
import operator
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

import tensorzip as tz
from tensorzip.formats.hdf5 import filter as hdf5_filter
from tensorzip.formats.hdf5 import library
from tensorzip.integrations.hdf5 import Tensorzip

FIELD = (5 + 4 * np.sin(np.hypot(*np.ogrid[:70, :90]) / 9)).astype("f4")


@pytest.fixture
def root():
    with h5py.File(io.BytesIO(), "w", rdcc_nbytes=0) as file:  # With no cache, every access runs the filter.
        yield file


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f2", "f4", ">f8", "c8", "c16"])
def test_a_chunk_is_one_frame_of_its_shape_and_dtype(root, dtype):
    values = FIELD.astype(dtype)
    dataset = root.create_dataset("a", data=values, chunks=(32, 40), **Tensorzip())
    assert dataset[...].tobytes() == values.tobytes()
    skipped, frame = dataset.id.read_direct_chunk((0, 0))
    chunk = tz.decompress(frame)
    assert (skipped, chunk.dtype, chunk.shape) == (0, values.dtype, (32, 40))
    assert chunk.tobytes() == values[:32, :40].tobytes()
    assert dataset.id.get_create_plist().get_filter(0)[:2] == (411, h5py.h5z.FLAG_MANDATORY)


@pytest.mark.parametrize(
    "values",
    [
        FIELD > 5,
        FIELD.astype("S7"),
        FIELD.astype("g"),
        FIELD.astype([("a", "f4"), ("b", ">i2")]),
        np.array([b"one", b"three"] * 9, h5py.string_dtype()),
        np.array([(1, b"one")] * 9, [("a", "i1"), ("b", h5py.string_dtype())]),
        np.arange(4096).reshape((2,) * 12),
    ],
    ids=lambda values: str(values.dtype),
)
@pytest.mark.parametrize(
    "options", [Tensorzip(abs_error=0.1), {"shuffle": True, **Tensorzip(0)}], ids=["bound", "shuffle"]
)
def test_other_types_are_exact(root, values, options):
    assert np.array_equal(root.create_dataset("a", data=values, chunks=values.shape, **options)[...], values)


@pytest.mark.parametrize("other", [{"shuffle": True}, {"scaleoffset": 0}, {"fletcher32": True}])
def test_other_filters_can_go_with_it(root, other):
    values = (FIELD * 99).astype("i4")
    assert np.array_equal(root.create_dataset("a", data=values, **other, **Tensorzip())[...], values)


@pytest.mark.parametrize("other", [{"shuffle": True}, {"scaleoffset": 2}])
def test_a_bound_is_refused_behind_a_filter(root, other):
    with pytest.raises((ValueError, OSError), match="cannot be kept behind the filter"):
        root.create_dataset("a", data=FIELD, **other, **Tensorzip(abs_error=0.1))
    assert "a" not in root


@pytest.mark.parametrize("fill", [{}, {"fillvalue": 4.321}, {"fillvalue": -9999, "fill_time": "never"}])
@pytest.mark.parametrize("kind", ["abs_error", "pointwise_error"])
def test_bounds_hold_in_edge_chunks_and_through_rewrites(root, kind, fill):
    values, marker = FIELD.copy(), np.float32(fill.get("fillvalue", 0))
    values[::7, ::5], values[3, 3] = marker, np.nan
    options = {"chunks": (64, 64), **fill, **Tensorzip(2, **{kind: 0.03})}
    whole = root.create_dataset("whole", data=values, **options)
    by_rows = root.create_dataset("rows", values.shape, "f4", **options)
    for row, line in enumerate(values):
        by_rows[row] = line
    real = (values != marker) & ~np.isnan(values)
    for back in whole[...], by_rows[...]:
        assert np.array_equal(back == marker, values == marker) and np.isnan(back[3, 3])
        errors = abs(back.astype("f8") - values) / (1 if kind == "abs_error" else abs(values).clip(1e-9))
        assert 0 < errors[real].max() <= 0.03
        assert values[real].min() <= back[real].min() and back[real].max() <= values[real].max()
    edge, kept = whole[:64, 64:], real[:64, 64:]
    assert edge[kept].min() == values[:64, 64:][kept].min()


def test_a_damaged_chunk_is_an_error(root):
    dataset = root.create_dataset("a", data=FIELD, chunks=FIELD.shape, **Tensorzip())
    frame = dataset.id.read_direct_chunk((0, 0))[1]
    flipped = frame[:99] + bytes([frame[99] ^ 1]) + frame[100:]
    for damaged in flipped, frame[:-1], tz.compress(FIELD[:9]), tz.compress(FIELD.astype("f8")):
        dataset.id.write_direct_chunk((0, 0), damaged)
        with pytest.raises(OSError, match=r"filter returned failure|tensorzip: "):
            dataset[...]


def test_a_failure_to_encode_is_an_error(root, monkeypatch):
    monkeypatch.setattr(hdf5_filter, "_encode", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(OSError, match=r"filter returned failure|tensorzip: "):
        root.create_dataset("a", data=FIELD, **Tensorzip())
    assert isinstance(library.take_error(), KeyboardInterrupt)


def test_arguments_are_checked(root):
    with pytest.raises(ValueError, match="cannot both"):
        Tensorzip(abs_error=1, pointwise_error=1)
    with pytest.raises((ValueError, OSError), match="not those of a Tensorzip"):
        root.create_dataset("a", data=FIELD, compression=411, compression_opts=(9,))
    assert pickle.loads(pickle.dumps(Tensorzip(2))) == Tensorzip(2) != Tensorzip()


def test_threads_share_a_file(root):
    def round_trip(number):
        return root.create_dataset(str(number), data=FIELD + number, **Tensorzip())[...]

    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(back, FIELD + number) for number, back in enumerate(pool.map(round_trip, range(12))))


def test_a_file_that_is_left_open_is_whole(tmp_path):
    program = """if True:
        import atexit, ctypes, h5py, numpy
        atexit.register(lambda: dataset.__setitem__(slice(None), numpy.arange(999)))
        from tensorzip.integrations.hdf5 import Tensorzip
        dataset = h5py.File("a.h5", "w").create_dataset("a", (999,), "f4", **Tensorzip())
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dataset))
    """
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    with h5py.File(tmp_path / "a.h5") as file:
        assert np.array_equal(file["a"], np.arange(999))


def test_it_is_an_encoding_in_xarray(tmp_path):
    xarray = pytest.importorskip("xarray")
    data = xarray.Dataset({"t": (("y", "x"), np.where(FIELD > 8, np.nan, FIELD))})
    encoding = {"t": {**Tensorzip(abs_error=0.01), "_FillValue": -999.0}}
    data.to_netcdf(tmp_path / "a.nc", engine="h5netcdf", encoding=encoding)
    back = xarray.load_dataset(tmp_path / "a.nc", engine="h5netcdf")
    assert 0 < abs(back.t - data.t).max() <= 0.01 and back.t.isnull().equals(data.t.isnull())


def test_a_pending_signal_does_not_escape_a_callback():
    """ctypes would print the exception, and hand HDF5 an arbitrary size."""
    function = ctypes.PYFUNCTYPE(ctypes.c_int)(library.callback(lambda: 1, -7, ctypes.c_int))
    assert list(map(operator.call, [_thread.interrupt_main, function])) == [None, -7]  # No Python runs between them.


def test_without_the_extra_a_file_is_refused_by_name(tmp_path, monkeypatch):
    (path := tmp_path / "old.nc").write_bytes(b"CDF\1" + bytes(28))
    monkeypatch.setitem(sys.modules, "h5netcdf", None)
    monkeypatch.delitem(sys.modules, "tensorzip.formats.hdf5.netcdf3", raising=False)
    with pytest.raises(tz.TensorzipError, match=r"NetCDF 3 .*tensorzip\[hdf5\]"):
        tz.load(path)
