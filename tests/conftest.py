"""Fixtures for every test, and the rule on what CI may skip."""

import os
from pathlib import Path

import pytest

pytest_plugins = ["pytester"]
# Numba's simulator must be chosen before Numba is imported, so test_cuda.py runs these in a process of their own.
collect_ignore = [] if os.environ.get("NUMBA_ENABLE_CUDASIM") == "1" else ["simulated"]
collect_ignore += [] if os.environ.get("STAND_IN_DRIVER") == "1" else ["stand_in"]  # Likewise the stand-in driver.

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
NO_SHARED_DATA = "it needs real sample files, which are not part of the repository"


@pytest.fixture(scope="session")
def shared():
    """The folder of real sample files, which is kept beside the repository and not in it."""
    if not SHARED_DATA.is_dir():
        pytest.skip(NO_SHARED_DATA)
    return SHARED_DATA


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a real GPU, and so may be skipped in CI")
    config.addinivalue_line("markers", "slow: takes a minute or more")


def pytest_collection_modifyitems(items):
    """Slow tests go first, so that no worker is left to finish one alone."""
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("gpu") else _fail_if_skipped_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))


def _fail_if_skipped_in_ci(report):
    """A missing package or file must not turn a test off unnoticed. A fork has none of the real sample files."""
    is_skipped = report.skipped and not hasattr(report, "wasxfail")
    if os.environ.get("CI") == "true" and is_skipped and not report.longrepr[2].endswith(NO_SHARED_DATA):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]} (with CI=true only a test marked gpu may be skipped)"
    return report
