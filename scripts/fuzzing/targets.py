"""What is fuzzed: each target's seeds, the calls that read them, and its share of the mutations."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import tensorzip as tz
from fuzzing import archives, calls, containers, foreign, frames
from fuzzing.cases import Call, Seed

_LARGEST_SEED = 64 << 10
_TARGET_OF_FORMAT = {"tzip": "archive", "torch": "torch-zip"}  # The others have their format's name.


class Target(NamedTuple):
    seeds: Callable[[], Iterable[Seed]]
    calls: list[Call]
    share: int  # More for our own decoders, where a mistake is a wild pointer, and less for slow parsers.


_FRAME = [calls.decompress]
_FILE = [calls.load, calls.load, calls.load, calls.info]
_ARCHIVE = [calls.load, calls.open_and_index, calls.info, calls.verify, calls.salvage]
_PACKABLE = [*_FILE, calls.open_and_index, calls.locate_tensors]

TARGETS = {
    "headers": Target(frames.headers, [*_FRAME, calls.decompress_to_pillow, calls.index, calls.load, calls.info], 10),
    "zlib-zstd": Target(frames.general_codecs, _FRAME, 3),
    "planes": Target(frames.planes, _FRAME, 13),
    "transforms": Target(frames.transforms, [*_FRAME * 15, calls.info], 22),
    "bounded": Target(frames.bounded, [*_FRAME * 3, calls.info], 3),
    "tflm-codecs": Target(frames.tflite_micro, _FRAME, 7),
    "fractal": Target(frames.fractal, [*_FRAME * 3, calls.zoom], 3),
    "archive": Target(archives.plain, [*_ARCHIVE, calls.append], 4),
    "state": Target(archives.states, [calls.load_state, calls.load_state, calls.salvage], 2),
    "delta": Target(archives.deltas, [*_ARCHIVE, calls.restore, calls.update_in_place], 3),
    "packed": Target(archives.packed_files, [*_ARCHIVE, calls.restore], 3),
    "safetensors": Target(foreign.safetensors_files, _PACKABLE, 3),
    "sharded": Target(foreign.sharded_indexes, [calls.load_beside_shards], 2),
    "npy": Target(foreign.npy_files, _PACKABLE, 3),
    "npz": Target(foreign.npz_files, _PACKABLE, 2),
    "torch-zip": Target(foreign.torch_zips, [*_PACKABLE, calls.load_state, calls.load_state], 2),
    "torch-legacy": Target(foreign.torch_legacy_files, [*_FILE, calls.load_state], 2),
    "tflite": Target(foreign.tflite_models, _FILE, 2),
    "paddle": Target(partial(foreign.paddle_tars, gzipped=False), _FILE, 2),
    "paddle-gzip": Target(partial(foreign.paddle_tars, gzipped=True), _FILE, 2),
    "caffe": Target(foreign.caffe_models, _FILE, 2),
    "torch7": Target(partial(foreign.torch7_files, "binary", "long4"), _FILE, 3),
    "torch7-ascii": Target(partial(foreign.torch7_files, "ascii"), _FILE, 2),
    "png": Target(foreign.png_images, _FILE, 2),
    "image": Target(foreign.other_images, _FILE, 3),
}


def seeds_in(folder: Path) -> dict[str, list[Seed]]:
    """The small files that we can read in a folder and below it, by the target of their format."""
    found = defaultdict(list)
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.stat().st_size <= _LARGEST_SEED:
            with suppress(tz.TensorzipError):
                kind = tz.info(data := path.read_bytes(), max_bytes=calls.MAX_BYTES).get("format", "headers")
                if data.startswith(containers.PNG_SIGNATURE):
                    found["png"].append(containers.png_seed(data))
                else:
                    found[_TARGET_OF_FORMAT.get(kind, kind)].append(Seed.whole(data))
    return found
