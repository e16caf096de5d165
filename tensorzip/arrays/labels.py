"""What other libraries' arrays have besides their values: indices, names, coordinates, attributes and units."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorzip.errors import warn
from tensorzip.io.text import some


def warn_of(value: Any, name: str) -> None:
    """For a value of which only the array is taken."""
    if found := _labels(value):
        warn(
            f"only the values of {name} are kept, not its {', nor its '.join(found)}; "
            "store those separately, and pass np.asarray() of it to say that the values are all you want"
        )


def without(value: Any) -> Any:
    """For a caller that stores nothing of the value, and so loses nothing."""
    return np.asarray(value) if hasattr(value, "__array__") and _labels(value) else value


def attributes_of(value: Any) -> list[Any]:
    """Their names, as pandas, xarray, h5py, Zarr and netCDF4 have them."""
    if callable(getattr(type(value), "ncattrs", None)):
        return list(value.ncattrs())
    attributes = getattr(value, "attrs", None)
    return list(attributes) if isinstance(attributes, Mapping) else []


def _labels(value: Any) -> list[str]:
    kind, found = type(value), []
    if kind is np.ndarray or isinstance(value, np.generic):
        return []
    if hasattr(kind, "iloc") and not _are_positions(value.index):
        found.append("index")
    columns = next((getattr(value, key) for key in ("column_names", "columns") if hasattr(kind, key)), None)
    if columns is not None and not _are_positions(columns):
        found.append(f"column names ({some(list(columns))})")
    if kind.__module__.startswith("xarray."):
        if coordinates := [key for key in getattr(value, "coords", ()) if key != getattr(value, "name", None)]:
            found.append(f"coordinates ({some(coordinates)})")
        if (dims := list(getattr(value, "dims", ()))) != [f"dim_{axis}" for axis in range(len(dims))]:
            found.append(f"names of dimensions ({some(dims)})")
    if attributes := attributes_of(value):
        found.append(f"attributes ({some(attributes)})")
    if hasattr(kind, "to") and (hasattr(kind, "unit") or hasattr(kind, "units")):  # Astropy's and Pint's quantities
        found.append("unit")
    return found


def _are_positions(labels: Any) -> bool:
    """Whether an axis is only numbered from 0, as an array's is."""
    if getattr(labels, "name", None) is not None:
        return False
    values = np.asarray(labels)
    return not len(labels) or (values.dtype.kind in "iu" and np.array_equal(values, np.arange(len(labels))))
