"""Draw size against speed for a model's matrices, beside OpenZL, ZipNN, pcodec and Blosc2, which must be installed.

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

ROUNDS = 5
SHOWN = {  # By its name among the contenders: the label, the colour and the marker.
    "auto 0": ("tensorzip, quality 0", "#fdae6b", "o"),
    "auto 1": ("tensorzip, quality 1", "#f16913", "o"),
    "auto 2": ("tensorzip, quality 2", "#a63603", "o"),
    "peer OpenZL": ("OpenZL", "#2171b5", "D"),
    "peer ZipNN": ("ZipNN", "#41ab5d", "^"),
    "peer pcodec": ("pcodec", "#807dba", "v"),
    "peer Blosc2": ("Blosc2, zstd 1", "#737373", "s"),
}


def seconds(call: Callable[..., object], *arguments: bytes) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def measure(matrices: list[np.ndarray]) -> dict[str, tuple[int, np.ndarray]]:
    """Each one's bytes, and its best seconds in each direction. They take turns."""
    pairs = {name: [CONTENDERS[name](matrix) for matrix in matrices] for name in SHOWN}
    stored = {name: [compress() for compress, _ in pairs[name]] for name in SHOWN}
    best = {name: np.full(2, np.inf) for name in SHOWN}
    for name in [*SHOWN] * ROUNDS:
        packing = sum(seconds(compress) for compress, _ in pairs[name])
        unpacking = sum(seconds(pair[1], data) for pair, data in zip(pairs[name], stored[name], strict=True))
        best[name] = np.minimum(best[name], (packing, unpacking))
    return {name: (sum(map(len, stored[name])), best[name]) for name in SHOWN}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    matrices = [tensor for tensor in tz.load(arguments.model).values() if tensor.ndim == 2]
    raw, figure = sum(matrix.nbytes for matrix in matrices), Figure(figsize=(10, 3.8), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for name, (size, times) in measure(matrices).items():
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
