"""Judge palettes beside libimagequant's by more than PSNR, and measure how quantization scales.

    python scripts/compare_palettes.py FOLDER_OF_PNG [--picture out.png]

It needs the imagequant and scikit-image packages.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import imagequant
import numpy as np
from PIL import Image, ImageDraw
from skimage import data, filters, metrics

import tensorzip as tz


def ours(image: np.ndarray, colors: int, dither: bool) -> np.ndarray:
    return tz.quantize(image, colors, dither="floyd-steinberg" if dither else None).to_array()


def theirs(image: np.ndarray, colors: int, dither: bool) -> np.ndarray:
    rgba = Image.fromarray(image).convert("RGBA").tobytes()
    indices, palette = imagequant.quantize_raw_rgba_bytes(rgba, image.shape[1], image.shape[0], float(dither), colors)
    return np.array(palette, "u1").reshape(-1, 4)[np.frombuffer(indices, "u1"), :3].reshape(image.shape)


def scores(image: np.ndarray, result: np.ndarray) -> tuple[float, float, float]:
    """SSIM; PSNR after a blur, as the eye sees dithering; and the colour error that only 0.1% of pixels exceed."""
    blurred = [filters.gaussian(picture, 1.5, channel_axis=-1) for picture in (image, result)]
    return (
        metrics.structural_similarity(image, result, channel_axis=-1),
        metrics.peak_signal_noise_ratio(*blurred, data_range=1),
        np.quantile(np.linalg.norm(image.astype("f4") - result, axis=-1), 0.999),
    )


def seconds(job: Callable[[], object], rounds: int = 3) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def scaling(photos: list[np.ndarray]) -> None:
    one, two = (seconds(partial(tz.quantize, photos, threads=threads), 7) for threads in (1, 2))
    print(f"a batch on two threads: {one / two:.2f}x")
    for side in (2236, 7071):
        photo = np.asarray(Image.fromarray(photos[0]).resize((side, side), Image.Resampling.BICUBIC))
        for name, image in (
            ("photo", photo),
            ("noise", np.random.default_rng(0).integers(256, size=photo.shape, dtype="u1")),
        ):
            tracemalloc.start()
            took = seconds(partial(tz.quantize, image, threads=1), 1)
            peak = tracemalloc.get_traced_memory()[1]
            print(f"{name}, {side * side / 1e6:.0f} megapixels: {took:.2f} s, {peak / 1e6:.0f} MB")
            tracemalloc.stop()


def draw(path: Path, colors: int = 32) -> None:
    """On "coffee", a CC0 photograph by Rachel Michetti."""
    image, box = data.coffee(), (170, 40, 410, 330)
    panels = {"original": image}
    for dither in (False, True):
        for name, method in (("tensorzip", ours), ("libimagequant", theirs)):
            panels[name + ", dithered" * dither] = method(image, colors, dither)
    width, height = box[2] - box[0], box[3] - box[1]
    sheet = Image.new("RGB", (width * len(panels), height + 22), "white")
    for number, (name, panel) in enumerate(panels.items()):
        sheet.paste(Image.fromarray(panel).crop(box), (number * width, 22))
        ImageDraw.Draw(sheet).text((number * width + 4, 3), name, "black", font_size=14)
    sheet.save(path, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--picture", type=Path)
    arguments = parser.parse_args()
    photos = [np.asarray(Image.open(path).convert("RGB")) for path in sorted(arguments.folder.glob("*.png"))]
    for colors in (256, 16):
        for dither in (False, True):
            for method in (ours, theirs):
                ssim, blurred, worst = np.mean(
                    [scores(photo, method(photo, colors, dither)) for photo in photos[::3]], axis=0
                )
                case = f"{colors} colours, dither {dither}, {method.__name__}"
                print(f"{case}: SSIM {ssim:.4f}, blurred {blurred:.2f} dB, worst 0.1% {worst:.1f}")
    scaling(photos)
    if arguments.picture:
        draw(arguments.picture)


if __name__ == "__main__":
    main()
