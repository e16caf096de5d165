"""Making one array of a list or a table. NumPy finds a common dtype, and does not say when a value changes in it."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorzip.common.dtypes import Array
from tensorzip.errors import warn

_PLAIN = frozenset({bool, int, float, complex, str, bytes})
_MAX_DIMENSIONS = 64


def to_array(value: Any, convert: Callable[[Any], Any]) -> Array:
    """As `np.asarray`, but with a ValueError if any value would change. `convert` sees each array inside a list."""
    value = _converted(value, convert, 0) if _is_nested(value) else value
    array: Array = np.asanyarray(value)
    if type(array) is not np.ndarray:
        if np.ma.is_masked(array):  # As a netCDF4 variable gives.
            message = "the array's mask is not kept; store np.ma.getmaskarray(x[...]) beside x[...].data"
            warn(message)
        array = np.asarray(array)
    if not array.dtype.hasobject:  # The caller refuses those.
        _check(value, array)
    return array


def _is_nested(value: Any) -> bool:
    is_buffer = isinstance(value, str | bytes | bytearray | memoryview) or hasattr(value, "buffer_info")
    return isinstance(value, Sequence) and not is_buffer and not hasattr(value, "__array__")


def _converted(items: Any, convert: Callable[[Any], Any], depth: int) -> list[Any]:
    if depth == _MAX_DIMENSIONS:
        raise ValueError(f"it is nested more than {_MAX_DIMENSIONS} deep")
    if _PLAIN.issuperset(map(type, items)):
        return list(items)
    return [_converted(item, convert, depth + 1) if _is_nested(item) else convert(item) for item in items]


def _check(value: Any, array: Array) -> None:
    if type(value) is list:
        if not (_PLAIN.issuperset(map(type, value)) and array.tolist() == value):
            for number, item in enumerate(value):
                _check(item, array[number, ...])
    elif isinstance(value, str | bytes):
        if array.item() != value:  # NumPy pads strings with NULs, and so drops those at the end.
            raise _changed(value, array[()], array)
    elif _is_data_frame(value):
        for number, (_, column) in enumerate(value.items()):
            _check(column, array[:, number])
    elif hasattr(value, "itercolumns"):  # Arrow's tables
        for number, column in enumerate(value.itercolumns()):
            _check(column, array[:, number])
    elif getattr(value, "hasnans", False) and array.ndim == 1:  # Beside a missing value, integers become floats.
        _check_cast(np.asarray(value.dropna()), array[np.asarray(value.notna())])
    elif hasattr(value, "drop_null") and value.null_count:
        _check_cast(np.asarray(value.drop_null()), array[np.asarray(value.is_valid())])
    elif getattr(value, "dtype", None) is not array.dtype:
        _check_cast(np.asarray(value), array)


def _check_cast(before: Array, after: Array) -> None:
    if before.dtype == after.dtype or not before.size:
        return
    kinds = {before.dtype.kind, after.dtype.kind}
    if len(kinds) > 1 and kinds & set("SUmM"):
        raise _changed(before.flat[0], after.flat[0], after)
    real = after.real if after.dtype.kind == "c" and before.dtype.kind != "c" else after
    changed = (real.astype(before.dtype) != before) & (before == before)
    if before.dtype.kind in "iu" and real.dtype == np.float64:  # On some machines the cast back saturates.
        changed |= real >= float(np.iinfo(before.dtype).max + 1)
    if changed.any():
        raise _changed(before[changed][0], after[changed][0], after)


def _changed(before: Any, after: Any, array: Array) -> ValueError:
    return ValueError(
        f"in the common dtype {array.dtype}, {before!r:.60} would become {after!r:.60}; "
        "store its parts separately, or convert it to the dtype that you want"
    )


def _is_data_frame(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), "DataFrame", ()))
