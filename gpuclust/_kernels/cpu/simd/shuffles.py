"""This module defines the intrinsics that move values between the lanes of a vector."""

from typing import Any

from gpuclust._kernels.cpu.simd.ir import INT32, Call, Vector, instruction, lowering


@instruction
def shift_up(typing: Any, below: Any, vector: Any) -> Any:
    """Move each lane of `vector` up by one, and fill the first with the last lane of `below`."""
    picks = range(vector.lanes - 1, 2 * vector.lanes - 1)
    return vector(below, vector), lowering(lambda call: call.shuffle(call.args[0], call.args[1], picks))


@instruction
def total_by_halves(typing: Any, vector: Any) -> Any:
    """Add up the lanes by adding one half to the other, which is the quickest order for several registers."""

    def emit(call: Call) -> Any:
        value, half = call.args[0], vector.lanes // 2
        while half:
            low, high = (call.shuffle(value, value, range(start, start + half)) for start in (0, half))
            value, half = call.builder.fadd(low, high), half // 2
        return call.builder.extract_element(value, INT32(0))

    return vector.dtype(vector), lowering(emit)


@instruction
def totals_of_four(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Add up each of four integer vectors, and return the totals as a vector. This shares the shuffles among them."""

    def emit(call: Call) -> Any:
        def add_picks(left: Any, right: Any, first: list[int], second: list[int]) -> Any:
            return call.builder.add(call.shuffle(left, right, first), call.shuffle(left, right, second))

        def add_neighbours(left: Any, right: Any) -> Any:
            evens = [base + side + lane for base in range(0, a.lanes, 4) for side in (0, a.lanes) for lane in (0, 2)]
            return add_picks(left, right, evens, [lane + 1 for lane in evens])

        sums = add_neighbours(add_neighbours(*call.args[:2]), add_neighbours(*call.args[2:]))
        while (half := sums.type.count // 2) >= 4:
            sums = add_picks(sums, sums, list(range(half)), list(range(half, 2 * half)))
        return sums

    return Vector(a.dtype, 4)(a, b, c, d), lowering(emit)
