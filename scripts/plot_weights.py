"""Draw size against speed for a model's float tensors, beside those of OpenZL, ZipNN, pcodec and Blosc2 installed.

python scripts/plot_weights.py model.safetensors OUT.png
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import tensorzip as tz

sys.path.append(str(Path(__file__).resolve().parents[1]))
from asv_benchmarks.contenders import CONTENDERS

STYLES = {  # By its name among the contenders: the label, the colour and the marker.
    "auto 0": ("tensorzip, quality 0", "#fdae6b", "o"),
    "auto 1": ("tensorzip, quality 1", "#f16913", "o"),
    "auto 2": ("tensorzip, quality 2", "#a63603", "o"),
    "peer OpenZL": ("OpenZL", "#2171b5", "D"),
    "peer ZipNN": ("ZipNN", "#41ab5d", "^"),
    "peer pcodec": ("pcodec", "#807dba", "v"),
    "peer Blosc2": ("Blosc2, zstd 1", "#737373", "s"),
}
SHOWN = {name: style for name, style in STYLES.items() if name in CONTENDERS}


def seconds(call: Callable[..., object], *arguments: bytes) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def measure(tensors: list[np.ndarray], rounds: int) -> dict[str, tuple[int, np.ndarray]]:
    """Each one's bytes, and its best seconds in each direction. They take turns."""
    pairs = {name: [CONTENDERS[name](tensor) for tensor in tensors] for name in SHOWN}
    stored = {name: [compress() for compress, _ in pairs[name]] for name in SHOWN}
    best = {name: np.full(2, np.inf) for name in SHOWN}
    for name in [*SHOWN] * rounds:
        packing = sum(seconds(compress) for compress, _ in pairs[name])
        unpacking = sum(seconds(pair[1], data) for pair, data in zip(pairs[name], stored[name], strict=True))
        best[name] = np.minimum(best[name], (packing, unpacking))
    return {name: (sum(map(len, stored[name])), best[name]) for name in SHOWN}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    tensors = [tensor for tensor in tz.load(arguments.model).values() if "float" in tensor.dtype.name]
    raw, figure = sum(tensor.nbytes for tensor in tensors), Figure(figsize=(10, 3.8), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    print(f"{'':22}{'size':>7} MB/s to compress and to decompress")
    for name, (size, times) in measure(tensors, arguments.rounds).items():
        (label, color, marker), speeds = SHOWN[name], raw / times / 1e6
        print(f"{label:22}{size / raw:7.2%}", *(f"{speed:7,.0f}" for speed in speeds))
        for panel, speed in zip(panels, speeds, strict=True):
            panel.scatter(speed, 100 * size / raw, 90, color, marker=marker, zorder=2, label=label)
    for panel, direction in zip(panels, ("compression", "decompression"), strict=True):
        panel.set(xlabel=f"{direction} speed, MB/s (right is faster)", xlim=(0, None))
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("size, % of raw (lower is smaller)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(arguments.output, dpi=110)


if __name__ == "__main__":
    main()
