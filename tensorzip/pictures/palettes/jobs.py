"""Reducing images on either backend, and the choice between the two."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensorzip import backend as backends
from tensorzip.backend import threads as pool
from tensorzip.backend.gpu import Gpu, Resident
from tensorzip.common.dtypes import Array
from tensorzip.errors import about
from tensorzip.pictures.inputs import Origin, Pictures
from tensorzip.pictures.palettes import engine, fidelity
from tensorzip.pictures.palettes.engine import Recipe
from tensorzip.pictures.palettes.training import histogram

if TYPE_CHECKING:
    from tensorzip.pictures.palettes.cuda.engine import Effort

_STILL_RUN = bytes([True] * 8)


class Reduced(NamedTuple):
    indices: Sequence[Array] | Resident  # On a GPU, they are one flat array.
    palettes: Sequence[Array]  # RGBA rows: one for each image, or one for all.
    origins: Sequence[Origin]
    shapes: Sequence[tuple[int, ...]]


def reduce(
    pictures: Pictures, palette: Array | Recipe, dither: str | None, backend: str, threads: int | None
) -> Reduced:
    """Map all the images onto an RGBA palette, or onto those that a recipe finds."""
    on_cpu, work = partial(_on_cpu, pictures, palette, dither, threads), pictures.count_pixels()
    if not isinstance(palette, Recipe):
        if dither == "floyd-steinberg":  # Each pixel waits for the one before it.
            return on_cpu()
        job = REMAPPING
    elif palette.min_psnr is not None:
        return _above_floor(pictures, palette, palette.min_psnr, dither, threads)
    elif palette.method == "kmeans":
        job = KMEANS
    else:  # An image's samples come one after another, on one block of the GPU, so only many images gain.
        job, work = NEUQUANT, work // palette.sample_factor if len(pictures) >= 32 else 0
    on_gpu = partial(_on_gpu, pictures, palette, dither, threads)
    return backends.run(job, backend, pictures.kind.place, work, on_gpu, on_cpu)


def _on_cpu(
    pictures: Pictures, palette: Array | Recipe, dither: str | None, threads: int | None, found: Sequence[Array] = ()
) -> Reduced:
    """`found` has the recipe's palettes, if a GPU has found them already."""
    pictures.fetch()
    count, is_diffused = len(pictures), dither == "floyd-steinberg"
    inner = threads if count == 1 else 1
    recipe = palette if isinstance(palette, Recipe) else None
    if not isinstance(palette, Recipe):
        found = [palette]
    elif palette.is_shared and not found:
        found = [engine.find_palette(pictures, palette, threads)]
    done: dict[int, tuple[Array, Array, Origin, Array | None]] = {}

    def work(number: int) -> None:
        pixels, origin = pictures.read(number)
        rgba = engine.find_palette([pixels], recipe, inner) if recipe and not found else found[number % len(found)]
        indices = engine.map_pixels(pixels, rgba, dither, inner)
        done[number] = indices, rgba, origin, engine.drift_of(pixels, rgba, indices) if is_diffused and recipe else None

    pool.run(work, range(count), count, threads)  # With no `consume`, a large image holds up no other.
    indices, found, origins, drifts = zip(*(done[number] for number in range(count)), strict=True)
    if is_diffused and (not recipe or recipe.is_shared):
        _hold_still(pictures, indices)
    if is_diffused and recipe:
        totals = [np.sum(drifts, axis=0)] if recipe.is_shared else drifts
        found = [engine.without_drift(*pair, len(recipe.pinned)) for pair in zip(found, totals, strict=False)]
    return Reduced(indices, found, origins, [each.shape for each in indices])


def _above_floor(pictures: Pictures, recipe: Recipe, floor: float, dither: str | None, threads: int | None) -> Reduced:
    """With the fewest colours at which every image reaches the floor."""

    def fewest(images: Pictures, threads: int | None) -> Reduced:
        def attempt(colors: int) -> tuple[Reduced, float]:
            reduced = _on_cpu(images, recipe._replace(colors=colors), dither, threads)
            assert not isinstance(reduced.indices, Resident)
            errors = map(fidelity.mean_square_error, images, reduced.indices, itertools.repeat(reduced.palettes[0]))
            return reduced, fidelity.psnr(max(errors))

        return fidelity.with_fewest_colors(attempt, range(max(len(recipe.pinned), 2), recipe.colors + 1), floor)

    def alone(number: int) -> Reduced:
        pixels, origin = pictures.read(number)
        try:
            return fewest(Pictures(pixels, "HWC"), 1)._replace(origins=[origin])
        except fidelity.FloorError as error:
            raise about(f"image[{number}]", error) from None

    pictures.fetch()
    if recipe.is_shared or len(pictures) == 1:
        return fewest(pictures, threads)
    each: list[Reduced] = []
    pool.run(alone, range(len(pictures)), len(pictures), threads, each.append)
    return Reduced(*([part[0] for part in field] for field in zip(*each, strict=True)))


def _hold_still(pictures: Pictures, indices: Sequence[Array]) -> None:
    """Error diffusion carries a change far across a frame, so a pixel that is as it was keeps the entry that it had.

    Unrelated images agree only in scattered pixels, and are left alone.
    """
    for number, (before, after) in enumerate(itertools.pairwise(map(pictures.__getitem__, range(len(pictures))))):
        if before.shape == after.shape:
            still = np.logical_and.reduce(tuple(np.moveaxis(before == after, 2, 0)))
            if _STILL_RUN in still.tobytes():
                np.copyto(indices[number + 1], indices[number], where=still)


def _on_gpu(
    pictures: Pictures,
    palette: Array | Recipe,
    dither: str | None,
    threads: int | None,
    gpu: Gpu,
    effort: "Effort | None" = None,
) -> Reduced:
    from tensorzip.pictures.palettes.cuda import engine as gpu_engine  # They import numba.cuda.
    from tensorzip.pictures.palettes.cuda import images as gpu_images
    from tensorzip.pictures.palettes.cuda import remap

    stacks = pictures.stacks(threads)
    images = gpu_images.load(gpu, pictures, stacks)
    if not isinstance(palette, Recipe):
        palettes, found = gpu.upload(histogram.packed(palette)[None]), [palette]
    elif trained := gpu_engine.find_palettes(gpu, images, palette, effort):
        palettes, found = trained[0], gpu_engine.download(gpu, *trained)
    else:
        return _on_cpu(pictures, palette, dither, threads)
    if dither == "floyd-steinberg":
        return _on_cpu(pictures, palette, dither, threads, found)
    indices = gpu.result((int(images.sizes.sum()),), np.uint8)
    remap.remap(gpu, images, palettes, dither == "ordered", indices.flat(np.uint8))
    each = [stack for stack in stacks for _ in range(stack.images)]
    return Reduced(indices, found, [stack.origin for stack in each], [(stack.height, stack.width) for stack in each])


def _agree(palette: Array | Recipe, dither: str | None, gpu: Gpu, effort: "Effort | None" = None) -> bool:
    """On three tight clusters, for which there is only one good palette."""
    clusters = np.array([[[20, 30, 200]], [[130, 220, 40]], [[240, 100, 90]]])
    pictures = Pictures((clusters + np.arange(-2, 3)[:, None] * [1, 2, -3]).astype(np.uint8), "HWC")
    found, expected = _on_gpu(pictures, palette, dither, 1, gpu, effort), _on_cpu(pictures, palette, dither, 1)
    assert isinstance(found.indices, Resident)
    assert not isinstance(expected.indices, Resident)
    is_same_palette = np.array_equal(found.palettes[0], expected.palettes[0])
    return is_same_palette and np.array_equal(found.indices.download(), expected.indices[0].ravel())


def _kmeans_agrees(gpu: Gpu) -> bool:
    from tensorzip.pictures.palettes.cuda.engine import Effort

    return _agree(Recipe(3, "kmeans"), None, gpu, Effort(centres=5, trials=1, rounds=2))


def _remapping_agrees(gpu: Gpu) -> bool:
    palette = np.random.default_rng(0).integers(0, 256, (40, 4), np.uint8) | np.array([0, 0, 0, 255], np.uint8)
    return _agree(palette, "ordered", gpu)


KMEANS = backends.Job("k-means", _kmeans_agrees)
NEUQUANT = backends.Job("NeuQuant", partial(_agree, Recipe(3, "neuquant"), None))
REMAPPING = backends.Job("remapping", _remapping_agrees)
