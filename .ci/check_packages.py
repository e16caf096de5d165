"""Install the last commit in a clean place, from a release's wheel and then from its git URL, and use each install.

The wheel gets the oldest release of each dependency that pyproject.toml allows, where `make test` has the newest.
The fast tests then run on kernels that this Numba compiles just in time. Run it with the Python of the dev extra.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
USE = """
import sys
from importlib.metadata import entry_points
import numpy as np
import tensorzip as tz

assert tz.__file__.startswith(sys.prefix)
weights = np.random.default_rng(0).normal(size=(300, 400)).astype("float32")
tz.save("model.tzip", {"weights": weights})
assert tz.load("model.tzip")["weights"].tobytes() == tz.decompress(tz.compress(weights)).tobytes() == weights.tobytes()
assert "numba" not in sys.modules

for group in ("zarr.codecs", "numcodecs.codecs"):
    try:
        entry_points(group=group)["tensorzip"].load()
        sys.exit(f"{group} loads without its extra")
    except ImportError as error:
        assert "pip install" in str(error), error
"""


FAST_TESTS = ROOT / "tests/codecs/test_entropy_codecs.py"


def oldest_dependencies() -> list[str]:
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return [re.sub(r">=([^,]+).*", r"==\1", dependency) for dependency in dependencies]


def install(python: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile", *arguments]
    subprocess.run(command, check=True)


def build_wheel(folder: Path) -> Path:
    """It is built from the sdist, so a file that either of them lacks is missed when the wheel is used."""
    subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
    environment = os.environ | {"TENSORZIP_RELEASE": "1"}
    done = subprocess.run([sys.executable, "-m", "build", folder], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr  # Its --quiet would hide why it failed.
    [wheel] = (folder / "dist").glob("*.whl")
    return wheel


def check_tag(wheel: Path) -> None:
    assert re.search(r"-py3-none-(manylinux|musllinux|macosx|win)_\w+\.whl$", wheel.name), wheel.name
    [description] = (each / "WHEEL" for each in zipfile.Path(wheel).iterdir() if each.name.endswith(".dist-info"))
    assert "Root-Is-Purelib: false" in description.read_text()


def use(python: Path, folder: Path) -> None:
    command = python.with_name("tensorzip")
    for step in [command, "compare"], [python, "-c", USE]:
        subprocess.run(step, cwd=folder, check=True)
    machine = subprocess.check_output([command, "backends"], cwd=folder, text=True)
    assert "kernels  prebuilt, for " in machine, machine
    refusal = subprocess.run([command, "compare", "--plot", "out.png"], cwd=folder, capture_output=True, text=True)
    assert refusal.stderr == "tensorzip: --plot needs Matplotlib: pip install matplotlib\n", refusal.stderr


def use_without_prebuilt_kernels(python: Path, folder: Path) -> None:
    shutil.rmtree(next(folder.glob("venv/lib/*/site-packages/tensorzip/kernels/prebuilt")))
    environment = os.environ | {"TENSORZIP_CACHE_DIR": str(folder / "cache"), "NUMBA_DISABLE_JIT": "1"}
    subprocess.run(
        [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", FAST_TESTS], cwd=folder, env=environment, check=True
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, python = Path(name), Path(name, "venv/bin/python")
        check_tag(wheel := build_wheel(folder / "clone"))
        venv.create(folder / "venv", symlinks=True)

        install(python, str(wheel), "pytest", *oldest_dependencies())
        use(python, folder)
        use_without_prebuilt_kernels(python, folder)

        install(python, "--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}")
        use(python, folder)


if __name__ == "__main__":
    main()
