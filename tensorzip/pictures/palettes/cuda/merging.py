"""Ward's method (Ward, 1963), by reciprocal nearest neighbours, with a block for each trial.

Each round joins many pairs: the cheap ones that choose each other.
"""

import numpy as np
from numba import cuda

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.kernels.cuda.support import device_function, kernel
from tensorzip.pictures.palettes.cuda.centres import FIXED, IS_DONE, MAX_CENTRES, MOST, WEIGHT, WORST, Centres, put
from tensorzip.pictures.palettes.cuda.points import Points

_CLUSTERS = (WEIGHT + 1, MAX_CENTRES)  # Means and weights. One that is gone weighs nothing.
_NEVER, _NOTHING = np.float32(np.inf), np.float32(0)


def merge(gpu: Gpu, points: Points, centres: Centres, wanted: int) -> None:
    """Leave at most `wanted` centres, at the front. This uses up the tallies."""
    gpu.launch(_merge, *centres.grid(points, centres.coordinates.shape[2]), *centres, wanted)


@device_function
def _cheapest_partner(clusters: DeviceArray, count: int, own: int) -> tuple[np.float32, int]:
    least, partner, weight = _NEVER, own, clusters[WEIGHT, own]
    for other in range(count if weight > _NOTHING else 0):
        if other != own and clusters[WEIGHT, other] > _NOTHING:
            distance = _NOTHING
            for axis in range(4):
                step = clusters[axis, other] - clusters[axis, own]
                distance += step * step
            cost = distance * (weight * clusters[WEIGHT, other] / (weight + clusters[WEIGHT, other]))
            if cost < least:
                least, partner = cost, other
    return least, partner


@device_function
def _rank(costs: DeviceArray, count: int, own: int) -> int:
    rank = 0
    for other in range(count):
        rank += 1 if costs[other] < costs[own] or (costs[other] == costs[own] and other < own) else 0
    return rank


@device_function
def _join(clusters: DeviceArray, own: int, other: int) -> None:
    total = clusters[WEIGHT, own] + clusters[WEIGHT, other]
    for axis in range(4):
        clusters[axis, own] += clusters[WEIGHT, other] / total * (clusters[axis, other] - clusters[axis, own])
    clusters[WEIGHT, own], clusters[WEIGHT, other] = total, 0


@device_function
def _count_left(clusters: DeviceArray, stop: int) -> int:
    left = 0
    for cluster in range(stop):
        left += 1 if clusters[WEIGHT, cluster] > _NOTHING else 0
    return left


@kernel
def _merge(coordinates: DeviceArray, all_tallies: DeviceArray, progress: DeviceArray, wanted: int) -> None:
    clusters = cuda.shared.array(_CLUSTERS, np.float32)
    costs = cuda.shared.array(MAX_CENTRES, np.float32)
    partners = cuda.shared.array(MAX_CENTRES, np.int32)
    trial, thread, threads = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x
    centres, tallies, fixed, count = (
        coordinates[trial],
        all_tallies[trial],
        progress[trial, FIXED],
        progress[trial, MOST],
    )
    if progress[trial, IS_DONE]:
        return
    for own in range(thread, count, threads):
        clusters[WEIGHT, own] = tallies[WEIGHT, own] if own >= fixed else 0
        for axis in range(4):
            clusters[axis, own] = np.float32(tallies[axis, own]) / np.float32(max(tallies[WEIGHT, own], 1))
        for row in range(WORST + 1):
            tallies[row, own] = 0
        if own >= fixed:
            put(centres, own, 0)

    for _ in range(count):  # Each round joins the cheapest pair at least.
        cuda.syncthreads()
        excess = fixed + _count_left(clusters, count) - wanted
        if excess <= 0:
            break
        for own in range(thread, count, threads):
            costs[own], partners[own] = _cheapest_partner(clusters, count, own)
        cuda.syncthreads()
        for own in range(thread, count, threads):
            if own < partners[own] and partners[partners[own]] == own and _rank(costs, count, own) < excess:
                _join(clusters, own, partners[own])

    for own in range(thread, count, threads):
        if clusters[WEIGHT, own] > _NOTHING:
            place = fixed + _count_left(clusters, own)
            for axis in range(4):
                centres[axis, place] = clusters[axis, own]
