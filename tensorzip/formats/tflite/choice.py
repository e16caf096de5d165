"""Choosing how each constant tensor is stored: by what saves most, or as a spec says."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from tensorzip.common.dtypes import Array
from tensorzip.errors import CompressionError, warn
from tensorzip.formats.tflite import encoding, insertion, rules, spec
from tensorzip.formats.tflite.encoding import Encoding
from tensorzip.formats.tflite.graph import Tensor

Simplify = Callable[[Tensor, Array], Array]
Choices = dict[Tensor, Encoding | str]  # a string says why the tensor is left alone

NO_GAIN = "no gain"
NEEDED_EARLY = "needed before it is decoded"


def automatically(constants: list[Tensor], simplify: Simplify | None, optimized_kernels: bool) -> Choices:
    groups = defaultdict(list)  # equal data is stored once, so it shrinks only if all who hold it are compressed
    for tensor in constants:
        groups[tensor.data.tobytes()].append(tensor)
    choices: Choices = {}
    for group in groups.values():
        choices |= _choose(group, simplify, optimized_kernels)
    return choices


def _choose(group: list[Tensor], simplify: Simplify | None, optimized_kernels: bool) -> Choices:
    exact, refused = [], Choices()
    for tensor in group:
        try:
            rules.check(tensor)
            if not tensor.uses:
                raise CompressionError("nothing uses it")
            exact.append(encoding.smallest(tensor, tensor.values()))
        except CompressionError as error:
            refused[tensor] = str(error)
    if refused:
        return Choices.fromkeys(group, "it shares its data with an uncompressed tensor") | refused
    options = [exact]
    if simplify and all(map(rules.is_weight, group)):
        with suppress(CompressionError):
            options.append([encoding.smallest(each.tensor, simplify(each.tensor, each.values)) for each in exact])
    best = min(options, key=insertion.cost)  # a tie goes to the exact one
    if insertion.cost(best) >= group[0].data.size:
        return dict.fromkeys(group, NO_GAIN)
    if optimized_kernels and (readers := rules.early_readers(*group)):  # last, so that it is said only if it matters
        return dict.fromkeys(group, f"{NEEDED_EARLY} by {readers}")
    return {each.tensor: each for each in best}


def by_spec(
    tensors: list[Tensor],
    entries: dict[tuple[int, int], spec.Entry],
    simplify: Simplify | None,
    optimized_kernels: bool,
) -> Choices:
    known = {(tensor.subgraph, tensor.index): tensor for tensor in tensors}
    choices: Choices = {}
    for key, entry in entries.items():
        if key not in known:
            raise spec.fault(entry.line, f"the model has no tensor {key[1]} in subgraph {key[0]}")
        try:
            choices[known[key]] = _obey(known[key], entry, simplify)
            if optimized_kernels and (readers := rules.early_readers(known[key])):
                raise CompressionError(
                    f"it is {NEEDED_EARLY} by {readers}; if your firmware uses other kernels, pass "
                    "--no-optimized-kernels (optimized_kernels=False)"
                )
        except CompressionError as error:
            raise spec.fault(entry.line, f"{known[key]}: {error}") from error
    staying = {each.table.buffer for each in tensors if each not in choices or not each.uses}
    for tensor in choices:
        if tensor.table.buffer in staying:
            choices[tensor] = "it shares its data with an uncompressed tensor" if tensor.uses else "nothing uses it"
            warn(f"{tensor} is left alone: {choices[tensor]}")
    return choices


def _obey(tensor: Tensor, entry: spec.Entry, simplify: Simplify | None) -> Encoding:
    rules.check(tensor)
    values, options = tensor.values(), []
    if simplify and rules.is_weight(tensor):
        with suppress(CompressionError):
            options.append(encoding.encode(tensor, values, entry))
        values = simplify(tensor, values)
    return min([*options, encoding.encode(tensor, values, entry)], key=lambda each: each.nbytes)
