"""This module searches for cosine neighbours where some rows or queries are empty.

An empty row is equally far from everything, so it is never measured. The bodies see only the other rows and queries,
and the pairs with an empty side are filled in afterwards. So empty rows cost no more than their share of the answer.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._data.block import Block
from gpuclust._data.empty_rows import RowSplit, are_empty, split_rows
from gpuclust._kernels.portable.neighbors import Matches, in_order
from gpuclust._kernels.reduced_distances import ReducedDistance
from gpuclust._primitives.metrics import EMPTY_REDUCED
from gpuclust._primitives.protocol import Body


class EmptyRowSearch:
    """This offers the searches of `Body`, by way of another body. It takes every query as a new row."""

    def __init__(self, body: Body) -> None:
        self._body, self.FUSED, self.ADAPTS_ITS_SCREEN = body, body.FUSED, body.ADAPTS_ITS_SCREEN

    def top_k(
        self, block: Block, distance: ReducedDistance, algorithm: str, points: Array, k: int
    ) -> tuple[Array, Array]:
        sides, found = _Sides(block, points), None
        if sides.measured:
            found = self._body.top_k(sides.measured, distance, algorithm, sides.points, min(k, sides.measured.n_rows))
        return _nearest_of_all(block, split_rows(block), sides.is_empty, found, k)

    def self_top_k(self, block: Block, distance: ReducedDistance, algorithm: str, k: int) -> tuple[Array, Array] | None:
        if (split := split_rows(block)) is None:
            return self._body.self_top_k(block, distance, algorithm, k)
        if split.others is None:
            return None
        found = self._body.self_top_k(split.others, distance, algorithm, min(k, split.others.n_rows))
        return found and _nearest_of_all(block, split, split.is_empty, found, k)

    def top_k_outside(
        self, block: Block, distance: ReducedDistance, groups: tuple[Array, Array], points: Array, limits: Array, k: int
    ) -> tuple[Array, Array] | None:
        (of_rows, of_points), sides, every = groups, _Sides(block, points), np.arange(block.n_rows)
        is_empty, empty_rows = to_host(sides.is_empty), to_host(sides.empty_rows)
        reduced, rows = np.full((len(limits), 2 * k), EMPTY_REDUCED), np.full((len(limits), 2 * k), block.n_rows)
        if sides.measured:
            numbers, count = np.delete(every, empty_rows), min(k, sides.measured.n_rows)
            both = of_rows[numbers], of_points[~is_empty]
            found = self._body.top_k_outside(sides.measured, distance, both, sides.points, limits[~is_empty], count)
            if found is None:
                return None
            reduced[~is_empty, :count] = found[0]
            rows[~is_empty, :count] = np.append(numbers, block.n_rows).take(found[1], mode="clip")
        for asks, among in [(is_empty, every), (~is_empty, empty_rows)]:
            (queries,), wanted = np.nonzero(asks & (limits >= EMPTY_REDUCED)), among[of_rows[among] >= 0]
            # Ties go to the lower row. The first k serve every query, but for those of their own groups.
            rows[queries, k : k + len(wanted)] = wanted[:k]
            for group in np.intersect1d(of_rows[wanted[:k]], of_points[queries]):
                firsts = np.append(wanted[of_rows[wanted] != group][:k], [block.n_rows] * k)
                rows[queries[of_points[queries] == group], k:] = firsts[:k]
        best = np.lexsort((rows, np.where(rows < block.n_rows, reduced, np.inf)))[:, :k]
        return np.take_along_axis(reduced, best, 1), np.take_along_axis(rows, best, 1)

    def count_within(
        self, block: Block, distance: ReducedDistance, algorithm: str, points: Array, radius: float
    ) -> Array:
        xp, sides, reaches = block.backend.xp, _Sides(block, points), radius >= EMPTY_REDUCED
        counts = xp.astype(sides.is_empty, xp.int64) * (reaches * block.n_rows)
        found = (
            self._body.count_within(sides.measured, distance, algorithm, sides.points, radius) if sides.measured else 0
        )
        counts[~sides.is_empty] = found + reaches * sides.empty_rows.shape[0]
        return counts

    def within(
        self,
        block: Block,
        distance: ReducedDistance,
        algorithm: str,
        points: Array,
        radius: float,
        reserve: Callable[[int], None],
    ) -> Matches:
        backend, xp, sides = block.backend, block.backend.xp, _Sides(block, points)
        found = Matches(backend.empty(0, xp.int64), backend.empty(0), backend.empty(0, xp.int64))
        if sides.measured:
            queries, reduced, rows = self._body.within(
                sides.measured, distance, algorithm, sides.points, radius, reserve
            )
            found = Matches(xp.take(sides.other_queries, queries), reduced, _renumbered(xp, split_rows(block), rows))
        if radius < EMPTY_REDUCED:
            return found
        parts = [found]
        for queries, rows in [
            (sides.other_queries, sides.empty_rows),
            (xp.nonzero(sides.is_empty)[0], backend.arange(block.n_rows)),
        ]:
            if n_pairs := queries.shape[0] * rows.shape[0]:
                reserve(n_pairs)
                every_query, every_row = (xp.reshape(own, (-1,)) for own in xp.broadcast_arrays(queries[:, None], rows))
                parts.append(Matches(every_query, backend.full(n_pairs, EMPTY_REDUCED), every_row))
        joined = Matches(*(xp.concat(column) for column in zip(*parts, strict=True)))
        by_row = xp.argsort(joined.rows, stable=True)
        return in_order(xp, [Matches(*(xp.take(column, by_row) for column in joined))])


class _Sides:
    """This parts both the rows and the queries of a search. `measured` is None if no pair needs measuring."""

    def __init__(self, block: Block, points: Array) -> None:
        xp, split = block.backend.xp, split_rows(block)
        self.is_empty = are_empty(xp, points)
        (self.other_queries,) = xp.nonzero(~self.is_empty)
        n_others = self.other_queries.shape[0]
        self.points = points if n_others in (0, points.shape[0]) else xp.take(points, self.other_queries, axis=0)
        self.empty_rows = split.empty_rows if split else block.backend.empty(0, xp.int64)
        self.measured = (split.others if split else block) if n_others else None


def _renumbered(xp: Any, split: RowSplit | None, rows: Array) -> Array:
    """Convert positions among the rows that are not empty to positions in the whole block."""
    return rows if split is None else xp.reshape(xp.take(split.other_rows, xp.reshape(rows, (-1,))), rows.shape)


def _nearest_of_all(
    block: Block, split: RowSplit | None, is_empty: Array, found: tuple[Array, Array] | None, k: int
) -> tuple[Array, Array]:
    """Complete what was `found` between the queries and the rows that are not empty. `is_empty` marks the queries."""
    backend, xp, shape = block.backend, block.backend.xp, (is_empty.shape[0], k)
    all_reduced, all_rows = backend.full(shape, EMPTY_REDUCED), backend.full(shape, 0, xp.int64) + backend.arange(k)
    if found is None:
        return all_reduced, all_rows
    reduced, rows = found[0], _renumbered(xp, split, found[1])
    if split and (rows.shape[1] < k or xp.any(reduced[:, -1] >= EMPTY_REDUCED)):
        # Ties go to the lower row, so only the first k empty rows can be among the nearest.
        firsts = split.empty_rows[: min(k, split.empty_rows.shape[0])]
        extra = rows.shape[0], firsts.shape[0]
        reduced = xp.concat([reduced, backend.full(extra, EMPTY_REDUCED)], axis=1)
        rows = xp.concat([rows, xp.broadcast_to(firsts, extra)], axis=1)
        by_row = xp.argsort(rows, axis=1)
        by_distance = xp.argsort(xp.take_along_axis(reduced, by_row, axis=1), axis=1, stable=True)
        best = xp.take_along_axis(by_row, by_distance[:, :k], axis=1)
        reduced, rows = xp.take_along_axis(reduced, best, axis=1), xp.take_along_axis(rows, best, axis=1)
    all_reduced[~is_empty], all_rows[~is_empty] = reduced, rows
    return all_reduced, all_rows
