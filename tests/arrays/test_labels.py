"""What labelled arrays have besides their values is kept, or named in a warning."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tensorzip as tz

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
VALUES = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    ("value", "lost"),
    [
        (pd.DataFrame(VALUES, columns=list("abc")), "column names .'a', 'b', 'c'"),
        (pd.DataFrame(VALUES, index=[5, 7]), "index"),
        (pd.Series([1, 2], index=pd.date_range("2020", periods=2)), "index"),
        ([pd.Series([1, 2], index=["a", "b"])], "index"),
        (xr.DataArray(VALUES, {"x": [1, 2]}, ("x", "y")), "coordinates .'x'.*dimensions"),
        (xr.DataArray(VALUES, attrs={"units": "K"}), "attributes .'units'"),
    ],
)
def test_labels_are_named(value, lost):
    with pytest.warns(UserWarning, match=lost):
        assert np.array_equal(tz.decompress(tz.compress(value)), np.asarray(value))
    with pytest.warns(UserWarning, match=lost):
        tz.save(io.BytesIO(), {"a": value})


@pytest.mark.parametrize("value", [pd.DataFrame(VALUES), pd.Series([1, 2], name="a"), xr.DataArray(VALUES)])
def test_positions_are_no_labels(value):
    tz.compress(value)


def test_a_base_loses_nothing():
    tz.save(io.BytesIO(), {"a": VALUES}, base={"a": xr.DataArray(VALUES, attrs={"units": "K"})})


def test_a_dataset_can_be_made_again():
    coords = {"time": ("time", np.array([1, 2], "M8[ns]")), "site": ("site", np.array(["a", "bc", ""], object))}
    data = xr.Dataset({"t": (("time", "site"), VALUES, {"scale": np.float32(0.5)})}, coords, {"title": "sea"})
    tz.save(file := io.BytesIO(), data, metadata={"mine": 1})
    tensors, metadata = tz.load(file), tz.info(file)["metadata"]
    parts = {
        group: {name: (each["dims"], tensors[name], each["attrs"]) for name, each in metadata["xarray"][group].items()}
        for group in ("data_vars", "coords")
    }
    assert xr.Dataset(**parts, attrs=metadata["xarray"]["attrs"]).identical(data)
    assert metadata["mine"] == 1


def test_what_a_dataset_cannot_keep_is_named():
    data = xr.Dataset({"t": ("x", [1])}, {"x": np.array([None], object)}, {"z": 1j})
    with pytest.warns(UserWarning, match=r"coords\['x'\]; attrs\['z'\]"):
        tz.save(io.BytesIO(), data)


def test_a_netcdf_variable_names_its_mask_and_attributes(tmp_path):
    with pytest.importorskip("netCDF4").Dataset(tmp_path / "a.nc", "w") as data:
        data.createDimension("x", 2)
        data.createVariable("v", "f4", ("x",), fill_value=-9)[0] = 1
        with pytest.warns(UserWarning, match="mask"), pytest.warns(UserWarning, match="_FillValue"):
            tz.save(io.BytesIO(), data.variables)


def test_a_dtypes_metadata_is_named_at_the_callers_line():
    with pytest.warns(UserWarning, match="metadata is not stored: 'enum'") as caught:
        tz.compress(np.zeros(3, np.dtype("i1", metadata={"enum": {"land": 0}})))
    assert caught[0].filename == __file__
