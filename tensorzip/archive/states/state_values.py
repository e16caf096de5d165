"""The plain values of a state as JSON, and back. What JSON lacks is a list that starts with the name of its type."""

import io
import math
import pathlib
import re
import struct
from base64 import b64decode, b64encode
from importlib import import_module
from typing import Any

import numpy as np

from tensorzip.archive.states import dates
from tensorzip.common import dtypes

_PATHS = {"Path": pathlib.Path, "PurePosixPath": pathlib.PurePosixPath, "PureWindowsPath": pathlib.PureWindowsPath}
_PATH_TAGS: dict[type, str] = {kind: tag for tag, kind in _PATHS.items()} | {type(pathlib.Path()): "Path"}
_BYTES: dict[str, type] = {"bytes": bytes, "bytearray": bytearray, "numpy.bytes_": np.bytes_}
_BYTES_TAGS = {kind: tag for tag, kind in _BYTES.items()}
_DOUBLE = struct.Struct(">d")
_SURROGATES = re.compile("[\ud800-\udfff]")  # JSON would join two of them into one character.


def encode(value: Any) -> Any:
    """NotImplemented for any other type, subclasses included, since they would come back as something else."""
    kind = type(value)
    if value is None or kind is bool:
        return value
    if kind is int:
        return value if -(2**63) <= value < 2**63 else ["int", f"{value:x}"]
    if kind is float:
        return value if math.isfinite(value) else ["float", _DOUBLE.pack(value).hex()]
    if kind is str:
        return ["str", _base64(value.encode("utf-8", "surrogatepass"))] if _SURROGATES.search(value) else value
    if kind is complex:
        return ["complex", _DOUBLE.pack(value.real).hex(), _DOUBLE.pack(value.imag).hex()]
    if kind in _BYTES_TAGS:
        return [_BYTES_TAGS[kind], _base64(value)]
    if kind is io.BytesIO:
        return ["BytesIO", _base64(value.getvalue()), value.tell()]
    if kind in _PATH_TAGS:
        return [_PATH_TAGS[kind], str(value)]
    if kind is np.str_:
        return ["numpy.str_", str.__str__(value)]
    if isinstance(value, np.generic) and not value.dtype.hasobject:
        return ["numpy.scalar", dtypes.to_text(value.dtype), _base64(np.asarray(value).tobytes())]
    if isinstance(value, np.dtype) and not value.hasobject:
        return ["numpy.dtype", dtypes.to_text(value)]
    match kind.__module__, kind.__name__:
        case "torch", "dtype" | "device" | "layout" | "qscheme" as name:
            return [f"torch.{name}", str(value).removeprefix("torch.")]
        case "torch", "Size":
            return ["torch.Size", *value]
        case "torch.torch_version", "TorchVersion":
            return ["torch.version", str(value)]
    return dates.encode(value)


def decode(node: list[Any]) -> Any:
    match node:
        case ["int", str(digits)]:
            return int(digits, 16)
        case ["float", str(bits)]:
            return _double(bits)
        case ["str", str(text)]:
            return _bytes(text).decode("utf-8", "surrogatepass")
        case ["complex", str(real), str(imaginary)]:
            return complex(_double(real), _double(imaginary))
        case [str(tag), str(text)] if tag in _BYTES:
            return _BYTES[tag](_bytes(text))
        case ["BytesIO", str(text), int(position)]:
            (stream := io.BytesIO(_bytes(text))).seek(position)
            return stream
        case [str(tag), str(text)] if tag in _PATHS:
            return _PATHS[tag](text)
        case ["numpy.str_", str(text)]:
            return np.str_(text)
        case ["numpy.scalar", str(name), str(text)]:
            return np.frombuffer(bytearray(_bytes(text)), _dtype(name)).reshape(())[()]
        case ["numpy.dtype", str(name)]:
            return _dtype(name)
        case ["torch.dtype" | "torch.layout" | "torch.qscheme" as tag, str(name)]:
            if isinstance(found := vars(torch()).get(name), getattr(torch(), tag.removeprefix("torch."))):
                return found
        case ["torch.device", str(name)]:
            return torch().device(name)
        case ["torch.Size", *sizes]:
            return torch().Size(sizes)
        case ["torch.version", str(text)]:
            return torch().torch_version.TorchVersion(text)
    if (value := dates.decode(node)) is not NotImplemented:
        return value
    raise ValueError(f"{node!r:.60} is no value that this release knows")


def torch() -> Any:
    try:
        return import_module("torch")
    except ImportError as error:
        raise ImportError(
            "this state holds torch's values: pip install torch, or read its tensors with tensorzip.load"
        ) from error


def _base64(data: Any) -> str:
    return b64encode(data).decode()


def _bytes(text: str) -> bytes:
    return b64decode(text, validate=True)


def _double(bits: str) -> float:
    return float(_DOUBLE.unpack(int(bits, 16).to_bytes(8))[0])


def _dtype(name: str) -> dtypes.DType:
    return dtypes.resolve(dtypes.from_text(name))
