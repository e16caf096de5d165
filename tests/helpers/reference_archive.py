"""A slow decoder of archives that follows docs/format/archive.md and shares no code with tensorzip."""

import functools
import hashlib
import json
from typing import NamedTuple

import numpy as np
import reference_decoder
import xxhash

MAGIC = b"\x89TZA"
FEATURES = {
    "shared frame": lambda index: len({number for _, number, _ in index["tensors"]}) < len(index["tensors"]),
    "transposed": lambda index: any(transposed for _, _, transposed in index["tensors"]),
    "metadata": lambda index: index["metadata"],
    "state": lambda index: "state" in index,
    "delta": lambda index: index["base"] is not None,
    "delta with chunks of values": lambda index: any(None in delta[1] for _, *delta in index["frames"] if delta),
    "file with all names": lambda index: index["file"] is not None and index["names_all"],
    "file without all names": lambda index: not index["names_all"],
    "grown": lambda index: index["version"] == 3,
    "growing": lambda index: index["version"] == 4,
    "folder": lambda index: "folder" in index,
}


class Contents(NamedTuple):
    tensors: dict
    metadata: dict
    file: bytes | None
    names_all: bool
    folder: dict | None  # By path, each file's bytes, and None for each folder.


def decode(data, base=None, seen=None):
    """What an archive holds, given its base's tensors by name. The set `seen` gets the features that it used."""
    seen = set() if seen is None else seen
    assert data[:4] == MAGIC
    assert data[4] in (1, 2, 3, 4)
    if data[4] == 4:
        data = data[: next(end for end in range(len(data), 16, -1) if ends_an_index(data[:end]))]
    index, body, count = read_indices(data)
    assert data[4] == 4 or (count > 1) == (data[4] == 3)
    index["version"] = data[4]
    assert index.keys() - {"version", "base_path", "folder", "module_versions", "state"} == {
        "frames",
        "tensors",
        "metadata",
        "base",
        "file",
        "names_all",
    }

    source, frames = reference_decoder.Reader(body), []
    for sizes, *delta in index["frames"]:
        predictor = functools.partial(predict, base[delta[0]], delta[1]) if delta else None
        frame = reference_decoder.read(source.take(sum(sizes)), seen, predictor)
        assert frame.sizes == sizes
        if delta:
            name, digests = delta
            add_base(frame, base[name], digests)
        frames.append(frame.tensor)
    assert not source.rest()

    tensors = {name: frames[at].T if transposed else frames[at] for name, at, transposed in index["tensors"]}
    assert len(tensors) == len(index["tensors"])

    def join(numbers):
        return None if numbers is None else b"".join(frames[number].tobytes() for number in numbers)

    folder = {path: join(numbers) for path, _, _, numbers, _ in index["folder"]} if "folder" in index else None
    seen.update(("archive", feature) for feature, is_used_by in FEATURES.items() if is_used_by(index))
    return Contents(tensors, index["metadata"], join(index["file"]), index["names_all"], folder)


def ends_an_index(data):
    if data[-4:] != MAGIC:
        return False
    try:
        reference_decoder.decode(data[int.from_bytes(data[-12:-4], "little") : -12])
    except (AssertionError, IndexError):
        return False
    return True


def read_indices(data):
    """The merged index, the frames end to end, and the number of indices."""
    assert data[-4:] == MAGIC
    index_start = int.from_bytes(data[-12:-4], "little")
    index = json.loads(reference_decoder.decode(data[index_start:-12]).tobytes())
    start = index_start - sum(sum(sizes) for sizes, *_ in index["frames"])
    if start == 5:
        return index, data[5:index_start], 1
    earlier, body, count = read_indices(data[:start])
    joined = {key: earlier[key] + index[key] for key in ("frames", "tensors")}
    return earlier | index | joined, body + data[start:index_start], count + 1


def predict(base, digests, number, box, shape, dtype, text):
    part = base[(*box, ...)]
    if dtype.names:
        part = part.view(f"V{dtype.itemsize}")  # NumPy would not copy a record's padding.
        dtype = part.dtype
    else:
        part, dtype = part.astype(part.dtype.newbyteorder("<"), copy=False), dtype.newbyteorder("<")
        text = part.dtype.name if part.dtype.type.__module__ == "ml_dtypes" else part.dtype.str
    text = f"{text} {' '.join(map(str, part.shape))}\n"
    assert xxhash.xxh3_64_hexdigest(text.encode() + part.tobytes()) == digests[number]
    if part.dtype != dtype:
        part = np.where(np.isnan(part.astype("f4")), 0, part.astype("f4")).astype(dtype)
    predicted = np.zeros(shape[:-1], dtype)
    predicted[tuple(map(slice, part.shape))] = part
    return predicted.ravel()


def add_base(frame, base, digests):
    if not any(len(digest or "") == 32 for digest in digests):
        return
    assert (base.dtype, base.shape) == (frame.tensor.dtype, frame.tensor.shape)
    base_words = np.frombuffer(base.tobytes(), frame.words.dtype).reshape(frame.words.shape)
    for box, digest in zip(frame.boxes, digests, strict=True):
        if digest is not None:
            assert hashlib.sha256(base_words[box].tobytes()).hexdigest()[:32] == digest
            frame.words[box] += base_words[box]
