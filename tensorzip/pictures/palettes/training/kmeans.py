"""A palette by k-means: a start by variance splitting and merging, then rounds on a coarse and a fine histogram."""

import numpy as np

from tensorzip.common import memory
from tensorzip.common.dtypes import Array
from tensorzip.pictures.palettes.mapping import nearest
from tensorzip.pictures.palettes.training import lloyd, merging, splitting
from tensorzip.pictures.palettes.training.histogram import Histogram
from tensorzip.pictures.palettes.training.points import BLOCK, BLOCK_FLOATS, KIND_GAP, count_cells, gather, to_codes

_FLOAT32 = np.dtype(np.float32)
# For each stage, the points for each palette entry and the rounds.
_COARSE, _FINE = (24, 8), (96, 5)
_OVERSPLIT = 3


def samples_for(colors: int) -> int:
    return 30_000 + 250 * colors


class _Octree:
    def __init__(self, histogram: Histogram) -> None:
        codes = memory.copy(histogram.colours)
        to_codes(codes)
        if histogram.counts is None:
            codes.sort()
            self._codes, self._counts = codes, np.zeros(0, np.int64)
        else:
            order = codes.argsort()
            self._codes, self._counts = codes[order], histogram.counts[order]
        self._cells = np.empty(33, np.int64)
        count_cells(self._codes, self._cells)

    def points(self, most: int) -> Array:
        """The finest histogram with at most this many cells."""
        ignored_bits = int((self._cells <= most).argmax())
        cells = int(self._cells[ignored_bits])
        points = memory.array((-(-cells // BLOCK), BLOCK_FLOATS), _FLOAT32)
        gather(self._codes, self._counts, ignored_bits, memory.array((cells + 1, 5), np.dtype("i8")), points)
        return points


def learn(histogram: Histogram, colors: int, fixed: Array) -> Array:
    """The colours that go best with the fixed ones."""
    free, fixed = colors - len(fixed), fixed[fixed >= 1 << 24]  # No point is clear, so no clear entry competes.
    pinned, scale, octree = len(fixed), max(colors, 64), _Octree(histogram)
    coarse, fine = octree.points(_COARSE[0] * scale), octree.points(_FINE[0] * scale)

    clusters = np.ones((5, merging.MAX_CLUSTERS), _FLOAT32)
    work = memory.array((len(coarse) * BLOCK + 1, splitting.ROW), _FLOAT32)
    made = splitting.split(coarse, _OVERSPLIT * scale, work, clusters)
    merging.merge(clusters, made, made := min(made, free))
    centres, winners = _centres(np.hstack([_to_coordinates(fixed), clusters[:4, :made]])), _winners(fine)

    if made < free:
        lloyd.use_every_centre(fine, centres, pinned + free, pinned, winners)
    lloyd.refine(coarse, centres, pinned + free, pinned, _COARSE[1], winners)
    lloyd.refine(fine, centres, pinned + free, pinned, _FINE[1], winners)
    return _settle(fine, centres, pinned, free)


def revive(histogram: Histogram, learnt: Array, fixed: Array) -> Array:
    """Another method's colours, with those that no pixel would take moved to where they help most."""
    fixed, step = fixed[fixed >= 1 << 24], max(1, len(histogram.samples) // samples_for(len(learnt))) | 1
    octree = _Octree(
        histogram if histogram.counts is not None else histogram._replace(colours=histogram.samples[::step])
    )
    centres = _centres(_to_coordinates(np.concatenate([fixed, learnt])))
    return _settle(octree.points(_FINE[0] * nearest.MAX_COLOURS), centres, len(fixed), len(learnt))


def _centres(coordinates: Array) -> Array:
    centres = np.full((4, nearest.MAX_COLOURS), lloyd.FAR, _FLOAT32)
    centres[:, : coordinates.shape[1]] = coordinates
    return centres


def _winners(points: Array) -> Array:
    return memory.array((len(points) * BLOCK,), np.dtype(np.int32))


def _settle(points: Array, centres: Array, pinned: int, free: int) -> Array:
    np.rint(centres, out=centres)
    lloyd.use_every_centre(points, centres, pinned + free, pinned, _winners(points))
    learnt = centres[:, pinned : pinned + free]
    return _to_colours(learnt[:, learnt[0] < lloyd.FAR])


def _to_coordinates(colours: Array) -> Array:
    coordinates = colours.view(np.uint8).reshape(-1, 4).T.astype(_FLOAT32)
    coordinates[3, coordinates[3] == 255] += KIND_GAP
    return coordinates


def _to_colours(coordinates: Array) -> Array:
    channels = np.rint(coordinates)
    channels[3] = np.where(channels[3] > 255 + KIND_GAP / 2, 255, channels[3].clip(1, 254))
    return np.ascontiguousarray(channels.T.clip(0, 255), np.uint8).view(np.uint32).ravel()
