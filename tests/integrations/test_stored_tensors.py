"""A stored tensor, as it is, in other libraries."""

import numpy as np
import pytest

import tensorzip as tz

VALUES = np.arange(2400, dtype="f4").reshape(40, 6, 10)


@pytest.fixture
def stored(tmp_path):
    tz.save(tmp_path / "set.tzip", {"values": VALUES}, chunks=(3, -1, -1))
    with tz.open(tmp_path / "set.tzip") as archive:
        yield archive["values"]


def test_dask_and_xarray(stored):
    dask_array, xarray = pytest.importorskip("dask.array"), pytest.importorskip("xarray")
    for tensor in stored, tz.CompressedTensor(VALUES):
        assert np.array_equal(dask_array.from_array(tensor)[::3, [4, 1]].sum(0).compute(), VALUES[::3, [4, 1]].sum(0))
        for data in tensor, dask_array.from_array(tensor, chunks=(7, 2, 10)):
            assert np.array_equal(xarray.DataArray(data, dims=list("tyx")).isel(y=2).max("t"), VALUES[:, 2].max(0))


def test_a_data_loader_with_spawned_workers(stored):
    torch = pytest.importorskip("torch")
    loader = torch.utils.data.DataLoader(stored, batch_size=16, num_workers=1, multiprocessing_context="spawn")
    assert np.array_equal(torch.cat(list(loader)), VALUES)
