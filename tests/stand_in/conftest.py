"""The real numba-cuda on a stand-in driver, whose allocations end at a guard page. See __main__.py."""

import emu
import pytest


@pytest.fixture(params=range(3), ids=["forwards", "backwards", "shuffled"])
def thread_order(request):
    emu.order(request.param)
    yield request.param
    emu.order(0)


@pytest.fixture(autouse=True)
def sound_barriers_and_streams():
    yield
    assert [name for name in ("divergent", "early_exit", "dead_stream") if emu.counts()[name]] == []
