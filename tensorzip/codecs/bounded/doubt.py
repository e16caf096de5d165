"""Whether lossless coding might beat a lattice. Trying it on every large chunk would take longer than the lattice."""

import numpy as np

from tensorzip.codecs.auto import lz, statistics
from tensorzip.codecs.auto.search import Search
from tensorzip.codecs.bounded import bounds
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array

_ALWAYS_TRIED = 1 << 15  # Values.
_RUNS, _RUN = 4, 512


def lossless_may_win(values: Array, bound: float, size: int, quality: int) -> bool:
    """It can only if rounding merges few values, or spoils a pattern in them. `size` is the lattice's, in bytes."""
    if quality == 2 or values.size < _ALWAYS_TRIED or lz.repeats_itself(dtypes.as_words(values)):
        return True
    sample = bounds.widened(statistics.sample(values, _RUNS * _RUN))
    distinct = np.unique(sample[np.isfinite(sample)])
    with np.errstate(over="ignore"):
        if 4 * np.count_nonzero(np.diff(distinct) < bound) <= len(distinct):
            return True
    flat = values.ravel()
    starts = range(len(flat) // (2 * _RUNS), len(flat), len(flat) // _RUNS)[:_RUNS]
    runs = np.concatenate([flat[start : start + _RUN] for start in starts])
    return 8 * Search(quality).encode(runs).size / runs.size < 1.3 * 8 * size / values.size + 1
