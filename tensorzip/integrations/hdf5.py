"""The HDF5 filter for h5py, h5netcdf and xarray. Importing this module registers it."""

from tensorzip.formats.hdf5 import filter as hdf5_filter
from tensorzip.formats.hdf5.library import h5py

__all__ = ["Tensorzip"]


class Tensorzip(h5py.filters.FilterRefBase):  # type: ignore[misc]
    """A mapping of keywords for `create_dataset`, or for an encoding in xarray. The arguments are `compress`'s."""

    filter_id = hdf5_filter.NUMBER

    def __init__(
        self, quality: int = 1, *, abs_error: float | None = None, pointwise_error: float | None = None
    ) -> None:
        self.filter_options = hdf5_filter.Parameters.chosen(quality, abs_error, pointwise_error).to_words()
