"""The work of compressing, as a count that does not depend on the machine."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import tensorzip as tz
from tensorzip.codecs.entropy import blocks
from tensorzip.codecs.images import screen, wavefront
from tensorzip.codecs.tree import Leaf
from tensorzip.codecs.values import dictionary
from tensorzip.common.dtypes import Array

_CODERS = (Leaf, "node"), (blocks, "encode"), (screen, "leaf"), (wavefront, "encode"), (dictionary, "find")


class Measured(NamedTuple):
    size: int
    work: int  # The bytes that went through a coder, whether or not its result was kept.


def measure(array: Array, quality: int) -> Measured:
    sizes = []

    def counted(code: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **options: Any) -> Any:
            sizes.append(next(each.nbytes for each in args if isinstance(each, np.ndarray)))
            return code(*args, **options)

        return call

    with ExitStack() as stack:
        for owner, name in _CODERS:
            stack.enter_context(mock.patch.object(owner, name, counted(getattr(owner, name))))
        return Measured(len(tz.compress(array, quality, threads=1)), sum(sizes))
