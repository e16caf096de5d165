"""Moving values between the lanes of vectors."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from tensorzip.kernels.compiler.pointer import address
from tensorzip.kernels.compiler.vector import VectorType, shuffle

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def _interleave(builder: Any, kind: VectorType, first: Any, second: Any) -> list[Any]:
    run = min(128 // kind.bits, kind.lanes)
    low = [i // run * run + i % run // 2 + i % 2 * kind.lanes for i in range(kind.lanes)]
    return [shuffle(builder, first, second, (lane + start for lane in low)) for start in (0, run // 2)]


@intrinsic
def interleave(typing: Any, first: Any, second: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, signature.return_type, _interleave(builder, first, *args))

    return types.UniTuple(first, 2)(first, first), generate


@intrinsic
def halves(typing: Any, vector: Any) -> Any:
    kind = VectorType(vector.dtype, vector.lanes // 2)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [shuffle(builder, args[0], args[0], range(start, start + kind.lanes)) for start in (0, kind.lanes)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(kind, 2)(vector), generate


@intrinsic(prefer_literal=True)
def every(typing: Any, vector: Any, step: Any, start: Any) -> Any:
    if not isinstance(step, types.IntegerLiteral) or not isinstance(start, types.IntegerLiteral):
        return None
    pattern = range(start.literal_value, vector.lanes, step.literal_value)
    kind = VectorType(vector.dtype, len(pattern))
    return kind(vector, step, start), lambda context, builder, _, args: shuffle(builder, args[0], args[0], pattern)


@intrinsic(prefer_literal=True)
def running_sum(typing: Any, vector: Any, previous: Any, stride: Any) -> Any:
    if not isinstance(stride, types.IntegerLiteral):
        return None
    lanes, step = vector.lanes, stride.literal_value

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total, distance = args[0], step
        # Shuffles are cheap within 16 bytes. So sum within those if the stride allows, and then join ever longer runs.
        run = min(128 // vector.bits, lanes) if 128 // vector.bits % step == 0 else lanes
        while distance < lanes:
            if distance < run:
                earlier = (i - distance if i % run >= distance else lanes for i in range(lanes))
            else:
                earlier = (i - i % distance - step + i % step if i // distance % 2 else lanes for i in range(lanes))
            total, distance = builder.add(total, shuffle(builder, total, vector.llvm(None), earlier)), 2 * distance
        return builder.add(total, shuffle(builder, args[1], args[1], (lanes - step + i % step for i in range(lanes))))

    return vector(vector, vector, stride), generate


@intrinsic
def shift_in(typing: Any, vector: Any, first: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        moved = shuffle(builder, vector.llvm(None), args[0], range(vector.lanes - 1, 2 * vector.lanes - 1))
        value = context.cast(builder, args[1], first, vector.dtype)
        return builder.or_(moved, builder.insert_element(vector.llvm(None), value, _INT32(0)))

    return vector(vector, first), generate


@intrinsic
def gather(typing: Any, pointer: Any, indices: Any) -> Any:
    kind = VectorType(pointer.dtype, indices.lanes)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Not the gather instruction, which many processors do slowly. Loads from memory are the cheapest way to get
        # at the indices, and the empty assembly keeps LLVM from turning them into extractions.
        spilled, result = cgutils.alloca_once(builder, indices.llvm), kind.llvm(None)
        builder.store(args[1], spilled)
        lanes = builder.bitcast(spilled, indices.llvm.element.as_pointer())
        lanes = builder.asm(ir.FunctionType(lanes.type, [lanes.type]), "", "=r,0", [lanes], side_effect=False)
        for lane in range(kind.lanes):
            index = builder.zext(builder.load(builder.gep(lanes, [_INT64(lane)])), _INT64)
            offset = builder.mul(index, _INT64(pointer.itemsize))
            at = address(context, builder, args[0], offset, _INT64(pointer.itemsize))
            value = builder.load(builder.bitcast(at, kind.llvm.element.as_pointer()), align=1)
            result = builder.insert_element(result, value, _INT32(lane))
        return result

    return kind(pointer, indices), generate


@intrinsic
def shuffle_bytes(typing: Any, table: Any, indices: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        prototype = ir.FunctionType(table.llvm, [table.llvm, table.llvm])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, prototype, f"shuffle_bytes.{table.lanes}"), args
        )

    return table(table, table), generate


@intrinsic
def join(typing: Any, first: Any, second: Any) -> Any:
    kind = VectorType(first.dtype, 2 * first.lanes)
    return kind(first, first), lambda context, builder, _, args: shuffle(builder, args[0], args[1], range(kind.lanes))


@intrinsic
def lanes_in_16_bytes(typing: Any, pointer: Any) -> Any:
    lanes = 16 // pointer.itemsize
    return types.literal(lanes)(pointer), lambda *_: _INT64(lanes)


def _transposed(builder: Any, kind: VectorType, rows: list[Any]) -> list[Any]:
    """Within every 16 bytes. Each perfect shuffle moves one bit from the row's number to the column's."""
    for _ in range(len(rows).bit_length() - 1):
        pairs = zip(rows[: len(rows) // 2], rows[len(rows) // 2 :], strict=True)
        rows = [half for pair in pairs for half in _interleave(builder, kind, *pair)]
    return rows


@intrinsic
def transpose_squares(typing: Any, tile: Any) -> Any:
    kind = VectorType(tile.dtype, 32 // tile.itemsize)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        starts = (address(context, builder, args[0], _INT64(32 * row), _INT64(32)) for row in range(kind.lanes // 2))
        places = [builder.bitcast(at, kind.llvm.as_pointer()) for at in starts]
        rows = _transposed(builder, kind, [builder.load(at, align=1) for at in places])
        for at, row in zip(places, rows, strict=True):
            builder.store(row, at, align=1)

    return types.void(tile), generate


@intrinsic
def transpose_square(typing: Any, source: Any, source_step: Any, target: Any, target_step: Any) -> Any:
    kind = VectorType(source.dtype, 16 // source.itemsize)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def row(pointer: Any, step: Any, number: int) -> Any:
            at = address(context, builder, pointer, builder.mul(step, _INT64(number * source.itemsize)), _INT64(16))
            return builder.bitcast(at, kind.llvm.as_pointer())

        rows = [builder.load(row(args[0], args[1], number), align=1) for number in range(kind.lanes)]
        for number, vector in enumerate(_transposed(builder, kind, rows)):
            builder.store(vector, row(args[2], args[3], number), align=1)

    return types.void(source, types.int64, source, types.int64), generate


@intrinsic
def weave(typing: Any, vectors: Any) -> Any:
    count, lanes = len(vectors), vectors.dtype.lanes

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [builder.extract_value(args[0], min(part, count - 1)) for part in range(4)]
        front, back = (shuffle(builder, parts[i], parts[i + 1], range(2 * lanes)) for i in (0, 2))
        return shuffle(builder, front, back, (part * lanes + lane for lane in range(lanes) for part in range(count)))

    return VectorType(vectors.dtype.dtype, count * lanes)(vectors), generate


@intrinsic
def multiply_pairs(typing: Any, first: Any, second: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves, wide = (ir.VectorType(ir.IntType(bits), 2 * first.lanes) for bits in (16, 32))
        products = builder.mul(*(builder.sext(builder.bitcast(arg, halves), wide) for arg in args))
        return builder.add(*(shuffle(builder, products, products, range(i, 2 * first.lanes, 2)) for i in (0, 1)))

    return first(first, first), generate


@intrinsic
def multiply_carryless(typing: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        prototype = ir.FunctionType(first.llvm, [first.llvm, first.llvm, ir.IntType(8)])
        name = "llvm.x86.pclmulqdq" + {2: "", 4: ".256", 8: ".512"}[first.lanes]
        multiply = cgutils.get_or_insert_function(builder.module, prototype, name)
        return builder.xor(*(builder.call(multiply, [*args, ir.IntType(8)(halves)]) for halves in (0x00, 0x11)))

    return first(first, first), generate
