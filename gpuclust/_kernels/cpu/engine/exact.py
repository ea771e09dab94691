"""This module measures exact distances by float64 differences, which it sums in NumPy's pairwise order.

That order gives the same bits as the portable body, so even ties that only rounding decides fall the same way.
"""

from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.pairwise_sum import RUN
from gpuclust._kernels.cpu.compiler import by_type, inlined, kernel, subroutine
from gpuclust._kernels.cpu.engine.families import Largest, Powers, Squares, fold, merge, term
from gpuclust._kernels.cpu.engine.rows import Rows, one_if_absent
from gpuclust._kernels.cpu.launch import launch, readonly
from gpuclust._kernels.cpu.simd.intrinsics import next_ticket, stack_array
from gpuclust._kernels.cpu.simd.vectors import as_index, convert, item, load, minimum, splat, store, total

_ELEMENTS_PER_TICKET = 2**16


@inlined
def _run_sum(metric: Any, values: Array, at: int, factor: float, others: Array, other_at: int, length: int) -> Any:
    whole, result = length & -8, splat(0.0, 1)
    if whole:
        sums = splat(0.0, 8)
        for feature in range(0, whole, 8):
            point = convert(load(values, at + feature, 8), np.float64) * factor
            sums = merge(metric, sums, term(metric, point - load(others, other_at + feature, 8)))
        result = splat(fold(metric, sums), 1)
    for feature in range(whole, whole + (length & 7)):
        coordinate = convert(load(values, at + feature, 1), np.float64) * factor
        result = merge(metric, result, term(metric, coordinate - item(others, other_at + feature)))
    return total(result)


@subroutine
def _halved_sum(metric: Any, values: Array, at: int, factor: float, others: Array, other_at: int, length: int) -> Any:
    """Sum by recursive halving. A stack holds each right half's length, or 0 once its left half has been summed."""
    right_lengths, left_sums, depth = stack_array(32, np.int64), stack_array(32, np.float64), 0
    while True:
        while length > RUN:
            half = length // 16 * 8
            store(right_lengths, depth, length - half)
            length, depth = half, depth + 1
        result = _run_sum(metric, values, at, factor, others, other_at, length)
        at, other_at = at + length, other_at + length
        while depth > 0 and item(right_lengths, depth - 1) == 0:
            depth -= 1
            result = merge(metric, result, item(left_sums, depth))
        if depth == 0:
            return result
        length = item(right_lengths, depth - 1)
        store(right_lengths, depth - 1, 0)
        store(left_sums, depth - 1, result)


def _root_of_powers(
    metric: Any, values: Array, at: int, factor: float, others: Array, other_at: int, length: int
) -> Any:
    """Compute a p-norm. If the powers overflow or vanish, divide the differences by the largest and try again."""
    unit, powers = 1.0, _halved_sum(metric, values, at, factor, others, other_at, length)
    if not 1e-280 < powers < 1e280:
        unit = _halved_sum(Largest(np.inf), values, at, factor, others, other_at, length)
        powers = _halved_sum(Powers(metric.p, unit), values, at, factor, others, other_at, length) if unit else 0.0
    return unit * powers ** (1 / metric.p)


@by_type
def exact_reduced_distance(
    metric: Any, values: Any, at: Any, factor: Any, others: Any, other_at: Any, length: Any
) -> Any:
    """Measure the reduced distance between `length` stored values, times `factor`, and as many of `others`."""
    return _root_of_powers if metric.instance_class is Powers else lambda *args: _halved_sum(*args)


@inlined
def call_squared_distance(rows: Rows, row: int, others: Array, other: int) -> Any:
    n_features, factor = others.shape[1], one_if_absent(rows.factors, row)
    return _halved_sum(Squares(2.0), rows.values, row * n_features, factor, others, other * n_features, n_features)


@inlined
def squared_distance(rows: Rows, row: int, others: Array, other: int) -> Any:
    """Measure a squared distance. Short rows are summed inline, which is quicker but takes longer to compile."""
    n_features, factor = others.shape[1], one_if_absent(rows.factors, row)
    if n_features <= RUN:
        return _run_sum(Squares(2.0), rows.values, row * n_features, factor, others, other * n_features, n_features)
    return _halved_sum(Squares(2.0), rows.values, row * n_features, factor, others, other * n_features, n_features)


@kernel
def _own_distances(tickets: Array, piece: int, rows: Rows, centers: Array, labels: Array, out: Array) -> None:
    while True:
        start = next_ticket(tickets) * piece
        if start >= out.size:
            break
        for row in range(start, minimum(start + piece, out.size)):
            store(out, row, squared_distance(rows, row, centers, as_index(item(labels, row))))


def own_distances(rows: Rows, centers: Array, labels: Array, threads: int) -> Array:
    n_rows, n_features = rows.values.shape
    out, piece = np.empty(n_rows), -(-_ELEMENTS_PER_TICKET // n_features)
    args = piece, rows, readonly(centers), readonly(labels), out
    launch(lambda tickets, _: _own_distances(tickets, *args), -(-n_rows // piece), n_rows * (n_features + 8), threads)
    return out
