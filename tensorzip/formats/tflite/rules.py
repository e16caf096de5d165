"""Which tensors the runtime can take from a DECODE operator, and which of them are weights."""

from tensorzip.errors import CompressionError
from tensorzip.formats.tflite.graph import DECODE, Tensor

_DECODABLE = {"float32", "int8", "int16", "int32", "int64", "bool"}

# These inputs are read while the model is loaded, before any DECODE has run.
_READ_EARLY = {
    "BROADCAST_TO": {1},
    "EXPAND_DIMS": {1},
    "FILL": {0},
    "PAD": {1},
    "PADV2": {1},
    "RESIZE_BILINEAR": {1},
    "RESIZE_NEAREST_NEIGHBOR": {1},
    "SPLIT": {0},
    "SPLIT_V": {2},
    "STRIDED_SLICE": {1, 2, 3},
    "TRANSPOSE": {1},
}
_CMSIS_NN, _XTENSA, _VISION = "CMSIS-NN", "Xtensa", "Xtensa Vision"
# So are these, by some optimized kernels: CMSIS-NN sums weights and biases in `Prepare`, and Xtensa's reorder them.
_PREPARED = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": {position: [_CMSIS_NN, _XTENSA] for position in (*range(1, 18), *range(20, 24))},
}
_PREPARED_IF_INTEGER = {
    "CONV_2D": {1: [_VISION], 2: [_VISION]},
    "DEPTHWISE_CONV_2D": {1: [_VISION], 2: [_VISION]},
    # CMSIS-NN sums weights that are not constant in `Eval`, but adds the bias to constant ones in `Prepare`.
    "FULLY_CONNECTED": {1: [_VISION], 2: [_CMSIS_NN, _VISION]},
    "PADV2": {2: [_VISION]},
    "REDUCE_MAX": {1: [_VISION]},
    "SVDF": {1: [_CMSIS_NN]},
}
_WEIGHTS = {
    "BATCH_MATMUL": {0, 1},
    "CONV_2D": {1},
    "DEPTHWISE_CONV_2D": {1},
    "EMBEDDING_LOOKUP": {1},
    "FULLY_CONNECTED": {1},
    "SVDF": {1, 2},
    "TRANSPOSE_CONV": {1},
    "UNIDIRECTIONAL_SEQUENCE_LSTM": {1, 2, 3, 4, 5, 6, 7, 8, 16},
}


def early_readers(*tensors: Tensor) -> str:
    """The names of the optimized kernels that need any of these before a DECODE has run. It is empty if none do."""
    names: set[str] = set()
    for tensor in tensors:
        inputs = _PREPARED if tensor.type == "float32" else _PREPARED | _PREPARED_IF_INTEGER
        for operator, position in tensor.uses:
            if (operator, position) != ("FULLY_CONNECTED", 1) or not _is_per_channel(tensor):  # Vision runs none such
                names.update(inputs.get(operator, {}).get(position, ()))
    return " and ".join(sorted(names - {_VISION} if _XTENSA in names else names))


def _is_per_channel(tensor: Tensor) -> bool:
    given = tensor.table.quantization
    return tensor.type != "float32" and given is not None and given.scale is not None and len(given.scale) > 1


def check(tensor: Tensor) -> None:
    """Raise `CompressionError` if no method may touch this tensor."""
    if not tensor.data.size or tensor.is_written or tensor.table.isVariable:
        raise CompressionError("it is not a constant")
    for operator, position in tensor.uses:
        if operator == f"custom {DECODE}":
            raise CompressionError("it is already compressed")
        if position in _READ_EARLY.get(operator, ()):
            raise CompressionError(f"input {position} of {operator} must stay constant")
        if operator.startswith(("custom ", "unknown ")):
            raise CompressionError(f"{operator} may need it to stay constant")
    if tensor.type not in _DECODABLE:
        raise CompressionError(f"the runtime does not decode {tensor.type}")
    if tensor.table.sparsity or (tensor.table.quantization and tensor.table.quantization.detailsType):
        raise CompressionError("it has a sparse or blockwise layout of its own")


def is_weight(tensor: Tensor) -> bool:
    """Biases, shapes and tables of indices must keep their exact values."""
    return tensor.type in ("float32", "int8", "int16") and all(at in _WEIGHTS.get(by, ()) for by, at in tensor.uses)
