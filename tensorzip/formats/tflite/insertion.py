"""Putting DECODE operators into a model, and what they cost in file and arena."""

import copy
from collections.abc import Sequence
from typing import Any

from tensorzip.formats.tflite import container, schema
from tensorzip.formats.tflite.container import ints
from tensorzip.formats.tflite.encoding import Encoding
from tensorzip.formats.tflite.graph import DECODE, operator_name

# Flatbuffer bytes beside names, shapes and quantization, rounded up: for a tensor's ancillary tensor and the padding
# of its two buffers, and for each use's operator and decoded tensor.
_TENSOR_BYTES, _USE_BYTES = 104, 96
_BOOKKEEPING_BYTES = 256  # in the arena, for a decoded tensor with its operator, on a 64-bit machine


def cost(encodings: Sequence[Encoding]) -> int:
    """The bytes that these take in the file. Equal data is stored once."""
    total = sum(map(len, {data for each in encodings for data in (each.encoded, each.ancillary)}))
    for tensor in (each.tensor for each in encodings):
        name, given = len(tensor.table.name or b""), tensor.table.quantization
        quantization = 32 + sum(getattr(vector, "nbytes", 0) for vector in vars(given).values()) if given else 0
        total += _TENSOR_BYTES + name - quantization  # which moves to the decoded tensor
        total += len(tensor.uses) * (_USE_BYTES + name + 8 * len(tensor.shape) + quantization)
    return total


def insert(model: Any, encodings: Sequence[Encoding]) -> int:
    """Rewrite the model, and return about how much more arena it needs."""
    names = [operator_name(code) for code in model.operatorCodes or ()]
    if f"custom {DECODE}" not in names:
        classes = schema.classes()
        code = classes.OperatorCodeT(customCode=DECODE.encode())
        code.builtinCode = code.deprecatedBuiltinCode = classes.BuiltinOperator.CUSTOM
        model.operatorCodes = [*(model.operatorCodes or ()), code]
    opcode = [*names, f"custom {DECODE}"].index(f"custom {DECODE}")
    arena = 0
    for number in sorted({each.tensor.subgraph for each in encodings}):
        editor = _Editor(model, number, opcode, [each for each in encodings if each.tensor.subgraph == number])
        editor.rewrite()
        arena += editor.most_decoded + editor.bookkeeping
    return arena


class _Editor:
    def __init__(self, model: Any, number: int, opcode: int, encodings: list[Encoding]) -> None:
        self._model, self._number, self._opcode, self._graph = model, number, opcode, model.subgraphs[number]
        self._encodings = {each.tensor.index: each for each in encodings}
        self._ancillaries: dict[bytes, int] = {}
        self._operators: list[Any] = []
        self.most_decoded = self.bookkeeping = 0

    def rewrite(self) -> None:
        graph = self._graph
        for operator in graph.operators or ():
            if decoded := self._decode(operator.inputs):
                operator.inputs = [decoded.get(index, index) for index in ints(operator.inputs)]
            self._operators.append(operator)
        if decoded := self._decode(graph.outputs):
            graph.outputs = [decoded.get(index, index) for index in ints(graph.outputs)]
            for signature in self._model.signatureDefs or ():
                for output in signature.outputs or () if signature.subgraphIndex == self._number else ():
                    output.tensorIndex = decoded.get(output.tensorIndex, output.tensorIndex)
        graph.operators = self._operators
        for index, encoding in self._encodings.items():
            graph.tensors[index] = self._constant(encoding.tensor.table.name, encoding.encoded)

    def _decode(self, indices: Any) -> dict[int, int]:
        """Add a DECODE for one reader alone, as its outputs last only until the next operator has run."""
        wanted = [self._encodings[index] for index in dict.fromkeys(ints(indices)) if index in self._encodings]
        inputs, decoded = [], {}
        for encoding in wanted:
            index, output = encoding.tensor.index, copy.copy(encoding.tensor.table)
            if encoding.ancillary not in self._ancillaries:
                ancillary = self._constant(output.name and output.name + b"_ancillary", encoding.ancillary)
                self._ancillaries[encoding.ancillary] = self._add(ancillary)
            inputs += [index, self._ancillaries[encoding.ancillary]]
            output.name, output.buffer = output.name and output.name + b"_decoded", self._buffer(b"")
            decoded[index] = self._add(output)
            self.bookkeeping += _BOOKKEEPING_BYTES
            if encoding.method == "pruning":  # it keeps a copy of the zero points
                self.bookkeeping += len(encoding.tensor.quantization()[1])
        if wanted:
            operator = schema.classes().OperatorT(opcodeIndex=self._opcode, inputs=inputs, outputs=[*decoded.values()])
            self._operators.append(operator)
            self.most_decoded = max(self.most_decoded, sum(-(-each.values.nbytes // 16) * 16 for each in wanted))
        return decoded

    def _constant(self, name: bytes | None, data: bytes) -> Any:
        classes = schema.classes()
        return classes.TensorT(shape=[len(data)], type=classes.TensorType.UINT8, buffer=self._buffer(data), name=name)

    def _add(self, tensor: Any) -> int:
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1

    def _buffer(self, data: bytes) -> int:
        self._model.buffers.append(container.new_buffer(data))
        return len(self._model.buffers) - 1
