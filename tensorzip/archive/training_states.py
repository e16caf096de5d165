"""Saving and loading a training state: any tree of tensors and plain values."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from tensorzip.archive import loading, saving
from tensorzip.archive.deltas import in_memory
from tensorzip.archive.format.options import FOR_WRITING, parse_keywords
from tensorzip.archive.reading.open_archive import OpenArchive
from tensorzip.archive.reading.state_inputs import StateOpener
from tensorzip.archive.states import state_tree
from tensorzip.archive.writing import contents
from tensorzip.archive.writing.contents import Contents
from tensorzip.archive.writing.metadata import check_module_versions
from tensorzip.common import float_modes
from tensorzip.io.streams import File


@float_modes.standard
def save_state(file: File, state: Any, **options: Any) -> None:
    """Write a tree of dicts, lists, tuples, tensors and plain values as a .tzip archive, with no pickle.

    Any other value is a TypeError that names its path, and the file is left as it was.

    Args:
        options: As for `save`. `base` may also be an earlier state. A single error bound leaves an optimizer's
            tensors exact, while a mapping rounds whichever it names.
    """
    given = contents_of(state, options.pop("metadata", None))
    file, parsed, base = parse_keywords("save_state()", file, _with_flat_base(options), FOR_WRITING)
    saving.write(file, given, parsed, base)


def contents_of(state: Any, metadata: Any) -> Contents:
    """Only its tensors share anything with the state. The module versions are for `load`, if it is one module's."""
    tensors, tree = state_tree.flatten(state)
    return Contents(tensors, metadata, check_module_versions(contents.module_versions(state)), tree)


@float_modes.standard
def load_state(file: File, **options: Any) -> Any:
    """What `save_state` or `torch.save` was given. From any other file, what `load` returns.

    No pickle's code is run, so a value in a torch file that a state cannot hold is an error that names its path.

    Args:
        options: As for `load`. Without a `framework`, each tensor is of the kind that was saved. `device`
            moves only the torch tensors that were not saved from the CPU, so an RNG's state stays where it must be.
    """
    with open_state("load_state()", file, _with_flat_base(options)) as archive:
        return read_state(archive, options.get("framework"), options.get("device") is not None)


def open_state(caller: str, file: File, options: Mapping[str, Any]) -> AbstractContextManager[OpenArchive]:
    return loading.open_to_load(caller, file, options, StateOpener)


def read_state(archive: OpenArchive, framework: str | None = None, has_device: bool = False) -> Any:
    if archive.state_tree is None:
        return archive.read_all()
    tensors = archive.read_all(set(archive) - state_tree.from_devices(archive.state_tree) if has_device else ())
    state = state_tree.unflatten(archive.state_tree, tensors, framework)
    in_memory.note_origin(tensors.values(), archive.source_files)
    return state


def _with_flat_base(options: dict[str, Any]) -> dict[str, Any]:
    base = options.get("base")
    try:
        return options | {"base": state_tree.flatten(base)[0]} if isinstance(base, dict | list | tuple) else options
    except TypeError as error:
        raise TypeError(f"in the base, {error}") from error
