"""What the writers share: taking a tensor a piece at a time, so that it may be larger than memory."""

import re
from collections.abc import Iterator

from tensorzip.common import dtypes, grid, lazy
from tensorzip.common.dtypes import Array
from tensorzip.common.lazy import Source

_PIECE_BYTES = 32 << 20


def pieces(source: Source) -> Iterator[Array]:
    """Contiguous arrays whose bytes, one after another, are the tensor's in C order."""
    if not lazy.nbytes(source):
        return
    shape = tuple(source.shape)
    piece = grid.fit(shape, max(1, _PIECE_BYTES // source.dtype.itemsize))
    # Only a box with nothing but ones before its last cut axis is a run of the whole.
    cut = max((axis for axis in range(len(shape)) if piece[axis] < shape[axis]), default=0)
    for region in grid.regions(shape, (1,) * cut + piece[cut:]):
        yield dtypes.contiguous(source[region])


def is_unicode(name: str) -> bool:
    """Whether UTF-8 can spell a name; one made from an undecodable file name holds surrogates."""
    return not re.search(r"[\ud800-\udfff]", name)
