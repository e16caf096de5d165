"""Ward's method (Ward, 1963): join the two clusters whose union adds the least squared error, again and again.

Splitting too far and then merging undoes the greedy cuts that k-means alone cannot, and is worth about 0.1 dB.
Clusters are a row of MAX_CLUSTERS float32 for each of four coordinates, and a row of weights.
"""

import numpy as np

from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import Pointer, load, minimum, reduce_min, reinterpret, splat, stack

MAX_CLUSTERS = 1024
WEIGHT = 4 * MAX_CLUSTERS
_LANES = 8
_NUMBER = MAX_CLUSTERS - 1  # Costs are positive floats, compared as integers, with a cluster's number in these bits.
_NEVER = 0x7FFF_FFFF & ~_NUMBER


@kernel(clusters="f32")
def merge(clusters: Pointer, count: int, wanted: int) -> None:
    """Leave `wanted` clusters at the front. Every weight must be above zero, in the unused places too."""
    # Merging never brings a cluster nearer to a third, so a cost that is out of date is still a lower bound.
    costs, labels = stack(MAX_CLUSTERS, np.int32), stack(MAX_CLUSTERS, np.int32)
    for number in range(MAX_CLUSTERS):
        costs[number] = labels[number] = number if number < count else _NEVER
    for _ in range(count - wanted):
        while True:
            first = _least(costs, count) & _NUMBER
            found = _cheapest_partner(clusters, labels, count, first)
            costs[first] = (found & ~_NUMBER) | first
            if _least(costs, count) == costs[first]:
                break
        second, count = found & _NUMBER, count - 1
        share = clusters[WEIGHT + second] / (clusters[WEIGHT + first] + clusters[WEIGHT + second])
        for row in range(0, WEIGHT, MAX_CLUSTERS):
            clusters[row + first] += share * (clusters[row + second] - clusters[row + first])
        clusters[WEIGHT + first] += clusters[WEIGHT + second]
        for row in range(0, WEIGHT + 1, MAX_CLUSTERS):  # The last cluster takes the place that is left.
            clusters[row + second] = clusters[row + count]
        costs[second] = (costs[count] & ~_NUMBER) | second
        costs[count] = labels[count] = _NEVER


@inline
def _least(costs: Pointer, count: int) -> int:
    least = splat(_NEVER, np.int32, _LANES)
    for first in range(0, count, _LANES):
        least = minimum(least, load(costs + first, _LANES))
    return reduce_min(least)


@routine
def _cheapest_partner(clusters: Pointer, labels: Pointer, count: int, own: int) -> int:
    least, weight = splat(_NEVER, np.int32, _LANES), clusters[WEIGHT + own]
    labels[own] = _NEVER
    for first in range(0, count, _LANES):
        distance, weights = splat(0, np.float32, _LANES), load(clusters + (WEIGHT + first), _LANES)
        for row in range(0, WEIGHT, MAX_CLUSTERS):
            step = load(clusters + (row + first), _LANES) - clusters[row + own]
            distance += step * step
        cost = distance * weights * weight / (weights + weight)
        least = minimum(least, (reinterpret(cost, np.int32) & ~_NUMBER) | load(labels + first, _LANES))
    labels[own] = own
    return reduce_min(least)
