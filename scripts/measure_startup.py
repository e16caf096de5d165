"""Time each main call in a new process, imports included, with prebuilt kernels and without."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image

import tensorzip as tz

LOAD = "import numpy as np, tensorzip as tz; x = np.load('{0}.npy'); data = open('{0}.tzip', 'rb').read(); "
CALLS = {
    "import numpy": "import numpy",
    "compress weights": LOAD.format("weights") + "tz.compress(x)",
    "decompress weights": LOAD.format("weights") + "tz.decompress(data)",
    "compress a photograph": LOAD.format("photo") + "tz.compress(x)",
    "decompress a photograph": LOAD.format("photo") + "tz.decompress(data)",
    "compress a photograph, quality 2": LOAD.format("photo") + "tz.compress(x, 2)",
    "compress a float photograph": LOAD.format("floats") + "tz.compress(x)",
    "decompress a float photograph": LOAD.format("floats") + "tz.decompress(data)",
    "save": LOAD.format("weights") + "tz.save('saved.tzip', {'x': x})",
    "load": "import tensorzip as tz; tz.load('saved.tzip')",
    "sub_filter": LOAD.format("photo") + "tz.sub_filter(x, 1)",
    "quantize": LOAD.format("photo") + "tz.quantize(x)",
    "quantize, NeuQuant": LOAD.format("photo") + "tz.quantize(x, method='neuquant')",
    "fractal.encode": LOAD.format("photo") + "tz.fractal.encode(x)",
    "fractal.decode": "import tensorzip as tz; tz.fractal.decode(open('fractal.tzip', 'rb').read())",
    "bin_weights": LOAD.format("weights") + "tz.bin_weights(x, 4)",
}
NOT_PREBUILT = """
from tensorzip.kernels.runtime import store
del store.find_prebuilt  # This fails if it has been renamed.
store.find_prebuilt = lambda overload: None
"""


def seconds(code: str, folder: str, cache: str) -> float:
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=os.environ | {"TENSORZIP_CACHE_DIR": cache}, check=True
    )
    return time.perf_counter() - start


def write_inputs(folder: Path) -> None:
    photo = np.asarray(Image.open(files("tensorzip") / "data" / "chelsea.png"))
    weights = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    for name, array in {"weights": weights, "photo": photo, "floats": photo / np.float32(255)}.items():
        np.save(folder / f"{name}.npy", array)
        (folder / f"{name}.tzip").write_bytes(tz.compress(array))
    tz.save(folder / "saved.tzip", {"x": weights})
    (folder / "fractal.tzip").write_bytes(tz.fractal.encode(photo))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the calls whose names hold one of these")
    parser.add_argument("--rounds", type=int, default=5, help="with prebuilt kernels (default: %(default)s)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        print(f"{'seconds':36}{'prebuilt':>9}{'compiled':>9}")
        for name, code in CALLS.items():
            if not arguments.words or any(word in name for word in arguments.words):
                with tempfile.TemporaryDirectory() as cache:
                    prebuilt = min(seconds(code, folder, cache) for _ in range(arguments.rounds))
                    compiled = seconds(NOT_PREBUILT + code, folder, cache) if "tz" in code else prebuilt
                print(f"{name:36}{prebuilt:9.2f}{compiled:9.1f}", flush=True)


if __name__ == "__main__":
    main()
