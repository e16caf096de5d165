"""Reading a checkpoint's tensors, lazily where they lie in the file as they are."""

from collections import defaultdict
from typing import BinaryIO

import numpy as np

from tensorzip.common import memory
from tensorzip.common.lazy import Source
from tensorzip.errors import TensorzipError, warn
from tensorzip.formats.containers import zips
from tensorzip.formats.model import Checkpoint, summary
from tensorzip.formats.torch import contents, layouts
from tensorzip.formats.torch.layouts import Layout
from tensorzip.formats.torch.views import View


def layout_of(file: BinaryIO, max_bytes: int | None) -> Layout | None:
    """None if the file is no torch checkpoint."""
    file.seek(0)
    if layouts.matches_legacy(head := file.read(32)):
        return layouts.of_legacy(file, max_bytes)
    if zips.matches(head) and layouts.is_in(archive := zips.Zip(file)):
        return _zip_layout(archive, max_bytes)
    return None


def read_zip(archive: zips.Zip, max_bytes: int | None) -> Checkpoint:
    return _read(_zip_layout(archive, max_bytes), max_bytes)


def _zip_layout(archive: zips.Zip, max_bytes: int | None) -> Layout:
    if any(member.filename.endswith("/constants.pkl") for member in archive.members):
        raise TensorzipError("this is a TorchScript program, which tensorzip never loads; save its state_dict()")
    if archive.is_appended:
        raise TensorzipError(
            "this is several torch files end to end, such as a .distcp shard; make one file of a distributed "
            "checkpoint with: python -m torch.distributed.checkpoint.format_utils dcp_to_torch FOLDER model.pt"
        )
    return layouts.of_zip(archive, max_bytes)


def read_legacy(file: BinaryIO, max_bytes: int | None) -> Checkpoint:
    return _read(layouts.of_legacy(file, max_bytes), max_bytes)


def _read(layout: Layout, max_bytes: int | None) -> Checkpoint:
    found = contents.of(layout, max_bytes)
    tensors, as_stored = sources(layout, found, max_bytes)
    if found.left_out:
        warn(f"left out of the checkpoint: {summary(found.left_out)}")
    return Checkpoint(
        "torch",
        tensors,
        found.metadata,
        module_versions=found.module_versions or None,
        left_out=found.tensors_left_out,
        as_stored=as_stored,
    )


def sources(
    layout: Layout, found: contents.Contents, max_bytes: int | None
) -> tuple[dict[str, Source], dict[str, Source]]:
    """The tensors, and the runs of bytes that are not among them."""
    if max_bytes is not None:  # Otherwise what is lazy may be larger than memory.
        memory.check_claim(sum(storage.size for storage in layout.storages.values()), max_bytes)
        memory.check_claim(sum(tensor.nbytes for tensor in found.tensors.values()), max_bytes)
    lazy: dict[str, Source] = {
        name: zips.Checked(storage, view.start, view.dtype, view.shape)
        for name, view in found.runs()
        if isinstance(storage := layout.storages[view.key], zips.Stored) and not layout.is_big_endian
    }
    tensors: dict[str, Source] = {}
    to_gather: defaultdict[str, dict[str, View]] = defaultdict(dict)
    for name, tensor in found.tensors.items():
        if not isinstance(tensor, View):
            tensors[name] = tensor
        elif not tensor.nbytes:
            tensors[name] = np.empty(tensor.shape, tensor.dtype)
        elif name in lazy:
            tensors[name] = lazy.pop(name)
        else:
            to_gather[tensor.key][name] = tensor
    # A view may be far larger than its storage, or far smaller.
    memory.check_claim(sum(view.nbytes for each in to_gather.values() for view in each.values()), max_bytes)
    memory.check_claim(sum(layout.storages[key].size for key in to_gather), max_bytes)
    for key, views in to_gather.items():
        data = layout.storages[key].read()
        tensors |= {name: view.gather(data, layout.is_big_endian) for name, view in views.items()}
    return {name: tensors[name] for name in found.tensors}, lazy
