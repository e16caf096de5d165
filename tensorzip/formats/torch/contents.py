"""A checkpoint's tensors and metadata under dotted names, and what is left out."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorzip.common.dtypes import Array
from tensorzip.errors import CorruptDataError
from tensorzip.formats.containers import nested
from tensorzip.formats.torch import rebuild, views
from tensorzip.formats.torch.layouts import Layout


@dataclass
class Contents:
    tensors: dict[str, views.View | Array] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    module_versions: dict[str, Any] = field(default_factory=dict)
    tensors_left_out: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # Those, and the other values.

    def leave_out(self, description: str, is_tensor: bool) -> None:
        self.left_out.append(description)
        if is_tensor:
            self.tensors_left_out.append(description)

    def runs(self) -> Iterator[tuple[str, views.View]]:
        """The tensors that are a run of bytes. A transposed or channels-last one is turned, and named for the turn.

        Deltas find their base by these names, so they must never change.
        """
        for name, view in self.tensors.items():
            if not isinstance(view, views.View) or not view.nbytes:
                continue
            if view.lies_as_it_is():
                yield name, view
                continue
            axes = tuple(sorted(range(len(view.shape)), key=view.strides.__getitem__, reverse=True))
            turned_name, turned = f"{name} with axes {axes}", view.permuted(axes)
            if turned.lies_as_it_is() and turned_name not in self.tensors:
                yield turned_name, turned


def paid_size(layout: Layout, max_bytes: int | None) -> int:
    """The size for a `rebuild.Budget`."""
    return layout.file_size if max_bytes is None else min(layout.file_size, layout.pickle.size + max_bytes)


def checked(tensor: views.View | Array, name: str, layout: Layout) -> views.View | Array:
    storages = layout.storages
    if isinstance(tensor, views.View) and (tensor.key not in storages or tensor.stop > storages[tensor.key].size):
        raise CorruptDataError(f"this torch checkpoint is damaged: {name!r} reaches past its storage")
    return tensor


def of(layout: Layout, max_bytes: int | None) -> Contents:
    tree, found = rebuild.unfold(layout.pickle.root, paid_size(layout, max_bytes)), Contents()
    for name, value in nested.distinct(list(nested.leaves(tree))):
        if isinstance(value, views.View | np.ndarray):
            found.tensors[name] = checked(value, name, layout)
        elif nested.is_json(value):
            found.metadata[name] = json.loads(json.dumps(value))
        elif isinstance(value, rebuild.Other):
            found.leave_out(f"{name!r} is {value.what}", value.is_tensor)
        else:
            found.leave_out(f"{name!r} is {value if isinstance(value, float) else 'bytes'}", False)
    for path, versions in _module_versions(tree, ()):
        if isinstance(versions, dict) and nested.is_json(versions):
            for module, version in json.loads(json.dumps(versions)).items():
                found.module_versions[".".join((*path, module) if module else path)] = version
        else:
            found.leave_out(f"{'.'.join((*path, '_metadata'))!r} is not JSON", False)

    stored = {storage.key for storage in map(views.storage_of, layout.pickle.references) if storage and storage.length}
    named = {tensor.key for tensor in found.tensors.values() if isinstance(tensor, views.View)}
    if stored - named and not found.tensors_left_out:
        found.leave_out("tensors that are attributes, keys or members of a set", True)
    if layout.has_sequel:
        found.leave_out("another checkpoint that follows in the same file", True)
    return found


def _module_versions(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The `_metadata` of each state dict, after the keys that lead to it."""
    if isinstance(value, rebuild.StateDict) and value.module_versions is not None:
        yield path, value.module_versions
    if isinstance(value, dict | list | tuple):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(child, dict | list | tuple):
                yield from _module_versions(child, (*path, str(key)))
