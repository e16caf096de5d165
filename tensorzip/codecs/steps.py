"""The table of steps, and a tree of them as bytes."""

from collections.abc import Iterator

from tensorzip.codecs import general
from tensorzip.codecs.entropy import bins, blocks
from tensorzip.codecs.images import channels, screen, wavefront
from tensorzip.codecs.prediction import difference, median, slices, taps
from tensorzip.codecs.retired import linear
from tensorzip.codecs.tree import MalformedError, Node, Step
from tensorzip.codecs.values import dictionary, exceptions, fields, fixed_point, ranges, scaled, sparse, zigzag
from tensorzip.codecs.weights import exponents, planes
from tensorzip.common.dtypes import Array
from tensorzip.common.wire import Bytes, cut_short, read_varint
from tensorzip.errors import CorruptDataError, LimitError

STEPS = (
    general.STORED.step,
    general.ZSTD.step,
    planes.PLANES.step,
    exponents.EXPONENTS.step,
    blocks.BLOCKS,
    linear.LINEAR,
    ranges.RANGE,
    dictionary.DICTIONARY,
    sparse.SPARSE,
    sparse.BITS,
    zigzag.ORDER,
    zigzag.ZIGZAG,
    difference.DIFFERENCE,
    bins.BINS,
    channels.CHANNELS,
    channels.COLOUR,
    median.MEDIAN,
    scaled.DECIMAL,
    wavefront.WAVEFRONT,
    screen.SCREEN,
    fields.FIELDS,
    taps.TAPS,
    slices.SLICES,
    scaled.SCALED,
    exceptions.EXCEPTIONS,
    fixed_point.FIXED,
)
_BY_NUMBER = {step.number: step for step in STEPS}

MAX_NODES = 512
MAX_DEPTH, MAX_CHUNK_BYTES = 32, 16 << 20  # Each level may hold an array as large as the chunk.


def serialize(tree: Node, array: Array) -> bytes:
    """The bytes of the array's tree, or of a plain one if that is beyond what a decoder accepts."""
    pieces = tree.pieces()
    nodes = len(pieces) // 2
    is_too_deep = nodes > MAX_DEPTH and tree.depth > MAX_DEPTH
    is_too_large = nodes > MAX_NODES and (
        tree.step != fields.FIELDS or any(len(child.pieces()) > 2 * MAX_NODES for child in tree.children)
    )
    if is_too_deep or is_too_large or (nodes > 1 and array.nbytes > MAX_CHUNK_BYTES):
        pieces = planes.PLANES.node(array, 1).pieces()
    return b"".join(pieces)


def decode(data: Bytes, out: Array) -> None:
    """Fill a flat array of unsigned words."""
    nodes = _read_nodes(data)
    if len(nodes) > 1 and out.nbytes > MAX_CHUNK_BYTES:
        raise LimitError(f"a chunk of transforms holds {out.nbytes:,} bytes, over the limit of {MAX_CHUNK_BYTES:,}")
    _Decoder(nodes).fill(out)


def describe(data: Bytes) -> str:
    """Such as "dictionary(planes, median > blocks)"."""
    return _describe(iter(_read_nodes(data)))


class _Decoder:
    def __init__(self, nodes: list[tuple[Step, Bytes]]) -> None:
        self._nodes = iter(nodes)

    def fill(self, out: Array, may_skip_zeros: bool = False) -> bool:
        step, parameters = next(self._nodes)
        if may_skip_zeros and step is planes.PLANES.step and parameters == planes.zeros(out.itemsize):
            return False
        try:
            step.inverse(parameters, out, self.fill)
        except MalformedError:
            raise _malformed(step) from None
        return True


def _read_nodes(data: Bytes) -> list[tuple[Step, Bytes]]:
    """Each node's step and parameters, parents first."""
    nodes: list[tuple[Step, Bytes]] = []
    offset, depths = 0, [1]  # Of the nodes that are still to come.
    most = MAX_NODES
    while depths:
        try:
            step, size, start = _BY_NUMBER[data[offset]], data[offset + 1], offset + 2
            if size >= 0x80:
                size, start = read_varint(data, offset + 1)
        except IndexError:
            raise cut_short("a chunk", data) from None
        except KeyError as error:
            raise CorruptDataError(f"the data uses transform number {error}, which needs a newer tensorzip") from None
        if (depth := depths.pop()) == 2 and nodes[0][0] == fields.FIELDS:
            most = len(nodes) + MAX_NODES  # Fields share the chunk's bytes out, so each may have a whole tree.
        if depth > MAX_DEPTH or len(nodes) == most:
            raise LimitError(f"a chunk has over {MAX_NODES} transforms, or nests them over {MAX_DEPTH} deep")
        offset = start + size
        nodes.append((step, parameters := data[start:offset]))
        if step.children:
            depths += [depth + 1] * _children(step, parameters)
    if offset != len(data):
        raise CorruptDataError("a chunk's transforms do not end where the chunk does")
    return nodes


def _children(step: Step, parameters: Bytes) -> int:
    try:
        return step.children if isinstance(step.children, int) else step.children(parameters)
    except MalformedError:
        raise _malformed(step) from None


def _malformed(step: Step) -> CorruptDataError:
    return CorruptDataError(f"a chunk's {step.name} step is malformed")


def _describe(nodes: Iterator[tuple[Step, Bytes]]) -> str:
    step, parameters = next(nodes)
    children = [_describe(nodes) for _ in range(_children(step, parameters))]
    return f"{step.name}({', '.join(children)})" if len(children) > 1 else " > ".join([step.name, *children])
