"""Whether a delta saves room overall, judged from a sample so that no checkpoint is written twice."""

import bisect
import itertools
import json
import math
from collections.abc import Mapping

from tensorzip.archive.format.options import Options
from tensorzip.archive.writing.contents import Contents
from tensorzip.codecs.protocol import Chunk
from tensorzip.common import dtypes, grid, lazy
from tensorzip.common.lazy import Source
from tensorzip.tensor.encoding import Encoder

_SAMPLES, _SAMPLE_BYTES = 64, 32 << 10
_STRIDE = (math.sqrt(5) - 1) / 2  # Even spacing could fall in step with a model's layers.
_FRAME_BYTES = 100  # About what a tensor's header, label and entry take.
_MARGIN = 0.75  # For the sample's error, and for the time in which an old base lies beside a new one.


def largest_share(keep: int | None) -> float:
    """Of a whole checkpoint's size. A base and `keep` deltas must take less room than `keep` whole checkpoints."""
    return _MARGIN * (1 - 1 / keep if keep else 1)


def share_as_delta(copy: Contents, base: Mapping[str, Source], options: Options) -> float:
    tensors, spared = dict(copy.tensors), copy.spared or ()
    names = list({id(tensor): name for name, tensor in tensors.items() if lazy.nbytes(tensor)}.values())
    if not names:
        return 1.0
    ends = list(itertools.accumulate(lazy.nbytes(tensors[name]) for name in names))
    whole = delta = float(len(json.dumps(copy.state)) + _FRAME_BYTES * len(tensors))
    for number in range(_SAMPLES):
        position = int((number + 0.5) * _STRIDE % 1 * ends[-1])
        name = names[at := bisect.bisect_right(ends, position)]
        new, old = tensors[name], base.get(name)
        piece = grid.fit(new.shape, max(1, _SAMPLE_BYTES // new.dtype.itemsize))
        count = math.prod(-(-size // step) for size, step in zip(new.shape, piece, strict=True))
        box = grid.box(new.shape, piece, count - 1 - (ends[at] - 1 - position) * count // lazy.nbytes(new)) or ...
        values = new[box]
        encoder = Encoder(values, options.for_tensor(name, values, name in spared)._replace(chunks=values.shape))
        alone = against = encoder.encode(values)
        if old is not None and tuple(old.shape) == new.shape and dtypes.same(old.dtype, new.dtype):
            against = encoder.encode(values, old[box])
        weight = ends[-1] / _SAMPLES / values.nbytes
        whole, delta = whole + weight * _size(alone), delta + weight * _size(against)
    return delta / whole


def _size(chunk: Chunk) -> int:
    """With an overhead, or values that take next to no room either way would seem to gain much."""
    return len(chunk.encoded_data) + len(chunk.ancillary_data) + _FRAME_BYTES
