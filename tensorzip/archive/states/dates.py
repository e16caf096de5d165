"""Dates, times, durations and time zones as nodes of a state's tree, and back."""

import re
from datetime import date, datetime, time, timedelta, timezone
from typing import Any

from tensorzip.arrays import kinds
from tensorzip.errors import TensorzipError

_CLOCKS: dict[str, Any] = {"datetime": datetime, "time": time}
_ZONE_KEY = re.compile(r"[\w+-]+(/[\w+-]+)*", re.ASCII)


def encode(value: Any) -> Any:
    """NotImplemented for any other type."""
    kind = type(value)
    if kind is date:
        return ["date", value.isoformat()]
    if kind is timedelta:
        return ["timedelta", value.days, value.seconds, value.microseconds]
    if kind in _CLOCKS.values():
        return [kind.__name__, value.replace(tzinfo=None).isoformat(), value.fold, _zone_of(value)]
    if kind is timezone:
        return ["timezone", encode(value.utcoffset(None)), *value.__getinitargs__()[1:]]
    if kinds.is_instance(value, "zoneinfo", "ZoneInfo") and _ZONE_KEY.fullmatch(value.key or ""):
        return ["ZoneInfo", value.key]
    return NotImplemented


def _zone_of(clock: datetime | time) -> Any:
    """Another library's zone is kept as its offset at that moment."""
    if (node := encode(clock.tzinfo)) is not NotImplemented:
        return node
    offset, name = clock.utcoffset(), clock.tzname()
    return None if offset is None else encode(timezone(offset, name) if name else timezone(offset))


def decode(node: Any) -> Any:
    """NotImplemented for any other node."""
    match node:
        case ["date", str(text)]:
            return date.fromisoformat(text)
        case ["timedelta", int(days), int(seconds), int(microseconds)]:
            return timedelta(days, seconds, microseconds)
        case [str(tag), str(text), int(fold), zone] if tag in _CLOCKS:
            return _CLOCKS[tag].fromisoformat(text).replace(fold=fold, tzinfo=None if zone is None else decode(zone))
        case ["timezone", offset, *name]:
            return timezone(decode(offset), *name)
        case ["ZoneInfo", str(key)] if _ZONE_KEY.fullmatch(key):
            return _zone(key)
    return NotImplemented


def _zone(key: str) -> Any:
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(key)
    except (LookupError, OSError) as error:
        raise TensorzipError(f"this machine lacks the state's time zone {key[:80]!r}: pip install -U tzdata") from error
