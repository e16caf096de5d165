"""Draw the fractal codec beside JPEG and WebP, and measure its zoom and its best quality.

python scripts/plot_fractal.py FOLDER_OF_PNG OUTPUT_FOLDER
"""

import argparse
import io
import itertools
from importlib.resources import files
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

import tensorzip as tz

RATES = (0.1, 0.25, 0.5, 1, 1.5, 2)


def psnr(first: np.ndarray, second: np.ndarray) -> float:
    return float(10 * np.log10(255**2 / np.mean((first.astype(float) - second) ** 2)))


def curve(image: np.ndarray, kind: str) -> list[float]:
    """PSNR at each of RATES."""
    if kind == "fractal":
        return [psnr(image, tz.fractal.decode(tz.fractal.encode(image, bpp=bpp))) for bpp in RATES]
    points = []
    for quality in (0, 3, 5, 8, 12, 18, 25, 35, 50, 70, 80, 90, 95, 98, 100):
        Image.fromarray(image).save(file := io.BytesIO(), kind, quality=quality, optimize=True)
        points.append((8 * file.tell() / image.size, psnr(image, np.asarray(Image.open(file).convert("L")))))
    return list(np.interp(RATES, *zip(*sorted(points), strict=True), left=np.nan))


def plot_curves(photos: list[np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for kind in ("fractal", "JPEG", "WebP"):
        means = np.mean([curve(photo, kind) for photo in photos], axis=0)
        axes.plot(RATES, means, "o-", label=kind)
        print(kind, dict(zip(RATES, means.round(2).tolist(), strict=True)))
    axes.set(xlabel="bits a pixel", ylabel="mean PSNR, dB", title=f"{len(photos)} grey photographs")
    axes.legend()
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=100)


def enlargements(truth: Image.Image, scale: int, bpp: float) -> dict[str, Image.Image]:
    """Shrink by averaging, encode, and come back to the true size in two ways."""
    data = tz.fractal.encode(truth.reduce(scale), bpp=bpp)
    return {
        f"decoded at scale={scale}": Image.fromarray(tz.fractal.decode(data, scale=scale)),
        "decoded, then bicubic": Image.fromarray(tz.fractal.decode(data)).resize(truth.size, Image.Resampling.BICUBIC),
    }


def measure_zoom(photos: list[np.ndarray]) -> None:
    for scale, bpp in itertools.product((2, 4), (0.5, 2)):
        scores = []
        for photo in photos:
            truth = Image.fromarray(photo)
            uncoded = truth.reduce(scale).resize(truth.size, Image.Resampling.BICUBIC)
            larger = *enlargements(truth, scale, bpp).values(), uncoded
            scores.append([psnr(photo, np.asarray(each)) for each in larger])
        means, wins = np.mean(scores, axis=0).round(2), sum(zoom > bicubic for zoom, bicubic, _ in scores)
        print(f"scale={scale}, bpp={bpp}: zoom, bicubic, bicubic without coding {means} dB; the zoom wins on {wins}")


def measure_ceiling(photos: list[np.ndarray]) -> None:
    for bpp in (1, 2, 8):
        coded = [tz.fractal.encode(photo, bpp=bpp) for photo in photos]
        scores = [psnr(photo, tz.fractal.decode(data)) for photo, data in zip(photos, coded, strict=True)]
        used = np.mean([8 * len(data) / photo.size for photo, data in zip(photos, coded, strict=True)])
        print(f"bpp={bpp}: {used:.2f} used, {np.mean(scores):.2f} dB, from {min(scores):.1f} to {max(scores):.1f}")


def draw_zoom(path: Path) -> None:
    truth = Image.open(files("tensorzip") / "data" / "chelsea.png").crop((0, 0, 448, 300))
    sheet = Image.new("RGB", (908, 262), "white")
    for number, (name, panel) in enumerate({"the true picture": truth, **enlargements(truth, 2, 2)}.items()):
        eye = panel.crop((120, 75, 220, 155)).resize((300, 240), Image.Resampling.NEAREST)
        sheet.paste(eye, (304 * number, 22))
        ImageDraw.Draw(sheet).text((304 * number + 4, 3), name, "black", font_size=14)
    sheet.save(path, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    photos = [np.asarray(Image.open(path).convert("L")) for path in sorted(arguments.folder.glob("*.png"))[::4]]
    plot_curves(photos, arguments.output / "fractal-curves.png")
    draw_zoom(arguments.output / "fractal-zoom.png")
    measure_zoom(photos)
    measure_ceiling(photos)


if __name__ == "__main__":
    main()
