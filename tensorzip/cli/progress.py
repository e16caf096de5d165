"""The progress bar, shown on a terminal only."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tensorzip.io.text import printable

_DELAY = 0.3  # seconds; quick work shows no bar
_LONGEST_LABEL = 30

_drawing = threading.RLock()  # progress is reported from any thread
_bars: list[Any] = []


@contextmanager
def bar(label: str, *, quiet: bool) -> Iterator[Callable[[int, int], None] | None]:
    """Yield a function of the bytes done and the bytes in all, or None if nobody is watching."""
    if quiet or not sys.stderr.isatty():
        yield None
        return

    from tqdm import tqdm

    tqdm.set_lock(_drawing)  # its own would start the machinery of multiprocessing
    with tqdm(desc=printable(label)[-_LONGEST_LABEL:], unit="B", unit_scale=True, leave=False, delay=_DELAY) as shown:

        def advance(done: int, total: int) -> None:
            with _drawing:
                shown.total = total
                shown.update(max(done - shown.n, 0))

        _bars.append(shown)
        try:
            yield advance
        finally:
            _bars.remove(shown)


@contextmanager
def set_aside() -> Iterator[None]:
    """Clear the bar's line for a message. The bar comes back with its next step."""
    with _drawing:
        for shown in _bars:
            shown.clear()
        yield
