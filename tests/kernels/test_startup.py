"""What a new process loads: prebuilt kernels where they fit, and otherwise what it compiles and caches."""

import shutil
import tomllib
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import PACKAGE, run_python

FILTER = """
    import sys
    import numpy as np
    import tensorzip as tz
    from tensorzip.kernels import compile_listeners

    compile_listeners.append(print)
    assert tz.sub_filter(np.array([10, 13, 12], "u1")).tolist() == [10, 3, 255]
"""
BACKENDS = "from tensorzip.cli import main; main(['backends'])"
COMPILED = "codecs.prediction.difference.forward"


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A copy whose files can be changed, with an empty cache."""
    monkeypatch.setenv("TENSORZIP_CACHE_DIR", str(tmp_path / "cache"))
    return shutil.copytree(PACKAGE, tmp_path / "site" / "tensorzip", ignore=shutil.ignore_patterns("__pycache__"))


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_importing_does_no_work():
    code = """
        import sys, threading
        import tensorzip
        print(threading.active_count(), *{"numba", "llvmlite", "torch", "PIL"} & set(sys.modules))
    """
    assert run_python(code) == "1"


def test_first_calls_from_many_threads_and_a_fork_need_no_numba(tmp_path):
    code = """
        import io, os, sys
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np
        import tensorzip as tz
        from support import assert_round_trip, weights

        picture = np.cumsum(np.random.default_rng(0).integers(0, 3, (99, 99, 3), "u1"), 1, "u1")
        calls = [lambda: assert_round_trip(weights(9999)), lambda: assert_round_trip(picture, 2)] * 3
        calls += [lambda: tz.quantize(picture), lambda: tz.fractal.decode(tz.fractal.encode(picture))]
        tz.compress, tz.decompress
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda call: call(), calls))
        if not (child := os.fork()):
            os._exit(tz.bin_weights(weights(99), 2).shape != (99,) or "numba" in sys.modules)
        print(os.waitpid(child, 0)[1], "numba" in sys.modules)
    """
    assert run_python(code, TENSORZIP_CACHE_DIR=tmp_path / "cache", NUMBA_DISABLE_JIT=1) == "0 False"
    assert not (tmp_path / "cache").exists()
    assert "kernels  prebuilt, for " in run_python(BACKENDS)


def test_damaged_code_is_never_loaded(tmp_path, package):
    def damage(folder):
        [file] = folder.glob(f"{COMPILED}_u8*")
        file.write_bytes(file.read_bytes()[:-99] + b"?" * 99)

    damage(package / "kernels" / "prebuilt")
    assert "because 1 of the" in run_python(BACKENDS, package=package)
    with ThreadPoolExecutor() as pool:  # Two processes fill one cache at once.
        assert COMPILED in list(pool.map(lambda _: run_python(FILTER, package=package, NUMBA_DISABLE_JIT=1), "ab"))
    assert run_python(FILTER + "    print('numba' in sys.modules)", package=package) == "False"
    damage(tmp_path / "cache")
    assert run_python(FILTER, package=package) == COMPILED


def test_an_edit_takes_effect(package):
    source = package / "codecs" / "values" / "ranges.py"
    code = """
        import numpy as np
        from tensorzip.codecs.values import ranges
        ranges.scale_and_shift(np.ones(1, "u1"), 2, 5, out := np.zeros(1, "u2"))
        print(out[0])
    """
    assert run_python(code, package=package) == "7"
    append(source, "    out[0] = 99\n")
    assert run_python(code, package=package) == "99"


def test_a_kernels_key_covers_every_source_that_it_is_made_from(package):
    """Those are the modules of the routines that it calls and of the constants that it reads, and the compiler."""
    run_python((Path(__file__).parent / "check_keys.py").read_text(), package=package)


@pytest.mark.parametrize(
    ("environment", "reason"),
    [({"NUMBA_CPU_NAME": "generic"}, "this processor lacks avx"), ({"TENSORZIP_CHECKED": 1}, "TENSORZIP_CHECKED")],
)
def test_where_the_prebuilt_code_does_not_fit(package, environment, reason):
    assert reason in run_python(BACKENDS, **environment)
    assert run_python(FILTER, **environment) == COMPILED


def test_a_build_that_fails_still_gives_a_package_but_no_release(tmp_path, package):
    shutil.rmtree(package / "kernels" / "prebuilt")
    for name in "setup.py", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(PACKAGE.parent / name, package.parent)
    (package / "kernels" / "compiler" / "objects.py").write_text("raise RuntimeError('no room')")
    code = "import os, runpy, sys; os.chdir(sys.argv.pop(1)); runpy.run_path('setup.py')"
    build = code, package.parent, "build_py", "--build-lib", tmp_path / "built"
    with pytest.raises(AssertionError, match=r"(?s)error: the kernels were not built.*no room"):
        run_python(*build, TENSORZIP_RELEASE=1)
    run_python(*build)
    assert "their build failed: RuntimeError: no room" in run_python(BACKENDS, package=tmp_path / "built" / "tensorzip")


@pytest.mark.parametrize("home_works", [True, False])
def test_an_install_that_cannot_be_written_to(tmp_path, package, home_works):
    # A file in a folder's place stops even root, which permissions do not.
    (package / "kernels" / "__pycache__").touch()
    home = tmp_path / "home"
    (home.mkdir if home_works else home.touch)()
    options = {"package": package, "TENSORZIP_CACHE_DIR": "", "XDG_CACHE_HOME": home}
    assert run_python(FILTER, **options) == ""
    shutil.rmtree(package / "kernels" / "prebuilt")
    assert run_python(FILTER, **options) == COMPILED
    assert len(list(tmp_path.rglob(f"{COMPILED}_*"))) == home_works


def test_nothing_compiles_after_warmup(tmp_path, package):
    for file in (package / "kernels" / "prebuilt").glob(f"{COMPILED}_*"):
        file.unlink()
    code = "import sys; from tensorzip.cli import main; sys.stderr = sys.stdout; print(main(['warmup', '-T', '1']))"
    (tmp_path / "file").touch()
    refusal = run_python(code, package=package, TENSORZIP_CACHE_DIR=tmp_path / "file")
    assert refusal.endswith("set TENSORZIP_CACHE_DIR to a folder\n1")
    assert "compiled 4 kernels and found" in run_python(code, package=package)
    assert run_python(FILTER, package=package) == ""


def test_the_build_requires_all_that_the_kernels_modules_import():
    """An install would otherwise only warn, and leave its user to compile every kernel."""
    code = """
        import sys
        before = set(sys.modules)
        from tensorzip.kernels import warmup
        warmup.runnable()
        print(*{name.partition(".")[0] for name in set(sys.modules) - before})
    """
    owners, project = packages_distributions(), tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())
    imported = {canonicalize_name(owner) for name in run_python(code).split() for owner in owners.get(name, ())}
    required = {canonicalize_name(Requirement(each).name) for each in project["build-system"]["requires"]}
    assert imported - {"tensorzip", "llvmlite", "numpy"} <= required  # Numba brings those two.
