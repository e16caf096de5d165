"""The real numba-cuda on a stand-in driver, whose allocations end at a guard page. See __main__.py."""

import emulator
import pytest


@pytest.fixture(scope="session", autouse=True)
def kernels_run_on_the_host():
    with pytest.MonkeyPatch.context() as patch:
        emulator.install(patch)
        yield


@pytest.fixture(params=range(3), ids=["forwards", "backwards", "shuffled"])
def thread_order(request):
    emulator.variable("thread_order").value = request.param
    yield request.param
    emulator.variable("thread_order").value = 0


@pytest.fixture(autouse=True)
def sound_barriers_and_streams():
    yield
    assert [name for name in emulator.FAULTS if emulator.variable(name).value] == []
