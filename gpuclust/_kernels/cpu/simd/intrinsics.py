"""This module defines intrinsics for transposes, prefetches, sharing out work, and the stack."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from gpuclust._kernels.cpu.launch import CANCELLED
from gpuclust._kernels.cpu.signals import CHECK_DUE, EXCEPTION, MAIN_THREAD_SLOTS
from gpuclust._kernels.cpu.simd.ir import INT32, Call, Vector, instruction, lowering
from gpuclust._kernels.cpu.simd.target import LANES, TILE

_EXCEPTION_SLOTS = range(EXCEPTION, MAIN_THREAD_SLOTS)


@instruction
def transpose(typing: Any, source: Any, starts: Any, lane: Any, word: Any, count: Any, tile: Any) -> Any:
    """Set `tile[word + j, lane + i]` to `source.flat[starts[lane + i] + word + j]`, for i and j below LANES.

    float32 words keep their bits, and float64 ones are rounded. Only `count` of them are read from each row.
    """

    def emit(call: Call) -> None:
        builder, lane, word, count = call.builder, call.scalar(2), call.scalar(3), call.scalar(4)
        index = lane.type
        pointers = [
            call.address(
                0, builder.add(builder.load(call.address(1, builder.add(lane, index(i)), index(1))), word), count
            )
            for i in range(LANES)
        ]

        def write(rows: list[Any]) -> None:
            if source.dtype == types.float64:
                rows = [builder.fptrunc(row, ir.VectorType(ir.FloatType(), LANES)) for row in rows]
            for j, column in enumerate(_transposed(call, rows)):
                offset = builder.add(builder.mul(builder.add(word, index(j)), index(TILE)), lane)
                call.store(call.address(5, offset, index(LANES)), column)

        with builder.if_else(builder.icmp_signed("==", count, index(LANES))) as (whole, partial):
            with whole:
                write([call.load(pointer, LANES) for pointer in pointers])
            with partial:
                write([call.load_first(pointer, count, LANES) for pointer in pointers])

    return types.none(source, starts, lane, word, count, tile), lowering(emit)


def _transposed(call: Call, rows: list[Any]) -> list[Any]:
    """Transpose each 4 x 4 square by shuffles that stay inside 128 bits, and then exchange the squares."""

    def interleave(first: Any, second: Any, pattern: tuple[int, ...]) -> Any:
        return call.shuffle(first, second, [base + pick for base in range(0, LANES, 4) for pick in pattern])

    other = LANES
    for at in range(0, LANES, 4):
        a, b, c, d = rows[at : at + 4]
        rows[at : at + 4] = [
            interleave(interleave(a, b, singles), interleave(c, d, singles), pairs)
            for singles in ((0, other, 1, other + 1), (2, other + 2, 3, other + 3))
            for pairs in ((0, 1, other, other + 1), (2, 3, other + 2, other + 3))
        ]
    for span in (4, 8)[: LANES // 8]:
        for upper in (i for i in range(LANES) if not i & span):
            a, b = rows[upper], rows[upper + span]
            rows[upper] = call.shuffle(a, b, [other + j - span if j & span else j for j in range(LANES)])
            rows[upper + span] = call.shuffle(a, b, [other + j if j & span else j + span for j in range(LANES)])
    return rows


@instruction
def gather(typing: Any, table: Any, base: Any, indices: Any, offset: Any, lanes: Any) -> Any:
    """Load `table.flat[base + indices[offset + lane]]` lane by lane. Gather instructions are slower on many CPUs."""

    def emit(call: Call) -> Any:
        builder, offset = call.builder, call.scalar(3)
        vector, one = ir.Constant(call.context.get_value_type(call.result), None), offset.type(1)
        for lane in range(lanes.literal_value):
            index = builder.load(call.address(2, builder.add(offset, offset.type(lane)), one))
            element = builder.load(call.address(0, builder.add(call.scalar(1), builder.zext(index, offset.type)), one))
            vector = builder.insert_element(vector, element, INT32(lane))
        return vector

    return Vector(table.dtype, lanes.literal_value)(table, base, indices, offset, lanes), lowering(emit)


@instruction
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start fetching an element's cache line. Any offset is harmless."""

    def emit(call: Call) -> None:
        pointer = call.builder.bitcast(call.address(0, call.scalar(1), None), ir.IntType(8).as_pointer())
        call.llvm("llvm.prefetch.p0", ir.VoidType(), [pointer, INT32(0), INT32(3), INT32(1)])

    return types.none(array, offset), lowering(emit)


@instruction
def lowest_bit(typing: Any, word: Any) -> Any:
    """Return the position of the lowest set bit of a non-zero integer."""
    return word(word), lowering(lambda call: call.builder.cttz(call.args[0], ir.IntType(1)(1)))


@instruction
def count_bits(typing: Any, word: Any) -> Any:
    return word(word), lowering(lambda call: call.builder.ctpop(call.args[0]))


def _check_signals(call: Call) -> None:
    """Emit code that runs Python's signal handlers if a check is due, as the `signals` module explains."""
    builder, index = call.builder, ir.IntType(64)
    tickets = call.context.make_array(call.types[0])(call.context, builder, call.args[0])
    counter, due, *exception = (call.address(0, index(slot), None) for slot in (0, CHECK_DUE, *_EXCEPTION_SLOTS))
    with builder.if_then(builder.icmp_signed("==", tickets.nitems, index(MAIN_THREAD_SLOTS))):
        is_due = builder.icmp_signed("!=", builder.load_atomic(due, "monotonic", 8), index(0))
        is_first = builder.icmp_signed("==", builder.load(exception[0]), index(0))
        with builder.if_then(builder.and_(is_due, is_first), likely=False):
            builder.store_atomic(index(0), due, "monotonic", 8)
            state = call.llvm("PyGILState_Ensure", INT32, [])
            with builder.if_then(builder.icmp_signed("!=", call.llvm("PyErr_CheckSignals", INT32, []), INT32(0))):
                call.context.get_python_api(builder).err_fetch(
                    *(builder.bitcast(slot, cgutils.voidptr_t.as_pointer()) for slot in exception)
                )
                builder.store_atomic(index(CANCELLED), counter, "monotonic", 8)
            call.llvm("PyGILState_Release", ir.VoidType(), [state])


@instruction
def cancelled(typing: Any, tickets: Any) -> Any:
    """Say whether the work has been cancelled, as by Ctrl-C. A kernel asks this during a long piece of work."""

    def emit(call: Call) -> Any:
        _check_signals(call)
        index = ir.IntType(64)
        count = call.builder.load_atomic(call.address(0, index(0), index(1)), "monotonic", 8)
        return call.builder.icmp_signed(">=", count, index(CANCELLED))

    return types.boolean(tickets), lowering(emit)


@instruction
def next_ticket(typing: Any, tickets: Any) -> Any:
    """Take the number of the next piece of work, atomically, from a counter that threads share."""

    def emit(call: Call) -> Any:
        _check_signals(call)
        index = ir.IntType(64)
        return call.builder.atomic_rmw("add", call.address(0, index(0), index(1)), index(1), "monotonic")

    return types.int64(tickets), lowering(emit)


@instruction
def stack_array(typing: Any, length: Any, dtype: Any) -> Any:
    """Allocate a short uninitialised array that lasts until the calling function returns."""
    array_type = types.Array(dtype.instance_type, 1, "C")

    def emit(call: Call) -> Any:
        element = call.context.get_data_type(array_type.dtype)
        array = call.context.make_array(array_type)(call.context, call.builder)
        data = cgutils.alloca_once(call.builder, element, size=length.literal_value)
        size = call.context.get_constant(types.intp, call.context.get_abi_sizeof(element))
        populate_array(array, data=data, shape=[call.scalar(0)], strides=[size], itemsize=size, meminfo=None)
        return array._getvalue()

    return array_type(length, dtype), lowering(emit)
