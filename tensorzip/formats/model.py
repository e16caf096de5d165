"""What every format is read into."""

import math
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorzip.common.dtypes import DType
from tensorzip.common.grid import check_dimensions
from tensorzip.common.lazy import Source

UNNAMED = "tensor"  # the key in a file that holds one tensor and no name
TENSOR_SUFFIXES = (".safetensors", ".npy", ".npz")  # Each is the name of one format only.
_PHRASES_SHOWN = 20


@dataclass
class Checkpoint:
    """A file's tensors, in its order and lazy where the format allows, and its JSON metadata."""

    format: str
    tensors: Mapping[str, Source]
    metadata: dict[str, Any] = field(default_factory=dict)
    base: str | None = None  # its name, if the file is a delta
    module_versions: dict[str, Any] | None = None
    left_out: list[str] = field(default_factory=list)  # A phrase for each tensor of the file that cannot be read.
    # The named spans that are not among its tensors, for a packed file to be a delta of.
    as_stored: Mapping[str, Source] = field(default_factory=dict)
    state: dict[str, Any] | None = None  # The tree that `save_state` was given.


def summary(phrases: list[str]) -> str:
    more = f"; and {len(phrases) - _PHRASES_SHOWN:,} more" if len(phrases) > _PHRASES_SHOWN else ""
    return "; ".join(phrases[:_PHRASES_SHOWN]) + more


class Span(NamedTuple):
    """A tensor's bytes inside a file. `shape` is as they lie in C order; if `transposed`, the tensor is its `.T`."""

    name: str | None
    start: int
    dtype: DType
    shape: tuple[int, ...]
    transposed: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def stop(self) -> int:
        return self.start + self.nbytes


@dataclass
class Located:
    """Spans that ascend, never overlap and lie inside the file. If complete, the named ones are all its tensors."""

    spans: list[Span] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    is_complete: bool = False
    damage: str | None = None  # Why a file of tensors cannot be loaded, if it is cut short or damaged.


def fits_an_array(shape: Sequence[int], itemsize: int) -> bool:
    """Whether NumPy takes this shape. It holds even an empty array to the product of its other sizes.

    Too many dimensions are a LimitError instead, as they need not be damage.
    """
    check_dimensions(len(shape))
    return math.prod(filter(None, shape)) * max(itemsize, 1) <= sys.maxsize


def is_unicode(name: str) -> bool:
    """Whether UTF-8 can spell a name; one made from an undecodable file name holds surrogates."""
    return not re.search(r"[\ud800-\udfff]", name)
