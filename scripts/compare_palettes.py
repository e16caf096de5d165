"""Judge our palettes by three measures and time them, beside libimagequant's if the imagequant package is installed.

    python scripts/compare_palettes.py FOLDER_OF_PNG [--picture IN.png OUT.png]

It needs SciPy. The manual's picture is of scikit-image's coffee.png, with --crop 170 40 410 330.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

import tensorzip as tz

# The work that is timed. It gives a palette, and each pixel's index into it.
Job = Callable[[], tuple[np.ndarray, np.ndarray]]
PICTURE_COLORS = 32


def ours(image: np.ndarray, colors: int, dither: bool, **options: object) -> Job:
    def job() -> tuple[np.ndarray, np.ndarray]:
        result = tz.quantize(image, colors, dither="floyd-steinberg" if dither else None, threads=1, **options)
        return result.palette, result.indices

    return job


def libimagequant(image: np.ndarray, colors: int, dither: bool) -> Job:
    import imagequant

    rgba, (height, width, _) = Image.fromarray(image).convert("RGBA").tobytes(), image.shape

    def job() -> tuple[np.ndarray, np.ndarray]:
        indices, palette = imagequant.quantize_raw_rgba_bytes(rgba, width, height, float(dither), colors)
        return np.array(palette, "u1").reshape(-1, 4)[:, :3], np.frombuffer(indices, "u1").reshape(height, width)

    return job


PEERS = {"libimagequant": libimagequant} if find_spec("imagequant") else {}
METHODS = {"k-means": ours, "NeuQuant": partial(ours, method="neuquant", sample_factor=1)} | PEERS


def read(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"))


def psnr(error: np.ndarray) -> float:
    return float(10 * np.log10(255**2 / np.mean(error**2)))


def scores(image: np.ndarray, job: Job) -> tuple[float, float, float, float]:
    """PSNR; the same after a blur, as the eye sees dithering; the colour error that 0.1% of pixels exceed; and ms."""
    start = time.perf_counter()
    palette, indices = job()
    seconds, error = time.perf_counter() - start, palette[indices].astype("f4") - image
    blurred = gaussian_filter(error, (1.5, 1.5, 0), mode="nearest")
    return psnr(error), psnr(blurred), np.quantile(np.linalg.norm(error, axis=-1), 0.999), 1000 * seconds


def draw(source: Path, output: Path, box: list[int] | None) -> None:
    image = read(source)
    panels = {"original": image}
    for dither, (name, method) in itertools.product((False, True), ({"tensorzip": ours} | PEERS).items()):
        palette, indices = method(image, PICTURE_COLORS, dither)()
        panels[name + ", dithered" * dither] = palette[indices]
    width, height = Image.fromarray(image).crop(box).size
    sheet = Image.new("RGB", (width * len(panels), height + 22), "white")
    for number, (name, panel) in enumerate(panels.items()):
        sheet.paste(Image.fromarray(panel).crop(box), (number * width, 22))
        ImageDraw.Draw(sheet).text((number * width + 4, 3), name, "black", font_size=14)
    sheet.save(output, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--picture", type=Path, nargs=2, metavar=("IN", "OUT"), help="draw the results side by side")
    parser.add_argument("--crop", type=int, nargs=4, metavar=("LEFT", "TOP", "RIGHT", "BOTTOM"))
    arguments = parser.parse_args()
    photos = [read(path) for path in sorted(arguments.folder.glob("*.png"))]
    if not photos:
        parser.error(f"there are no PNG files in {arguments.folder}")
    print(f"{'':36}{'PSNR':>8}{'blurred':>9}{'worst 0.1%':>12}{'ms':>8}")
    for colors, dither, (name, method) in itertools.product((256, 16), (False, True), METHODS.items()):
        method(photos[0], colors, dither)()  # Loads the kernels.
        plain, blurred, worst, took = np.mean([scores(photo, method(photo, colors, dither)) for photo in photos], 0)
        case = f"{name}, {colors} colours" + ", dithered" * dither
        print(f"{case:36}{plain:8.2f}{blurred:9.2f}{worst:12.1f}{took:8.1f}", flush=True)
    if arguments.picture:
        draw(*arguments.picture, arguments.crop)


if __name__ == "__main__":
    main()
