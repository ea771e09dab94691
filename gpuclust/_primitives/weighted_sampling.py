"""Picking rows by a number given for each: at random in proportion to it, or the largest."""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._data.block import Block
from gpuclust._data.source import PerBlock, Source
from gpuclust._kernels.ticks import tick_ends, ticks_at


def draw_rows(data: Source, masses: PerBlock[Array], total: float, uniforms: Array) -> Array:
    """Draw a global row number for each of `uniforms`, in proportion to `masses`, whose sum `total` is positive."""
    xp = data.backend.xp
    ends = data.map(lambda block, mass: tick_ends(xp, mass, total), masses)
    lengths: list[tuple[int, Array]] = data.reduce(lambda block, own: [(block.start, own[-1])], ends)
    targets = ticks_at(xp, data.backend.asarray(uniforms), reduce(add, (length for _, length in lengths)))

    def rows_passed(block: Block, own: Array) -> Array:
        before = [length for start, length in lengths if start < block.start]
        return xp.searchsorted(own, targets - reduce(add, before) if before else targets, side="right")

    return data.reduce(rows_passed, ends)


def distinct_draws(masses: Array, uniforms: Array) -> Array:
    """Draw from a sample's `masses` on the host, which launches nothing. Return each row that was drawn, ascending."""
    masses = to_host(masses)
    if not (total := masses.sum()):
        return np.empty(0, np.int64)
    ends = tick_ends(np, masses, total)
    return np.unique(ends.searchsorted(ticks_at(np, uniforms, ends[-1]), side="right"))


@dataclass(frozen=True)
class LargestRows:
    """Up to `limit` distinct positive values in descending order, and the first row that has each. `+` merges two."""

    xp: Any
    limit: int
    values: Array
    rows: Array

    def __add__(self, other: "LargestRows") -> "LargestRows":
        xp = self.xp
        return _largest(xp, self.limit, xp.concat([self.values, other.values]), xp.concat([self.rows, other.rows]))


def largest_rows(block: Block, values: Array, limit: int) -> LargestRows:
    """Find the rows of positive weight with the largest `values`. Copies of a row count once, like one heavy row."""
    xp = block.backend.xp
    if block.weights is not None:
        values = xp.where(block.weights > 0, values, 0.0)
    ascending = xp.sort(values, stable=False)
    distinct = xp.concat([ascending[:1], ascending[1:][ascending[1:] != ascending[:-1]]])
    (rows,) = xp.nonzero((values >= distinct[max(distinct.shape[0] - limit, 0)]) & (values > 0))
    return _largest(xp, limit, xp.take(values, rows), rows + block.start)


def _largest(xp: Any, limit: int, values: Array, rows: Array) -> LargestRows:
    if values.shape[0] > 1:
        order = xp.argsort(-values, stable=True)
        values, rows = xp.take(values, order), xp.take(rows, order)
        first = xp.concat([values[:1] > 0, values[1:] != values[:-1]])
        values, rows = values[first], rows[first]
    kept = min(limit, values.shape[0])
    return LargestRows(xp, limit, values[:kept], rows[:kept])
