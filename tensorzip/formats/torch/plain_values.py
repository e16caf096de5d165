"""The standard library's plain values in a pickle. Each is made here, from its fields."""

import datetime
import io
import pathlib
from typing import Any

from tensorzip.formats.torch import numpy_values
from tensorzip.formats.torch.pickles import Call

_PATHS = {
    "PosixPath": pathlib.Path,
    "WindowsPath": pathlib.Path,
    "PurePosixPath": pathlib.PurePosixPath,
    "PureWindowsPath": pathlib.PureWindowsPath,
}
_DATES: dict[str, Any] = {
    "datetime.date": datetime.date,
    "datetime.time": datetime.time,
    "datetime.datetime": datetime.datetime,
}


def standard_name(name: str) -> str:
    """Protocol 2 uses Python 2's names, and Python 3.13 has its paths in a private module."""
    return name.replace("__builtin__.", "builtins.").replace("pathlib._local.", "pathlib.")


def of(call: Call) -> Any:
    """NotImplemented if it is none of them. Malformed fields raise what their type raises."""
    name = standard_name(call.name)
    match name, call.arguments:
        case ("_codecs.encode", (str(), "latin1")) | ("builtins.bytes", ()):
            return numpy_values.to_bytes(call)
        case "builtins.bytearray", () | (_,):
            return bytearray(*map(numpy_values.to_bytes, call.arguments))
        case "builtins.complex", (float(real), float(imaginary)):
            return complex(real, imaginary)
        case "_io.BytesIO", () if isinstance(call.state, tuple):
            (stream := io.BytesIO(numpy_values.to_bytes(call.state[0]))).seek(call.state[1])
            return stream
        case "datetime.timedelta", (int(days), int(seconds), int(microseconds)):
            return datetime.timedelta(days, seconds, microseconds)
        case "datetime.timezone", (Call() as offset, *label) if offset.name == "datetime.timedelta":
            return datetime.timezone(of(offset), *label)
        case _, (fields,) if name in _DATES:
            return _DATES[name](numpy_values.to_bytes(fields))
        case _, parts if name.startswith("pathlib.") and name.removeprefix("pathlib.") in _PATHS:
            return _PATHS[name.removeprefix("pathlib.")](*parts)
    return NotImplemented


def zone_key(call: Call) -> str | None:
    """Such as "Europe/Paris", if it is a `ZoneInfo`."""
    maker = call.function
    owner = maker.arguments[0] if isinstance(maker, Call) and maker.arguments else maker
    is_zone = str(getattr(owner, "name", "")).startswith("zoneinfo.ZoneInfo")
    return call.arguments[0] if is_zone and call.arguments and isinstance(call.arguments[0], str) else None
