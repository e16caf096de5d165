"""Delta coding by PNG's Sub filter (ISO/IEC 15948), and its inverse as a parallel prefix sum (Blelloch, 1990).

Sums wrap when they are stored, as on the CPU.
"""

import numpy as np
from numba import cuda

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.kernels.cuda.support import WARP, kernel

_BLOCK = 256
_BAND = 32
_RUN = 8  # Words for each thread. They share one division, and keep several loads in flight.
_TILE = _BLOCK * (_RUN + 1)  # A spare word after each run keeps a warp's runs on different memory banks.
_SHORT_AXIS = 16  # Up to this length, one thread adds up a whole column.
_ENOUGH_COLUMNS = 1 << 17  # To keep a large GPU busy with a thread for each.
_ENOUGH_BLOCKS = 1024


def forward(gpu: Gpu, words: DeviceArray, out: DeviceArray, line: int, stride: int) -> None:
    gpu.launch(_differences, -(-len(words) // (_BLOCK * _RUN)), _BLOCK, words, out, line, stride, _BLOCK % line)


def inverse(gpu: Gpu, words: DeviceArray, out: DeviceArray, line: int, stride: int) -> None:
    """Running sums down the middle axis of `words` seen as (lines, length, stride). `out` may be `words` itself."""
    lines, length = len(words) // line, line // stride
    if length <= _SHORT_AXIS or (stride >= _BAND and lines * stride >= _ENOUGH_COLUMNS):
        gpu.launch(_scan_columns, -(-lines * stride // _BLOCK), _BLOCK, words, out, line, stride)
        return
    # A block walks down a band of columns. Where bands are too few to fill the GPU, they are cut into segments:
    # one pass finds each segment's totals, a scan of those gives its start, and a second pass does the rest.
    width = min(stride, _BAND)
    height, bands = min(_BLOCK // width, -(-length // _RUN)), lines * -(-stride // width)
    tiles = -(-length // (height * _RUN))
    rows = -(-tiles // -(-_ENOUGH_BLOCKS // bands)) * height * _RUN
    segments = -(-length // rows)
    depth = min(_BLOCK // (width * height), max(bands, WARP))  # Short bands share a block.
    grid = (-(-bands // depth), segments), (width, height, depth)
    totals = out  # Unused, if there is one segment.
    if segments > 1:
        totals = gpu.empty(lines * segments * stride, words.dtype)
        gpu.launch(_scan_segments, *grid, words, out, totals, length, stride, rows, True)
        inverse(gpu, totals, totals, segments * stride, stride)
    gpu.launch(_scan_segments, *grid, words, out, totals, length, stride, rows, False)


@kernel
def _differences(words: DeviceArray, out: DeviceArray, line: int, stride: int, advance: int) -> None:
    first = np.int64(cuda.blockIdx.x) * (_BLOCK * _RUN) + cuda.threadIdx.x
    place = first % line
    for step in range(_RUN):
        i = first + step * _BLOCK
        if i < len(words):
            out[i] = np.int64(words[i]) - (np.int64(words[i - stride]) if place >= stride else 0)
        place += advance - (line if place + advance >= line else 0)


@kernel
def _scan_columns(words: DeviceArray, out: DeviceArray, line: int, stride: int) -> None:
    column = np.int64(cuda.blockIdx.x) * _BLOCK + cuda.threadIdx.x
    first, total = column // stride * line + column % stride, 0
    if first < len(words):
        for i in range(first, first + line, stride):
            total += np.int64(words[i])
            out[i] = total


@kernel
def _scan_segments(
    words: DeviceArray, out: DeviceArray, totals: DeviceArray, length: int, stride: int, rows: int, totals_only: bool
) -> None:
    """Tiles are read and written with neighbouring threads on neighbouring words, and summed a run to each thread."""
    tile = cuda.shared.array(_TILE, words.dtype)
    sums = cuda.shared.array(_BLOCK, words.dtype)
    x, y, width, height = cuda.threadIdx.x, cuda.threadIdx.y, cuda.blockDim.x, cuda.blockDim.y
    bands, segment = (stride + width - 1) // width, cuda.blockIdx.y
    band, team = np.int64(cuda.blockIdx.x) * cuda.blockDim.z + cuda.threadIdx.z, cuda.threadIdx.z * height * width
    line, column = band // bands, band % bands * width + x
    if line * length * stride >= len(words):
        column = stride  # Idle, but for the barriers.
    own, corner = team + y * width + x, team * (_RUN + 1) + x
    run = corner + y * (_RUN + 1) * width
    total_at, top_at = (line * cuda.gridDim.y + segment) * stride + column, line * length * stride + column
    carry = np.int64(totals[total_at - stride]) if segment > 0 and column < stride and not totals_only else 0

    for top in range(segment * rows, min((segment + 1) * rows, length), height * _RUN):
        for step in range(_RUN):
            row = step * height + y
            is_inside = top + row < length and column < stride
            tile[corner + (row + row // _RUN) * width] = (
                np.int64(words[top_at + (top + row) * stride]) if is_inside else 0
            )
        cuda.syncthreads()
        total = 0
        for step in range(_RUN):
            total += np.int64(tile[run + step * width])
        sums[own], distance = total, width
        while distance < height * width:
            cuda.syncthreads()
            total += np.int64(sums[own - distance]) if own - team >= distance else 0
            cuda.syncthreads()
            sums[own], distance = total, 2 * distance
        cuda.syncthreads()
        total = carry + (np.int64(sums[own - width]) if y > 0 else 0)
        carry += np.int64(sums[team + (height - 1) * width + x])
        for step in range(_RUN):
            total += np.int64(tile[run + step * width])
            tile[run + step * width] = total
        cuda.syncthreads()
        for step in range(_RUN):
            row = step * height + y
            if top + row < length and column < stride and not totals_only:
                out[top_at + (top + row) * stride] = tile[corner + (row + row // _RUN) * width]
    if totals_only and y == 0 and column < stride:
        totals[total_at] = carry
