"""This kernel multiplies sparse rows by a dense matrix. It adds each row's terms in order, as SciPy does."""

from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.launch import launch, readonly
from gpuclust._kernels.cpu.simd.intrinsics import next_ticket, prefetch
from gpuclust._kernels.cpu.simd.vectors import item, lanes_of, load, minimum, splat, store

_PIECE = 2**13  # A ticket takes about this many entries and rows.
_AHEAD = 16  # The dense row of an entry is fetched this many entries before its turn.


@inlined
def _fill(rows: Any, row: int, dense: Array, out: Array, first: int, zeros: Any) -> int:
    """Fill as many of a row's columns from `first` as whole vectors like `zeros` cover, and return the next column."""
    (starts, columns, values), width = rows, dense.shape[1]
    while first + lanes_of(zeros) <= width:
        sums = zeros
        for entry in range(item(starts, row), item(starts, row + 1)):
            later = item(columns, minimum(entry + _AHEAD, columns.size - 1)) * width + first
            prefetch(dense, later)
            prefetch(dense, later + lanes_of(zeros) - 1)
            sums = sums + load(dense, item(columns, entry) * width + first, lanes_of(zeros)) * item(values, entry)
        store(out, row * width + first, sums)
        first += lanes_of(zeros)
    return first


@kernel
def _multiply(tickets: Array, edges: Array, rows: Any, dense: Array, out: Array) -> None:
    while True:
        ticket = next_ticket(tickets)
        if ticket >= edges.size - 1:
            return
        for row in range(item(edges, ticket), item(edges, ticket + 1)):
            first = _fill(rows, row, dense, out, 0 * row, splat(0.0, 16))
            first = _fill(rows, row, dense, out, first, splat(0.0, 8))
            first = _fill(rows, row, dense, out, first, splat(0.0, 4))
            _fill(rows, row, dense, out, first, splat(0.0, 1))


def _layout_of(block: Block) -> tuple[Array, tuple[Array, ...]]:
    """Find the first row of each ticket, and take out the arrays of the block's points."""
    points = block.points()
    work = points.starts + np.arange(block.n_rows + 1)
    edges = np.append(work.searchsorted(np.arange(0, work[-1], _PIECE)), block.n_rows)
    return edges, tuple(map(readonly, (points.starts, points.columns, points.values)))


def sparse_product(block: Block, dense: Array) -> Array:
    (edges, rows), out = block.derived(_layout_of), np.empty((block.n_rows, dense.shape[1]))
    arguments, cycles = (edges, rows, readonly(dense), out), len(edges) * _PIECE * (8 + dense.shape[1])
    launch(lambda tickets, worker: _multiply(tickets, *arguments), len(edges) - 1, cycles, block.backend.threads)
    return out
