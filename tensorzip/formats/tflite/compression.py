"""`compress_model`, and its account of what it did."""

import functools
import numbers
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensorzip.common import arguments, float_modes
from tensorzip.errors import warn
from tensorzip.formats.tflite import choice, container, graph, insertion, loss, rules
from tensorzip.formats.tflite import spec as specs
from tensorzip.formats.tflite.encoding import Encoding
from tensorzip.io import streams


@dataclass(frozen=True)
class TensorReport:
    subgraph: int
    index: int
    name: str
    dtype: str
    shape: tuple[int, ...]
    nbytes: int
    compressed_nbytes: int  # of encoded and ancillary data
    method: str | None = None
    error: float = 0.0  # RMS, as a fraction of the weights' own
    reason: str | None = None  # why there is no method


@dataclass(frozen=True)
class CompressedModel:
    data: bytes = field(repr=False)
    tensors: list[TensorReport]
    extra_arena_bytes: int  # an estimate that errs high


@float_modes.standard
def compress_model(
    model: Any,
    *,
    bits: int | None = None,
    sparsity: float | None = None,
    spec: Any = None,
    optimized_kernels: bool = True,
) -> CompressedModel:
    """Rewrite a .tflite model, given as bytes, a path or a binary file, with TFLite Micro's DECODE operators.

    Each constant tensor gets the method that saves most, or none, and the result's `data` is never the larger.
    Nothing is lost unless weights are pruned (`sparsity`, a fraction) or binned (`bits`, 1 to 7), and they are only
    where that saves more. `spec` is the path of a YAML file that names the tensors and their methods instead.

    CMSIS-NN's and Xtensa's kernels read many weights before DECODE has run, so those are left alone, and are an error
    in a spec. `optimized_kernels=False` compresses them too, and warns of the kernels that cannot run the result.
    """
    optimized_kernels = arguments.flag("optimized_kernels", optimized_kernels)
    bits = None if bits is None else arguments.integer("bits", bits, 1, 7)
    if sparsity is not None and (isinstance(sparsity, bool) or not isinstance(sparsity, numbers.Real)):
        raise TypeError(f"sparsity must be a number, not {type(sparsity).__name__}")
    if sparsity is not None and not 0 <= sparsity <= 1:
        raise ValueError(f"sparsity must be from 0 to 1, not {sparsity}")
    entries = None if spec is None else specs.parse(Path(spec).read_bytes())
    original = _read(model)
    parsed = container.parse(original, to_rewrite=True)
    tensors = [tensor for subgraph in graph.tensors(parsed) for tensor in subgraph]
    constants = [tensor for tensor in tensors if tensor.data.size]

    simplify = functools.partial(loss.simplify, bits=bits, sparsity=sparsity) if bits or sparsity else None
    if entries:
        choices = choice.by_spec(tensors, entries, simplify, optimized_kernels)
    else:
        choices = choice.automatically(constants, simplify, optimized_kernels)
    data, arena = original, 0
    if encodings := [each for each in choices.values() if isinstance(each, Encoding)]:
        arena, data = insertion.insert(parsed, encodings), container.serialize(parsed)
        if entries and len(data) > len(original):
            warn(f"the spec makes the model larger, by {len(data) - len(original):,} bytes")
        elif not entries and len(data) >= len(original):  # the first DECODE has costs that no tensor was charged
            data, arena = original, 0
            choices |= {each.tensor: choice.NO_GAIN for each in encodings}
    if readers := rules.early_readers(*(each for each in constants if isinstance(choices.get(each), Encoding))):
        warn(f"do not run this model on the {readers} kernels: they read tensors too early")
    return CompressedModel(data, [_report(each, choices.get(each, "not in the spec")) for each in constants], arena)


def _read(model: Any) -> bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    with streams.for_reading(model) as file:
        return file.read()


def _report(tensor: graph.Tensor, chosen: Encoding | str) -> TensorReport:
    about = tensor.subgraph, tensor.index, tensor.name, tensor.type, tensor.shape, tensor.data.size
    if isinstance(chosen, str):
        return TensorReport(*about, tensor.data.size, reason=chosen)
    return TensorReport(*about, chosen.nbytes, chosen.method, loss.error(tensor, tensor.values(), chosen.values))
