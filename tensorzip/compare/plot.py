"""A report as a picture of size against speed. Importing this module needs Matplotlib."""

import itertools
import warnings
from pathlib import Path

import matplotlib.style
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from tensorzip.compare.measure import Report
from tensorzip.compare.methods import INPUT, OUR_PNG, RAW
from tensorzip.compare.table import heading
from tensorzip.errors import TensorzipError
from tensorzip.io.atomic import atomic_write

_LONGEST_TITLE = 100
_LEAST_INPUT_RATIO = 1.05  # An input that is not compressed is left out, as the raw row is.
# Colour, marker and area. Our dots shrink in the order drawn, so that equal results do not hide each other.
_OUR_LOOKS = [("#fdae6b", "o", 190), ("#f16913", "o", 110), ("#a63603", "o", 55)]
_OTHER_LOOKS = {  # by the start of the name, so that a method looks the same in every plot
    "gzip": ("#737373", "s", 70),
    "zstd": ("#252525", "p", 90),
    "Blosc2": ("#17becf", "h", 90),
    "PNG": ("#2171b5", "D", 60),
    "QOI": ("#bcbd22", "d", 80),
    "WebP lossless": ("#006d2c", "H", 90),
    "JPEG XL effort 1": ("#bcbddc", ">", 100),
    "JPEG XL": ("#54278f", "<", 100),
    f"{OUR_PNG} 1": ("#fd8d3c", "D", 60),
    OUR_PNG: ("#a63603", "D", 45),
    "zlib": ("#74c476", "^", 90),
    "Sub": ("#9ecae1", "v", 90),
}
_LOSSY_LOOKS = [
    ("#c51b7d", "*", 200),
    ("#35978f", "P", 100),
    ("#252525", "X", 100),
    ("#bf812d", "X", 100),
    ("#2171b5", "X", 100),
    ("#41ab5d", "X", 100),
]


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
    figure = Figure(figsize=(11, max(4.4, 1 + 0.25 * len(report.rows))), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    our_looks, lossy_looks = map(itertools.cycle, (_OUR_LOOKS, _LOSSY_LOOKS))
    for row in report.rows:
        if row.method == RAW or (row.method == INPUT and row.ratio < _LEAST_INPUT_RATIO):
            continue
        percent = 100 / row.ratio
        label = f"{row.method} ({percent:.1f}%{'' if row.psnr is None else f', {row.psnr:.1f} dB'})"
        if row.method == INPUT:  # How fast it was made is not known.
            for panel in panels:
                panel.axhline(percent, color="#737373", linestyle="--", linewidth=1, zorder=1, label=label)
            continue
        named = next((look for start, look in _OTHER_LOOKS.items() if row.method.startswith(start)), None)
        color, marker, area = named or next(lossy_looks if row.is_lossy else our_looks)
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
