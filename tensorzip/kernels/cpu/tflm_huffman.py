"""Huffman codes (Huffman, 1952) of any length, and TensorFlow Lite Micro's linked tables that decode them."""

from tensorzip.kernels.cpu import tflm_bits
from tensorzip.kernels.language import Pointer, itemsize, kernel


@kernel
def find_depths(weights: Pointer, depths: Pointer) -> None:
    """The depth of every node of a Huffman tree. The leaves come first, lightest first; the rest of both is zero."""
    leaves = (len(weights) + 1) // 2
    leaf, branch = 0, leaves
    for parent in range(leaves, len(weights)):
        for _ in range(2):
            if leaf < leaves and (branch == parent or weights[leaf] <= weights[branch]):
                child, leaf = leaf, leaf + 1
            else:
                child, branch = branch, branch + 1
            weights[parent] += weights[child]
            depths[child] = parent  # Until the pass below.
    for node in range(len(weights) - 2, -1, -1):
        depths[node] = depths[depths[node]] + 1


@kernel
def decode(stream: Pointer, entries: Pointer, root_width: int, out: Pointer) -> bool:
    """Return whether all went well. Each link consumes a bit or more, so even a cycle of them ends with the stream."""
    count_shift, bit_offset = 8 * itemsize(entries) - 5, 0
    for i in range(len(out)):
        at, width = 0, root_width
        while True:
            at += tflm_bits.peek(stream, bit_offset, width)
            if at >= len(entries):
                return False
            is_leaf, count = entries[at] >> (count_shift + 4), (entries[at] >> count_shift) & 15
            value = entries[at] & ((1 << count_shift) - 1)
            bit_offset += count if is_leaf else width
            if bit_offset > 8 * len(stream) or (is_leaf and count > width):
                return False
            if is_leaf:
                out[i] = value
                break
            at, width = at + value, count + 1
    return True
