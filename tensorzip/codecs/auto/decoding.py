"""Reading a tree of transforms."""

from collections.abc import Callable, Iterator

from tensorzip.codecs import exponents, planes, stored, zstd
from tensorzip.codecs.auto import (
    exceptions,
    fields,
    fixed_point,
    scaled,
    screen,
    slices,
    spatial,
    taps,
    values,
    wavefront,
)
from tensorzip.codecs.auto.tree import Fill, Step
from tensorzip.common.dtypes import Array
from tensorzip.common.wire import Bytes, cut_short, read_varint
from tensorzip.errors import CorruptDataError, LimitError

MAX_NODES = 512
MAX_DEPTH, MAX_CHUNK_BYTES = 32, 16 << 20  # Each level may hold an array as large as the chunk.
Inverse = Callable[[Bytes, Array, Fill], None]


def _leaf(decode: Callable[[Bytes, Array], None]) -> Inverse:
    return lambda parameters, out, fill: decode(parameters, out)


# For each step, its inverse, and how many children it has.
_STEPS: dict[int, tuple[Inverse, int]] = {
    Step.STORED: (_leaf(stored.decode), 0),
    Step.ZSTD: (_leaf(zstd.decode), 0),
    Step.PLANES: (_leaf(planes.decode), 0),
    Step.EXPONENTS: (_leaf(exponents.decode), 0),
    Step.BLOCKS: (spatial.decode_blocks, 0),
    Step.LINEAR: (spatial.decode_linear, 0),
    Step.WAVEFRONT: (wavefront.decode, 0),
    Step.RANGE: (values.decode_narrow, 1),
    Step.DICTIONARY: (values.decode_dictionary, 2),
    Step.SPARSE: (values.decode_sparse, 2),
    Step.BITS: (values.decode_bits, 1),
    Step.ORDER: (values.decode_order, 1),
    Step.FOLD: (values.decode_zigzag, 1),
    Step.DIFFERENCE: (spatial.decode_difference, 1),
    Step.BINS: (values.decode_bins, 1),
    Step.CHANNELS: (spatial.decode_channels, 1),
    Step.COLOUR: (spatial.decode_colour, 1),
    Step.MEDIAN: (spatial.decode_median, 1),
    Step.DECIMAL: (scaled.decode_decimal, 2),
    Step.SCREEN: (screen.decode, 0),
    Step.FIELDS: (fields.decode, 0),  # Its parameters say.
    Step.TAPS: (taps.decode, 1),
    Step.SLICES: (slices.decode, 2),
    Step.SCALED: (scaled.decode, 2),
    Step.EXCEPTIONS: (exceptions.decode, 4),
    Step.FIXED: (fixed_point.decode, 1),
}


def _children(step: int, parameters: Bytes) -> int:
    return fields.count(parameters) if step == Step.FIELDS else _STEPS[step][1]


def _read_nodes(data: Bytes) -> list[tuple[int, Bytes]]:
    """Each node's step and parameters, parents first."""
    nodes: list[tuple[int, Bytes]] = []
    offset, depths = 0, [1]  # Of the nodes that are still to come.
    most = MAX_NODES
    while depths:
        try:
            step = data[offset]
            size, start = read_varint(data, offset + 1)
        except IndexError:
            raise cut_short("a chunk", data) from None
        if step not in _STEPS:
            raise CorruptDataError(f"the data uses transform number {step}, which needs a newer tensorzip")
        if (depth := depths.pop()) == 2 and nodes[0][0] == Step.FIELDS:
            most = len(nodes) + MAX_NODES  # Fields share the chunk's bytes out, so each may have a whole tree.
        if depth > MAX_DEPTH or len(nodes) == most:
            raise LimitError(f"a chunk has over {MAX_NODES} transforms, or nests them over {MAX_DEPTH} deep")
        offset = start + size
        nodes.append((step, data[start:offset]))
        depths += [depth + 1] * _children(*nodes[-1])
    if offset != len(data):
        raise CorruptDataError("a chunk's transforms do not end where the chunk does")
    return nodes


class _Decoder:
    def __init__(self, nodes: list[tuple[int, Bytes]]) -> None:
        self._nodes = iter(nodes)

    def fill(self, out: Array) -> None:
        step, parameters = next(self._nodes)
        _STEPS[step][0](parameters, out, self.fill)


def decode(data: Bytes, out: Array) -> None:
    """Fill a flat array of unsigned words."""
    nodes = _read_nodes(data)
    if len(nodes) > 1 and out.nbytes > MAX_CHUNK_BYTES:
        raise LimitError(f"a chunk of transforms holds {out.nbytes:,} bytes, over the limit of {MAX_CHUNK_BYTES:,}")
    _Decoder(nodes).fill(out)


def describe(data: Bytes) -> str:
    """Such as "dictionary(planes, median > blocks)"."""
    return _describe(iter(_read_nodes(data)))


def _describe(nodes: Iterator[tuple[int, Bytes]]) -> str:
    step, parameters = next(nodes)
    name, children = Step(step).name.lower(), [_describe(nodes) for _ in range(_children(step, parameters))]
    return f"{name}({', '.join(children)})" if len(children) > 1 else " > ".join([name, *children])
