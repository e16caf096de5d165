"""Divisive clustering along the principal axis (Orchard and Bouman, 1991).

The start of k-means: cut the cluster with the most variance in two, across its longest axis, again and again.
"""

import numpy as np

from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import Pointer, Vector, copy, load, splat, stack, store
from tensorzip.pictures.palettes.training.merging import MAX_CLUSTERS
from tensorzip.pictures.palettes.training.points import BLOCK, BLOCK_FLOATS, WEIGHT, place

ROW = 8  # A row of `work` is a point's coordinates and then its weight.
_CLUSTER = 10  # A cluster is its mean, its weight, its longest axis, and the sum of squares along that.
_MEAN, _TOTAL, _AXIS, _SPREAD = 0, 4, 5, 9
_CLUSTERS = _CLUSTER * MAX_CLUSTERS


@kernel(points="f32", work="f32", out="f32")
def split(points: Pointer, wanted: int, work: Pointer, out: Pointer) -> int:
    """Set up to `wanted` clusters, as `merging` takes them, and return their number."""
    count = 0
    for number in range(len(points) // BLOCK_FLOATS * BLOCK):
        for column in range(5):
            work[count * ROW + column] = place(points, number)[column * BLOCK]
        count += place(points, number)[WEIGHT] > 0
    starts, stops = stack(MAX_CLUSTERS, np.int64), stack(MAX_CLUSTERS, np.int64)
    clusters, made = stack(_CLUSTERS, np.float32), 1
    starts[0], stops[0] = 0, count
    _describe(work[: count * ROW], clusters)
    while made < wanted:
        widest, most = 0, 0.0
        for other in range(made):
            if clusters[other * _CLUSTER + _SPREAD] > most:
                widest, most = other, clusters[other * _CLUSTER + _SPREAD]
        cluster, start, stop = clusters + widest * _CLUSTER, starts[widest], stops[widest]
        if cluster[_SPREAD] <= 0:
            break
        middle = start + _partition(work[start * ROW : stop * ROW], cluster)
        if middle in (start, stop):
            cluster[_SPREAD] = 0
            continue
        stops[widest], starts[made], stops[made] = middle, middle, stop
        _describe(work[start * ROW : middle * ROW], cluster)
        _describe(work[middle * ROW : stop * ROW], clusters + made * _CLUSTER)
        made += 1
    for number in range(made):
        for row in range(5):
            out[row * MAX_CLUSTERS + number] = clusters[number * _CLUSTER + row]
    return made


@inline
def _dot(first: Vector, second: Vector) -> float:
    lanes = stack(4, np.float32)
    store(lanes, first * second)
    return lanes[0] + lanes[1] + (lanes[2] + lanes[3])


@routine
def _describe(rows: Pointer, cluster: Pointer) -> None:
    # Sums are taken around the first point, which keeps float32 exact enough.
    origin, total = load(rows, 4), np.float32(0)
    sums = by_red = by_green = by_blue = by_alpha = splat(0, np.float32, 4)
    for i in range(0, len(rows), ROW):
        weighted = (load(rows + i, 4) - origin) * rows[i + 4]
        total, sums = total + rows[i + 4], sums + weighted
        by_red, by_green = by_red + weighted * (rows[i] - rows[0]), by_green + weighted * (rows[i + 1] - rows[1])
        by_blue, by_alpha = by_blue + weighted * (rows[i + 2] - rows[2]), by_alpha + weighted * (rows[i + 3] - rows[3])
    offset, axis, scatter = cluster + _MEAN, cluster + _AXIS, stack(16, np.float32)
    store(offset, sums * (1 / total))
    for row, products in enumerate((by_red, by_green, by_blue, by_alpha)):
        store(scatter + 4 * row, products - sums * offset[row])
    store(offset, load(offset, 4) + origin)

    longest = 0
    for row in range(4):
        longest = row if scatter[5 * row] > scatter[5 * longest] else longest
    copy(scatter + 4 * longest, axis, 4)
    cluster[_TOTAL], cluster[_SPREAD] = total, 0
    for _ in range(5):  # Power iteration.
        length = np.sqrt(np.float64(_dot(load(axis, 4) * 1e-6, load(axis, 4) * 1e-6))) * 1e6
        if not length > 0:
            return
        image = splat(0, np.float32, 4)
        for row in range(4):
            image += load(scatter + 4 * row, 4) * (axis[row] / length)
        store(axis, image)
        cluster[_SPREAD] = length


@inline
def _partition(rows: Pointer, cluster: Pointer) -> int:
    """Move the points on one side of the mean to the front, without a branch, and return their number."""
    front = 0
    for i in range(0, len(rows), ROW):
        row = load(rows + i, ROW)
        is_before = _dot(load(rows + i, 4) - load(cluster + _MEAN, 4), load(cluster + _AXIS, 4)) < 0
        store(rows + i, load(rows + front, ROW))
        store(rows + front, row)
        front += ROW * is_before
    return front // ROW
