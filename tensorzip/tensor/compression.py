"""Compressing one tensor."""

import sys
from collections.abc import Sequence
from typing import Any

from tensorzip import arrays
from tensorzip.backend import threads as pool
from tensorzip.codecs import Compressor
from tensorzip.common import float_modes, memory
from tensorzip.tensor import assembly
from tensorzip.tensor.encoding import Encoder, Options, Purpose
from tensorzip.tensor.frame import MemoryFrame


@float_modes.standard
def compress(
    tensor: Any,
    quality: int = 1,
    apply_sub_filter: bool = False,
    *,
    axis: int = -1,
    codec: str | Compressor = "auto",
    layout: str | None = None,
    backend: str = "auto",
    threads: int | None = None,
    chunks: Sequence[int] | None = None,
    abs_error: float | None = None,
    rel_error: float | None = None,
    pointwise_error: float | None = None,
) -> bytes:
    """Compress an array: bit for bit, unless an error bound is given.

    Args:
        tensor: A NumPy array of any fixed-size dtype, a torch tensor or a Pillow image. It is not changed.
        quality: 0 is fastest, 1 balanced and 2 smallest. All three are lossless.
        apply_sub_filter: Put the PNG Sub filter, along `axis`, in front of the codec.
        codec: "auto" picks for each chunk. Otherwise a codec's name, such as "zlib", or a `Compressor`.
        layout: "HW", "HWC" or "CHW", with "N" in front for a batch of images. It shapes the chunks, and by default
            it is told from the shape.
        backend: "auto", "cpu" or "cuda".
        threads: By default, one for each core. The result does not depend on it.
        chunks: The shape of the parts that are decoded alone, with -1 for a whole axis. By default, about 1 MiB.
        abs_error: Let each float come back up to this far from its value. NaN, infinities and integers stay exact.
        rel_error: The same, as a share of the range of the tensor's finite values, markers such as -9999 aside.
        pointwise_error: The same, as a share of each value's own magnitude.

    >>> decompress(compress(np.arange(5)))
    array([0, 1, 2, 3, 4])
    """
    array, kind = arrays.to_numpy(tensor)
    errors = abs_error, rel_error, pointwise_error
    given = quality, apply_sub_filter, axis, codec, layout, backend, threads, chunks, *errors
    return Encoder(array, Options.checked(array, given, Purpose.SIZE), kind.attributes).to_bytes(array)


@float_modes.standard
def decompress(
    data: Any,
    *,
    out: Any = None,
    framework: str = "numpy",
    max_bytes: int | None = None,
    backend: str = "auto",
    threads: int | None = None,
) -> Any:
    """Give back the tensor that `compress` was given.

    Args:
        data: The compressed bytes, in any buffer.
        out: An array of the same shape and dtype, on the host or a GPU, to fill and return. After an error it may be
            part full.
        framework: "numpy", "torch" or "pillow": the kind of result, when there is no `out`.
        max_bytes: The largest result to allow. By default, the size of this machine's memory.

    Raises:
        CorruptDataError: The data is damaged, cut short or followed by other bytes.
        LimitError: The data claims more than `max_bytes`. Nothing has been allocated.
    """
    threads = pool.check(threads)
    view, callers_error = arrays.byte_view(data), sys.exception()
    try:
        frame = MemoryFrame(view, max_bytes)
        kind = arrays.kind_for(framework, frame.header.attributes)
        return assembly.decode(frame, kind, out, backend, threads)
    except Exception as error:
        memory.let_go(view, error, callers_error)
        raise
