"""The layers of Caffe, TensorFlow and Torch, under the names and in the layouts that Paddle expects."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tensorzip.common import float_modes
from tensorzip.common.dtypes import Array
from tensorzip.errors import warn
from tensorzip.formats.caffe.layers import DEFAULT_EPS, Layer
from tensorzip.formats.paddle.config import config_class
from tensorzip.formats.paddle.parameters import Parameters
from tensorzip.formats.paddle.values import as_float32

Renames = Mapping[str, str] | None

_DEFAULT_NAMES = {"conv": "__conv_{}__", "fc": "__fc_layer_{}__", "bn": "__batch_norm_{}__"}
_TENSORFLOW_BN = {"gamma": "w0", "beta": "wbias", "moving_mean": "w1", "moving_variance": "w2"}


class _Part(NamedTuple):
    source: str  # what the caller knows the array as
    suffix: str
    values: Array
    dims: tuple[int, ...] = ()


class _Builder:
    """Names the layers, and gathers their parameters."""

    def __init__(self, layer_names: Renames, parameter_names: Renames) -> None:
        self.parameters = Parameters()
        self._layer_names, self._parameter_names = layer_names or {}, parameter_names or {}
        self._counts: Counter[str] = Counter()

    def name(self, layer: str, kind: str | None = None) -> str:
        if layer in self._layer_names or kind is None:
            return self._layer_names.get(layer, layer)
        self._counts[kind] += 1
        return _DEFAULT_NAMES[kind].format(self._counts[kind] - 1)

    def add(self, layer: str, parts: Iterable[_Part]) -> None:
        for source, suffix, values, dims in parts:
            name = f"_{layer}.{suffix}"
            name = self._parameter_names.get(source, self._parameter_names.get(name, name))
            self.parameters.add(config_class()(name=name, size=values.size, dims=dims), as_float32(source, values))

    def carry_over(self, layer: str, what: str, arrays: Mapping[str, Array]) -> None:
        name = self.name(layer)
        self.add(name, (_Part(key, f"w{n}", array, array.shape) for n, (key, array) in enumerate(arrays.items())))
        warn(f"no rule converts {layer!r} ({what}), so it is kept unchanged as _{name}.w<number>")


@float_modes.standard
def from_caffe(layers: Iterable[Layer], *, layer_names: Renames = None, parameter_names: Renames = None) -> Parameters:
    """Convert Convolution, InnerProduct, BatchNorm and Scale layers. Any other with weights is kept, with a warning.

    Args:
        layer_names: Paddle's name for a layer, by Caffe's.
        parameter_names: A parameter's whole name, by "<layer>/<blob number>" or by the name it would have had.
    """
    builder = _Builder(layer_names, parameter_names)
    norms: dict[str | None, str] = {}  # the BatchNorms that await a Scale, by their output; None is the last layer's
    for layer in layers:
        blobs = {f"{layer.name}/{number}": np.asarray(blob) for number, blob in enumerate(layer.blobs)}
        norm = norms.get(layer.bottoms[0] if layer.bottoms else None)
        for overwritten in (None, *layer.tops):
            norms.pop(overwritten, None)
        if not blobs:
            continue
        if layer.type == "Convolution":
            builder.add(builder.name(layer.name, "conv"), _convolution(blobs))
        elif layer.type == "InnerProduct":
            builder.add(builder.name(layer.name, "fc"), _fully_connected(blobs, transpose=not layer.transpose))
        elif layer.type == "BatchNorm":
            builder.add(name := builder.name(layer.name, "bn"), _caffe_batch_norm(layer, blobs))
            norms |= dict.fromkeys((None, *layer.tops), name)
        elif layer.type == "Scale" and norm and len(layer.bottoms) < 2 and len(blobs) <= 2:
            gamma, *beta = blobs.items()
            builder.add(norm, [_Part(gamma[0], "w0", gamma[1]), *(_row(key, "wbias", array) for key, array in beta)])
            norms = {output: name for output, name in norms.items() if name != norm}
        else:
            builder.carry_over(layer.name, layer.type, blobs)
    return builder.parameters


@float_modes.standard
def from_tensorflow(
    variables: Mapping[str, ArrayLike],
    *,
    layer_names: Renames = None,
    parameter_names: Renames = None,
    layer_types: Renames = None,
) -> Parameters:
    """Convert variables named "<scope>/<variable>". A scope of no known kind is kept, with a warning.

    Args:
        layer_names: Paddle's name for a layer, by its scope.
        parameter_names: A parameter's whole name, by its variable's or by the name it would have had.
        layer_types: "conv", "bn" or "fc", by scope. By default, the first of these words in the scope.
    """
    scopes: dict[str, dict[str, Array]] = {}
    for key, value in variables.items():
        scopes.setdefault(key.rpartition("/")[0] or key, {})[key] = np.asarray(value)
    builder = _Builder(layer_names, parameter_names)
    for scope, arrays in scopes.items():
        kind = (layer_types or {}).get(scope) or next(iter(re.findall("conv|bn|fc", scope)), None)
        # A checkpoint lists its variables alphabetically, which puts a bias before its weights.
        weights_first = dict(sorted(arrays.items(), key=lambda item: -item[1].ndim))
        if kind == "conv":
            if (first := next(iter(weights_first.values()))).ndim != 4:
                raise ValueError(f"{scope!r} has weights of shape {first.shape}, not a conv's; set it in layer_types")
            parts = _convolution({k: a.transpose(3, 2, 0, 1) if a.ndim == 4 else a for k, a in weights_first.items()})
        elif kind == "fc":
            parts = _fully_connected(weights_first, transpose=False)
        elif kind == "bn":
            parts = _tensorflow_batch_norm(scope, arrays)
        elif kind is None:
            builder.carry_over(scope, "not conv, bn or fc", arrays)
            continue
        else:
            raise ValueError(f"layer_types gives {scope!r} the type {kind!r}, not 'conv', 'bn' or 'fc'")
        builder.add(builder.name(scope, kind), parts)
    return builder.parameters


@float_modes.standard
def from_torch(
    arrays: Iterable[ArrayLike], layers: Sequence[str], *, layer_names: Renames = None, parameter_names: Renames = None
) -> Parameters:
    """Convert a weight and then a bias for each of `layers`. They are not transposed, and get no dims."""
    found = list(map(np.asarray, arrays))
    if len(found) != 2 * len(layers):
        raise ValueError(
            f"{len(layers)} layers need {2 * len(layers)} arrays, a weight and a bias each, not {len(found)}"
        )
    builder = _Builder(layer_names, parameter_names)
    for layer, weight, bias in zip(layers, found[::2], found[1::2], strict=True):
        parts = _Part(f"{layer}.weight", "w0", weight), _Part(f"{layer}.bias", "wbias", bias)
        builder.add(builder.name(layer), parts)
    return builder.parameters


def _row(source: str, suffix: str, values: Array) -> _Part:
    return _Part(source, suffix, values, (1, values.size))


def _suffixed(arrays: Mapping[str, Array]) -> list[_Part]:
    suffixes = ["w0", "wbias"] if len(arrays) == 2 else [f"w{number}" for number in range(len(arrays))]
    return list(map(_Part, arrays, suffixes, arrays.values()))


def _convolution(arrays: Mapping[str, Array]) -> list[_Part]:
    return [part._replace(dims=(part.values.size, 1)) if part.suffix == "wbias" else part for part in _suffixed(arrays)]


def _fully_connected(arrays: Mapping[str, Array], transpose: bool) -> list[_Part]:
    parts: list[_Part] = []
    for source, suffix, values, _ in _suffixed(arrays):
        if suffix == "wbias" or (parts and values.ndim < 2):
            parts.append(_row(source, suffix, values))
            continue
        if values.ndim < 2 or any(size != 1 for size in values.shape[:-2]):  # Legacy shapes are padded with ones.
            raise ValueError(f"{source!r} has shape {values.shape}, but a fully connected layer needs a matrix")
        matrix = values.reshape(values.shape[-2:])
        matrix = matrix.T if transpose else matrix
        parts.append(_Part(source, suffix, matrix, matrix.shape))
    return parts


def _caffe_batch_norm(layer: Layer, blobs: Mapping[str, Array]) -> list[_Part]:
    """Caffe stores running sums, and the factor to divide them by."""
    if len(blobs) != 3 or np.size(layer.blobs[2]) != 1:
        raise ValueError(f"BatchNorm layer {layer.name!r} needs three blobs: a mean, a variance and one factor")
    if layer.eps != DEFAULT_EPS:
        warn(f"{layer.name!r} has eps {layer.eps}, which a Paddle archive does not record")
    mean, variance, factor = blobs
    means, variances = (as_float32(key, blobs[key]) for key in (mean, variance))
    scale = 1 / blobs[factor].item() if blobs[factor].item() else 0.0
    return [_row(mean, "w1", means * scale), _row(variance, "w2", variances * scale)]


def _tensorflow_batch_norm(scope: str, arrays: Mapping[str, Array]) -> list[_Part]:
    """By TensorFlow's own names if the variables have them, and otherwise by their order."""
    roles = [key.rpartition("/")[2].partition(":")[0] for key in arrays]
    if not _TENSORFLOW_BN.keys() >= set(roles):
        roles = list(_TENSORFLOW_BN)
    if len(roles) != len(arrays):
        raise ValueError(f"{scope!r} has {len(arrays)} variables, but a bn needs gamma, beta, mean and variance")
    return [_row(key, _TENSORFLOW_BN[role], array) for role, (key, array) in zip(roles, arrays.items(), strict=True)]
