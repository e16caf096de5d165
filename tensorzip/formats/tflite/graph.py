"""A model's tensors as arrays, with their quantization and the operators that read them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array, DType
from tensorzip.errors import CompressionError, CorruptDataError
from tensorzip.formats.model import fits_an_array
from tensorzip.formats.tflite import schema
from tensorzip.formats.tflite.container import ints

DECODE = "TFLM_DECODE"
OUTPUT = "the subgraph's output"  # stands for an operator among a tensor's uses

_NOT_ARRAYS = {"string", "resource", "variant", "int4", "uint4", "int2"}


def operator_name(code: Any) -> str:
    """A built-in operator's name, or a custom one's after "custom ". Older models fill only the deprecated field."""
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    name = schema.names("BuiltinOperator").get(number, f"unknown operator {number}")
    return f"custom {(code.customCode or b'').decode(errors='backslashreplace')}" if name == "CUSTOM" else name


@dataclass(eq=False)
class Tensor:
    subgraph: int
    index: int
    table: Any  # the schema's object
    data: Array  # its bytes, which only a constant has
    uses: list[tuple[str, int]] = field(default_factory=list)  # an operator's name, and which of its inputs this is
    is_written: bool = False

    def __str__(self) -> str:
        return f"tensor {self.index} of subgraph {self.subgraph} ({self.name!r})"

    @property
    def name(self) -> str:
        name: str = (self.table.name or b"").decode(errors="backslashreplace")
        return name or f"tensor_{self.subgraph}_{self.index}"

    @property
    def type(self) -> str:
        return schema.names("TensorType").get(self.table.type, f"type {self.table.type}").lower()

    @property
    def shape(self) -> tuple[int, ...]:
        shape = tuple(ints(self.table.shape))
        if min(shape, default=0) < 0 or not fits_an_array(shape, 16):
            raise CorruptDataError(f"{self} has an impossible shape")
        return shape

    @property
    def dtype(self) -> DType | None:
        """None unless the tensor is a plain, dense array."""
        return None if self.type in _NOT_ARRAYS or self.table.sparsity else dtypes.by_name(self.type)

    def values(self) -> Array:
        dtype = self.dtype
        assert dtype is not None
        if (expected := math.prod(self.shape) * dtype.itemsize) != self.data.size:
            raise CorruptDataError(f"{self} has {self.data.size:,} bytes, but its shape needs {expected:,}")
        return self.data.copy().view(dtype).reshape(self.shape)

    def quantization(self) -> tuple[Array, Array, int | None]:
        """Scales, zero points and their axis, as DECODE takes them. The axis is None if there is one channel."""
        given, shape = self.table.quantization, self.shape
        if given is None or given.scale is None or not len(given.scale):
            return np.ones(1), np.zeros(1, np.int64), None
        count, axis = len(given.scale), given.quantizedDimension
        if axis != 0 and (axis != len(shape) - 1 or count == 1):
            raise CompressionError(f"the runtime rejects its quantized_dimension {axis}")
        if len(ints(given.zeroPoint)) != count or (count > 1 and shape[axis : axis + 1] != (count,)):
            raise CompressionError(f"its {count} scales do not match its shape and zero points")
        return given.scale, given.zeroPoint, axis if count > 1 else None


def tensors(model: Any) -> Iterator[list[Tensor]]:
    """Each subgraph's tensors."""
    names = [operator_name(code) for code in model.operatorCodes or ()]
    for number, graph in enumerate(model.subgraphs):
        found = []
        for index, table in enumerate(graph.tensors or ()):
            data = model.buffers[table.buffer].data
            found.append(Tensor(number, index, table, np.empty(0, np.uint8) if data is None else data))
        written, readers = ints(graph.inputs), [(OUTPUT, graph.outputs)]
        for operator in graph.operators or ():
            written += ints(operator.outputs)
            readers.append((names[operator.opcodeIndex], operator.inputs))
        for name, inputs in readers:
            for position, index in enumerate(ints(inputs)):
                if index >= 0:
                    found[index].uses.append((name, position))
        for index in set(written) - {-1}:
            found[index].is_written = True
        yield found
