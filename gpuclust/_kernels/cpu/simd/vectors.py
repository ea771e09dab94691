"""This module gives kernels vector arithmetic, loads and stores. A scalar operand applies to every lane.

Offsets count elements from the start of a C-ordered array, whatever its shape.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from gpuclust._kernels.cpu.simd.ir import Call, Vector, instruction, lowering, suffix


def _define_operator(
    function: Callable[..., Any], on_floats: Callable[..., Any], on_integers: Callable[..., Any], compares: bool = False
) -> None:
    def typer(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) and (right == left or isinstance(right, types.Number)):
            return Vector(types.boolean, left.lanes) if compares else left
        return None

    def emit(call: Call) -> Any:
        operation = on_floats if isinstance(call.types[0].dtype, types.Float) else on_integers
        return operation(call.builder, call.args[0], call.vector(1, call.types[0]))

    type_callable(function)(lambda context: typer)
    for right in (Vector, types.Number):
        lower_builtin(function, Vector, right)(lowering(emit))


def _define_comparison(function: Callable[..., Any], symbol: str) -> None:
    _define_operator(
        function,
        lambda builder, left, right: builder.fcmp_ordered(symbol, left, right),
        lambda builder, left, right: builder.icmp_signed(symbol, left, right),
        compares=True,
    )


_define_operator(operator.add, ir.IRBuilder.fadd, ir.IRBuilder.add)
_define_operator(operator.sub, ir.IRBuilder.fsub, ir.IRBuilder.sub)
_define_operator(operator.mul, ir.IRBuilder.fmul, ir.IRBuilder.mul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv, ir.IRBuilder.sdiv)
_define_operator(operator.and_, ir.IRBuilder.and_, ir.IRBuilder.and_)
_define_operator(operator.or_, ir.IRBuilder.or_, ir.IRBuilder.or_)
_define_operator(operator.xor, ir.IRBuilder.xor, ir.IRBuilder.xor)
_define_comparison(operator.le, "<=")
_define_comparison(operator.ge, ">=")
_define_comparison(operator.ne, "!=")


@instruction
def splat(typing: Any, scalar: Any, lanes: Any) -> Any:
    vector = Vector(types.unliteral(scalar), lanes.literal_value)
    return vector(scalar, lanes), lowering(lambda call: call.vector(0, vector))


@instruction
def lanes_of(typing: Any, vector: Any) -> Any:
    """Return a vector's width, as the compile-time constant that `load` and `splat` take."""
    return _constant(vector.lanes, vector)


@instruction
def lanes_in(typing: Any, array: Any, n_words: Any) -> Any:
    """Count the elements of an array that fill `n_words` 32-bit lanes, as a compile-time constant."""
    return _constant(n_words.literal_value * 32 // array.dtype.bitwidth, array, n_words)


def _constant(value: int, *argument_types: Any) -> Any:
    return types.IntegerLiteral(value)(*argument_types), lowering(lambda call: ir.IntType(64)(value))


@instruction
def load(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def emit(call: Call) -> Any:
        return call.load(call.address(0, call.scalar(1), call.scalar(2)), lanes.literal_value)

    return Vector(array.dtype, lanes.literal_value)(array, offset, lanes), lowering(emit)


@instruction
def load_first(typing: Any, array: Any, offset: Any, count: Any, lanes: Any) -> Any:
    """Load the first `count` lanes, at least one, from memory, and fill any others with zeros."""

    def emit(call: Call) -> Any:
        wanted, width = call.scalar(2), call.scalar(3)
        extent = call.builder.select(call.builder.icmp_signed("<", wanted, width), wanted, width)
        return call.load_first(call.address(0, call.scalar(1), extent), wanted, lanes.literal_value)

    return Vector(array.dtype, lanes.literal_value)(array, offset, count, lanes), lowering(emit)


@instruction
def item(typing: Any, array: Any, offset: Any) -> Any:
    """Load one element, without the test for a negative index that a subscript would make."""

    def emit(call: Call) -> Any:
        offset = call.scalar(1)
        return call.builder.load(call.address(0, offset, offset.type(1)))

    return array.dtype(array, offset), lowering(emit)


@instruction
def as_index(typing: Any, integer: Any) -> Any:
    """Convert to a plain int64. Numba would compile a callee again for a narrower integer, or for each constant."""
    return types.int64(integer), lowering(lambda call: call.scalar(0))


@instruction
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write a vector's bits, or a scalar as the array's dtype."""

    def emit(call: Call) -> None:
        offset = call.scalar(1)
        if isinstance(value, Vector):
            extent = offset.type(value.lanes * value.dtype.bitwidth // array.dtype.bitwidth)
            call.store(call.address(0, offset, extent), call.args[2])
        else:
            call.builder.store(call.scalar(2, array.dtype), call.address(0, offset, offset.type(1)))

    return types.none(array, offset, value), lowering(emit)


@instruction
def fma(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """Compute `left * right + addend`, with a single rounding where the CPU can."""

    def emit(call: Call) -> Any:
        args = [call.vector(position, left) for position in range(3)]
        return call.llvm(f"llvm.fmuladd.{suffix(args[0].type)}", args[0].type, args)

    return left(left, right, addend), lowering(emit)


@instruction
def subtract_saturating(typing: Any, left: Any, right: Any) -> Any:
    """Subtract unsigned integers, and give zero where the difference would be negative."""

    def emit(call: Call) -> Any:
        return call.llvm(f"llvm.usub.sat.{suffix(call.args[0].type)}", call.args[0].type, call.args)

    return left(left, right), lowering(emit)


@instruction
def select(typing: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    def emit(call: Call) -> Any:
        return call.builder.select(call.args[0], call.args[1], call.vector(2, if_true))

    return if_true(mask, if_true, if_false), lowering(emit)


def _pick(builder: Any, symbol: str, dtype: Any, left: Any, right: Any) -> Any:
    compare = builder.fcmp_ordered if isinstance(dtype, types.Float) else builder.icmp_signed
    return builder.select(compare(symbol, left, right), left, right)


def _extreme(symbol: str) -> Callable[..., Any]:
    """Define the minimum or maximum of vectors or scalars. The result has the type of `left`."""

    def extreme(typing: Any, left: Any, right: Any) -> Any:
        def emit(call: Call) -> Any:
            if isinstance(left, Vector):
                return _pick(call.builder, symbol, left.dtype, call.args[0], call.vector(1, left))
            return _pick(call.builder, symbol, call.result, call.scalar(0, call.result), call.scalar(1, call.result))

        return types.unliteral(left)(left, right), lowering(emit)

    return instruction(extreme)


minimum, maximum = _extreme("<"), _extreme(">")


def _elementwise(name: str) -> Callable[..., Any]:
    def elementwise(typing: Any, vector: Any) -> Any:
        def emit(call: Call) -> Any:
            return call.llvm(f"llvm.{name}.{suffix(call.args[0].type)}", call.args[0].type, call.args)

        return vector(vector), lowering(emit)

    return instruction(elementwise)


sqrt, absolute, rounded = _elementwise("sqrt"), _elementwise("fabs"), _elementwise("rint")


@instruction
def power(typing: Any, base: Any, exponent: Any) -> Any:
    """Raise each lane to a power through the C library, which is accurate but slow."""

    def emit(call: Call) -> Any:
        return call.llvm(
            f"llvm.pow.{suffix(call.args[0].type)}", call.args[0].type, [call.args[0], call.vector(1, base)]
        )

    return base(base, exponent), lowering(emit)


@instruction
def convert(typing: Any, vector: Any, dtype: Any) -> Any:
    """Convert the numbers to another dtype, which may be given as an array or a vector that has it."""
    source, target = vector.dtype, dtype.dtype

    def emit(call: Call) -> Any:
        builder, wider = call.builder, target.bitwidth > source.bitwidth
        if source == target:
            return call.args[0]
        operation = {
            (True, True): builder.fpext if wider else builder.fptrunc,
            (True, False): builder.fptosi,
            (False, True): builder.sitofp,
            (False, False): builder.sext if wider else builder.trunc,
        }[isinstance(source, types.Float), isinstance(target, types.Float)]
        return operation(call.args[0], call.context.get_value_type(call.result))

    return Vector(target, vector.lanes)(vector, dtype), lowering(emit)


@instruction
def reinterpret(typing: Any, value: Any, dtype: Any) -> Any:
    """Read the bits of a vector or a scalar as another dtype of the same width."""
    result = Vector(dtype.dtype, value.lanes) if isinstance(value, Vector) else dtype.dtype
    return result(value, dtype), lowering(
        lambda call: call.builder.bitcast(call.args[0], call.context.get_value_type(result))
    )


def _fold(combine: Callable[[Any, Any, Any, Any], Any]) -> Callable[..., Any]:
    """Define a reduction across the lanes. It combines neighbours, then neighbouring pairs and so on, as NumPy does."""

    def fold(typing: Any, vector: Any) -> Any:
        def emit(call: Call) -> Any:
            value, span = call.args[0], 1
            while span < vector.lanes:
                partner = call.shuffle(value, value, [lane ^ span for lane in range(vector.lanes)])
                value, span = combine(call.builder, vector.dtype, value, partner), 2 * span
            return call.builder.extract_element(value, ir.IntType(32)(0))

        return vector.dtype(vector), lowering(emit)

    return instruction(fold)


total = _fold(lambda builder, dtype, left, right: builder.fadd(left, right))
largest = _fold(lambda builder, dtype, left, right: _pick(builder, ">", dtype, left, right))
smallest = _fold(lambda builder, dtype, left, right: _pick(builder, "<", dtype, left, right))


@instruction
def bits(typing: Any, mask: Any) -> Any:
    """Pack the result of a comparison into an int64, with lane 0 in the lowest bit."""

    def emit(call: Call) -> Any:
        packed = call.builder.bitcast(call.args[0], ir.IntType(mask.lanes))
        return call.builder.zext(packed, ir.IntType(64))

    return types.int64(mask), lowering(emit)
