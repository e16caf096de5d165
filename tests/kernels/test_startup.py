"""What importing does, and the disk cache of kernels."""

import shutil

import pytest
from support import PACKAGE, cpu_kernels, run_python

from tensorzip.kernels import signatures

FILTER = """
    import numpy as np
    import tensorzip as tz
    from tensorzip.kernels import compile_listeners

    compile_listeners.append(print)
    assert tz.sub_filter(np.array([10, 13, 12], "u1")).tolist() == [10, 3, 255]
"""
COMPILED = "sub_filter.forward"


def test_importing_does_no_work():
    code = """
        import sys, threading
        import tensorzip
        print(threading.active_count(), *{"numba", "llvmlite", "torch", "PIL"} & set(sys.modules))
    """
    assert run_python(code) == "1"


@pytest.fixture
def package(tmp_path):
    """A copy whose sources can be edited."""
    return shutil.copytree(PACKAGE, tmp_path / "site" / "tensorzip", ignore=shutil.ignore_patterns("__pycache__"))


def test_the_cache_is_used_until_it_is_damaged_or_stale(tmp_path, package):
    def compiled():
        return run_python(FILTER, package=package, TENSORZIP_CACHE_DIR=tmp_path / "cache")

    assert compiled() == COMPILED
    [file] = (tmp_path / "cache").glob("*/*")
    file.write_bytes(file.read_bytes()[:-99] + bytes(99))
    assert compiled() == COMPILED
    assert compiled() == ""
    with (package / "kernels" / "support" / "vector.py").open("a") as callee:
        callee.write("# edited\n")
    assert compiled() == COMPILED


def test_every_kernel_source_is_part_of_the_key(package):
    code = """
        import sys
        from pathlib import Path
        from tensorzip.kernels.support.cache import folders

        keys = {folders()[0]}
        sources = [path for part in ("cpu", "support") for path in Path(sys.argv[1], part).rglob("*.py")]
        for source in sources:
            source.write_bytes(source.read_bytes() + b"#")
            folders.cache_clear()
            keys.add(folders()[0])
        print(len(keys) - 1 == len(sources) > 10)
    """
    assert run_python(code, package / "kernels", package=package) == "True"


@pytest.mark.parametrize("home_works", [True, False])
def test_an_install_that_cannot_be_written_to(tmp_path, package, home_works):
    # A file in a folder's place stops even root, which permissions do not.
    (package / "kernels" / "__pycache__").touch()
    home = tmp_path / "home"
    (home.mkdir if home_works else home.touch)()
    assert run_python(FILTER, package=package, TENSORZIP_CACHE_DIR="", XDG_CACHE_HOME=home) == COMPILED
    assert len(list(tmp_path.rglob(f"{COMPILED}-*"))) == home_works


def test_warmup_lists_every_kernel():
    assert {row.kernel for row in signatures.ROWS} == set(cpu_kernels())


def test_nothing_compiles_after_warmup(tmp_path):
    code = """
        from tensorzip.kernels import warmup
        from tensorzip.cli import main

        warmup.signatures.ROWS = [row for row in warmup.signatures.ROWS if row.kernel == "sub_filter.forward"]
        main(["warmup", "-T", "1"])
    """
    assert run_python(code, TENSORZIP_CACHE_DIR=tmp_path).startswith(f"compiled 4 kernels and found 0, in {tmp_path}")
    assert run_python(FILTER, TENSORZIP_CACHE_DIR=tmp_path) == ""


def test_warmup_with_nowhere_to_write(tmp_path):
    (tmp_path / "file").touch()
    code = "import sys; from tensorzip.cli import main; sys.stderr = sys.stdout; print(main(['warmup']))"
    assert run_python(code, TENSORZIP_CACHE_DIR=tmp_path / "file").endswith("set TENSORZIP_CACHE_DIR to a folder\n1")
