"""Running a PyTorch model from compressed weights."""

import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar

import torch

from tensorzip.integrations.torch.values import Values
from tensorzip.integrations.torch.weight import CompressedLinear, CompressedWeight, can_compress, make_compressed

__all__ = ["compress_weights"]

Model = TypeVar("Model", bound=torch.nn.Module)


def compress_weights(model: Model) -> Model:
    """Keep the bfloat16 weights of a model on the CPU in about 71% of their memory, exactly. Returns the same model.

    It takes the weights of linear layers, embeddings and Transformers' `Conv1D`, where they shrink. The layers and the
    parameters stay the same objects.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    transposed = weights_of_layers(model)
    for tied in _ties([*model.parameters(), *model.buffers()]):
        is_wanted = all(id(each) in transposed and can_compress(each) for each in tied)
        if is_wanted and (values := Values.compress(tied[0], transposed[id(tied[0])])):
            for weight in tied:
                make_compressed(weight, values)
    for layer in model.modules():
        if type(layer) is torch.nn.Linear and isinstance(layer.weight, CompressedWeight):
            layer.__class__ = CompressedLinear
    if not any(isinstance(each, CompressedWeight) for each in model.parameters()):
        warnings.warn(
            "nothing was compressed: the model has no linear layer or embedding, in bfloat16 and on the CPU, "
            "whose weights would shrink",
            stacklevel=2,
        )
    return model


def weights_of_layers(model: torch.nn.Module) -> dict[int, bool]:
    """For the id of each weight that could be compressed, whether its layer keeps it transposed."""
    conv1d = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", ())
    return {
        id(weight): isinstance(layer, conv1d)
        for layer in model.modules()
        if isinstance(layer, (torch.nn.Linear, torch.nn.Embedding, conv1d))
        for name, weight in layer.named_parameters(recurse=False)
        if name == "weight"
    }


def _ties(tensors: Iterable[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    """Groups of plain tensors that are the same memory. Those that share only part of theirs are left out."""
    groups = defaultdict(list)
    for tensor in tensors:
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
        if is_plain and tensor.is_cpu and tensor.numel():
            last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
            start = tensor.data_ptr()
            groups[start, start + (last + 1) * tensor.itemsize, tensor.shape, tensor.stride()].append(tensor)
    places, reached = sorted(groups), 0
    for place, following in zip(places, [*places[1:], (sys.maxsize,)], strict=False):
        if reached <= place[0] and place[1] <= following[0]:
            yield groups[place]
        reached = max(reached, place[1])
