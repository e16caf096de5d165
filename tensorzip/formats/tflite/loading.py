"""A model's constant tensors by name, decoded if they are compressed."""

import math
from collections.abc import Iterator
from typing import Any

from tensorzip.common import memory
from tensorzip.common.dtypes import Array
from tensorzip.errors import CompressionError, CorruptDataError, warn
from tensorzip.formats.containers import nested
from tensorzip.formats.tflite import container, encoding, graph
from tensorzip.formats.tflite.graph import Tensor

_Stored = tuple[Tensor, Tensor | None, Tensor]  # the data, its ancillary data if encoded, and what it stands for


def load(data: bytes, max_bytes: int | None) -> dict[str, Array]:
    stored = list(_constants(container.parse(data)))
    memory.check_claim(sum(map(_nbytes, stored)), max_bytes)
    taken, seen, arrays = {tensor.name for tensor, _, _ in stored}, set(), []
    for tensor, ancillary, output in stored:
        name = tensor.name
        while tensor.name in seen and name in taken:
            name += f"#{tensor.subgraph}.{tensor.index}"
        seen.add(tensor.name)
        arrays.append((name, _decoded(tensor, ancillary, output) if ancillary else _plain(tensor)))
    return dict(nested.distinct(arrays))  # One tensor may be decoded in several ways.


def _constants(model: Any) -> Iterator[_Stored]:
    for subgraph, tensors in zip(model.subgraphs, graph.tensors(model), strict=True):
        decoded: dict[int, dict[int, int]] = {}  # each reader has a DECODE of its own, and they are one tensor to us
        for operator in subgraph.operators or ():
            if graph.operator_name(model.operatorCodes[operator.opcodeIndex]) == f"custom {graph.DECODE}":
                inputs, outputs = container.ints(operator.inputs), container.ints(operator.outputs)
                if len(inputs) != 2 * len(outputs) or -1 in inputs + outputs:
                    raise CorruptDataError("a DECODE operator does not have two inputs for each output")
                for encoded, ancillary, output in zip(inputs[::2], inputs[1::2], outputs, strict=True):
                    decoded.setdefault(encoded, {}).setdefault(ancillary, output)
        ancillaries = {index for pairs in decoded.values() for index in pairs}
        for tensor in tensors:
            if tensor.index in decoded:
                yield from ((tensor, tensors[one], tensors[other]) for one, other in decoded[tensor.index].items())
            elif tensor.data.size and tensor.index not in ancillaries:
                yield tensor, None, tensor


def _nbytes(stored: _Stored) -> int:
    tensor, ancillary, output = stored
    dtype = output.dtype
    return math.prod(output.shape) * dtype.itemsize if ancillary and dtype is not None else tensor.data.size


def _plain(tensor: Tensor) -> Array:
    if tensor.dtype is not None:
        return tensor.values()
    kind = "sparse" if tensor.table.sparsity else tensor.type
    warn(f"{tensor} is {kind}, and is read as its stored bytes")
    return tensor.data.copy()


def _decoded(tensor: Tensor, ancillary: Tensor, output: Tensor) -> Array:
    try:
        return encoding.decode(tensor.data, ancillary.data, output)
    except (CompressionError, CorruptDataError) as error:
        raise CorruptDataError(f"{tensor} cannot be decoded: {error}") from error
