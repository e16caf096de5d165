"""Frequency normalisation for rANS (Duda, 2013): whole numbers whose sum is a power of two.

The table format is our own.
"""

from tensorzip.codecs.words import read_varint, write_varint
from tensorzip.kernels.decorators import routine
from tensorzip.kernels.language import Pointer, fill


@routine
def normalise(counts: Pointer, total: int) -> None:
    """Scale the counts to a sum of `total`, keeping each one that is above zero so."""
    counted = 0
    for symbol in range(len(counts)):
        counted += counts[symbol]
    excess, largest = -total, 0
    for symbol in range(len(counts)):
        if counts[symbol]:
            counts[symbol] = max(1, (counts[symbol] * total + counted // 2) // counted)
            excess += counts[symbol]
            largest = symbol if counts[symbol] > counts[largest] else largest
    while excess > counts[largest] // 16:  # Too much for one symbol to give up unharmed.
        counts[largest] -= 1
        excess -= 1
        for symbol in range(len(counts)):
            largest = symbol if counts[symbol] > counts[largest] else largest
    counts[largest] -= excess


@routine
def write_frequencies(frequencies: Pointer, out: Pointer) -> int:
    """Write a varint for each symbol up to the last in use; a zero is followed by the number of further zeros."""
    written = unused = 0
    for symbol in range(len(frequencies)):
        if frequencies[symbol] == 0:
            unused += 1
            continue
        if unused:
            out[written], out[written + 1] = 0, unused - 1
            written, unused = written + 2, 0
        written = write_varint(out, written, frequencies[symbol])
    return written


@routine
def read_frequencies(source: Pointer, total: int, frequencies: Pointer) -> int:
    """Read frequencies until they add up to `total`. Return the bytes read, or -1."""
    fill(frequencies, 0)
    read = symbol = 0
    while total > 0:
        frequency, read = read_varint(source, read)
        if read + (frequency == 0) > len(source) or symbol >= len(frequencies) or not 0 <= frequency <= total:
            return -1
        frequencies[symbol] = frequency
        symbol, total = symbol + 1, total - frequency
        if frequency == 0:
            symbol, read = symbol + source[read], read + 1
    return read
