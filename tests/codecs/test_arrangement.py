"""Nobody gains by rearranging an array before the call."""

import numpy as np
import pytest
from support import assert_round_trip

import tensorzip as tz


def assert_as_small(given, by_hand, quality=1, factor=1.04):
    assert len(assert_round_trip(given, quality)) <= factor * sum(len(tz.compress(part, quality)) for part in by_hand)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("align", [False, True])
def test_records(order, align):
    rng, inner = np.random.default_rng(0), [("kind", "u1"), ("place", f"{order}f4", (3,))]
    rows = np.zeros(9000, np.dtype([("time", f"{order}M8[s]"), ("inner", inner), ("count", f"{order}i2")], align=align))
    parts = [rows["time"], rows["inner"]["kind"], rows["inner"]["place"], rows["count"]]
    parts[0][:], parts[1][:] = rng.integers(60, size=9000).cumsum(), rng.integers(3, size=9000)
    parts[2][:], parts[3][:] = rng.normal(size=(9000, 3)).cumsum(0).round(2), rng.poisson(9, 9000)
    assert_as_small(rows, parts)


def test_each_of_many_fields_has_a_tree():
    columns = np.random.default_rng(0).normal(size=(200, 500)).cumsum(1).round(1)
    assert_as_small(np.rec.fromarrays(list(columns)).view(np.ndarray), columns)


def test_fields_that_overlap():
    dtype = np.dtype({"names": ["all", "low", "far"], "formats": ["u4", "u2", "u4"], "offsets": [1, 1, 3]})
    assert_round_trip(np.arange(7000).astype("u1").view(dtype))
