"""This module gives the exact dot product of two int8 vectors, with whichever instruction the CPU has.

Each 32-bit lane holds a word of four bytes. One side is a tile, whose bytes have OFFSET added because x86 wants that
side unsigned. The other side is a point, whose running sum starts at -OFFSET times the sum of its bytes to undo that.

`sdot` (Arm) and `vpdpbusd` (VNNI) add a word's four products to an int32. With bytes of at most 127 and at most 2**16
columns, the result is under 2**30.

`vpmaddubsw` (AVX2) adds two products into each 16-bit half of the lane, and packing must rule out two failures.

- It saturates if a pair of products exceeds 2**15 - 1. With bytes of at most 90 and an offset of 90, a pair is at most
  2 * 180 * 90 = 32,400.
- The halves are added up in 16 bits for a run of RUN_WORDS words before they are widened, and those sums wrap around.
  Wrapping loses nothing modulo 2**16, so a half ends at its true value provided that this is under 2**15. By
  Cauchy-Schwarz that holds if, on both sides, the bytes that fall in one half of one run have a length of at most 181.
"""

import math
from functools import partial
from typing import Any

from llvmlite import binding, ir

from gpuclust._kernels.cpu.simd.ir import Call, instruction, lowering
from gpuclust._kernels.cpu.simd.target import BYTE_INSTRUCTION, LANES

SUMS_IN_HALVES = BYTE_INSTRUCTION == "vpmaddubsw"
PEAK = 90 if SUMS_IN_HALVES else 127
"""No byte may be larger than this in magnitude."""
OFFSET = {"vpmaddubsw": PEAK, "vpdpbusd": 128}.get(BYTE_INSTRUCTION, 0)
RUN_WORDS = 32 if SUMS_IN_HALVES else 2**14
HALF_LENGTH = 180.9 - 0.5 * math.sqrt(2 * RUN_WORDS) if SUMS_IN_HALVES else math.inf
"""One half of a run may be this long before its coordinates are rounded, each by up to a half."""

_WORDS, _HALVES, _BYTES = (ir.VectorType(ir.IntType(bits), 32 * LANES // bits) for bits in (32, 16, 8))


def _by_register(call: Call, operation: Any, *vectors: Any) -> Any:
    """Apply `operation` to one register's worth of each vector at a time, and join the results."""
    parts = [
        operation(*(call.shuffle(vector, vector, range(start, start + LANES)) for vector in vectors))
        for start in range(0, vectors[0].type.count, LANES)
    ]
    parts = [call.builder.bitcast(part, _WORDS) for part in parts]
    while len(parts) > 1:
        joined = range(2 * parts[0].type.count)
        parts = [call.shuffle(low, high, joined) for low, high in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _x86(call: Call, avx2_name: str, avx512_name: str, result: Any, operand: Any, *args: Any) -> Any:
    name = f"llvm.x86.avx512.{avx512_name}.512" if LANES == 16 else f"llvm.x86.avx2.{avx2_name}"
    return call.llvm(name, result, [call.builder.bitcast(arg, operand) for arg in args])


def _add_products(call: Call, tile: Any, point: Any, sums: Any) -> Any:
    cast = call.builder.bitcast
    if SUMS_IN_HALVES:
        pairs = _x86(call, "pmadd.ub.sw", "pmaddubs.w", _HALVES, _BYTES, tile, point)
        return call.builder.add(cast(sums, _HALVES), pairs)
    if BYTE_INSTRUCTION == "sdot":
        return call.llvm("llvm.aarch64.neon.sdot.v4i32.v16i8", _WORDS, [sums, cast(tile, _BYTES), cast(point, _BYTES)])
    operand = _BYTES if binding.llvm_version_info[0] >= 22 else _WORDS
    return call.llvm(
        f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", _WORDS, [sums, cast(tile, operand), cast(point, operand)]
    )


@instruction
def dot_bytes(typing: Any, tile: Any, word: Any, sums: Any) -> Any:
    """Add to each lane's running sum the products of that lane's four bytes with a point's four.

    `word` is one word for all the lanes, or a vector of them.
    """

    def emit(call: Call) -> Any:
        return _by_register(call, partial(_add_products, call), call.args[0], call.vector(1, tile), call.args[2])

    return sums(tile, word, sums), lowering(emit)


@instruction
def widen(typing: Any, sums: Any) -> Any:
    """Turn the running sums at the end of a run into one int32 for each lane."""

    def emit(call: Call) -> Any:
        if not SUMS_IN_HALVES:
            return call.args[0]
        ones = ir.Constant(_HALVES, [1] * _HALVES.count)
        return _by_register(
            call, lambda part: _x86(call, "pmadd.wd", "pmaddw.d", _WORDS, _HALVES, part, ones), *call.args
        )

    return sums(sums), lowering(emit)


@instruction
def add_offset(typing: Any, words: Any) -> Any:
    """Add OFFSET to each byte of a tile's words."""

    def emit(call: Call) -> Any:
        as_bytes = ir.VectorType(ir.IntType(8), 4 * words.lanes)
        moved = call.builder.add(
            call.builder.bitcast(call.args[0], as_bytes), ir.Constant(as_bytes, [OFFSET] * as_bytes.count)
        )
        return call.builder.bitcast(moved, call.args[0].type)

    return words(words), lowering(emit)
