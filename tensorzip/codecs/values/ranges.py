"""Wide words as narrow numbers, by frame of reference (Goldstein, Ramakrishnan and Shaft, 1998) with a scale."""

from tensorzip.codecs.tree import Encode, Fill, Node, Step, read_numbers, require
from tensorzip.common import memory, wire
from tensorzip.common.dtypes import UNSIGNED, Array, as_int64, width_for, wrapped
from tensorzip.common.wire import Bytes
from tensorzip.kernels.decorators import WORDS, kernel
from tensorzip.kernels.language import Pointer


def encode(words: Array, lowest: int, step: int, largest: int, encode_child: Encode) -> Node:
    """Words as lowest + step * n, with n up to `largest` in the narrowest type."""
    parameters, numbers = reduced(words, lowest, step, largest)
    return Node(RANGE, parameters, encode_child(numbers))


def reduced(words: Array, lowest: int, step: int, largest: int) -> tuple[bytes, Array]:
    lowest, width = wrapped(lowest, words), width_for(largest)
    numbers = memory.array(words.shape, UNSIGNED[width])
    numbers[...] = (words - lowest) // step if step > 1 else words
    if lowest and step == 1:
        numbers -= wrapped(lowest, numbers)
    return wire.varints(width, lowest, step), numbers


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    width, lowest, step = read_numbers(parameters, 3)
    require(width in UNSIGNED and width <= out.itemsize)
    if width < out.itemsize:
        fill(numbers := memory.array(out.shape, UNSIGNED[width]))
        scale_and_shift(numbers, as_int64(step), as_int64(lowest), out)
        return
    fill(out)
    if step != 1 or lowest:
        _scale_in_place(out, as_int64(step), as_int64(lowest))


RANGE = Step(18, "range", decode, children=1)


@kernel(words=WORDS)
def _scale_in_place(words: Pointer, step: int, lowest: int) -> None:
    scale_and_shift(words, step, lowest, words)


@kernel(numbers="u8 u8 u8 u16 u16 u32", out="u16 u32 u64 u32 u64 u64")
def scale_and_shift(numbers: Pointer, step: int, lowest: int, out: Pointer) -> None:
    if step == 1:
        for i in range(len(numbers)):
            out[i] = numbers[i] + lowest
    else:
        for i in range(len(numbers)):
            out[i] = numbers[i] * step + lowest
