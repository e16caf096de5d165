"""The pointers of `language`, as a Numba type."""

import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from tensorzip.kernels.runtime.targets import CHECKED

_BYTE, _INT64 = ir.IntType(8), ir.IntType(64)


class PointerType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.itemsize = dtype.bitwidth // 8
        super().__init__(f"Pointer[{dtype}]")


@register_model(PointerType)
class _PointerModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: PointerType) -> None:
        super().__init__(manager, kind, [(name, types.voidptr) for name in ("at", "begin", "end")])


def _make(builder: Any, at: Any, begin: Any, end: Any) -> Any:
    return cgutils.make_anonymous_struct(builder, [at, begin, end])


def _parts(builder: Any, pointer: Any) -> list[Any]:
    return [builder.extract_value(pointer, field) for field in range(3)]


def _advance(builder: Any, at: Any, count: Any, itemsize: int) -> Any:
    return builder.gep(at, [builder.mul(count, _INT64(itemsize))])


def address(context: Any, builder: Any, pointer: Any, offset: Any, nbytes: Any) -> Any:
    """The address of `nbytes` bytes at a byte offset. Every access goes through here."""
    at, begin, end = _parts(builder, pointer)
    first = builder.gep(at, [offset])
    if CHECKED:
        below = builder.icmp_unsigned("<", first, begin)
        above = builder.icmp_unsigned(">", builder.gep(first, [nbytes]), end)
        outside = builder.and_(builder.or_(below, above), builder.icmp_signed(">", nbytes, _INT64(0)))
        with cgutils.if_unlikely(builder, builder.or_(outside, builder.icmp_signed("<", nbytes, _INT64(0)))):
            context.call_conv.return_user_exc(builder, IndexError, ("a kernel went outside its buffer",))
    return first


def _element(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.args[0]
    offset = builder.mul(args[1], _INT64(kind.itemsize))
    at = address(context, builder, args[0], offset, _INT64(kind.itemsize))
    return builder.bitcast(at, context.get_data_type(kind.dtype).as_pointer())


def widened(dtype: Any) -> Any:
    """The type in which kernels compute with elements of `dtype`."""
    return types.int64 if isinstance(dtype, types.Integer) else dtype


def declare(function: Any) -> Any:
    """Give `function` the signatures that the decorated typer returns, at no cost to other argument types."""

    def decorator(typer: Any) -> Any:
        def generic(self: Any, args: Any, kws: Any) -> Any:
            return typer(*args) if len(args) == typer.__code__.co_argcount and not kws else None

        infer_global(function)(type(typer.__name__, (AbstractTemplate,), {"generic": generic}))
        return typer

    return decorator


@declare(operator.getitem)
def _type_getitem(pointer: Any, index: Any) -> Any:
    if not isinstance(pointer, PointerType):
        return None
    return pointer(pointer, index) if index == types.slice2_type else widened(pointer.dtype)(pointer, types.int64)


@lower_builtin(operator.getitem, PointerType, types.Integer)
def _getitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = builder.load(_element(context, builder, signature, args), align=1)
    return context.cast(builder, value, signature.args[0].dtype, signature.return_type)


@lower_builtin(operator.getitem, PointerType, types.SliceType)
def _slice(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """`p[start:stop]`. The stop must be given, and is not clipped to the buffer."""
    itemsize, bounds = signature.args[0].itemsize, context.make_helper(builder, signature.args[1], args[1])
    nbytes = builder.mul(builder.sub(bounds.stop, bounds.start), _INT64(itemsize))
    at = address(context, builder, args[0], builder.mul(bounds.start, _INT64(itemsize)), nbytes)
    return _make(builder, at, _parts(builder, args[0])[1], builder.gep(at, [nbytes]))


@declare(operator.setitem)
def _type_setitem(pointer: Any, index: Any, value: Any) -> Any:
    return types.void(pointer, types.int64, types.unliteral(value)) if isinstance(pointer, PointerType) else None


@lower_builtin(operator.setitem, PointerType, types.Integer, types.Any)
def _setitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = context.cast(builder, args[2], signature.args[2], signature.args[0].dtype)
    builder.store(value, _element(context, builder, signature, args), align=1)
    return context.get_dummy_value()


@declare(operator.add)
@declare(operator.iadd)
def _type_add(pointer: Any, count: Any) -> Any:
    return pointer(pointer, types.int64) if isinstance(pointer, PointerType) else None


@lower_builtin(operator.add, PointerType, types.Integer)
@lower_builtin(operator.iadd, PointerType, types.Integer)
def _add(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    at, begin, end = _parts(builder, args[0])
    return _make(builder, _advance(builder, at, args[1], signature.args[0].itemsize), begin, end)


@declare(len)
def _type_len(pointer: Any) -> Any:
    return types.int64(pointer) if isinstance(pointer, PointerType) else None


@lower_builtin(len, PointerType)
def _len(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    at, _, end = _parts(builder, args[0])
    nbytes = builder.sub(builder.ptrtoint(end, _INT64), builder.ptrtoint(at, _INT64))
    return builder.ashr(nbytes, _INT64(signature.args[0].itemsize.bit_length() - 1))


@intrinsic
def cast(typing: Any, pointer: Any, dtype: Any) -> Any:
    return PointerType(dtype.dtype)(pointer, dtype), lambda context, builder, signature, args: args[0]


@intrinsic
def at_address(typing: Any, address: Any, count: Any, dtype: Any) -> Any:
    kind = PointerType(dtype.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        begin = builder.inttoptr(args[0], cgutils.voidptr_t)
        return _make(builder, begin, begin, _advance(builder, begin, args[1], kind.itemsize))

    return kind(types.int64, types.int64, dtype), generate


@intrinsic
def itemsize(typing: Any, pointer: Any) -> Any:
    return types.literal(pointer.itemsize)(pointer), lambda *_: _INT64(pointer.itemsize)


@intrinsic(prefer_literal=True)
def stack(typing: Any, count: Any, dtype: Any) -> Any:
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = PointerType(dtype.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        nbytes = count.literal_value * kind.itemsize
        with builder.goto_entry_block():
            begin = builder.alloca(_BYTE, nbytes)
        begin.align = 32
        return _make(builder, begin, begin, builder.gep(begin, [_INT64(nbytes)]))

    return kind(count, dtype), generate


@intrinsic
def constants(typing: Any, array: Any) -> Any:
    kind = PointerType(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        fields = context.make_array(array)(context, builder, args[0])
        begin = builder.bitcast(fields.data, cgutils.voidptr_t)
        return _make(builder, begin, begin, _advance(builder, begin, fields.nitems, kind.itemsize))

    return kind(array), generate


@intrinsic
def copy(typing: Any, source: Any, target: Any, count: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        nbytes = builder.mul(args[2], _INT64(source.itemsize))
        from_at, to_at = (address(context, builder, pointer, _INT64(0), nbytes) for pointer in args[:2])
        cgutils.raw_memmove(builder, to_at, from_at, nbytes, 1)

    return types.void(source, target, types.int64), generate


@intrinsic
def fill(typing: Any, target: Any, byte: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        at, _, end = _parts(builder, args[0])
        nbytes = builder.sub(builder.ptrtoint(end, _INT64), builder.ptrtoint(at, _INT64))
        cgutils.memset(builder, at, nbytes, builder.trunc(args[1], _BYTE))

    return types.void(target, types.int64), generate


@intrinsic
def prefetch(typing: Any, pointer: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        int32 = ir.IntType(32)
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        to_read, every_level, data = int32(0), int32(3), int32(1)
        builder.call(function, [_parts(builder, args[0])[0], to_read, every_level, data])

    return types.void(pointer), generate
