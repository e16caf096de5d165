"""Files from Lua Torch's `torch.save`, binary or ASCII, with torchzlib's CompressedTensor. No function is ever run."""

import re
from typing import BinaryIO

from tensorzip.formats.model import Checkpoint

# There is no magic number, but the first object has the id 1, and only certain things can follow its tag.
_ASCII = re.compile(rb"3\n1\n(0\n\Z|\d+\n[1-8]\n)|4\n1\n\d+\n[A-Za-z_]|(6|[78]\n1)\n\d+\n\x1bL")
_BINARY = re.compile(
    rb"""
      \x03\0\0\0 \x01\0\0\0 .{4} [\x01-\x08]\0\0\0  # a table, and the tag of its first key
    | \x04\0\0\0 \x01\0\0\0 .\0\0\0 [A-Za-z_]       # an instance, and its version or class
    | [\x03\x04]\0\0\0 \x01\0\0\0 .{0,7} \Z         # an empty table, or either of them cut short
    | (\x06 | [\x07\x08]\0\0\0\x01) \0\0\0 .{4} \x1bL  # a function, and Lua's bytecode
    | \x01\0\0\0 .{8} \Z                            # a number
    | \x05\0\0\0 [\0\x01]\0\0\0 \Z                  # a boolean
    """,
    re.DOTALL | re.VERBOSE,
)


def matches(head: bytes) -> bool:
    is_short_string = len(head) >= 8 and head.startswith(b"\2\0\0\0" + (len(head) - 8).to_bytes(4, "little"))
    return is_short_string or bool(_BINARY.match(head) or _ASCII.match(head))


def read(file: BinaryIO, max_bytes: int | None) -> Checkpoint:
    from tensorzip.formats.torch7 import names, objects, tensors

    root, scanner = objects.parse(file, max_bytes)
    found, metadata = names.split(root, scanner.size)
    return Checkpoint("torch7", tensors.load(found, scanner, max_bytes), metadata)
