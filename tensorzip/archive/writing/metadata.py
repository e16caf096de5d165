"""The caller's metadata, as the JSON that an archive keeps."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorzip.common import limits
from tensorzip.errors import warn


def check_metadata(metadata: Any) -> dict[str, Any]:
    """A copy of what will be read back."""
    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata must be a dict, not {type(metadata).__name__}")
    try:
        copy: dict[str, Any] = json.loads(json.dumps(_plain(metadata, "metadata", 0)))
    except (TypeError, ValueError) as error:
        raise TypeError(f"metadata must be JSON: {error}") from error
    return copy


def check_module_versions(versions: Any) -> dict[str, Any] | None:
    try:
        return check_metadata(versions) if isinstance(versions, Mapping) else None
    except TypeError as error:
        warn(f"the state dict's _metadata is left out, since {error}")
        return None


def _plain(value: Any, place: str, depth: int) -> Any:
    if isinstance(value, np.ndarray) and not value.ndim:
        value = None if np.ma.is_masked(value) else value[()]
    if isinstance(value, np.void) and value.dtype.names:
        value = {name: value[name] for name in value.dtype.names}
    if not isinstance(value, Mapping | list | tuple | np.ndarray):
        return _scalar(value, place)
    if depth == limits.MAX_NESTING:
        raise limits.too_deep("the metadata")
    if not isinstance(value, Mapping):
        items = np.asarray(value) if isinstance(value, np.matrix) else value  # A matrix's rows are matrices.
        return [_plain(item, place, depth + 1) for item in items]
    if wrong := [key for key in value if not isinstance(key, str)]:  # JSON would make strings of them, unsaid.
        raise TypeError(f"its keys are strings, but {place} has the key {wrong[0]!r}")
    return {key: _plain(item, f"{place}[{key!r}]", depth + 1) for key, item in value.items()}


def _scalar(value: Any, place: str) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):  # `item` would give a bare count of some units.
        return str(value)
    if isinstance(value, np.bytes_):  # As HDF5 and NetCDF keep text.
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise TypeError(f"{place} holds bytes that are not UTF-8 text") from None
    if isinstance(value, np.longdouble):
        if float(value) != value and not np.isnan(value):
            raise TypeError(f"{place} holds {value!r}, which would be rounded to 64 bits")
        return float(value)
    plain = value.item() if isinstance(value, np.generic) else value
    if plain is None or isinstance(plain, str | int | float):
        return plain
    raise TypeError(f"{place} holds a value of type {type(value).__name__}")
