"""torch's sparse and quantized values as dicts of dense tensors and plain values, and back."""

import math
import sys
from collections.abc import Callable
from typing import Any

from tensorzip.archive.states import state_values
from tensorzip.arrays import kinds

SPARSE, QUANTIZED, CELL = "torch.sparse", "torch.quantized", "torch.quantized_cell"
CELL_CLASS = "__torch__.torch.classes.rnn.CellParamsBase"
INDICES = {
    "sparse_coo": ("indices",),
    "sparse_csr": ("crow_indices", "col_indices"),
    "sparse_bsr": ("crow_indices", "col_indices"),
    "sparse_csc": ("ccol_indices", "row_indices"),
    "sparse_bsc": ("ccol_indices", "row_indices"),
}
PACKED_DTYPES = ("quint4x2", "quint2x4")  # Several values share a byte.
_DTYPES = ("qint8", "quint8", "qint32", *PACKED_DTYPES)


def take_apart(tensor: Any) -> tuple[str, dict[str, Any]] | None:
    """Its tag and its parts. None for any other value."""
    if kinds.is_instance(tensor, "torch", "ScriptObject") and tensor._type().qualified_name() == CELL_CLASS:
        return CELL, cell_parts(tensor, lambda each: each.__getstate__())
    torch = sys.modules.get("torch")
    if not torch or type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_meta or tensor.is_nested:
        return None
    if tensor.is_quantized:
        tag, parts = QUANTIZED, _quantized_parts(tensor.detach())
    elif _name(tensor.layout) in INDICES:
        tag, parts = SPARSE, _sparse_parts(tensor.detach())
    else:
        return None
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return tag, parts | {"shape": list(tensor.shape), "parameter": is_parameter, "requires_grad": tensor.requires_grad}


def put_together(tag: str, parts: dict[str, Any]) -> Any:
    """The parts are checked, since torch trusts them when it reads memory."""
    torch = state_values.torch()
    try:
        if tag == CELL:
            return _cell(torch.ops.quantized, parts)
        tensor = _sparse(torch, parts) if tag == SPARSE else _quantized(torch, parts)
    except AttributeError as error:
        raise TypeError(f"a part of a {tag} tensor is no tensor") from error
    requires_grad = parts.get("requires_grad", False)
    return torch.nn.Parameter(tensor, requires_grad) if parts.get("parameter") else tensor.requires_grad_(requires_grad)


def cell_parts(cell: Any, state_of: Callable[[Any], Any]) -> dict[str, Any]:
    """Of a layer of a dynamically quantized LSTM or GRU. `state_of` gives what torch pickles for one of its objects."""
    kind, _, _, integers, packed = state_of(cell)[0]
    if kind not in ("quantized_dynamic", "quantized_fp16"):
        raise TypeError(f"it is a recurrent cell of the unknown kind {kind!r:.40}")
    (weight_ih, bias_ih), (weight_hh, bias_hh) = (state_of(each)[0] for each in packed)
    parts = {"weight_ih": weight_ih, "bias_ih": bias_ih, "weight_hh": weight_hh, "bias_hh": bias_hh}
    return parts | ({"reduce_range": any(integers)} if kind == "quantized_dynamic" else {})


def _cell(operators: Any, parts: dict[str, Any]) -> Any:
    weights, biases = ([parts[f"{name}_ih"], parts[f"{name}_hh"]] for name in ("weight", "bias"))
    if any(weight.ndim != 2 or bias.shape != weight.shape[:1] for weight, bias in zip(weights, biases, strict=True)):
        raise ValueError("a recurrent cell's weights do not fit its biases")
    if "reduce_range" not in parts:
        return operators.make_quantized_cell_params_fp16(*map(operators.linear_prepack_fp16, weights, biases))
    packed = map(operators.linear_prepack, weights, biases)
    return operators.make_quantized_cell_params_dynamic(*packed, *biases, parts["reduce_range"])


def _name(constant: Any) -> str:
    return str(constant).removeprefix("torch.")


def _sparse_parts(tensor: Any) -> dict[str, Any]:
    layout = _name(tensor.layout)
    prefix = "_" if tensor.is_sparse else ""  # COO's public methods refuse a tensor that is not coalesced.
    parts = {name: getattr(tensor, prefix + name)() for name in (*INDICES[layout], "values")}
    return {"layout": layout} | parts | ({"coalesced": tensor.is_coalesced()} if tensor.is_sparse else {})


def _sparse(torch: Any, parts: dict[str, Any]) -> Any:
    layout, shape, values = parts["layout"], parts["shape"], parts["values"].detach()
    indices = [parts[name].contiguous() for name in INDICES[layout]]
    if layout == "sparse_coo":
        return torch.sparse_coo_tensor(*indices, values, shape, is_coalesced=parts["coalesced"], check_invariants=True)
    compressed, plain = indices
    options = {"size": shape, "layout": getattr(torch, layout), "device": values.device}
    # torch makes and uses tensors whose indices are not sorted, but its check refuses them. So it checks sorted ones.
    places = torch.arange(plain.shape[-1], dtype=plain.dtype, device=plain.device).expand_as(plain).contiguous()
    starts = compressed.gather(-1, torch.searchsorted(compressed, places, right=True) - 1)
    torch.sparse_compressed_tensor(compressed, places - starts, values, check_invariants=True, **options)
    axis = plain.ndim - 1 + ("col_indices" in INDICES[layout])
    block = values.shape[axis + 1] if layout in ("sparse_bsr", "sparse_bsc") else 1
    if plain.numel() and not 0 <= int(plain.min()) <= int(plain.max()) < shape[axis] // max(block, 1):
        raise ValueError("a sparse tensor has an index outside its shape")
    return torch.sparse_compressed_tensor(compressed, plain, values, check_invariants=False, **options)


def _bytes_of(tensor: Any) -> Any:
    torch = state_values.torch()
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _quantized_parts(tensor: Any) -> dict[str, Any]:
    dtype = _name(tensor.dtype)
    parts = {"dtype": dtype, "values": _bytes_of(tensor) if dtype in PACKED_DTYPES else tensor.int_repr()}
    if dtype in PACKED_DTYPES and (tensor.storage_offset() or not tensor.is_contiguous()):
        raise TypeError(f"it is a view of a tensor of {dtype}; pass the whole tensor")
    if _name(tensor.qscheme()) == "per_tensor_affine":
        return parts | {"scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}
    scales, zero_points = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    return parts | {"scales": scales, "zero_points": zero_points, "axis": tensor.q_per_channel_axis()}


def _quantized(torch: Any, parts: dict[str, Any]) -> Any:
    shape, values = parts["shape"], parts["values"]
    if parts["dtype"] not in _DTYPES or math.prod(torch.Size(shape)) > 4 * values.numel():
        raise ValueError("a quantized tensor has an unknown dtype, or too few values")
    options = {"dtype": getattr(torch, parts["dtype"]), "device": values.device}
    if "axis" in parts:
        options |= {name: parts[name].to(values.device).contiguous() for name in ("scales", "zero_points")}
        if parts["axis"] < 0 or not options["scales"].shape == options["zero_points"].shape == (shape[parts["axis"]],):
            raise ValueError("a quantized tensor does not have a scale for each channel")
        tensor = torch._empty_per_channel_affine_quantized(shape, axis=parts["axis"], **options)
    else:
        tensor = torch._empty_affine_quantized(shape, scale=parts["scale"], zero_point=parts["zero_point"], **options)
    if tensor.numel():
        memory = _bytes_of(tensor)
        memory.copy_(values.contiguous().view(-1).view(torch.uint8).narrow(0, 0, len(memory)))
    return tensor
