"""Counting bytes."""

import math

import numpy as np

from tensorzip.kernels.support.jit import routine
from tensorzip.kernels.support.pointer import Pointer, cast, fill, stack

_TABLES = 8
_TABLE_STRIDE = 264  # Not 256: counters 4 KiB apart look alike to the processor's store buffer.
_ALL_TABLES = _TABLES * _TABLE_STRIDE


@routine
def count_bytes(symbols: Pointer, counts: Pointer) -> None:
    """Set the 256 counts."""
    # A table for each position in a word, so that a run of one symbol is not one long chain of increments.
    tables = stack(_ALL_TABLES, np.uint32)
    fill(tables, 0)
    whole = len(symbols) // _TABLES * _TABLES
    for i in range(0, whole, _TABLES):
        for table in range(_TABLES):
            tables[table * _TABLE_STRIDE + symbols[i + table]] += 1
    for i in range(whole, len(symbols)):
        tables[symbols[i]] += 1
    for symbol in range(256):
        total = 0
        for table in range(_TABLES):
            total += tables[table * _TABLE_STRIDE + symbol]
        counts[symbol] = total


@routine
def sampled_entropy(symbols: Pointer, samples: int) -> float:
    """Estimate the bits a byte from about `samples` bytes, spread over the input."""
    counts = stack(256, np.uint32)
    fill(counts, 0)
    step = max(8, len(symbols) // (samples // 8)) | 1
    seen = 0
    for start in range(0, len(symbols) - 7, step):
        word = cast(symbols + start, np.int64)[0]
        for byte in range(8):
            counts[(word >> 8 * byte) & 0xFF] += 1
        seen += 8
    if seen == 0:
        return 8.0
    weighted, distinct = 0.0, 0
    for symbol in range(256):
        if counts[symbol] > 1:
            weighted += counts[symbol] * math.log2(counts[symbol])
        distinct += counts[symbol] > 0
    # A sample looks more skewed than its source: the last term is the Miller-Madow correction.
    return math.log2(seen) - weighted / seen + (distinct - 1) * 0.7213 / seen
