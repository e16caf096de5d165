"""A slow decoder of archives that follows docs/format/archive.md and shares no code with tensorzip."""

import functools
import hashlib
import json
import struct
import zlib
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
    "pages": lambda index: index.get("earlier"),
    "writer at work": lambda index: index.get("at work"),
    "upgraded": lambda index: "displaced" in index,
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
    index, body = read_version_5(data) if data[4] == 5 else read_earlier_version(data)
    index["version"] = data[4]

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

    folder = {path: join(numbers) for path, _, _, numbers, *_ in index["folder"]} if "folder" in index else None
    seen.update(("archive", feature) for feature, is_used_by in FEATURES.items() if is_used_by(index))
    return Contents(tensors, index["metadata"], join(index["file"]), index["names_all"], folder)


def checked(data):
    assert zlib.crc32(data[:-4]).to_bytes(4, "little") == data[-4:]
    return data[:-4]


def read_block(data, start, end):
    assert data[end - 12 : end] == struct.pack("<Q", start) + b"\x89TZE"
    return json.loads(reference_decoder.decode(data[start : end - 12]).tobytes())


def read_version_5(data):
    """The whole index, and the frames end to end."""
    state, end = struct.unpack("<BQ", checked(data[:18])[5:])
    assert {0: end == 0, 1: end == len(data), 2: end <= len(data)}[state]
    end = end or len(data)
    newest = read_block(data, start := int.from_bytes(data[end - 12 : end - 4], "little"), end)
    index = {"metadata": {}, "base": None, "file": None, "names_all": True, "at work": state == 2} | newest
    if "properties" in newest:
        index |= read_block(data, *newest["properties"][:2])
    restored = data[:5] + bytes.fromhex(index["displaced"]) + data[18:] if "displaced" in index else data
    index["frames"], index["tensors"], body = [], [], b""
    for page_start, page_end, *_ in [*newest.get("earlier", []), (start, end)]:
        page, offset = read_block(data, page_start, page_end), 0
        if "earlier" in page:
            hashes = checked(data[page_start - 4 * len(page["tensors"]) - 4 : page_start])
            names = [name.encode("utf-8", "surrogatepass") for name, _, _ in page["tensors"]]
            assert hashes == b"".join(zlib.crc32(name).to_bytes(4, "little") for name in names)
        index["tensors"] += [[name, len(index["frames"]) + at, turned] for name, at, turned in page["tensors"]]
        index["frames"] += page["frames"]
        for (sizes, *_), gap, labels in zip(page["frames"], page["gaps"], page["labels"], strict=True):
            body += restored[offset + gap : (offset := offset + gap + sum(sizes))]
            check_labels(data, offset, offset := offset + labels)
    return index, body


def check_labels(data, offset, end):
    while offset != end:
        source = reference_decoder.Reader(data[offset:end])
        assert source.take(2) in (b"\x89N", b"\x89J")
        assert source.varint() == offset
        source.take(source.varint() + 4)
        checked(data[offset : (offset := end - len(source.rest()))])


def read_earlier_version(data):
    assert data[4] in (1, 2, 3, 4)
    if data[4] == 4:
        data = data[: next(end for end in range(len(data), 16, -1) if ends_an_index(data[:end]))]
    index, body, count = read_indices(data)
    assert data[4] == 4 or (count > 1) == (data[4] == 3)
    required = {"frames", "tensors", "metadata", "base", "file", "names_all"}
    assert index.keys() - {"base_path", "folder", "module_versions", "state"} == required
    return index, body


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
