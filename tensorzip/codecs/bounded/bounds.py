"""What an error bound is, and the bound that a call's arguments set for a tensor."""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from tensorzip.codecs.bounded import floats, markers
from tensorzip.common import grid, memory
from tensorzip.common.lazy import Source

KINDS = ("abs_error", "rel_error", "pointwise_error")
_ELEMENTS_AT_ONCE = 1 << 17


class Bound(NamedTuple):
    error: float
    is_pointwise: bool = False  # Then `error` is a share of each value's own magnitude.
    is_rewritten: bool = False  # The values may be decoded and encoded again, and errors must not add up.
    fill_value: float = math.nan  # A marker, wherever it lies.


def check(name: str, bound: Any) -> float:
    if isinstance(bound, bool | np.bool_ | str | bytes | complex) or np.ndim(bound) or not hasattr(bound, "__float__"):
        raise TypeError(f"{name} must be a number, not {type(bound).__name__}")
    if not 0 < (bound if isinstance(bound, int) else float(bound)) <= sys.float_info.max:
        raise ValueError(f"{name} must be a finite number above zero, not {bound}; leave it out to lose nothing")
    return float(bound)


def chosen(**bounds: Any) -> tuple[str, float] | None:
    """The kind and the size of the one bound that is not None."""
    given = [kind for kind, bound in bounds.items() if bound is not None]
    if len(given) > 1:
        raise ValueError(f"{given[0]} and {given[1]} cannot both be given, since it would be unclear which one holds")
    return (given[0], check(given[0], bounds[given[0]])) if given else None


def for_tensor(
    source: Source, abs_error: Any = None, rel_error: Any = None, pointwise_error: Any = None
) -> Bound | None:
    if abs_error is rel_error is pointwise_error is None:
        return None
    match chosen(abs_error=abs_error, rel_error=rel_error, pointwise_error=pointwise_error):
        case "rel_error", share:
            return Bound(
                _share_of_range(source, share) if floats.precision(source.dtype) and all(source.shape) else 0.0
            )
        case kind, error:
            return Bound(error, is_pointwise=kind == "pointwise_error")
    return None


def _share_of_range(source: Source, share: float) -> float:
    regions = grid.regions(source.shape, grid.fit(source.shape, _ELEMENTS_AT_ONCE))
    lowest, highest, _ = markers.extremes(floats.widened(memory.snapshot(source[region])) for region in regions)
    bound = share * (highest - lowest) if highest - lowest < math.inf else share * highest - share * lowest
    return min(bound, sys.float_info.max)
