"""This module sums along rows in NumPy's pairwise order, which every path uses so that all give the same bits."""

from functools import cache
from typing import Any

from gpuclust._backend.arrays import Array, library_of

RUN = 128
"""A sum is halved until its pieces are this short. Each piece is added up in eight running sums, and then its leftover
terms are added.
"""


@cache
def pairwise_runs(length: int, start: int = 0) -> tuple[tuple[int, int], ...]:
    """List where each piece of a sum stops, and how many of the earlier partial sums are then added to it."""
    if length <= RUN:
        return ((start + length, 0),)
    half = length // 16 * 8
    *runs, (stop, n_merges) = *pairwise_runs(half, start), *pairwise_runs(length - half, start + half)
    return (*runs, (stop, n_merges + 1))


def pairwise_sum(xp: Any, terms: Array) -> Array:
    """Sum over the last axis. CuPy's own order depends on the other axes, so a tie could change with the batch."""
    if library_of(terms) == "numpy":
        return xp.sum(terms, axis=-1)
    waiting: list[Array] = []
    start = 0
    for stop, n_merges in pairwise_runs(terms.shape[-1]):
        odd = stop - (stop - start) % 8
        total: Array = 0.0
        if odd > start:
            lanes: Array = sum(terms[..., first : first + 8] for first in range(start, odd, 8))
            for _ in range(3):
                lanes = lanes[..., ::2] + lanes[..., 1::2]
            total = lanes[..., 0]
        total = sum((terms[..., feature] for feature in range(odd, stop)), total)
        for _ in range(n_merges):
            total = waiting.pop() + total
        waiting.append(total)
        start = stop
    return waiting[0]


def lane_sums(xp: Any, terms: Array) -> Array:
    """Add every eighth column of a matrix in order, as a kernel's vector does, giving eight columns."""
    n_rows, whole = terms.shape[0], terms.shape[1] // 8 * 8
    if whole > 32:
        lanes = xp.sum(xp.reshape(terms[:, :whole], (n_rows, whole // 8, 8)), axis=1)
    else:
        lanes = xp.zeros((n_rows, 8), dtype=terms.dtype, device=terms.device)
        for first in range(0, whole, 8):
            lanes += terms[:, first : first + 8]
    if whole < terms.shape[1]:
        lanes[:, : terms.shape[1] - whole] += terms[:, whole:]
    return lanes


def row_dots(xp: Any, left: Array, right: Array) -> Array:
    """Take dot products over the last axis. CuPy would run `vecdot` as a slow batch of tiny matrix products."""
    return xp.vecdot(left, right) if library_of(left) == "numpy" else xp.sum(left * right, axis=-1)
