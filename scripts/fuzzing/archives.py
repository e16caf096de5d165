"""Archives, deltas and packed files, with the index and each frame open to change."""

import functools
import io
import json
import struct
import zlib
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from add_golden import FOLDER
from golden.archives import packed_folder
from support import noise, weights

import tensorzip as tz
from fuzzing import foreign, frames
from fuzzing.cases import Seed
from fuzzing.mutations import to_bytes
from tensorzip.archive.format import blocks, head
from tensorzip.archive.format.labels import FACTS
from tensorzip.archive.packing import pack
from tensorzip.archive.salvaging.scan import Block, PlacedLabel, Scanner
from tensorzip.common import wire
from tensorzip.io.ranges import RandomReader

BASE = {"a": weights((8, 9)), "b": noise(40, ">u2"), "c": weights(3000), "d": weights(9000, "bfloat16")}


def _seed(data: bytes, frames_may_change: bool) -> Seed:
    (end,) = struct.unpack("<Q", data[-12:-4])
    text = tz.decompress(data[end:-12]).tobytes().decode()
    if not frames_may_change:
        return Seed([text], lambda parts: _finish(data[:end], parts[0]))
    fields, position, groups, labels = json.loads(text), head.SIZE, [], []
    for (sizes, *_), size in zip(fields["frames"], fields["labels"], strict=True):
        groups.append(frames.split(data[position : (position := position + sum(sizes))]))
        labels.append(data[position : (position := position + size)])
    join = functools.partial(_join, fields, list(map(len, groups)), labels)
    return Seed([part for group in groups for part in group], join)


def _join(fields: dict[str, Any], counts: list[int], labels: list[bytes], parts: list[Any]) -> bytes:
    """The index is kept true to the frames."""
    body, records = bytes(head.Head()), []
    for count, (_, *rest), label in zip(counts, fields["frames"], labels, strict=True):
        pieces, parts = frames.pieces(parts[:count]), parts[count:]
        body += b"".join(pieces) + label
        records.append([list(map(len, pieces)), *rest])
    return _finish(body, json.dumps(fields | {"frames": records}))


def _finish(body: bytes, text: str) -> bytes:
    """With the magic that its version has, and a head that is true to its end."""
    packed = tz.compress(np.frombuffer(to_bytes(text), np.uint8), codec="stored")
    is_retired = not body.startswith(head.SIGNATURE)
    data = body + packed + struct.pack("<Q", len(body)) + (head.MAGIC if is_retired else blocks.MAGIC)
    if is_retired or body.startswith(bytes(head.Head())):
        return data
    return bytes(head.Head(head.State.GROWN, len(data))) + data[head.SIZE :]


def _by_label(data: bytes) -> Seed:
    """With no index, and each label's JSON open to change."""
    found = [each for each in Scanner(RandomReader(io.BytesIO(data))) if not isinstance(each, Block)]

    def join(texts: list[Any]) -> bytes:
        body, changed = data[: head.SIZE], iter(texts)
        for each in found:
            if isinstance(each, PlacedLabel):
                label = FACTS + wire.varints(len(body), len(text := to_bytes(next(changed)))) + text
                body += label + zlib.crc32(label).to_bytes(4, "little")
            else:
                body += data[each.position : each.end]
        return body

    texts = [json.dumps(each.label.facts, separators=(",", ":")) for each in found if isinstance(each, PlacedLabel)]
    return Seed(texts, join)


def _saved(tensors: dict[str, Any], **options: Any) -> bytes:
    tz.save(file := io.BytesIO(), tensors, **options)
    return file.getvalue()


def _packed(data: bytes, **options: Any) -> bytes:
    pack.pack(io.BytesIO(data), file := io.BytesIO(), **options)
    return file.getvalue()


def _seeds(*archives: bytes) -> Iterator[Seed]:
    for data in archives:
        yield from (_seed(data, frames_may_change) for frames_may_change in (False, False, True, True))
        yield Seed.whole(data)
        if (by_label := _by_label(data)).parts:
            yield by_label


def plain() -> Iterator[Seed]:
    tensors = {"a": np.arange(60).reshape(6, 10), "same": np.arange(60).reshape(6, 10), "": np.zeros((0, 2), "f2")}
    yield from _seeds(_saved(tensors, metadata={"step": [1]}), _saved({"x": noise(3, "u1,>f4"), "y": np.float32(1)}))
    for name in "archive-names", "archive-grown", "archive-growing", "paged", "paged-growing", "upgraded":
        yield Seed.whole(data := (FOLDER / f"{name}.tzip").read_bytes())
        if not name.endswith("growing"):
            yield _seed(data, frames_may_change=False)


def states() -> Iterator[Seed]:
    plain = (None, -0.0, np.nan, 2**70, 1j, b"a", {1}, np.float32(1), np.dtype("u1,f4"), Path("a"), Namespace(a=1))
    tied = [np.ones((2, 3)).T] * 2
    tz.save_state(file := io.BytesIO(), {1: plain, "a": OrderedDict(b=tied), (2,): defaultdict(list, c=Counter("a"))})
    return _seeds(
        file.getvalue(), *((FOLDER / f"archive-state-{name}.tzip").read_bytes() for name in ("dates", "torch", "cell"))
    )


def deltas() -> Iterator[Seed]:
    changed = {name: array.copy() for name, array in BASE.items()}
    for array in changed.values():
        array.flat[3] = 0
    moved = {name: (BASE[name] * 1.01).astype(BASE[name].dtype) for name in "cd"} | {"x.a": BASE["a"].astype("f2")}
    return _seeds(
        _saved(changed, base=BASE),
        _saved(moved, base=BASE),
        _saved(BASE | {"d": np.where(noise(9000, "u1") < 6, moved["d"], BASE["d"])}, base=BASE),
        _packed(safetensors.numpy.save({"a": changed["a"]}), base=BASE),
    )


def packed_files() -> Iterator[Seed]:
    files = [safetensors.numpy.save({"a": BASE["a"]}, {"k": "v"}), foreign.npy_of(np.asfortranarray(noise((3, 4))))]
    files += [foreign.npz_of(np.savez_compressed), _saved({"a": noise(5)})]
    named = {"": None, "sub": None, "sub/a": files[0], "b.npy": files[1]}
    folders = [packed_folder(contents, {}).data for contents in (named, named | {"c.npz": files[2]})]
    return _seeds(*map(_packed, files), *folders)
