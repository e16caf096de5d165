"""Build the sdist and the wheel; install the wheel, and then the git repository, each in a clean place, and use them.

The wheel gets the oldest release of each dependency that pyproject.toml allows, and the git install gets the newest.
In each, the fast tests then run on kernels that its Numba compiles just in time.
"""

import os
import re
import shutil
import subprocess
import sys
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


def install_and_use(folder: Path, *requirements: str) -> None:
    print(f"\ninstalling {' '.join(requirements)}", flush=True)
    venv.create(folder / "venv", with_pip=True)
    python, command = folder / "venv/bin/python", folder / "venv/bin/tensorzip"
    for step in [python, "-m", "pip", "install", "--quiet", *requirements], [command, "compare"], [python, "-c", USE]:
        subprocess.run(step, cwd=folder, check=True)
    refusal = subprocess.run([command, "compare", "--plot", "out.png"], cwd=folder, capture_output=True, text=True)
    assert refusal.stderr == "tensorzip: --plot needs Matplotlib: pip install matplotlib\n", refusal.stderr
    subprocess.run([python, "-m", "pip", "install", "--quiet", "pytest"], check=True)
    shutil.rmtree(next(folder.glob("venv/lib/*/site-packages/tensorzip/kernels/prebuilt")))
    environment = os.environ | {"TENSORZIP_CACHE_DIR": str(folder / "cache"), "NUMBA_DISABLE_JIT": "1"}
    subprocess.run(
        [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *FAST_TESTS], cwd=folder, env=environment, check=True
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # This builds the wheel from the sdist, so a file that either lacks is missed below.
        subprocess.run([sys.executable, "-m", "build", "--quiet", "--outdir", folder / "dist", ROOT], check=True)
        [wheel] = (folder / "dist").glob("*.whl")
        install_and_use(folder / "wheel", str(wheel), *oldest_dependencies())
        install_and_use(folder / "git", f"git+{ROOT.as_uri()}")


if __name__ == "__main__":
    main()
