"""This module defines the intrinsics that move values between the lanes of a vector."""

from typing import Any

from gpuclust._kernels.cpu.simd.ir import INT32, Call, instruction, lowering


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
