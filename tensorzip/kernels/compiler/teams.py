"""Running a routine on the threads of an OpenMP runtime that the caller's program already has."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from tensorzip.kernels.compiler.pointer import address

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_MEMBER = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
_LAUNCHER = ir.FunctionType(ir.VoidType(), [_MEMBER.as_pointer(), cgutils.voidptr_t, _INT32, _INT32])


@intrinsic
def run_team(typing: Any, launcher: Any, threads: Any, function: Any, arguments: Any) -> Any:
    call = typing.resolve_function_type(function, tuple(arguments), {})
    compiled = function.dispatcher.overloads[call.args]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        context.add_linking_libs([compiled.library])
        shared = cgutils.alloca_once_value(builder, args[3])
        member = ir.Function(builder.module, _MEMBER, builder.module.get_unique_name("member"))
        member.linkage = "internal"
        inner = ir.IRBuilder(member.append_basic_block())
        values = cgutils.unpack_tuple(inner, inner.load(inner.bitcast(member.args[0], shared.type)), len(arguments))
        callee = context.declare_function(builder.module, compiled.fndesc)
        context.call_conv.call_function(inner, callee, call.return_type, call.args, values)
        inner.ret_void()

        launch = builder.inttoptr(args[0], _LAUNCHER.as_pointer())
        builder.call(
            launch, [member, builder.bitcast(shared, cgutils.voidptr_t), builder.trunc(args[1], _INT32), _INT32(0)]
        )

    return types.void(types.int64, types.int64, function, arguments), generate


@intrinsic
def take_ticket(typing: Any, counter: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        at = builder.bitcast(address(context, builder, args[0], _INT64(0), _INT64(8)), _INT64.as_pointer())
        return builder.atomic_rmw("add", at, _INT64(1), "monotonic")

    return types.int64(counter), generate
