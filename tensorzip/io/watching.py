"""How a program learns of the transfers that its calls start, however deep in them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeAlias

Progress: TypeAlias = Callable[[int, int], None]  # Of the bytes done, and the bytes in all.
Watcher: TypeAlias = Callable[[str], AbstractContextManager[Progress | None]]

_watchers: list[Watcher] = []


@contextmanager
def by(watcher: Watcher) -> Iterator[None]:
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


def transfer(name: str) -> AbstractContextManager[Progress | None]:
    return _watchers[-1](name) if _watchers else nullcontext()
