"""What a save stores. Some mappings hold more than their items: state dicts, datasets, groups and open archives."""

from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorzip.archive.reading import inputs
from tensorzip.archive.reading.open_archive import OpenArchive
from tensorzip.archive.writing.metadata import check_metadata
from tensorzip.arrays import kinds, labels
from tensorzip.common.lazy import LazyMapping
from tensorzip.errors import warn
from tensorzip.io.text import some

_KEY = "xarray"


class Contents(NamedTuple):
    tensors: Mapping[str, Any] | Iterable[tuple[str, Any]]
    metadata: Any = None
    module_versions: Any = None
    state: dict[str, Any] | None = None  # The tree that refers to the tensors.
    spared: Container[str] | None = None  # What a single bound leaves exact, if these alone cannot show it.


def of(tensors: Any, metadata: Any) -> Contents:
    """From the arguments of `save`, with all that the tensors' container holds. A warning names what has no place."""
    is_iterable = isinstance(tensors, Iterable) and not isinstance(tensors, str | bytes)
    if not is_iterable or hasattr(tensors, "shape"):
        raise TypeError(f"tensors must be a mapping or (name, tensor) pairs, not {type(tensors).__name__}")
    if isinstance(tensors, OpenArchive):
        metadata = tensors.metadata if metadata is None else metadata
        return Contents(tensors, metadata, tensors.module_versions, tensors.state_tree)
    if kinds.is_instance(tensors, "xarray", "DataTree") and not tensors.children:
        tensors = tensors.to_dataset()
    if kinds.is_instance(tensors, "xarray", "Dataset"):
        return _of_dataset(tensors, check_metadata({} if metadata is None else metadata))
    given = metadata if isinstance(metadata, Mapping) else {}
    if lost := [name for name in labels.attributes_of(tensors) if name not in given]:
        warn(f"the group's attributes are left out: {some(lost)}; pass them as metadata=")
    return Contents(inputs.as_mapping(tensors), metadata, module_versions(tensors))


def module_versions(state_dict: Any) -> Any:
    """Without these, torch takes each module for its oldest version."""
    return getattr(state_dict, "_metadata", None)


def _of_dataset(dataset: Any, metadata: dict[str, Any]) -> Contents:
    lost: list[str] = []

    def attributes(owner: Any, prefix: str) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        for key, value in owner.attrs.items():
            try:
                kept |= check_metadata({key: value})
            except TypeError:
                lost.append(f"{prefix}attrs[{key!r}]")
        return kept

    values = {name: dataset.variables[name] for name in dataset.data_vars}
    for name in dataset.coords:
        if isinstance(name, str) and (array := _of_fixed_size(dataset.variables[name].values)) is not None:
            values[name] = array
        else:
            lost.append(f"coords[{name!r}]")
    described: dict[str, Any] = {"attrs": attributes(dataset, ""), "coords": {}, "data_vars": {}}
    for name in values:
        variable, group = dataset.variables[name], "coords" if name in dataset.coords else "data_vars"
        dims = list(map(str, variable.dims))
        described[group][str(name)] = {"dims": dims, "attrs": attributes(variable, f"{name}.")}
    if _KEY in metadata:
        lost.append(f"its attributes and names of dimensions, as the metadata has a key {_KEY!r} already")
    if lost:
        warn(f"left out of the dataset, as an archive cannot hold them: {'; '.join(lost)}")
    return Contents(LazyMapping(values, lambda name: _unlabelled(values[name], name)), {_KEY: described} | metadata)


def _unlabelled(variable: Any, name: Any) -> Any:
    if not kinds.is_out_of_core(variable):
        return np.asarray(variable)
    from tensorzip.arrays.out_of_core import OutOfCoreArray

    return OutOfCoreArray(variable, f"tensor {name!r}")


def _of_fixed_size(array: Any) -> Any:
    """xarray keeps text as Python's strings."""
    if not array.dtype.hasobject:
        return array
    items = array.ravel().tolist()
    is_text = all(isinstance(item, str) and not item.endswith("\0") for item in items)
    return np.array(items, str).reshape(array.shape) if is_text else None
