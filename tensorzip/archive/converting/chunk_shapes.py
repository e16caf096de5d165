"""The chunks that tensors are cut into when `convert` writes them to an archive."""

from collections.abc import Mapping, Sequence

import numpy as np

from tensorzip.archive.format.options import Options
from tensorzip.codecs import registry
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Region
from tensorzip.common.lazy import LazyTensor, Source
from tensorzip.pictures.reading.image_folder import LazyImage
from tensorzip.tensor import layout
from tensorzip.tensor.chunked import FrameTensor
from tensorzip.tensor.encoding import CHUNK_BYTES, Encoder, Purpose
from tensorzip.tensor.frame import Frame


def as_stored(tensors: Mapping[str, Source]) -> dict[str, Sequence[int]]:
    """Those that the tensors are cut into, which may have been chosen for the way that they are read."""
    frames = {name: tensor.frame for name, tensor in tensors.items() if isinstance(tensor, FrameTensor)}
    return {
        name: frame.header.chunk_shape
        for name, frame in frames.items()
        if frame.header.chunk_count > 1  # One large chunk is cut up, unless it is rounded and so must be copied.
        or (frame.header.nbytes > CHUNK_BYTES and _starts_rounded(frame))
    }


def of_batches(tensors: Mapping[str, Source], options: Options) -> dict[str, Sequence[int]]:
    """Those that `save` gives a batch of images in memory. A writer does not sample one that is still in its file."""
    found: dict[str, Sequence[int]] = {}
    for name, tensor in tensors.items():
        # An image's shape is not known until it is decoded.
        if not isinstance(tensor, np.ndarray | LazyImage) and layout.is_batch(tensor.dtype, tuple(tensor.shape)):
            for_saving = options.for_tensor(name, tensor, False)._replace(purpose=Purpose.SAVING)
            found[name] = Encoder(_Sampled(tensor), for_saving).header.chunk_shape
    return found


def _starts_rounded(frame: Frame) -> bool:
    codec = registry.for_chunk(chunk := frame.read_chunk(0))
    return codec.is_lossy and codec.describe(chunk).bound is not None


class _Sampled(LazyTensor):
    """A tensor in a file, which takes slices with a step as another library's array does."""

    is_foreign = True

    def __init__(self, tensor: LazyTensor) -> None:
        self._tensor, self.dtype, self.shape = tensor, tensor.dtype, tuple(tensor.shape)

    def __getitem__(self, region: Region) -> Array:
        cuts = () if region is ... else region
        for axis, cut in enumerate(cuts):
            if cut.step not in (None, 1):
                rows = (slice(row, row + 1) for row in range(self.shape[axis])[cut])
                return np.concatenate([self[(*cuts[:axis], row, *cuts[axis + 1 :])] for row in rows], axis)
        return self._tensor[region]
