"""The vectors of `language`, as a Numba type over portable LLVM IR."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model

from tensorzip.kernels.compiler.pointer import address, declare, widened
from tensorzip.kernels.language import maximum, minimum

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        self.is_float = isinstance(dtype, types.Float)
        self.is_signed = getattr(dtype, "signed", False)
        self.bits = 1 if dtype == types.boolean else dtype.bitwidth
        element = {32: ir.FloatType(), 64: ir.DoubleType()}[self.bits] if self.is_float else ir.IntType(self.bits)
        self.llvm = ir.VectorType(element, lanes)
        super().__init__(f"Vector[{dtype} x {lanes}]")

    def variant(self, signed: str, unsigned: str, floating: str) -> str:
        return floating if self.is_float else signed if self.is_signed else unsigned


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, kind.llvm)


def shuffle(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """Lanes picked by number from two vectors laid end to end."""
    pattern = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(pattern))(pattern))


def call_llvm(builder: Any, name: str, kind: VectorType, result: Any, args: list[Any]) -> Any:
    suffix = f"v{kind.lanes}{'f' if kind.is_float else 'i'}{kind.bits}"
    prototype = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, f"llvm.{name}.{suffix}"), args)


def _broadcast(context: Any, builder: Any, value: Any, given: Any, kind: VectorType) -> Any:
    if isinstance(given, VectorType):
        return value
    first = builder.insert_element(kind.llvm(None), context.cast(builder, value, given, kind.dtype), _INT32(0))
    return shuffle(builder, first, first, [0] * kind.lanes)


def _common_type(*operands: Any) -> Any:
    """The one vector type among vectors and numbers, or None."""
    vectors = {kind for kind in operands if not isinstance(kind, types.Number)}
    return vectors.pop() if len(vectors) == 1 and isinstance(next(iter(vectors)), VectorType) else None


def _define(functions: Iterable[Any], emit: Callable[..., Any], gives_mask: bool = False) -> None:
    def typer(left: Any, right: Any) -> Any:
        kind = _common_type(left, right)
        return kind and (VectorType(types.boolean, kind.lanes) if gives_mask else kind)(left, right)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = _common_type(*signature.args)
        operands = zip(args, signature.args, strict=True)
        return emit(builder, kind, *(_broadcast(context, builder, value, given, kind) for value, given in operands))

    for function in functions:
        declare(function)(typer)
        for operands in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
            lower_builtin(function, *operands)(generate)


def _instruction(*names: str) -> Callable[..., Any]:
    return lambda builder, kind, left, right: getattr(builder, kind.variant(*names))(left, right)


def _comparison(symbol: str) -> Callable[..., Any]:
    names = ("icmp_signed", "icmp_unsigned", "fcmp_ordered")
    return lambda builder, kind, left, right: getattr(builder, kind.variant(*names))(symbol, left, right)


def _extreme(symbol: str) -> Callable[..., Any]:
    compare = _comparison(symbol)
    return lambda builder, kind, left, right: builder.select(compare(builder, kind, left, right), left, right)


_define([operator.add, operator.iadd], _instruction("add", "add", "fadd"))
_define([operator.sub, operator.isub], _instruction("sub", "sub", "fsub"))
_define([operator.mul, operator.imul], _instruction("mul", "mul", "fmul"))
_define([operator.truediv], _instruction("", "", "fdiv"))
_define([operator.and_, operator.iand], _instruction("and_", "and_", ""))
_define([operator.or_, operator.ior], _instruction("or_", "or_", ""))
_define([operator.xor, operator.ixor], _instruction("xor", "xor", ""))
_define([operator.lshift, operator.ilshift], _instruction("shl", "shl", ""))
_define([operator.rshift, operator.irshift], _instruction("ashr", "lshr", ""))
for _symbol, _function in {"<": operator.lt, ">": operator.gt, "==": operator.eq, "!=": operator.ne}.items():
    _define([_function], _comparison(_symbol), gives_mask=True)


_define([minimum], _extreme("<"))
_define([maximum], _extreme(">"))


@intrinsic(prefer_literal=True)
def load(typing: Any, pointer: Any, lanes: Any) -> Any:
    return _loading(pointer, lanes, lambda builder, at: builder.load(at, align=1))


@intrinsic(prefer_literal=True)
def load_once(typing: Any, pointer: Any, lanes: Any) -> Any:
    return _loading(pointer, lanes, _load_volatile)


def _loading(pointer: Any, lanes: Any, read: Callable[[Any, Any], Any]) -> Any:
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    kind = VectorType(pointer.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        at = address(context, builder, args[0], _INT64(0), _INT64(kind.lanes * pointer.itemsize))
        return read(builder, builder.bitcast(at, kind.llvm.as_pointer()))

    return kind(pointer, lanes), generate


class _VolatileLoad(ir.Instruction):  # type: ignore[misc]
    """llvmlite's own loads have no such flag."""

    def descr(self, text: list[str]) -> None:
        [at] = self.operands
        text.append(f"load volatile {self.type}, {at.type} {at.get_reference()}, align 1\n")


def _load_volatile(builder: Any, at: Any) -> Any:
    loaded = builder.load(at, align=1)
    builder.block.replace(loaded, volatile := _VolatileLoad(builder.block, loaded.type, "load", [at]))
    return volatile


@intrinsic
def store(typing: Any, pointer: Any, vector: Any) -> Any:
    kind = VectorType(pointer.dtype, vector.lanes)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        at = address(context, builder, args[0], _INT64(0), _INT64(kind.lanes * pointer.itemsize))
        builder.store(_convert(builder, args[1], vector, kind), builder.bitcast(at, kind.llvm.as_pointer()), align=1)

    return types.void(pointer, vector), generate


@intrinsic(prefer_literal=True)
def splat(typing: Any, value: Any, dtype: Any, lanes: Any) -> Any:
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    kind = VectorType(dtype.dtype, lanes.literal_value)
    return kind(value, dtype, lanes), lambda context, builder, _, args: _broadcast(
        context, builder, args[0], value, kind
    )


def _convert(builder: Any, value: Any, source: VectorType, target: VectorType) -> Any:
    if source.is_float != target.is_float:
        return getattr(builder, source.variant("sitofp", "uitofp", "fptosi"))(value, target.llvm)
    if source.bits > target.bits:
        return getattr(builder, source.variant("trunc", "trunc", "fptrunc"))(value, target.llvm)
    if source.bits < target.bits:
        return getattr(builder, source.variant("sext", "zext", "fpext"))(value, target.llvm)
    return value


@intrinsic
def convert(typing: Any, vector: Any, dtype: Any) -> Any:
    kind = VectorType(dtype.dtype, vector.lanes)
    return kind(vector, dtype), lambda context, builder, signature, args: _convert(builder, args[0], vector, kind)


@intrinsic
def reinterpret(typing: Any, vector: Any, dtype: Any) -> Any:
    kind = VectorType(dtype.dtype, vector.lanes * vector.bits // dtype.dtype.bitwidth)
    return kind(vector, dtype), lambda context, builder, signature, args: builder.bitcast(args[0], kind.llvm)


@intrinsic
def where(typing: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    kind = _common_type(if_true, if_false)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        choices = zip(args[1:], (if_true, if_false), strict=True)
        return builder.select(args[0], *(_broadcast(context, builder, value, given, kind) for value, given in choices))

    return kind and (kind(mask, if_true, if_false), generate)


@intrinsic
def mask_to_bits(typing: Any, mask: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), _INT64)

    return types.int64(mask), generate


@intrinsic(prefer_literal=True)
def bits_to_mask(typing: Any, bits: Any, lanes: Any) -> Any:
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    kind = VectorType(types.boolean, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.trunc(args[0], ir.IntType(kind.lanes)), kind.llvm)

    return kind(types.int64, lanes), generate


def _reduction(*names: str) -> Any:
    def reduce(typing: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            name = f"vector.reduce.{vector.variant(*names)}"
            value = call_llvm(builder, name, vector, vector.llvm.element, list(args))
            return context.cast(builder, value, vector.dtype, signature.return_type)

        return widened(vector.dtype)(vector), generate

    return intrinsic(reduce)


reduce_or = _reduction("or", "or", "")
reduce_add = _reduction("add", "add", "")
reduce_min = _reduction("smin", "umin", "fmin")
reduce_max = _reduction("smax", "umax", "fmax")


def _saturating(operation: str) -> Any:
    def saturate(typing: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            name, other = (
                f"{first.variant('s', 'u', '')}{operation}.sat",
                _broadcast(context, builder, args[1], second, first),
            )
            return call_llvm(builder, name, first, first.llvm, [args[0], other])

        return first(first, second), generate

    return intrinsic(saturate)


add_saturating = _saturating("add")
subtract_saturating = _saturating("sub")


@intrinsic
def multiply_add(typing: Any, first: Any, second: Any, addend: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call_llvm(builder, "fmuladd", first, first.llvm, list(args))

    return first(first, first, first), generate


@intrinsic
def multiply_high_16(typing: Any, first: Any, second: Any) -> Any:
    wide = VectorType(types.int32 if first.is_signed else types.uint32, first.lanes)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        factors = args[0], _broadcast(context, builder, args[1], second, first)
        product = builder.mul(*(_convert(builder, factor, first, wide) for factor in factors))
        return builder.trunc(builder.lshr(product, wide.llvm([16] * first.lanes)), first.llvm)

    return first(first, second), generate
