"""The tensors of an `out=` mapping: whether they fit a file's, and which of them share memory."""

import bisect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorzip import arrays
from tensorzip.archive.deltas import in_memory
from tensorzip.archive.deltas.in_memory import Placement
from tensorzip.archive.format.index import Entry
from tensorzip.backend.gpu import Resident
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array
from tensorzip.common.lazy import Source
from tensorzip.formats.model import summary


@dataclass(eq=False, slots=True)
class Target:
    """One of the caller's tensors, and what is to fill it."""

    name: str
    view: Array | Resident
    placement: Placement
    source: Source

    @property
    def tensor(self) -> Any:
        return self.view.value if isinstance(self.view, Resident) else self.view

    def assign(self, values: Array) -> None:
        if isinstance(self.view, Resident):
            self.view.assign(values)
        else:
            dtypes.opaque(self.view)[...] = dtypes.opaque(values)


def checked(out: Mapping[str, Any], sources: Mapping[str, Source], entries: Mapping[str, Entry]) -> list[Target]:
    """One for each tensor that has elements. Tied tensors get one between them, if `entries` gives them one frame."""
    if lacking := [repr(name) for name in sources if name not in out]:
        raise ValueError(f"out lacks these tensors of the file: {summary(lacking)}")
    found: dict[tuple[Placement, object], Target] = {}
    for name, source in sources.items():
        try:
            view = arrays.writable_view(tensor := out[name], dtypes.resolve(source.dtype), tuple(source.shape))
        except (TypeError, ValueError) as error:
            raise type(error)(f"tensor {name!r}: {error}") from None
        if view.nbytes and (placement := in_memory.placement(tensor)):
            if not isinstance(out, dict) and in_memory.placement(out[name]) != placement:
                raise TypeError(f"out gives a new copy of {name!r} each time, so filling that would change nothing")
            found.setdefault((placement, entries.get(name, name)), Target(name, view, placement, source))
    if extra := [name for name in out if name not in sources]:
        filled = {placement for placement, _ in found}  # A file may name only one of two tied tensors.
        if unfilled := [repr(name) for name in extra if in_memory.placement(out[name]) not in filled]:
            raise ValueError(f"the file lacks these tensors of out: {summary(unfilled)}")
    return list(found.values())


@dataclass(slots=True)
class _Stretch:
    """Addresses that the spans of some targets cover without a gap."""

    device: str
    start: int
    stop: int
    targets: list[Target]


class MemoryMap:
    """The targets by their addresses."""

    def __init__(self, targets: Iterable[Target]) -> None:
        self._stretches: list[_Stretch] = []
        spans = {target: (target.placement.device, *target.placement.span()) for target in targets}
        for target in sorted(spans, key=spans.__getitem__):
            device, start, stop = spans[target]
            if self._stretches and (last := self._stretches[-1]).device == device and start < last.stop:
                last.stop = max(last.stop, stop)
                last.targets.append(target)
            else:
                self._stretches.append(_Stretch(device, start, stop, [target]))

    def sharing_with(self, tensor: Any, placement: Placement) -> list[Target]:
        start, stop = placement.span()
        first = bisect.bisect_right(self._stretches, (placement.device, start), key=lambda s: (s.device, s.stop))
        last = bisect.bisect_left(self._stretches, (placement.device, stop), key=lambda s: (s.device, s.start))
        near = (target for stretch in self._stretches[first:last] for target in stretch.targets)
        return [target for target in near if in_memory.share_memory(tensor, target.tensor)]

    def read_shared(self) -> dict[Target, Array]:
        """The new values of the targets that share memory with another, which must agree wherever they do."""
        values: dict[Target, Array] = {}
        for stretch in (stretch for stretch in self._stretches if len(stretch.targets) > 1):
            shared = [each for each in stretch.targets if len(self.sharing_with(each.tensor, each.placement)) > 1]
            trial, views = np.empty(stretch.stop - stretch.start if shared else 0, np.uint8), {}
            for target in shared:
                _, address, shape, strides, _ = target.placement
                values[target] = words = dtypes.opaque(target.source[...])
                views[target] = np.ndarray(shape, words.dtype, trial, address - stretch.start, strides)
                views[target][...] = words
            for target in shared:
                if not np.array_equal(views[target], values[target]):
                    names = " and ".join(repr(each.name) for each in self.sharing_with(target.tensor, target.placement))
                    raise ValueError(f"{names} share memory in out, but the file gives them different values")
        return values
