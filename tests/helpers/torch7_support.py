"""A small writer of Torch7 files. Dicts and lists are tables, and an object met twice is a back-reference."""

import struct
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

KINDS = {"Byte": "u1", "Char": "i1", "Short": "i2", "Int": "i4", "Long": "i8", "Half": "f2", "Float": "f4"}
KINDS["Double"] = "f8"


def kind_of(array):
    return next(kind for kind, code in KINDS.items() if array.dtype == code)


@dataclass(eq=False)
class Storage:
    values: np.ndarray
    kind: str | None = None
    length: int | None = None


@dataclass(eq=False)
class View:
    storage: Storage | None
    shape: tuple = ()
    strides: tuple = ()
    offset: int = 1


@dataclass(eq=False)
class Instance:
    name: str
    body: Any
    version: str | None = "V 1"


@dataclass(eq=False)
class Function:
    upvalues: Any
    tag: int = 8


def compressed(array, sub=False, **changes):
    if sub:
        array = np.concatenate([array[..., :1], np.diff(array)], axis=-1)
    fields = {
        "data": as_bytes(zlib.compress(array.tobytes())),
        "size": Storage(np.array(array.shape, np.int64)),
        "src_type": f"torch.{kind_of(array)}Tensor",
        "quality": 1,
        "apply_sub_filter": sub,
    }
    return Instance("torch.CompressedTensor", {k: v for k, v in (fields | changes).items() if v is not None})


def as_bytes(data):
    return np.frombuffer(data, np.uint8)


def dumps(value, encoding="binary"):
    """The encoding is "binary", "long4" or "ascii"."""
    writer = _Writer(encoding)
    writer.object(value)
    return bytes(writer.out)


class _Writer:
    def __init__(self, encoding):
        self.out, self.seen = bytearray(), {}
        self.is_ascii, self.long = encoding == "ascii", "i" if encoding == "long4" else "q"

    def numbers(self, code, *values):
        if not self.is_ascii:
            self.out += struct.pack(f"<{len(values)}{code}", *values)
        elif values:
            self.out += " ".join(map(str, values)).encode() + b"\n"

    def ints(self, *values):
        for value in values:
            self.numbers("i", value)

    def raw(self, data):
        self.out += data + b"\n" * (self.is_ascii and bool(data))

    def strings(self, *texts):
        for text in filter(lambda text: text is not None, texts):
            data = text.encode() if isinstance(text, str) else text
            self.ints(len(data))
            self.raw(data)

    def object(self, value):
        if value is None:
            self.ints(0)
        elif isinstance(value, bool):
            self.ints(5, int(value))
        elif isinstance(value, int | float):
            self.ints(1)
            self.numbers("d", value)
        elif isinstance(value, str | bytes):
            self.ints(2)
            self.strings(value)
        elif isinstance(value, Function) and value.tag == 6:
            self.ints(6)
            self.body(value)
        else:
            is_new = id(value) not in self.seen
            index, _ = self.seen.setdefault(id(value), (len(self.seen) + 1, value))
            self.ints(3 if isinstance(value, dict | list) else getattr(value, "tag", 4), index)
            if is_new:
                self.body(value)

    def objects(self, values):
        for value in values:
            self.object(value)

    def body(self, value):
        match value:
            case list():
                self.body(dict(enumerate(value, 1)))
            case dict():
                self.ints(len(value))
                self.objects(part for pair in value.items() for part in pair)
            case Function():
                self.strings(b"\x1bLJ\x01 never run")
                self.object(value.upvalues)
            case Instance(name="tds.Vec" | "tds.Hash", body=body):
                self.strings("V 0", value.name)
                self.ints(len(body), 0)
                self.objects(body if isinstance(body, list) else [part for pair in body.items() for part in pair])
            case Instance():
                self.strings(value.version, value.name)
                self.object(value.body)
            case np.ndarray():
                strides = [stride // value.itemsize for stride in value.copy().strides]
                self.body(View(Storage(value.ravel()), value.shape, strides))
            case View(storage=storage):
                self.strings("V 1", f"torch.{(storage.kind or kind_of(storage.values)) if storage else 'Float'}Tensor")
                self.ints(len(value.shape))
                for longs in value.shape, value.strides, [value.offset]:
                    self.numbers(self.long, *longs)
                self.object(storage)
            case Storage(values=values):
                self.strings("V 1", f"torch.{value.kind or kind_of(values)}Storage")
                self.numbers(self.long, values.size if value.length is None else value.length)
                if self.is_ascii and values.itemsize > 1:
                    self.numbers(None, *values.tolist())
                else:
                    self.raw(values.astype(self.long if values.dtype == np.int64 else values.dtype).tobytes())
