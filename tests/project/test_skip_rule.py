"""The rule in conftest.py: with CI=true, a test may be skipped only for want of a GPU or of the sample files."""

import shutil
from pathlib import Path

import pytest

CONFTEST = Path(__file__).parents[1] / "conftest.py"
TESTS = """
import pytest

@pytest.mark.gpu
@pytest.mark.skip(reason="no GPU")
def test_on_a_gpu(): ...

def test_with_a_missing_package(): pytest.importorskip("a_missing_package")

@pytest.mark.xfail
def test_known_fault(): assert False
"""
TESTS_ON_SAMPLES = """
import pytest

def test_as_a_fixture(shared): ...

def test_on_demand(request): request.getfixturevalue("shared")

def test_with_a_missing_package(shared): pytest.importorskip("a_missing_package")
"""


@pytest.fixture
def project(pytester):
    pytester.makeconftest(CONFTEST.read_text())
    return pytester


@pytest.mark.parametrize(("ci", "outcomes"), [("true", {"skipped": 1, "failed": 1}), ("", {"skipped": 2})])
def test_skipped_test(project, monkeypatch, ci, outcomes):
    project.makepyfile(TESTS)
    with monkeypatch.context() as patch:
        patch.setenv("CI", ci)
        project.runpytest().assert_outcomes(xfailed=1, **outcomes)


@pytest.mark.parametrize(("has_samples", "outcomes"), [(False, {"skipped": 3}), (True, {"passed": 2, "failed": 1})])
def test_a_fork_without_the_sample_files_passes(pytester, monkeypatch, has_samples, outcomes):
    tests = pytester.path / "fork" / "tests"
    tests.mkdir(parents=True)
    shutil.copy(CONFTEST, tests)
    (tests / "test_samples.py").write_text(TESTS_ON_SAMPLES)
    if has_samples:
        (pytester.path / "shared" / "data").mkdir(parents=True)
    monkeypatch.setenv("CI", "true")
    pytester.runpytest(tests).assert_outcomes(**outcomes)


def test_skipped_module_fails_in_ci(project, monkeypatch):
    project.makepyfile("import pytest; pytest.importorskip('a_missing_package')")
    monkeypatch.setenv("CI", "true")
    project.runpytest().assert_outcomes(errors=1)
