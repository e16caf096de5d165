"""Draw ratio against error beside SZ3, SPERR and ZFP, and the error on one field.

python scripts/plot_bounded.py FILE OUTPUT_FOLDER NAME [NAME ...]

The names are those of float fields in the file. The first is the one whose error is shown.
"""

import argparse
import statistics
from pathlib import Path

import imagecodecs
import numpy as np
from matplotlib.figure import Figure

import tensorzip as tz

SHARES = (1e-5, 1e-4, 1e-3, 1e-2)
SHOWN_SHARE = 1e-2
CODERS = {
    "tensorzip, quality 2": ("#a63603", lambda field, bound: tz.compress(field, 2, abs_error=bound)),
    "tensorzip, quality 1": ("#fd8d3c", lambda field, bound: tz.compress(field, 1, abs_error=bound)),
    "SPERR": ("#2171b5", lambda field, bound: imagecodecs.sperr_encode(field, level=bound, mode="pwe")),
    "SZ3": ("#41ab5d", lambda field, bound: imagecodecs.sz3_encode(field, mode="abs", abs=bound)),
    "ZFP": ("#737373", lambda field, bound: imagecodecs.zfp_encode(field, mode="a", level=bound)),
}


def plot_ratios(fields: list[np.ndarray], path: Path) -> None:
    filled = [np.where(np.isnan(field), np.nanmean(field), field) for field in fields]  # The peers take no NaN.
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for name, (color, encode) in CODERS.items():
        ratios = [
            statistics.geometric_mean(each.nbytes / len(encode(each, share * float(np.ptp(each)))) for each in filled)
            for share in SHARES
        ]
        print(f"{name:22}", *(f"{ratio:6.1f}" for ratio in ratios))
        axes.loglog(SHARES, ratios, "o-", color=color, label=name)
    axes.set(xlabel="error bound, as a share of the range", ylabel="compression ratio (higher is smaller)")
    axes.set_yticks(ticks := [2, 5, 10, 20, 50], map(str, ticks))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def plot_error(field: np.ndarray, path: Path) -> None:
    bound, figure = SHOWN_SHARE * float(np.nanmax(field) - np.nanmin(field)), Figure((11, 2.1), layout="constrained")
    first, *others = figure.subplots(1, 3, subplot_kw={"xticks": [], "yticks": []})
    plane = (len(field) - 1,) * (field.ndim - 2)
    figure.colorbar(first.imshow(field[plane], origin="lower"), shrink=0.7)
    first.set_title("the field")
    for axes, quality in zip(others, (1, 2), strict=True):
        error = tz.decompress(data := tz.compress(field, quality, abs_error=bound)) - field
        shown = axes.imshow(error[plane], "RdBu", vmin=-bound, vmax=bound, origin="lower")
        axes.set_title(f"error at quality {quality}, ratio {field.nbytes / len(data):.0f}")
    figure.colorbar(shown, shrink=0.7)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("names", nargs="+")
    arguments = parser.parse_args()
    with tz.open(arguments.file) as archive:
        stored = [archive[name][...] for name in arguments.names]
    fields = [field.reshape(-1, *field.shape[-2:]).squeeze() for field in stored]
    plot_ratios(fields, arguments.output / "bounded-ratios.png")
    plot_error(fields[0], arguments.output / "bounded-error.png")


if __name__ == "__main__":
    main()
