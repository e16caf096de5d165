"""Finding palettes and mapping pixels onto them on a GPU, for all the images at once."""

from typing import NamedTuple

import numpy as np

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.common.dtypes import Array
from tensorzip.pictures.palettes.cuda import lloyd, merging, neuquant
from tensorzip.pictures.palettes.cuda.centres import Centres, finish, start
from tensorzip.pictures.palettes.cuda.pixels import Images
from tensorzip.pictures.palettes.cuda.points import HAS_FAINT, MAX_SAMPLES, Points, gather
from tensorzip.pictures.palettes.engine import Recipe
from tensorzip.pictures.palettes.training import histogram, kmeans

_WORK_SPACE = 1 << 30
_BYTES_A_SAMPLE = 32  # In the hash tables and the list.
_BYTES_A_PALETTE = 1 << 17  # For the centres and their tallies.


class Effort(NamedTuple):
    """For k-means, which grows to more centres than it needs, merges them, and refines what is left."""

    centres: int
    trials: int
    rounds: int

    @staticmethod
    def for_colors(colors: int) -> "Effort":
        """A small palette is cheap to train and is easily caught in a poor optimum, so the best of several is kept."""
        return Effort(max(2 * colors, 128), 4, 12) if colors <= 64 else Effort(2 * colors, 1 + (colors <= 128), 8)


def find_palettes(
    gpu: Gpu, images: Images, recipe: Recipe, effort: Effort | None = None
) -> tuple[DeviceArray, DeviceArray] | None:
    """A row of packed colours for each palette, and their lengths. None if this is work for the CPU."""
    sizes = images.sizes.sum(keepdims=True) if recipe.is_shared else images.sizes
    each = len(images.sizes) // len(sizes)
    if recipe.method == "neuquant" and each > 1:  # One network would keep only one block busy.
        return None
    steps = np.maximum(
        (sizes // kmeans.samples_for(recipe.colors)).clip(1, histogram.MAX_STEP), -(-sizes // MAX_SAMPLES)
    )
    pinned = np.zeros((len(sizes), recipe.colors), np.uint32)
    pinned[:, : len(recipe.pinned)] = histogram.packed(recipe.pinned)
    palettes, lengths = gpu.upload(pinned), gpu.empty(len(sizes), np.int32)

    at_once = _WORK_SPACE // (_BYTES_A_SAMPLE * int((sizes // steps).max()) + _BYTES_A_PALETTE)
    for first in range(0, len(sizes), at_once):
        part = slice(first, min(first + at_once, len(sizes)))
        some = images.between(part.start * each, part.stop * each)
        points = gather(gpu, some, sizes[part], steps[part], histogram.FEW_COLOURS)
        if recipe.method == "kmeans":
            centres = _by_kmeans(gpu, points, palettes[part], recipe, effort or Effort.for_colors(recipe.colors))
        elif not gpu.download(points.facts)[:, HAS_FAINT].any():
            centres = _by_neuquant(gpu, some, points, palettes[part], recipe)
        else:  # The network steps through a list of only the visible pixels, and leaves room for a clear entry.
            return None
        lloyd.use_every_centre(gpu, points, centres, recipe.colors)
        finish(gpu, points, centres, palettes[part], lengths[part])
    return palettes, lengths


def _by_kmeans(gpu: Gpu, points: Points, palettes: DeviceArray, recipe: Recipe, effort: Effort) -> Centres:
    centres: Centres = start(gpu, points, palettes, len(recipe.pinned), effort.trials, effort.centres)
    lloyd.grow(gpu, points, centres, effort.centres)
    lloyd.tally(gpu, points, centres, effort.centres)
    merging.merge(gpu, points, centres, recipe.colors)
    lloyd.refine(gpu, points, centres, recipe.colors, effort.rounds)
    return centres


def _by_neuquant(gpu: Gpu, images: Images, points: Points, palettes: DeviceArray, recipe: Recipe) -> Centres:
    centres: Centres = start(gpu, points, palettes, len(recipe.pinned), 1, recipe.colors)
    if free := recipe.colors - len(recipe.pinned):
        neuquant.train(gpu, images, points, centres, free, recipe.sample_factor)
    return centres


def download(gpu: Gpu, palettes: DeviceArray, lengths: DeviceArray) -> list[Array]:
    """Each palette as RGBA rows."""
    rgba = gpu.download(palettes).view(np.uint8).reshape(len(palettes), -1, 4)
    return [rows[:length] for rows, length in zip(rgba, gpu.download(lengths).tolist(), strict=True)]
