"""Checks on users' arguments, with errors that name the argument."""

import operator
from collections.abc import Collection
from typing import Any

import numpy as np


def integer(name: str, value: Any, lowest: int, highest: int | None = None) -> int:
    if type(value) is int and lowest <= value and (highest is None or value <= highest):
        return value
    try:
        number = None if isinstance(value, bool | np.bool_) else operator.index(value)
    except TypeError:
        number = None
    if number is None:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if number < lowest or (highest is not None and number > highest):
        allowed = f"at least {lowest}" if highest is None else f"from {lowest} to {highest}"
        raise ValueError(f"{name} must be {allowed}, not {number}")
    return number


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(name: str, value: Any, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        error = ValueError if isinstance(value, str) else TypeError
        raise error(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


def axis(value: Any, ndim: int) -> int:
    """The axis counted from the front. A 0-d array is taken as one element along one axis."""
    ndim = max(ndim, 1)
    return integer("axis", value, -ndim, ndim - 1) % ndim
