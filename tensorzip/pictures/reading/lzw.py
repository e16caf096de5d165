"""A guard for imagecodecs' LZW decoder, which crashes if the code after a CLEAR is not a literal (as of 2026.3.6)."""

import functools

import numpy as np

from tensorzip.common.dtypes import Array

_CLEAR, _END = 256, 257
_LOOK_AHEAD = (64, 4096, 16384)  # codes; most runs fill the table of 4096, and the decoder gives up before the last


def check(stream: bytes) -> None:
    """Follow the stream from each CLEAR to the next."""
    is_old_style = stream[:1] == b"\0"  # least significant bit first, and each width comes one code later
    octets = np.frombuffer(stream + bytes(3), np.uint8)
    words = np.ndarray(len(stream), "<u4" if is_old_style else ">u4", octets, strides=(1,))
    starts, widths = _layout(is_old_style)
    position = 0
    while True:
        for count in _LOOK_AHEAD:
            bits = position + starts[:count]
            bits = bits[: np.searchsorted(bits, 8 * len(stream))]
            shifts = bits & 7 if is_old_style else 32 - widths[: len(bits)] - (bits & 7)
            codes = (words[bits >> 3] >> shifts) & ((1 << widths[: len(bits)]) - 1)
            if len(stops := np.flatnonzero(codes >> 1 == _CLEAR >> 1)):
                break
        if len(codes) and codes[0] > _END:
            raise ValueError("its LZW data uses a code that is not yet defined")
        if not len(stops) or codes[stops[0]] == _END:
            return
        position = int(bits[stops[0]] + widths[stops[0]])


@functools.cache
def _layout(is_old_style: bool) -> tuple[Array, Array]:
    """The bit offset and the width of each code after a CLEAR."""
    table_sizes = _END + np.arange(_LOOK_AHEAD[-1])
    widths = 9 + np.searchsorted([512, 1024, 2048], table_sizes + (not is_old_style), side="right")
    return np.cumsum(widths) - widths, widths
