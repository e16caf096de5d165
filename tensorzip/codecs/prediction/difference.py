"""Delta coding by PNG's Sub filter (ISO/IEC 15948).

It works on unsigned words, seen as lines of `line` words whose neighbours are `stride` words apart.
"""

from tensorzip.codecs.tree import Encode, Fill, Node, Step, read_numbers, require
from tensorzip.common import memory, wire
from tensorzip.common.dtypes import Array
from tensorzip.common.wire import Bytes
from tensorzip.kernels.decorators import WORDS, inline, kernel
from tensorzip.kernels.language import Constant, Pointer, copy, load, running_sum, splat, store

_LANES = 16


def encode(words: Array, stride: int, encode_child: Encode) -> Node:
    """Each word less the one `stride` before it in C order."""
    differences = memory.array(words.shape, words.dtype)
    forward(words, differences, words.size, stride)
    return Node(DIFFERENCE, wire.varints(stride), encode_child(differences))


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    [stride] = read_numbers(parameters, 1)
    require(0 < stride <= out.size)
    fill(out)
    inverse(out, out, out.size, stride)


DIFFERENCE = Step(24, "difference", decode, children=1)


@kernel(words=WORDS, out=WORDS)
def forward(words: Pointer, out: Pointer, line: int, stride: int) -> None:
    # One flat loop vectorises however short the lines are; their first entries are mended afterwards.
    for i in range(stride, len(words)):
        out[i] = words[i] - words[i - stride]
    for start in range(0, len(words), line):
        copy(words + start, out + start, stride)


@kernel(words=WORDS, out=WORDS)
def inverse(words: Pointer, out: Pointer, line: int, stride: int) -> None:
    """`out` may be `words` itself."""
    for start in range(0, len(words), line):
        source, target = words[start : start + line], out + start
        if line < _LANES or stride > 4:
            done = _add_rows(source, target, stride)
        elif stride == 1:
            done = _add_within_vectors(source, target, 1)
        elif stride == 2:
            done = _add_within_vectors(source, target, 2)
        elif stride == 3:
            done = _add_within_vectors(source, target, 3)
        else:
            done = _add_within_vectors(source, target, 4)
        for i in range(done, line):
            target[i] = source[i] + target[i - stride]


@inline
def _add_rows(source: Pointer, target: Pointer, stride: int) -> int:
    copy(source, target, stride)
    done = stride
    while stride >= _LANES and done + _LANES <= len(source):
        store(target + done, load(source + done, _LANES) + load(target + (done - stride), _LANES))
        done += _LANES
    return done


@inline
def _add_within_vectors(source: Pointer, target: Pointer, stride: Constant) -> int:
    sums, zeros = splat(0, source, _LANES), splat(0, source, _LANES)
    done = len(source) // _LANES * _LANES
    for i in range(0, done, _LANES):
        words = load(source + i, _LANES)
        found, own = running_sum(words, sums, stride), running_sum(words, zeros, stride)
        store(target + i, found)
        # Only the last lanes count. Where they keep their places, the next vector need not wait for a shuffle.
        sums = found if _LANES % stride else sums + own
    return done
