"""Hyperparameters of any type as the plain values that a state can hold."""

import dataclasses
import enum
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from types import SimpleNamespace
from typing import Any

from tensorzip.archive.states import state_tree
from tensorzip.arrays import kinds
from tensorzip.errors import LimitError

_SHORTEST_SECRET = 6


def to_plain(value: Any, on_loss: Callable[[tuple[Any, ...]], object], path: tuple[Any, ...] = ()) -> Any:
    """`on_loss` gets the path of each value that its stand-in cannot replace, such as a class or a module."""
    if _can_be_stored(value):
        return value

    def plain(key: Any, child: Any) -> Any:
        return to_plain(child, on_loss, (*path, key))

    if isinstance(value, enum.Enum):
        if value != value.value:
            on_loss(path)
        return to_plain(value.value, on_loss, path)
    if len(path) < state_tree.MAX_DEPTH // 4:  # It may be inside itself.
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {each.name: plain(each.name, getattr(value, each.name, None)) for each in dataclasses.fields(value)}
        if isinstance(value, Namespace | SimpleNamespace):
            return Namespace(**{key: plain(key, child) for key, child in vars(value).items()})
        if isinstance(value, Mapping):
            return {_hashable(plain(key, key)): plain(key, child) for key, child in _items(value, list(value))}
        for kind in str, int, float:
            if isinstance(value, kind):
                return str.__str__(value) if kind is str else kind(value)
        if isinstance(value, Sequence | Set) and not isinstance(value, bytes):
            items = _items(value, range(len(value))) if isinstance(value, Sequence) else enumerate(value)
            return (tuple if isinstance(value, tuple) else list)(plain(at, child) for at, child in items)
    on_loss(path)
    return describe(value)


def describe(value: Any) -> str:
    return f"{value.__module__}.{value.__qualname__}" if isinstance(value, type) else repr(value)


def _can_be_stored(value: Any) -> bool:
    try:
        state_tree.flatten(value)
    except (TypeError, LimitError):
        return False
    return True


def _hashable(key: Any) -> Any:
    return repr(key) if isinstance(key, dict | list | Namespace) else key


def _items(container: Any, keys: Any) -> Iterator[tuple[Any, Any]]:
    """A value of a Hydra config stays as written if it cannot be resolved, or may hold a secret of the environment."""
    is_config = kinds.is_instance(container, "omegaconf", "Container")
    for key in keys:
        if is_config and not _can_be_resolved(container, key):
            yield key, sys.modules["omegaconf"].OmegaConf.to_container(container)[key]
        else:
            yield key, container[key]


def _can_be_resolved(config: Any, key: Any) -> bool:
    omegaconf = sys.modules["omegaconf"]
    try:
        value = config[key]
    except omegaconf.errors.OmegaConfBaseException:
        return False
    if not isinstance(value, str) or not omegaconf.OmegaConf.is_interpolation(config, key):
        return True
    return not any(len(each) >= _SHORTEST_SECRET and each in value for each in os.environ.values())
