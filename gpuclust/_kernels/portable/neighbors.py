"""This module finds each query's nearest rows, a tile at a time, keeping only the pairs that can still matter."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from gpuclust._backend.arrays import Array, library_of
from gpuclust._backend.backend import spans
from gpuclust._backend.threads import SORT_CYCLES, interruptible, until_cancelled
from gpuclust._data.block import Block
from gpuclust._kernels import by_region
from gpuclust._kernels.portable import host_screens
from gpuclust._kernels.portable.distances import paired_reduced_distances, reduced_distances_to
from gpuclust._kernels.portable.screen import Screen
from gpuclust._kernels.reduced_distances import ReducedDistance

_PAIRS_PER_SORT = 2**14
_ROWS_PER_TILE = 1024
_THINNING = 32
_TOO_SMALL_TO_SCREEN = 2**14  # This counts queries times rows times features.

ReducedDistancesTo = Callable[[Block, ReducedDistance, Array], Callable[[slice], Array]]


class Matches(NamedTuple):
    """These flat arrays list the query, the reduced distance and the row of each pair."""

    queries: Array
    reduced: Array
    rows: Array


def in_order(xp: Any, parts: list[Matches]) -> Matches:
    """Join the parts, sorted by query and then by distance. Ties keep their order, which is the order of the rows."""
    columns = zip(*parts, strict=True)
    if library_of(parts[0].rows) != "numpy" or (n_pairs := sum(len(part.rows) for part in parts)) <= _PAIRS_PER_SORT:
        return _sorted(xp, Matches(*map(xp.concat, columns)))
    # On the CPU a few queries are sorted at a time. Their pairs fit in the cache, and Ctrl-C can end the work midway.
    pairs = Matches(*(interruptible(8 * n_pairs, xp.concat, column) for column in until_cancelled(columns)))
    by_query = interruptible(SORT_CYCLES * n_pairs, partial(xp.argsort, stable=True), pairs.queries)
    firsts = xp.searchsorted(pairs.queries, pairs.queries[by_query[::_PAIRS_PER_SORT]], sorter=by_query)
    ordered = Matches(*map(xp.empty_like, pairs))
    for start, stop in until_cancelled(pairwise(sorted({*firsts.tolist(), n_pairs}))):
        group = Matches(*(xp.take(column, by_query[start:stop]) for column in pairs))
        for out, column in zip(ordered, interruptible(SORT_CYCLES * (stop - start), _sorted, xp, group), strict=True):
            out[start:stop] = column
    return ordered


def _sorted(xp: Any, pairs: Matches) -> Matches:
    order = xp.argsort(pairs.reduced, stable=True)
    order = xp.take(order, xp.argsort(xp.take(pairs.queries, order), stable=True))
    return Matches(*(xp.take(column, order) for column in pairs))


def top_k(
    block: Block,
    distance: ReducedDistance,
    algorithm: str,
    points: Array,
    k: int,
    against: ReducedDistancesTo = reduced_distances_to,
) -> tuple[Array, Array]:
    scan = partial(by_region.top_k, partial(_top_k, against), block, distance, k=k)
    if host_screens.tree_suits(block, distance, algorithm, points.shape[0]):
        return host_screens.top_k_by_tree(block, distance, points, k, scan)
    return scan(points)


def self_top_k(block: Block, distance: ReducedDistance, algorithm: str, k: int) -> None:
    """Decline, since only the CPU's kernel meets each pair once."""


def top_k_outside(
    block: Block, distance: ReducedDistance, groups: tuple[Array, Array], points: Array, limits: Array, k: int
) -> None:
    """Decline, since only the CPU's kernel can pass over a group."""


def _top_k(
    against: ReducedDistancesTo, block: Block, distance: ReducedDistance, points: Array, k: int, known: Array | None
) -> tuple[Array, Array]:
    backend, xp = block.backend, block.backend.xp
    if known is None and block.origin is not None and block.n_rows >= max(_ROWS_PER_TILE, _THINNING * k):
        # A region's rows are often sorted by size. A limit from a sample spares the tiles far below each query.
        sampled, _ = _top_k(against, block.subset(slice(None, None, _THINNING)), distance, points, k, None)
        known = xp.nextafter(sampled[:, k - 1], xp.inf)

    def search(span: slice) -> tuple[Array, Array]:
        finder, n_queries = _Finder(block, distance, points[span, :], against), span.stop - span.start
        best: list[Matches] = []
        limits = backend.full(n_queries, xp.inf)
        if known is not None:
            limits, queries = known[span], backend.arange(n_queries * k) // k
            best = [Matches(queries, xp.take(limits, queries), xp.zeros_like(queries))]
        waiting: list[Matches] = []
        for rows in until_cancelled(spans(block.n_rows, finder.tile_rows(at_least=4 * k))):
            waiting.append(finder.pairs(rows, limits, k))
            # Sorting is slow, so the limits are tightened only once as many pairs are waiting as are kept.
            if rows.stop == block.n_rows or sum(found.rows.shape[0] for found in waiting) >= n_queries * k:
                merged, waiting = in_order(xp, [*best, *waiting]), []
                firsts = xp.searchsorted(merged.queries, backend.arange(n_queries))
                kept = xp.reshape(firsts[:, None] + backend.arange(k), (-1,))
                best = [Matches(*(xp.take(column, kept) for column in merged))]
                limits = best[0].reduced[k - 1 :: k]
        return xp.reshape(best[0].reduced, (-1, k)), xp.reshape(best[0].rows, (-1, k))

    reduced, rows = zip(*backend.map_tiles(search, points.shape[0], _tile_queries(block, 4 * k)), strict=True)
    return xp.concat(reduced), xp.concat(rows)


def within(
    block: Block,
    distance: ReducedDistance,
    algorithm: str,
    points: Array,
    radius: float,
    reserve: Callable[[int], None],
    against: ReducedDistancesTo = reduced_distances_to,
) -> Matches:
    backend, xp = block.backend, block.backend.xp

    def search(part: Block, queries: Array) -> Matches:
        def search_tile(span: slice) -> Matches:
            tiles = []
            for found in _Finder(part, distance, queries[span, :], against).within(radius):
                reserve(found.rows.shape[0])
                tiles.append(found._replace(queries=found.queries + span.start))
            return in_order(xp, tiles)

        tiles = backend.map_tiles(search_tile, queries.shape[0], _tile_queries(part, 1))
        return Matches(*(xp.concat(column) for column in zip(*tiles, strict=True)))

    return Matches(*by_region.within(search, block, distance, points, radius))


def count_within(
    block: Block,
    distance: ReducedDistance,
    algorithm: str,
    points: Array,
    radius: float,
    against: ReducedDistancesTo = reduced_distances_to,
) -> Array:
    backend, xp = block.backend, block.backend.xp

    def count(part: Block, queries: Array) -> Array:
        def count_tile(span: slice) -> Array:
            finder, edges = (
                _Finder(part, distance, queries[span, :], against),
                backend.arange(span.stop - span.start + 1),
            )
            ends: Array = sum(xp.searchsorted(found.queries, edges) for found in finder.within(radius))
            return ends[1:] - ends[:-1]

        return xp.concat(list(backend.map_tiles(count_tile, queries.shape[0], _tile_queries(part, 1))))

    return by_region.count_within(count, block, distance, points, radius)


def _tile_queries(block: Block, least_rows: int) -> int:
    return block.backend.tile_rows(max(min(block.n_rows, _ROWS_PER_TILE), least_rows))


class _Finder:
    """For a few queries, a finder lists at least the pairs that are within their limits and their tile's k best."""

    def __init__(self, block: Block, distance: ReducedDistance, points: Array, against: ReducedDistancesTo) -> None:
        self._block, self._distance, self._points, self._reduced = (
            block,
            distance,
            points,
            against(block, distance, points),
        )
        large = points.shape[0] * block.n_rows * block.n_features > _TOO_SMALL_TO_SCREEN
        self._screen = Screen(block, points) if large and distance.has_product_form else None
        estimated = large and host_screens.has_estimator(block, distance)
        self._estimate = host_screens.estimator(block, distance, points) if estimated else None

    def tile_rows(self, at_least: int) -> int:
        backend = self._block.backend
        return max(at_least, backend.within_memory(backend.tile_rows(self._points.shape[0] + self._block.n_features)))

    def within(self, radius: float) -> Iterator[Matches]:
        """Yield exactly the pairs within `radius`, for one tile of rows at a time, in the order of the queries."""
        limits = self._block.backend.full(self._points.shape[0], radius)
        for rows in until_cancelled(spans(self._block.n_rows, self.tile_rows(at_least=1))):
            found = self.pairs(rows, limits, None)
            inside = found.reduced <= radius
            yield Matches(*(column[inside] for column in found))

    def pairs(self, rows: slice, limits: Array, k: int | None) -> Matches:
        block, xp = self._block, self._block.backend.xp
        if self._screen is not None:
            wanted = self._screened(self._screen, rows, limits, k)
        elif self._estimate is not None:
            wanted = self._least(self._estimate(rows), limits, k, host_screens.MARGIN)
        else:
            reduced = self._reduced(rows).T
            wanted = self._least(reduced, limits, k, 1.0)
            queries, columns = xp.nonzero(wanted)
            return Matches(queries, reduced[wanted], columns + rows.start)
        (flat,) = xp.nonzero(xp.reshape(wanted, (-1,)))
        queries, found = flat // wanted.shape[1], flat % wanted.shape[1] + rows.start
        return Matches(queries, paired_reduced_distances(block, self._distance, found, self._points, queries), found)

    def _least(self, reduced: Array, limits: Array, k: int | None, margin: float) -> Array:
        """Mark the wanted pairs, from reduced distances that may err by up to the root of the factor `margin`."""
        wanted = reduced <= limits[:, None] * margin
        if k and self._too_many(wanted, k):
            wanted &= reduced <= self._block.backend.kth_smallest(reduced, k) * margin
        return wanted

    def _screened(self, screen: Screen, rows: slice, limits: Array, k: int | None) -> Array:
        """Mark the pairs that a matrix product cannot rule out."""
        backend, xp = self._block.backend, self._block.backend.xp
        framed, norms = screen.frame_rows(rows)
        reach = xp.astype(screen.in_frame(limits), screen.dtype)[:, None]
        lowest = screen.scores(framed)
        lowest += norms - screen.slack(norms, 0.0)
        wanted = lowest <= reach + screen.slack(0.0, reach)
        if k and self._too_many(wanted, k):
            # A score plus its slack bounds the distance from above, to first order. The second slack covers the rest.
            reach = xp.abs(backend.kth_smallest(lowest + 2 * screen.slack(norms, 0.0), k))
            wanted &= lowest <= reach + 3 * screen.slack(0.0, reach)
        return wanted

    def _too_many(self, wanted: Array, k: int) -> bool:
        return bool(self._block.backend.xp.count_nonzero(wanted) > 2 * k * wanted.shape[0])
