"""Repacking an HDF5 or NetCDF file with our filter."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from tensorzip.errors import TensorzipError
from tensorzip.formats import detect
from tensorzip.io import streams
from tensorzip.io.urls import Url

FORMATS = ("nc", "nc4", "h5", "hdf5")


def convert(
    source: Path | Url | BinaryIO,
    target: BinaryIO,
    quality: int,
    bounds: Mapping[str, float],
    max_bytes: int | None,
    progress: Callable[[int, int], None] | None,
) -> list[str]:
    """Return notes for the user. `bounds` are keywords of `compress`."""
    with ExitStack() as stack:
        file = stack.enter_context(streams.for_reading(source))
        if (kind := detect.format_of(file)) not in ("hdf5", "netcdf3"):
            known = detect.describe(file)
            raise TensorzipError(
                "only an HDF5, NetCDF 4 or classic NetCDF 3 file can become .nc or .h5, "
                f"and this is {known.description if known else 'none of them'}"
            )
        from tensorzip.formats.hdf5 import repacking

        if kind == "netcdf3":
            from tensorzip.formats.hdf5 import netcdf3

            netcdf3.upgrade(file, file := stack.enter_context(streams.temporary()))
        return repacking.repack(file, target, quality, bounds, max_bytes, progress)
