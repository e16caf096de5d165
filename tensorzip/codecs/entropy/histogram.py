"""Byte histograms, exact or sampled, and the order-0 entropy (Shannon, 1948) that they give."""

import math

import numpy as np

from tensorzip.kernels.decorators import routine
from tensorzip.kernels.language import Pointer, cast, fill, load, mask_to_bits, stack, trailing_zeros

_TABLES = 8
_TABLE_STRIDE = 264  # Not 256: counters 4 KiB apart look alike to the processor's store buffer.
_ALL_TABLES = _TABLES * _TABLE_STRIDE
_SAMPLES_FOR_A_CODE = 8192
_SAMPLES_FOR_ENTROPY = 1024
X_LOG2_X = np.array([x * math.log2(x or 1) for x in range(_SAMPLES_FOR_ENTROPY + 1)], np.float32)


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
def estimate_counts(symbols: Pointer, counts: Pointer) -> None:
    """Set the 256 counts to about their true values, and to zero exactly where those are zero.

    Where the common symbols form one range, as exponents do, only the few outside it are counted one by one.
    """
    if len(symbols) < 4 * _SAMPLES_FOR_A_CODE:
        count_bytes(symbols, counts)
        return
    seen = _count_sample(symbols, _SAMPLES_FOR_A_CODE, counts)
    low = 0
    for symbol in range(256):
        low = symbol if counts[symbol] > counts[low] else low
    high, inside = low, counts[low]
    while low > 0 and counts[low - 1]:
        low -= 1
        inside += counts[low]
    while high < 255 and counts[high + 1]:
        high += 1
        inside += counts[high]
    if seen - inside > seen // 256:
        count_bytes(symbols, counts)
        return

    for symbol in range(256):
        counts[symbol] = counts[symbol] * len(symbols) // seen if low <= symbol <= high else 0
    whole = len(symbols) // 64 * 64
    for i in range(0, whole, 64):
        outside = mask_to_bits(load(symbols + i, 64) - low > high - low)
        while outside:
            counts[symbols[i + trailing_zeros(outside)]] += 1
            outside &= outside - 1
    for i in range(whole, len(symbols)):
        counts[symbols[i]] += 1


@routine
def estimate_coded_size(symbols: Pointer) -> float:
    """About how many bytes an entropy coder would need, with its table."""
    counts = stack(256, np.int64)
    seen = _count_sample(symbols, _SAMPLES_FOR_ENTROPY, counts)
    if seen == 0:
        return float(len(symbols))
    weighted, distinct = 0.0, 0
    for symbol in range(256):
        weighted += X_LOG2_X[counts[symbol]]
        distinct += counts[symbol] > 0
    # A sample looks more skewed than its source: the last term is the Miller-Madow correction.
    entropy = math.log2(seen) - weighted / seen + (distinct - 1) * 0.7213 / seen
    return entropy * len(symbols) / 8 + distinct / 2 + 16


@routine
def _count_sample(symbols: Pointer, samples: int, counts: Pointer) -> int:
    """Count up to `samples` bytes, in runs of eight that are spread over the input, and return their number."""
    fill(counts, 0)
    runs = min(samples, len(symbols)) // 8
    step = (len(symbols) << 16) // max(runs, 1)
    for run in range(runs):
        jitter = ((run * 40503) & 0xFFFF) * ((step >> 16) - 8)  # Even steps could keep landing on the same columns.
        word = cast(symbols + ((run * step + jitter) >> 16), np.int64)[0]
        for byte in range(8):
            counts[(word >> (8 * byte)) & 0xFF] += 1
    return 8 * runs
