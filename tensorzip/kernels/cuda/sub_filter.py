"""The PNG Sub filter on a GPU. Sums wrap when they are stored, as they do on the CPU."""

from typing import Any

import numpy as np
from numba import cuda

from tensorzip.dtypes import Array

_BLOCK = 128
_WARP = 32
_SHORT_AXIS = 16  # Up to this length, one thread adds up a whole column.
_ENOUGH_COLUMNS = 1 << 16  # To keep a large GPU busy with a thread for each.


def forward(words: Array, out: Array, line: int, stride: int) -> None:
    result = cuda.device_array_like(out)
    _differences[_blocks(len(words)), _BLOCK](cuda.to_device(words), result, line, stride)
    result.copy_to_host(out)


def inverse(words: Array, out: Array, line: int, stride: int) -> None:
    on_device = cuda.to_device(words)
    _scan(on_device, line // stride, stride)
    on_device.copy_to_host(out)


def _blocks(threads: int) -> int:
    return -(-threads // _BLOCK)


def _scan(words: Any, length: int, stride: int) -> None:
    """Running sums, in place, down the middle axis of `words` seen as (lines, length, stride)."""
    columns = len(words) // length
    if length <= _SHORT_AXIS or (stride >= _WARP and columns >= _ENOUGH_COLUMNS):
        _scan_columns[_blocks(columns), _BLOCK](words, length, stride)
        return
    # Scan within tiles, scan the tiles' totals in the same way, then add to each tile what came before it.
    width = min(stride, _WARP)
    height = _BLOCK // width
    tiles_down, tiles_across = -(-length // height), -(-stride // width)
    totals = cuda.device_array(columns * tiles_down, words.dtype)
    _scan_tiles[columns // stride * tiles_down * tiles_across, _BLOCK](words, totals, length, stride, height, width)
    if tiles_down > 1:
        _scan(totals, tiles_down, stride)
        _add_earlier_tiles[_blocks(len(words)), _BLOCK](words, totals, length, stride, height)


@cuda.jit
def _differences(words: Array, out: Array, line: int, stride: int) -> None:
    i = np.int64(cuda.blockIdx.x) * _BLOCK + cuda.threadIdx.x
    if i < len(words):
        out[i] = words[i] if i % line < stride else words[i] - words[i - stride]


@cuda.jit
def _scan_columns(words: Array, length: int, stride: int) -> None:
    column = np.int64(cuda.blockIdx.x) * _BLOCK + cuda.threadIdx.x
    first = column // stride * length * stride + column % stride
    if first < len(words):
        for i in range(first + stride, first + length * stride, stride):
            words[i] += words[i - stride]


@cuda.jit
def _scan_tiles(words: Array, totals: Array, length: int, stride: int, height: int, width: int) -> None:
    sums = cuda.shared.array(_BLOCK, np.uint64)
    thread, tile = cuda.threadIdx.x, np.int64(cuda.blockIdx.x)
    tiles_down, tiles_across = (length + height - 1) // height, (stride + width - 1) // width
    band = tile // tiles_across  # Counts rows of tiles through all the lines.
    row, column = band % tiles_down * height + thread // width, tile % tiles_across * width + thread % width
    i = (band // tiles_down * length + row) * stride + column
    in_tile = thread < height * width and column < stride
    sums[thread] = words[i] if in_tile and row < length else np.uint64(0)

    distance = width
    while distance < height * width:
        cuda.syncthreads()
        earlier = sums[thread - distance] if thread >= distance else np.uint64(0)
        cuda.syncthreads()
        sums[thread] += earlier
        distance *= 2

    if in_tile and row < length:
        words[i] = sums[thread]
    if in_tile and thread // width == height - 1:
        totals[band * stride + column] = sums[thread]


@cuda.jit
def _add_earlier_tiles(words: Array, totals: Array, length: int, stride: int, height: int) -> None:
    i = np.int64(cuda.blockIdx.x) * _BLOCK + cuda.threadIdx.x
    line, tile = i // (length * stride), i // stride % length // height
    if i < len(words) and tile > 0:
        words[i] += totals[(line * ((length + height - 1) // height) + tile - 1) * stride + i % stride]
