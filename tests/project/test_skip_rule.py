"""The rule in conftest.py: with CI=true, only a test that needs a GPU may be skipped."""

from pathlib import Path

import pytest

TESTS = """
import pytest

@pytest.mark.gpu
@pytest.mark.skip(reason="no GPU")
def test_on_a_gpu(): ...

def test_with_a_missing_package(): pytest.importorskip("a_missing_package")

@pytest.mark.xfail
def test_known_fault(): assert False
"""


@pytest.fixture
def project(pytester):
    pytester.makeconftest((Path(__file__).parents[1] / "conftest.py").read_text())
    return pytester


@pytest.mark.parametrize(("ci", "outcomes"), [("true", {"skipped": 1, "failed": 1}), ("", {"skipped": 2})])
def test_skipped_test(project, monkeypatch, ci, outcomes):
    project.makepyfile(TESTS)
    with monkeypatch.context() as patch:
        patch.setenv("CI", ci)
        project.runpytest().assert_outcomes(xfailed=1, **outcomes)


def test_skipped_module_fails_in_ci(project, monkeypatch):
    project.makepyfile("import pytest; pytest.importorskip('a_missing_package')")
    monkeypatch.setenv("CI", "true")
    project.runpytest().assert_outcomes(errors=1)
