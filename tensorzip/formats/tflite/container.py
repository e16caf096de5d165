"""A model's bytes to checked objects, and back."""

import io
import struct
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorzip.errors import CompressionError, CorruptDataError
from tensorzip.formats import misnamed_files, signatures
from tensorzip.formats.tflite import schema

_VERSION = 3
_OLD_COMPRESSION, _MEMORY_PLAN = b"COMPRESSION_METADATA", b"OfflineMemoryAllocation"


def ints(vector: Any) -> list[int]:
    """A vector of the schema, which may be absent."""
    return [] if vector is None else [int(item) for item in vector]


def parse(data: bytes, *, to_rewrite: bool = False) -> Any:
    """The model, with every index in range and every buffer's data in it. To be rewritten it must lose nothing."""
    if not signatures.is_tflite(data):
        refusal = str(misnamed_files.refusal(data[:512]))
        cause = f"it starts with {data[:16]!r}" if refusal.startswith("unknown format") else refusal
        raise CorruptDataError(f"not a TensorFlow Lite model: {cause}")
    unpack, source = schema.classes().ModelT.InitFromPackedBuf, schema.Source(data)
    try:
        model = unpack(source, 0)
    except (struct.error, ValueError, TypeError, IndexError, OverflowError) as error:
        raise CorruptDataError("the model is damaged or cut short: its tables do not fit the file") from error
    if model.version != _VERSION:
        raise CorruptDataError(f"the model has schema version {model.version}, and only {_VERSION} is read")
    for what, indices, lowest, targets in _references(model):
        for index in indices:
            if not lowest <= index < len(targets or ()):
                raise CorruptDataError(f"the model is damaged: it refers to {what} {index}, which does not exist")
    if any(item.name == _OLD_COMPRESSION for item in model.metadata or ()):
        raise CorruptDataError("the model uses TFLite Micro's older compression (COMPRESSION_METADATA), not DECODE")
    if any(tensor.externalBuffer for tensor in tensors(model)):
        raise CorruptDataError("the model keeps tensors in other files, which tensorzip does not read")
    if to_rewrite and (loss := _loss(model, source)):
        raise CompressionError(f"the model cannot be rewritten, as it {loss}")
    for buffer in filter(_lies_outside, model.buffers or ()):
        if buffer.offset + buffer.size > len(data):
            raise CorruptDataError("the model is cut short: a buffer lies past the end of the file")
        buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
    return model


def tensors(model: Any) -> Iterator[Any]:
    return (tensor for graph in model.subgraphs or () for tensor in graph.tensors or ())


def _references(model: Any) -> Iterator[tuple[str, list[int], int, Any]]:
    """What is referred to, by which indices, the lowest that is allowed, and the list that they point into."""
    yield "subgraph", [0, *(signature.subgraphIndex for signature in model.signatureDefs or ())], 0, model.subgraphs
    holders = [*tensors(model), *(model.metadata or ())]
    yield "buffer", [holder.buffer for holder in holders] + ints(model.metadataBuffer), 0, model.buffers
    for graph in model.subgraphs:
        yield "tensor", ints(graph.inputs) + ints(graph.outputs), -1, graph.tensors
        for operator in graph.operators or ():
            yield "operator code", [operator.opcodeIndex], 0, model.operatorCodes
            yield "tensor", ints(operator.inputs) + ints(operator.outputs), -1, graph.tensors  # -1 is "left out"


def _lies_outside(buffer: Any) -> bool:
    return bool(buffer.offset > 1)  # 1 is the converter's placeholder


def _loss(model: Any, source: schema.Source) -> str | None:
    operators = [operator for graph in model.subgraphs for operator in graph.operators or ()]
    if source.unknown:
        return f"has fields in {', '.join(sorted(source.unknown))} that the installed ai-edge-litert does not know"
    if any(map(_lies_outside, model.buffers or ())) or any(each.largeCustomOptionsOffset > 1 for each in operators):
        return "stores data outside its flatbuffer, where TFLite Micro does not look"
    if zipfile.is_zipfile(io.BytesIO(source)):
        return "has a zip of associated files appended, which would be lost"
    if any(item.name == _MEMORY_PLAN for item in model.metadata or ()):
        return "has an offline memory plan, which new tensors would break; compress first, then plan"
    return None


def serialize(model: Any) -> bytes:
    import flatbuffers

    _merge_buffers(model)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), signatures.TFLITE_IDENTIFIER)
    return bytes(builder.Output())


def _merge_buffers(model: Any) -> None:
    """Keep one of each buffer that is used. The first is the empty one, by the schema's rule."""
    numbers = {b"": 0}

    def renumber(index: int) -> int:
        data = model.buffers[index].data
        return numbers.setdefault(b"" if data is None else bytes(data), len(numbers))

    for holder in [*tensors(model), *(model.metadata or ())]:
        holder.buffer = renumber(holder.buffer)
    if model.metadataBuffer is not None:
        model.metadataBuffer = list(map(renumber, ints(model.metadataBuffer)))
    model.buffers = list(map(new_buffer, numbers))


def new_buffer(data: bytes) -> Any:
    return schema.classes().BufferT(data=np.frombuffer(data, np.uint8) if data else None)
