"""This module defines the form in which every CPU kernel reads the stored rows."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined
from gpuclust._kernels.cpu.launch import readonly
from gpuclust._kernels.cpu.simd.intrinsics import prefetch
from gpuclust._kernels.cpu.simd.vectors import item, minimum


class Rows(NamedTuple):
    """The rows stand for the points `values[i] * factors[i]`. If all the factors are 1, `factors` is empty."""

    values: Array
    factors: Array


def rows_from(values: Array, factors: Array | None = None) -> Rows:
    return Rows(readonly(values), optional(factors))


def optional(per_row: Array | None) -> Array:
    """Convert each row's multiplier, or None for all ones, to the one array type that `one_if_absent` reads."""
    return readonly(np.empty(0) if per_row is None else per_row)


@inlined
def prefetch_row(array: Array, row: int) -> None:
    """Start fetching a row's first kilobyte; the hardware follows a longer one by itself."""
    at, per_line = row * array.shape[1], 64 // array.itemsize
    length = minimum(array.shape[1], 16 * per_line)
    offset = 0
    while offset < length:
        prefetch(array, at + offset)
        offset += per_line
    prefetch(array, at + length - 1)


@inlined
def prefetch_lines(array: Array, at: int, n_lines: int) -> Any:
    """Start fetching some cache lines from an element on, and return the element that follows them."""
    per_line = 64 // array.itemsize
    for line in range(n_lines):
        prefetch(array, at + line * per_line)
    return at + n_lines * per_line


@inlined
def one_if_absent(per_row: Array, row: int) -> Any:
    return item(per_row, row) if per_row.size else 1.0
