"""Fractal block coding (Jacquin, 1992), in the format of prtyspt/fractal-compression-opencl.

Images are flat arrays of bytes, which kernels take several at a time.
"""

import math

import numpy as np
from numba import cuda

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.kernels.cuda.support import arithmetic, device_function, kernel

_BLOCK = 256
_SEARCH_BLOCK = 128
_ROWS = 4  # For each thread that halves. They share one division.
_EVEN_BYTES, _EVEN_PAIRS = 0x00FF_00FF_00FF_00FF, 0x0000_FFFF_0000_FFFF
_SAFE_REACH = 1 << 30  # So far from overflow that float32's rounding cannot matter.


def halve(gpu: Gpu, image: DeviceArray, width: int, half: DeviceArray) -> None:
    """The mean of each 2x2 cell, rounded down."""
    rows = len(image) // (2 * width)
    halve, pitch = _halve_bytes, width // 2
    if width % 8 == 0 and _address(image) % 8 == 0:
        halve, pitch, image, half = _halve_words, width // 8, image.view(np.int64), half.view(np.uint32)
    _launch(gpu, halve, -(-rows // _ROWS) * pitch, image, rows, pitch, half)


def fill(gpu: Gpu, image: DeviceArray, grey: int) -> None:
    _launch(gpu, _fill, len(image) // 4, image.view(np.uint32), grey * 0x0101_0101)


def screen(gpu: Gpu, given: list[DeviceArray], columns: int, copies: list[DeviceArray]) -> bool:
    """Copy scales, offsets and indices as float32, int32 and int32. Return whether they are plainly fit to decode."""
    count, doubted = len(given[0]), gpu.upload(np.zeros(1, np.int32))
    _launch(gpu, _screen, count, *given, count // columns // 2, columns // 2, *copies, doubted)
    return not gpu.download(doubted)[0]


def update(gpu: Gpu, codebook: DeviceArray, width: int, maps: list[DeviceArray], image: DeviceArray) -> None:
    """One pass. The caller has checked the indices, and that nothing overflows int32."""
    _launch(gpu, _update, len(image) // 16, codebook.view(np.uint32), width // 4, *maps, image.view(np.uint32))


def search(
    gpu: Gpu,
    image: DeviceArray,
    codebook: DeviceArray,
    width: int,
    step: int,
    max_scale: float,
    maps: list[DeviceArray],
) -> None:
    """For each range, the best of every `step`th domain, and its fit; on a tie, the earliest."""
    arguments = image, codebook, width, step, np.float32(max_scale), *maps
    _launch(gpu, _search, len(image) // 16, *arguments, most=_SEARCH_BLOCK)


def _launch(gpu: Gpu, function: object, threads: int, *arguments: object, most: int = _BLOCK) -> None:
    gpu.launch(function, -(-threads // most), min(threads, most), *arguments)


def _address(array: DeviceArray) -> int:
    interface = getattr(array, "__cuda_array_interface__", None) or array.__array_interface__  # Or the simulator's.
    return interface["data"][0]


@arithmetic
def _four_means(upper: int, lower: int) -> int:
    """Of eight pixels in each of two rows. The four sums are made at once, in 16 bits each."""
    sums = (upper & _EVEN_BYTES) + ((upper >> 8) & _EVEN_BYTES) + (lower & _EVEN_BYTES) + ((lower >> 8) & _EVEN_BYTES)
    means = (sums >> 2) & _EVEN_BYTES
    pairs = (means | (means >> 8)) & _EVEN_PAIRS
    return (pairs | (pairs >> 16)) & 0xFFFF_FFFF


@kernel
def _halve_words(image: DeviceArray, rows: int, pitch: int, half: DeviceArray) -> None:
    band, x = divmod(cuda.grid(1), pitch)
    for y in range(band * _ROWS, min((band + 1) * _ROWS, rows)):
        # Unsigned, so that Numba spends nothing on negative indices.
        upper, lower = np.uint64(2 * y * pitch + x), np.uint64((2 * y + 1) * pitch + x)
        half[np.uint64(y * pitch + x)] = _four_means(image[upper], image[lower])


@kernel
def _halve_bytes(image: DeviceArray, rows: int, pitch: int, half: DeviceArray) -> None:
    band, x = divmod(cuda.grid(1), pitch)
    for y in range(band * _ROWS, min((band + 1) * _ROWS, rows)):
        upper, lower = 4 * y * pitch + 2 * x, (4 * y + 2) * pitch + 2 * x
        half[y * pitch + x] = (np.int64(image[upper]) + image[upper + 1] + image[lower] + image[lower + 1]) >> 2


@kernel
def _fill(words: DeviceArray, word: int) -> None:
    if cuda.grid(1) < len(words):
        words[cuda.grid(1)] = word


@kernel
def _screen(
    scales: DeviceArray,
    offsets: DeviceArray,
    indices: DeviceArray,
    domain_rows: int,
    domain_columns: int,
    new_scales: DeviceArray,
    new_offsets: DeviceArray,
    new_indices: DeviceArray,
    doubted: DeviceArray,
) -> None:
    block = cuda.grid(1)
    if block >= len(scales):
        return
    scale, row, column = np.float32(scales[block]), np.int64(indices[2 * block]), np.int64(indices[2 * block + 1])
    reach = np.float32(255) * abs(scale) + abs(np.float32(offsets[block]))
    if reach < np.float32(_SAFE_REACH) and 0 <= row < domain_rows and 0 <= column < domain_columns:  # Not so for NaN.
        new_scales[block], new_offsets[block] = scale, offsets[block]
        new_indices[2 * block], new_indices[2 * block + 1] = row, column
    else:
        doubted[0] = 1


@kernel
def _update(
    codebook: DeviceArray,
    columns: int,
    scales: DeviceArray,
    offsets: DeviceArray,
    indices: DeviceArray,
    image: DeviceArray,
) -> None:
    """A thread for each block, of which each row is one word."""
    block, pitch = cuda.grid(1), columns // 2
    if block >= len(scales):
        return
    source = 4 * pitch * np.int64(indices[2 * block]) + indices[2 * block + 1]
    target, scale, offset = block + block // columns * 3 * columns, scales[block], int(offsets[block])
    for y in range(4):
        domain, mapped = np.int64(codebook[source + y * pitch]), 0
        for x in range(4):
            product = np.int32(np.float32(np.uint8((domain >> (8 * x)) & 255)) * scale)
            mapped |= min(max(int(product) + offset, 0), 255) << (8 * x)
        image[target + y * columns] = mapped


@device_function
def _read_centred(image: DeviceArray, width: int, block: int, pixels: DeviceArray) -> tuple[np.float32, np.float32]:
    """Set `pixels` to a 4x4 block less its mean. Return that mean and the energy."""
    row, column = divmod(block, width // 4)
    total = energy = np.float32(0)
    for k in range(16):
        pixels[k] = image[(4 * row + k // 4) * width + 4 * column + k % 4]
        total += pixels[k]
    mean = total / np.float32(16)
    for k in range(16):
        pixels[k] -= mean
        energy += pixels[k] * pixels[k]
    return mean, energy


@device_function
def _dot(first: DeviceArray, second: DeviceArray) -> np.float32:
    total = np.float32(0)
    for k in range(16):
        total += first[k] * second[k]
    return total


@kernel
def _search(
    image: DeviceArray,
    codebook: DeviceArray,
    width: int,
    step: int,
    max_scale: np.float32,
    scales: DeviceArray,
    offsets: DeviceArray,
    indices: DeviceArray,
) -> None:
    """Each thread keeps a range in its registers. Together they bring the domains through shared memory."""
    # A domain is 16 pixels with zero mean and unit length, then the greatest length that a scaled copy may have.
    tile = cuda.shared.array((_SEARCH_BLOCK, 17), np.float32)
    pixels, domain = cuda.local.array(16, np.float32), cuda.local.array(16, np.float32)
    block, own, domains = cuda.grid(1), cuda.threadIdx.x, (len(codebook) // 16 + step - 1) // step
    mean, _ = _read_centred(image, width, min(block, len(scales) - 1), pixels)  # Spare threads still help to load.

    best, winner = np.float32(-1), 0
    for first in range(0, domains, cuda.blockDim.x):
        count = min(cuda.blockDim.x, domains - first)
        if own < count:
            length = np.float32(math.sqrt(_read_centred(codebook, width // 2, (first + own) * step, domain)[1]))
            gain = np.float32(1) / length if length else np.float32(0)
            for k in range(16):
                tile[own, k] = domain[k] * gain
            tile[own, 16] = max_scale * length
        cuda.syncthreads()
        for number in range(count):
            dot = abs(_dot(pixels, tile[number]))
            taken = min(dot, tile[number, 16])
            removed = taken * (dot + dot - taken)
            if removed > best:
                best, winner = removed, (first + number) * step
        cuda.syncthreads()

    if block < len(scales):
        domain_mean, energy = _read_centred(codebook, width // 2, winner, domain)
        scale = min(max(_dot(pixels, domain) / energy, -max_scale), max_scale) if energy else np.float32(0)
        missing = int(np.float32(16) * mean)
        for k in range(16):
            missing -= int((domain[k] + domain_mean) * scale)
        scales[block], offsets[block] = scale, (missing + 7 + ((missing >> 4) & 1)) >> 4  # A half rounds to even.
        indices[2 * block], indices[2 * block + 1] = divmod(winner, width // 8)
