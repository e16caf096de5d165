"""Any file's tensors as the caller's kind of array. What lies compressed is decoded on the GPU that it is for."""

from collections.abc import Mapping
from typing import Any

from tensorzip import arrays
from tensorzip.archive.format.packed import PackedReader
from tensorzip.common import dtypes, float_modes
from tensorzip.common.lazy import Source
from tensorzip.io.ranges import FileTensor
from tensorzip.tensor import assembly
from tensorzip.tensor.chunked import FrameTensor
from tensorzip.tensor.frame import Frame


@float_modes.standard
def read(sources: Mapping[str, Source], kind: arrays.Kind, backend: str, threads: int | None) -> dict[str, Any]:
    frames = {name: frame for name, source in sources.items() if kind.place and (frame := frame_behind(source))}
    decoded = dict(zip(frames, assembly.decode_all(list(frames.values()), kind, backend, threads), strict=True))
    return {
        name: decoded[name] if name in decoded else kind.restore(source[...].view(dtypes.resolve(source.dtype)))
        for name, source in sources.items()
    }


def frame_behind(source: Source) -> Frame | None:
    """A tensor in a packed file has a frame to itself, as a rule."""
    if isinstance(source, FrameTensor):
        return source.frame
    reader, offset = source.origin() if isinstance(source, FileTensor) else (None, 0)
    frame = reader.frame_at(offset) if isinstance(reader, PackedReader) else None
    return (
        frame
        if frame and (frame.header.dtype, frame.header.shape) == (dtypes.resolve(source.dtype), source.shape)
        else None
    )
