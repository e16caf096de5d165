"""Loading HDF5 and NetCDF files, and repacking them with the filter."""

import io
from pathlib import Path

import h5py
import numpy as np
import pytest
from command import fail, run, succeed

import tensorzip as tz
from tensorzip.integrations.hdf5 import Tensorzip

FIELD = (5 + 4 * np.sin(np.hypot(*np.ogrid[:60, :90]) / 9)).astype("f4").reshape(6, 10, 90)
KINDS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF4_CLASSIC", "NETCDF4"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def netcdf(kind):
    values = np.where(FIELD > 8.5, np.float32(4.321), FIELD)
    with pytest.importorskip("netCDF4").Dataset("in.nc", "w", format=kind) as data:
        data.setncatts({"title": "a run at 5 °C", "empty": "", "mode": "w", "levels": [1.5, 2.5]})
        for name, length in {"time": None, "y": 10, "x": 90, "letters": 3}.items():
            data.createDimension(name, length)
        field = data.createVariable("t", "f4", ("time", "y", "x"), fill_value=4.321, zlib=True)
        field[:], field.units, field.coordinates = values, "K", "höhe"
        data.createVariable("x", "f8", ("x",))[:] = np.linspace(0, 1, 90) ** 2
        data.createVariable("höhe", "f4", ("y", "x"))[:] = FIELD[0]
        data["x"].setncattr("data", 3)
        data.createVariable("time", "i2", ("time",))[:] = range(6)
        data.createVariable("label", "S1", ("y", "letters"))[:] = np.full((10, 3), b"a")
        data.createVariable("scalar", "i4")[...] = 7
        if kind == "NETCDF4":
            data.createGroup("inner").createVariable("u", "f4", ("y",))[:] = 2
    return values


@pytest.mark.parametrize("kind", KINDS)
def test_a_netcdf_file_is_loaded_and_repacked(kind):
    xarray = pytest.importorskip("xarray")
    values = netcdf(kind)
    succeed("convert", "in.nc", "out.nc")
    succeed("convert", "in.nc", "out.tzip")
    for source in "in.nc", io.BytesIO(Path("in.nc").read_bytes()), "out.nc", "out.tzip":
        tensors = tz.load(source)
        assert tensors.keys() - {"inner/u"} == {"t", "x", "höhe", "time", "label", "scalar"}
        assert tensors["t"].tobytes() == values.tobytes() and tensors["scalar"] == 7
    engine = "netcdf4" if "3" in kind else "h5netcdf"
    with xarray.open_datatree("out.nc", engine="h5netcdf") as new, xarray.open_datatree("in.nc", engine=engine) as old:
        xarray.testing.assert_identical(new, old)
        assert new.encoding["unlimited_dims"] == {"time"}
    with h5py.File("out.nc") as file:
        assert file["t"].id.get_create_plist().get_filter(0)[0] == 411
    with pytest.importorskip("netCDF4").Dataset("out.nc") as data:
        assert data["t"].dimensions == ("time", "y", "x") and data["t"].units == "K"


@pytest.mark.parametrize("kind", KINDS[::3])
@pytest.mark.parametrize("option", ["--abs-error", "--rel-error", "--pointwise-error"])
def test_a_bound_spares_coordinates_and_markers(kind, option):
    values = netcdf(kind)
    succeed("convert", "in.nc", "out.nc", option, "0.01")
    old, new = tz.load("in.nc"), tz.load("out.nc")
    allowed = 0.01 * {"--abs-error": 1, "--rel-error": np.ptp(values), "--pointwise-error": values}[option]
    assert (abs(new["t"] - values) <= allowed).all() and (new["t"] != values).any()
    assert np.array_equal(new["t"] == np.float32(4.321), values == np.float32(4.321))
    assert all(np.array_equal(old[name], new[name]) for name in ("x", "höhe"))


def test_repacking_keeps_links_types_and_references():
    with h5py.File("in.h5", "w", userblock_size=512, track_order=True) as file:
        file["type"] = np.dtype([("a", "i2"), ("b", "f8")])
        file.create_dataset("records", data=np.ones(5, file["type"].dtype), dtype=file["type"])
        field = file.create_dataset("g/field", data=FIELD, chunks=(1, 3, 7), compression="gzip", shuffle=True)
        file["hard"], file["g/up"], file["soft"] = field, file["g"], h5py.SoftLink("/g/field")
        file["far"], file["none"] = h5py.ExternalLink("other.h5", "/a"), h5py.Empty("f4")
        file["words"], file["zero"] = ["one", "três"], np.zeros((0, 3))
        file.create_dataset("references", data=[field.ref, h5py.Reference()], dtype=h5py.ref_dtype)
        file.create_dataset("sparse", (1 << 20, 1 << 20), "u1", chunks=(256, 256), fillvalue=3)[9, 9] = 1
        file.attrs.update(region=field.regionref[1:2], large=np.arange(20_000), none=h5py.Empty("i2"), text=["a", "b"])
    with Path("in.h5").open("r+b") as raw:
        raw.write(b"mine")
    status, _, [note] = run("convert", "in.h5", "out.h5")
    assert status == 0 and "not followed: 'far'" in note
    assert Path("out.h5").read_bytes().startswith(b"mine")
    with h5py.File("in.h5") as old, h5py.File("out.h5") as new:
        assert list(new) == list(old) and list(new.attrs) == list(old.attrs)
        assert new["hard"] == new["g/up/field"] == new["soft"] == new[new["references"][0]] and not new["references"][1]
        assert np.array_equal(new["hard"][new.attrs["region"]], FIELD[1:2])
        assert new.get("far", getlink=True).filename == "other.h5" and new["records"].id.get_type().committed()
        assert all(np.array_equal(old[name], new[name]) for name in ("records", "words", "zero", "hard"))
        assert all(np.array_equal(old.attrs[name], new.attrs[name]) for name in ("large", "text"))
        assert new["sparse"][9, 8:10].tolist() == [3, 1] and new["sparse"].id.get_num_chunks() == 1


def test_other_files_are_not_read():
    Path("secret").write_bytes(b"private!")
    with h5py.File("other.h5", "w") as file:
        file["a"] = [1]
    with h5py.File("in.h5", "w") as file:
        file["own"], file["far"], file["through"] = [2], h5py.ExternalLink("other.h5", "/"), h5py.SoftLink("/far/a")
        file.create_dataset("raw", (8,), "u1", external="secret")
        (layout := h5py.VirtualLayout((1,), "i8"))[:] = h5py.VirtualSource("other.h5", "a", (1,))
        file.create_virtual_dataset("virtual", layout)
    with pytest.warns(UserWarning, match="'far'.*'raw'.*'virtual'"):
        assert list(tz.load("in.h5")) == ["own"]
    assert "other files" in fail("convert", "in.h5", "out.h5") and not Path("out.h5").exists()


@pytest.mark.parametrize("kind", KINDS[::3])
def test_bad_input_is_an_error(kind):
    netcdf(kind)
    with pytest.raises(tz.LimitError):
        tz.load("in.nc", max_bytes=9000)
    Path("cut.nc").write_bytes(Path("in.nc").read_bytes()[:-900])
    with pytest.raises(tz.CorruptDataError):
        tz.load("cut.nc")
    assert "cannot be read" in fail("convert", "cut.nc", "out.nc")
    np.save("a.npy", FIELD)
    assert "a .npy file" in fail("convert", "a.npy", "out.nc")


def test_a_damaged_chunk_is_named():
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("a", (9,), "f4", **Tensorzip()).id.write_direct_chunk((0,), tz.compress(FIELD[0, 0, :3]))
    with pytest.raises(tz.CorruptDataError, match="'a' cannot be read: a chunk holds 12 bytes"):
        tz.load("in.h5")
    assert "a chunk holds 12 bytes" in fail("convert", "in.h5", "out.h5")
