"""The numcodecs codec, for Zarr 2 and others. It uses an array's shape and dtype, and gives back its bytes."""

from typing import Any

import numpy as np

try:
    from numcodecs.abc import Codec
    from numcodecs.compat import ensure_contiguous_ndarray, ensure_ndarray
    from numcodecs.registry import register_codec
except ImportError as error:
    raise ImportError("the numcodecs codec needs numcodecs: pip install numcodecs") from error

from tensorzip import arrays
from tensorzip.codecs.bounded import bounds
from tensorzip.common import arguments, dtypes, float_modes
from tensorzip.tensor import compression, frame
from tensorzip.tensor import layout as layouts
from tensorzip.tensor.encoding import Encoder, Options, Purpose

__all__ = ["Tensorzip"]


class Tensorzip(Codec):  # type: ignore[misc]
    """The arguments are those of `compress`. A Fortran-ordered array's axes count in reverse, as they lie in memory."""

    codec_id = "tensorzip"
    abs_error: float | None = None
    pointwise_error: float | None = None

    def __init__(
        self,
        quality: int = 1,
        layout: str | None = None,
        *,
        abs_error: float | None = None,
        pointwise_error: float | None = None,
    ) -> None:
        self.quality, self.layout = arguments.integer("quality", quality, 0, 2), layouts.check_name(layout)
        if chosen := bounds.chosen(abs_error=abs_error, pointwise_error=pointwise_error):
            setattr(self, *chosen)  # The instance's attributes are its configuration.

    @float_modes.standard
    def encode(self, buf: Any) -> bytes:
        array = ensure_ndarray(buf)
        in_memory_order = array.T if array.flags.f_contiguous and not array.flags.c_contiguous else array
        fits = self.layout is not None and len(self.layout) == array.ndim  # A filter before us may have flattened it.
        error = self.abs_error or self.pointwise_error
        bound = bounds.Bound(error, self.pointwise_error is not None, is_rewritten=True) if error else None
        values, _ = arrays.to_numpy(in_memory_order)
        options = Options(self.quality, layout=self.layout if fits else None, bound=bound, purpose=Purpose.NESTING)
        return Encoder(values, options).to_bytes(values)

    def decode(self, buf: Any, out: Any = None) -> Any:
        """A flat uint8 array; or `out`, which may be any contiguous buffer of the right size."""
        data = ensure_contiguous_ndarray(buf).view(np.uint8)
        if out is None:
            return dtypes.as_bytes(compression.decompress(data))
        header, room = frame.read_header(data.data), ensure_contiguous_ndarray(out).view(np.uint8)
        if room.nbytes != header.nbytes:
            raise ValueError(f"out has {room.nbytes:,} bytes, but the data has {header.nbytes:,}")
        compression.decompress(data, out=np.ndarray(header.shape, header.dtype, room))
        return out


register_codec(Tensorzip)  # A copy that was not installed has no entry point.
