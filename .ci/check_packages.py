"""Build the sdist and the wheel from the last commit, install the wheel in a clean place, and use it.

It gets the oldest release of each dependency that pyproject.toml allows, where `make test` has the newest.
The fast tests then run on kernels that this Numba compiles just in time.
"""

import os
import re
import shutil
import subprocess
import tempfile
import tomllib
import venv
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


FAST_TESTS = [ROOT / "tests" / name for name in ("codecs/test_entropy_codecs.py", "codecs/test_image_codec.py")]


def oldest_dependencies() -> list[str]:
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return [re.sub(r">=([^,]+).*", r"==\1", dependency) for dependency in dependencies]


def new_python(folder: Path, *requirements: str) -> Path:
    venv.create(folder / "venv", with_pip=True)
    python = folder / "venv/bin/python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *requirements], check=True)
    return python


def build_wheel(folder: Path) -> Path:
    """It is built from the sdist, so a file that either of them lacks is missed when the wheel is used."""
    subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
    subprocess.run([new_python(folder / "build", "build"), "-m", "build", "--quiet", folder], check=True)
    [wheel] = (folder / "dist").glob("*.whl")
    return wheel


def install_and_use(folder: Path, wheel: Path) -> None:
    python = new_python(folder, str(wheel), "pytest", *oldest_dependencies())
    command = python.with_name("tensorzip")
    for step in [command, "compare"], [python, "-c", USE]:
        subprocess.run(step, cwd=folder, check=True)
    refusal = subprocess.run([command, "compare", "--plot", "out.png"], cwd=folder, capture_output=True, text=True)
    assert refusal.stderr == "tensorzip: --plot needs Matplotlib: pip install matplotlib\n", refusal.stderr
    shutil.rmtree(next(folder.glob("venv/lib/*/site-packages/tensorzip/kernels/prebuilt")))
    environment = os.environ | {"TENSORZIP_CACHE_DIR": str(folder / "cache"), "NUMBA_DISABLE_JIT": "1"}
    subprocess.run(
        [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *FAST_TESTS], cwd=folder, env=environment, check=True
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        install_and_use(Path(name, "user"), build_wheel(Path(name, "clone")))


if __name__ == "__main__":
    main()
