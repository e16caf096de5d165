"""A report as a picture of size against speed. Importing this module needs Matplotlib."""

import itertools
import warnings
from pathlib import Path

import matplotlib.style
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from tensorzip.compare.measure import Report
from tensorzip.compare.methods import RAW, TENSORZIP
from tensorzip.compare.table import heading
from tensorzip.errors import TensorzipError
from tensorzip.io.atomic import atomic_write

_LONGEST_TITLE = 100
# Colour, marker and area. Our dots shrink in the order drawn, so that equal results do not hide each other.
_OUR_LOOKS = [("#fdae6b", "o", 190), ("#f16913", "o", 110), ("#a63603", "o", 55)]
_OTHER_LOOKS = [("#737373", "s", 80), ("#2171b5", "D", 70), ("#41ab5d", "^", 100), ("#807dba", "v", 100)]
_LOSSY_LOOKS = [("#c51b7d", "*", 200), ("#35978f", "P", 100), ("#252525", "X", 100), ("#bf812d", "X", 100)]


def check_format(path: Path) -> None:
    """Refuse now what `save` would refuse once the measuring is over."""
    if _format_of(path) not in FigureCanvasBase.get_supported_filetypes():
        raise TensorzipError(f"{path}: a plot's name must end in an image suffix such as .png, .svg or .pdf")


def save(report: Report, path: Path) -> None:
    """Draw the report in the format that the path's suffix names."""
    # The default style, because a user's may send the title, with its file name, through TeX.
    with matplotlib.style.context("default"), warnings.catch_warnings(), atomic_write(path, force=True) as file:
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script that the font lacks
        draw(report).savefig(file, format=_format_of(path), dpi=130)


def draw(report: Report) -> Figure:
    """Two panels, one for each direction. The raw row is left out: it would squeeze the rest into a corner."""
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    our_looks, other_looks, lossy_looks = map(itertools.cycle, (_OUR_LOOKS, _OTHER_LOOKS, _LOSSY_LOOKS))
    for row in report.rows:
        if row.method == RAW:
            continue
        looks = lossy_looks if row.is_lossy else our_looks if row.method.startswith(TENSORZIP) else other_looks
        color, marker, area = next(looks)
        percent = 100 / row.ratio
        label = f"{row.method} ({percent:.1f}%{'' if row.psnr is None else f', {row.psnr:.1f} dB'})"
        for panel, speed in zip(panels, (row.compress_speed, row.decompress_speed), strict=True):
            panel.scatter(speed, percent, area, color=color, marker=marker, edgecolor="white", zorder=2, label=label)

    for panel, direction in zip(panels, ("compression", "decompression"), strict=True):
        panel.set(xscale="log", xlabel=f"{direction} speed, MB/s (right is faster)")
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        panel.xaxis.set_major_formatter("{x:,g}")
        panel.xaxis.set_minor_formatter(NullFormatter())
        panel.margins(0.1)
        panel.grid(alpha=0.3)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("size, % of raw (lower is smaller)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    title = heading(report)
    figure.suptitle(title if len(title) <= _LONGEST_TITLE else f"...{title[-_LONGEST_TITLE:]}", parse_math=False)
    return figure


def _format_of(path: Path) -> str:
    return path.suffix[1:].lower()
