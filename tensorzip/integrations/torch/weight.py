"""A parameter that has no plain memory. Layers multiply by its compressed form, and any other operation decodes it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Parameter, functional
from torch.utils._pytree import tree_map_only

from tensorzip.codecs.matrices import fixed_code
from tensorzip.codecs.matrices.matrix import Matrix
from tensorzip.errors import TensorzipError
from tensorzip.integrations.torch import linear
from tensorzip.integrations.torch.values import Values

_ORDINARY = torch.Tensor, Parameter


class CompressedWeight(Parameter):  # type: ignore[misc]
    compressed_values: Values

    def __new__(cls, data: Any, requires_grad: bool = True) -> Any:
        if not isinstance(data, Values):  # Accelerate makes a parameter's successor by calling its class.
            return data if isinstance(data, cls) else Parameter(data, requires_grad)
        # It only says that it is on the CPU. Otherwise `other.data = weight` would take memory that is not there.
        with torch.inference_mode(False):
            self: Any = torch.Tensor._make_wrapper_subclass(
                cls, data.shape, dtype=torch.bfloat16, device="meta", dispatch_device=True, requires_grad=requires_grad
            )
        self.compressed_values = data
        return self

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if special := _SPECIAL.get(function):
            result = special(*args, **kwargs) if kwargs else special(*args)
            if result is not NotImplemented:
                return result
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator is torch.ops.prim.device.default:
            return torch.device("cpu")
        if torch.Tag.inplace_view in operator.tags and isinstance(args[0], cls):
            raise TensorzipError(f"{operator} cannot reshape a compressed weight in place; assign to its .data instead")
        args, kwargs = tree_map_only(cls, _plain, (args, kwargs or {}))
        return operator(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        values = self.compressed_values
        attributes = {name: value for name, value in vars(self).items() if value is not values}
        if (matrix := values.matrix()) is None:
            return Parameter, (values.lend().clone(), self.requires_grad)
        fields = matrix.rows, matrix.columns, torch.from_numpy(matrix.data), values.is_transposed, self.requires_grad
        return _unpickle, (fixed_code.VERSION, *fields), attributes

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes)

    def __deepcopy__(self, memo: Any) -> Any:
        values = self.compressed_values
        if (matrix := values.matrix()) is None:
            return Parameter(values.lend().clone(), self.requires_grad)
        return CompressedWeight(memo.setdefault(id(values), Values(matrix, values.is_transposed)), self.requires_grad)

    def __repr__(self) -> str:
        return f"Compressed parameter containing:\n{_plain(self)!r}"


class CompressedLinear(torch.nn.Linear):  # type: ignore[misc]
    """A linear layer that goes straight to the kernel. The way through torch adds 4% to a small model's time."""

    def forward(self, input: torch.Tensor) -> Any:
        parameters = self._parameters
        result = _linear(input, parameters.get("weight"), parameters.get("bias", NotImplemented))
        return super().forward(input) if result is NotImplemented else result

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        super()._apply(*args, **kwargs)
        if type(self) is CompressedLinear and not isinstance(self.weight, CompressedWeight):
            self.__class__ = torch.nn.Linear
        return self


def _unpickle(version: int, *fields: Any) -> CompressedWeight:
    """Pickles name this function, and every later release must open each version."""
    if version != fixed_code.VERSION:
        raise TensorzipError(f"this pickle has compressed weights of version {version}; upgrade tensorzip to open it")
    rows, columns, data, is_transposed, requires_grad = fields
    return CompressedWeight(Values(Matrix.copy_of(rows, columns, data.cpu().numpy()), is_transposed), requires_grad)


def can_compress(weight: torch.Tensor) -> bool:
    return _is_ordinary(weight) and weight.dtype == torch.bfloat16 and weight.ndim == 2


def make_compressed(weight: Any, values: Values) -> None:
    _become(weight, CompressedWeight(values, weight.requires_grad))
    weight.compressed_values = values


def make_plain(weight: Any, data: torch.Tensor | None = None) -> None:
    data = _plain(weight) if data is None else data
    with torch.inference_mode(data.is_inference()):
        successor = Parameter(data.detach(), weight.requires_grad)
    _become(weight, successor)
    del weight.compressed_values


def _become(weight: Any, successor: Any) -> None:
    """The object stays, so ties and optimizers hold. `swap_tensors` would refuse one that a view refers to."""
    if weight.grad is not None and weight.shape == successor.shape:
        successor.grad = weight.grad.to(successor.device, successor.dtype)
    weight.__class__, successor.__class__ = type(successor), type(weight)
    torch._C._swap_tensor_impl(weight, successor)


def _plain(weight: CompressedWeight) -> torch.Tensor:
    return weight.compressed_values.lend()


def _is_ordinary(tensor: Any) -> bool:
    return type(tensor) in _ORDINARY and tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested


def _matrix_for(inputs: Any, weight: Any, is_transposed: bool) -> Matrix | None:
    """None where torch has to see the operation: to trace it or to transform it."""
    if (
        torch.compiler.is_dynamo_compiling()
        or type(weight) is not CompressedWeight
        or weight.compressed_values.is_transposed != is_transposed
        or not _is_ordinary(inputs)
        or torch._C._get_tracing_state()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    ):
        return None
    return weight.compressed_values.matrix()


def _linear(input: Any, weight: Any, bias: Any = None, is_transposed: bool = False, out: Any = None) -> Any:
    """Whatever is unusual or wrong is left to torch, which has the errors for it. Each microsecond here counts."""
    matrix = _matrix_for(input, weight, is_transposed)
    if matrix is None or out is not None or not (shape := input.shape) or shape[-1] != matrix.columns:
        return NotImplemented
    if bias is not None and not (_is_ordinary(bias) and bias.shape == (matrix.rows,)):
        return NotImplemented
    if torch.is_autocast_enabled("cpu"):
        if torch.get_autocast_dtype("cpu") != torch.bfloat16:
            return NotImplemented
        input, bias = _autocast(input), _autocast(bias)
    if input.dtype is not torch.bfloat16 or (bias is not None and bias.dtype is not torch.bfloat16):
        return NotImplemented
    if torch.is_grad_enabled():
        return linear.Linear.apply(input, weight, bias, matrix, is_transposed)
    return linear.linear(input, matrix, bias)


def _autocast(tensor: Any) -> Any:
    return tensor.bfloat16() if tensor is not None and tensor.dtype == torch.float32 else tensor


def _addmm(*args: Any, **others: Any) -> Any:
    if others or len(args) != 3 or args[1].ndim != 2:
        return NotImplemented
    bias, inputs, weight = args
    return _linear(inputs, weight, bias, is_transposed=True)


def _embedding(indices: Any, weight: Any, *, max_norm: Any, **for_gradients: Any) -> Any:
    matrix = _matrix_for(indices, weight, False)
    if matrix is None or not indices.numel() or max_norm is not None or indices.dtype not in (torch.int32, torch.int64):
        return NotImplemented
    if weight.requires_grad and torch.is_grad_enabled():
        return NotImplemented
    rows = indices.flatten().clone().numpy()
    if rows.min() < 0 or rows.max() >= matrix.rows:
        raise IndexError(f"an index is out of range for an embedding of {matrix.rows} rows")
    return linear.decode(matrix, rows, indices.new_empty((*indices.shape, matrix.columns), dtype=torch.bfloat16))


def _set_data(weight: CompressedWeight, data: Any) -> None:
    """`Module.to` moves a parameter this way. `weight.data += change` ends here too, with the weight's own memory."""
    if data is not weight and not (can_compress(data) and weight.compressed_values.is_loan(data)):
        make_plain(weight, data)


def _for_good(weight: CompressedWeight) -> Any:
    """Nothing tells when an address or shared memory is no longer used."""
    make_plain(weight)
    return NotImplemented


def _on_plain(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda weight, *args, **kwargs: method(_plain(weight), *args, **kwargs)


_READ_MEMORY = "tolist", "numpy", "untyped_storage", "storage", "__dlpack__"
_SPECIAL: dict[Any, Callable[..., Any]] = {
    functional.linear: _linear,
    functional.embedding: _embedding,
    torch.addmm: _addmm,
    torch.Tensor.data.__set__: _set_data,
    torch._has_compatible_shallow_copy_type: lambda weight, data: True,
    torch.Tensor.data_ptr: _for_good,
    torch.Tensor.share_memory_: _for_good,
    **{method: _on_plain(method) for method in (getattr(torch.Tensor, name) for name in _READ_MEMORY)},
}
