"""What LLVM has no portable spelling for, defined for each kind of processor and linked in last."""

from llvmlite import ir

from tensorzip.kernels.compiler.vector import shuffle
from tensorzip.kernels.runtime.targets import Target

_BYTE, _INT32 = ir.IntType(8), ir.IntType(32)
_NARROW, _WIDE = ir.VectorType(_BYTE, 16), ir.VectorType(_BYTE, 32)


def define(target: Target) -> ir.Module:
    module = ir.Module()
    narrow = _function(module, "shuffle_bytes.16", _NARROW)
    builder, (table, indices) = ir.IRBuilder(narrow.append_basic_block()), narrow.args
    if target.has("avx2") or target.architecture in ("aarch64", "arm64"):
        name = "llvm.x86.ssse3.pshuf.b.128" if target.has("avx2") else "llvm.aarch64.neon.tbl1.v16i8"
        builder.ret(builder.call(_function(module, name, _NARROW), narrow.args))
    else:
        result, positions = _NARROW(None), builder.and_(indices, _NARROW([15] * 16))
        for lane in map(_INT32, range(16)):
            picked = builder.extract_element(table, builder.extract_element(positions, lane))
            result = builder.insert_element(result, picked, lane)
        builder.ret(builder.select(builder.icmp_signed("<", indices, _NARROW(None)), _NARROW(None), result))

    wide = _function(module, "shuffle_bytes.32", _WIDE)
    builder = ir.IRBuilder(wide.append_basic_block())
    if target.has("avx2"):
        builder.ret(builder.call(_function(module, "llvm.x86.avx2.pshuf.b", _WIDE), wide.args))
    else:
        low, high = (
            builder.call(narrow, [shuffle(builder, each, each, range(start, start + 16)) for each in wide.args])
            for start in (0, 16)
        )
        builder.ret(shuffle(builder, low, high, range(32)))
    return module


def _function(module: ir.Module, name: str, vector: ir.VectorType) -> ir.Function:
    return ir.Function(module, ir.FunctionType(vector, [vector, vector]), name)
