"""A leaf for pictures: 8- or 16-bit planes, by adaptive prediction and contexts, 32 rows at a time.

Only quality 2 writes it, so its kernels are imported on first use.
"""

import numpy as np

from tensorzip.codecs.tree import Fill, Node, Step, read_header, require
from tensorzip.common import dtypes, memory, wire
from tensorzip.common.dtypes import UNSIGNED, Array
from tensorzip.common.wire import Bytes

# Smaller planes would be mostly margin, which a forged chunk could use to claim far more memory than its size.
MIN_SIDE = 8
_RATE = 80  # At which the weights adapt.
_SURE_OF_ADAPTING = 2.0  # Bits a sample. Flatter pictures may repeat so exactly that fixed weights do better.
_TRIAL_ROWS = 32
_INT16, _INT32, _FLOAT32 = np.dtype(np.int16), np.dtype(np.int32), np.dtype(np.float32)


def _room(channels: int, height: int, width: int) -> tuple[int, Array, Array]:
    """The steps of a plane, the sheets, and the schedule."""
    from tensorzip.codecs.images import wavefront_layout, wavefront_model

    steps, sheet, schedule = wavefront_layout.sizes(height, width)
    return steps, memory.array((wavefront_model.sheet_count(channels), sheet), _INT16), np.empty(schedule, _INT16)


def encode(images: Array) -> Node:
    """Planes of shape (images, channels, height, width)."""
    best, height = _encode(images, _RATE), images.shape[2]
    if images.itemsize == 1 and 8 * best.size > _SURE_OF_ADAPTING * images.size:
        return best
    top = max(height - _TRIAL_ROWS, 0) // 2
    strip = np.ascontiguousarray(images[len(images) // 2, None, :, top : top + _TRIAL_ROWS])
    return min(best, _encode(images, 0)) if _encode(strip, 0) < _encode(strip, _RATE) else best


def _encode(images: Array, rate: int) -> Node:
    from tensorzip.codecs.images import wavefront_encoder, wavefront_layout

    count, channels, height, width = images.shape
    bits = 8 if images.itemsize == 1 else max(int(images.max()).bit_length(), 1)
    steps, sheets, schedule = _room(channels, height, width)
    floats = memory.array((wavefront_encoder.SAMPLE_FLOATS,), _FLOAT32)
    symbols = memory.array((count * channels, steps, 2, wavefront_layout.ROWS), UNSIGNED[2])
    out, raw = memory.buffer(wavefront_encoder.max_size(count * channels, height * width)), dtypes.as_bytes(images)
    size = wavefront_encoder.encode(
        raw, channels, height, width, images.itemsize, bits, rate, sheets, schedule, floats, symbols, out
    )
    return Node(WAVEFRONT, wire.varints(channels, height, width, bits, rate) + out[:size].data)


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    from tensorzip.codecs.images import wavefront_decoder, wavefront_model

    (channels, height, width, bits, rate, contexts), rest = read_header(parameters, 6)
    shape = channels, height, width
    require(channels and min(height, width) >= MIN_SIDE and out.size % (channels * height * width) == 0)
    require(0 < bits <= 8 * out.itemsize <= 16)
    require(rate <= wavefront_model.MAX_RATE and 0 < contexts <= wavefront_model.MAX_CONTEXTS)
    _, sheets, schedule = _room(*shape)
    source, table = np.frombuffer(rest, np.uint8), memory.array((contexts << wavefront_model.PRECISION,), _INT32)
    is_sound = wavefront_decoder.decode(
        source, *shape, out.itemsize, bits, rate, sheets, schedule, table, dtypes.as_bytes(out)
    )
    require(is_sound)


WAVEFRONT = Step(30, "wavefront", decode)
