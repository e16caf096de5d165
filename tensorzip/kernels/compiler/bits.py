"""Operations on the 64 bits of an int64 that Python has no operator for."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

_UNARY = types.int64(types.int64)
_BINARY = types.int64(types.int64, types.int64)
_INT64, _INT128 = ir.IntType(64), ir.IntType(128)
_ZERO_IS_ALLOWED = ir.IntType(1)(0)


@intrinsic
def shift_left(typing: Any, value: Any, count: Any) -> Any:
    return _BINARY, lambda context, builder, signature, args: builder.shl(args[0], builder.and_(args[1], _INT64(63)))


@intrinsic
def shift_right(typing: Any, value: Any, count: Any) -> Any:
    return _BINARY, lambda context, builder, signature, args: builder.lshr(args[0], builder.and_(args[1], _INT64(63)))


@intrinsic
def bit_length(typing: Any, value: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sub(_INT64(64), builder.ctlz(args[0], _ZERO_IS_ALLOWED))

    return _UNARY, generate


@intrinsic
def trailing_zeros(typing: Any, value: Any) -> Any:
    return _UNARY, lambda context, builder, signature, args: builder.cttz(args[0], _ZERO_IS_ALLOWED)


@intrinsic
def count_ones(typing: Any, value: Any) -> Any:
    return _UNARY, lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def swap_bytes(typing: Any, value: Any) -> Any:
    return _UNARY, lambda context, builder, signature, args: builder.bswap(args[0])


@intrinsic
def multiply_high(typing: Any, left: Any, right: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.mul(*(builder.zext(arg, _INT128) for arg in args))
        return builder.trunc(builder.lshr(product, _INT128(64)), _INT64)

    return _BINARY, generate


@intrinsic
def pick(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), generate
