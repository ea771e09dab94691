"""This module finds the nearest sparse rows. Estimates screen a tile of queries, and differences settle the rest."""

from collections.abc import Callable
from typing import NamedTuple

from gpuclust._backend.arrays import Array, to_host
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._kernels.portable.neighbors import Matches, in_order
from gpuclust._kernels.portable.sparse.exact import paired_distances
from gpuclust._kernels.portable.sparse.overlaps import UNDERFLOW, Overlaps, Searched, norms_of, rounding_of


class _Tile(NamedTuple):
    """This holds estimated reduced distances from some queries to all the searched rows, and bounds on their errors."""

    searched: Searched
    queries: SparseRows
    estimates: Array
    slacks: Array
    """This is zero where the estimate stands as the answer."""
    rounding: float

    def settled(self, wanted: Array) -> Matches:
        """List the wanted pairs with their true reduced distances, by query and then by row."""
        xp, n_searched = self.queries.backend.xp, self.estimates.shape[1]
        (flat,) = xp.nonzero(xp.reshape(wanted, (-1,)))
        reduced, slacks = (xp.take(xp.reshape(own, (-1,)), flat) for own in (self.estimates, self.slacks))
        queries, rows, unsure = flat // n_searched, flat % n_searched, slacks > 0
        if xp.any(unsure):
            distance, others = self.searched.distance, self.searched.rows
            reduced[unsure] = paired_distances(distance, self.queries, queries[unsure], others, rows[unsure])
        return Matches(queries, reduced, rows)


def _estimate(overlaps: Overlaps, searched: Searched, queries: SparseRows) -> _Tile:
    xp, shared = queries.backend.xp, overlaps(searched, queries)
    norms = norms_of(searched.distance, queries)[:, None] + searched.norms
    rounding = searched.rounding + rounding_of(queries)
    slacks = norms * rounding
    slacks += UNDERFLOW if rounding else 0.0
    if searched.trusts_norms:
        slacks *= xp.astype(shared != 0, xp.float64)
    shared *= -2
    shared += norms
    return _Tile(searched, queries, shared, slacks, rounding)


def _over_tiles(
    overlaps: Overlaps, searched: Searched, queries: SparseRows, task: Callable[[_Tile, int], tuple[Array, ...]]
) -> tuple[Array, ...]:
    """Call `task` with each tile and the number of its first query, and join the results end to end."""
    backend, size = (
        queries.backend,
        queries.backend.within_memory(queries.backend.tile_rows(2 * searched.rows.shape[0])),
    )
    _ = searched.postings, searched.norms  # They are built before the threads start.
    parts = backend.map_tiles(
        lambda span: task(_estimate(overlaps, searched, queries[span]), span.start), queries.shape[0], size
    )
    return tuple(backend.xp.concat(column) for column in zip(*parts, strict=True))


def nearest(overlaps: Overlaps, searched: Searched, queries: SparseRows) -> Array:
    """Give each query the int32 number of its nearest row. Only the queries with several candidates are settled."""
    xp = queries.backend.xp

    def label(tile: _Tile, start: int) -> tuple[Array]:
        wanted = tile.estimates - tile.slacks <= xp.min(tile.estimates + tile.slacks, axis=1, keepdims=True)
        wanted &= (tile.slacks > 0) & (xp.count_nonzero(wanted, axis=1) > 1)[:, None]
        if xp.any(wanted):
            tile.estimates[wanted] = tile.settled(wanted).reduced
        return (xp.astype(xp.argmin(tile.estimates, axis=1), xp.int32),)

    return _over_tiles(overlaps, searched, queries, label)[0]


def _least(tile: _Tile, k: int) -> tuple[Array, Array]:
    backend, xp = tile.queries.backend, tile.queries.backend.xp
    limits, n_queries = backend.kth_smallest(tile.estimates + tile.slacks, k), tile.queries.shape[0]
    wanted = tile.estimates - tile.slacks <= limits
    if int(xp.count_nonzero(wanted)) > 4 * k * n_queries:  # Of the rows that tie at the limit, the first k will do.
        tied = (tile.slacks == 0) & (tile.estimates == limits)
        wanted &= ~tied | (xp.cumulative_sum(xp.astype(tied, xp.int32), axis=1) <= k)
    found = in_order(xp, [tile.settled(wanted)])
    firsts = xp.searchsorted(found.queries, backend.arange(n_queries))
    kept = xp.reshape(firsts[:, None] + backend.arange(k), (-1,))
    return xp.reshape(xp.take(found.reduced, kept), (-1, k)), xp.reshape(xp.take(found.rows, kept), (-1, k))


def top_k(overlaps: Overlaps, searched: Searched, queries: SparseRows, k: int) -> tuple[Array, Array]:
    reduced, rows = _over_tiles(overlaps, searched, queries, lambda tile, start: _least(tile, k))
    return reduced, rows


def top_k_outside(
    overlaps: Overlaps, searched: Searched, groups: tuple[Array, Array], queries: SparseRows, limits: Array, k: int
) -> tuple[Array, Array]:
    backend, xp = queries.backend, queries.backend.xp
    of_rows, of_queries, limits = map(backend.asarray, (*groups, limits))

    def search(tile: _Tile, start: int) -> tuple[Array, Array]:
        span = slice(start, start + tile.queries.shape[0])
        is_open = (of_rows >= 0) & (of_rows != of_queries[span, None])
        is_open &= tile.estimates - tile.slacks <= limits[span, None]
        estimates, slacks = xp.where(is_open, tile.estimates, xp.inf), xp.where(is_open, tile.slacks, 0.0)
        reduced, rows = _least(tile._replace(estimates=estimates, slacks=slacks), k)
        return reduced, xp.where(xp.isfinite(reduced) & (reduced <= limits[span, None]), rows, of_rows.shape[0])

    reduced, rows = map(to_host, _over_tiles(overlaps, searched, queries, search))
    return reduced, rows


def _inside(tile: _Tile, wanted: Array, radius: float) -> Matches:
    found = tile.settled(wanted)
    inside = found.reduced <= radius
    return Matches(*(column[inside] for column in found))


def within(
    overlaps: Overlaps, searched: Searched, queries: SparseRows, radius: float, reserve: Callable[[int], None]
) -> Matches:
    def search(tile: _Tile, start: int) -> Matches:
        found = _inside(tile, tile.estimates - tile.slacks <= radius, radius)
        reserve(found.rows.shape[0])
        return in_order(queries.backend.xp, [found._replace(queries=found.queries + start)])

    return Matches(*_over_tiles(overlaps, searched, queries, search))


def count_within(overlaps: Overlaps, searched: Searched, queries: SparseRows, radius: float) -> Array:
    backend, xp = queries.backend, queries.backend.xp

    def count(tile: _Tile, start: int) -> tuple[Array]:
        surely = tile.estimates + tile.slacks <= radius
        found = _inside(tile, (tile.estimates - tile.slacks <= radius) & ~surely, radius)
        ends = xp.searchsorted(found.queries, backend.arange(tile.queries.shape[0] + 1))
        return (xp.count_nonzero(surely, axis=1) + ends[1:] - ends[:-1],)

    return _over_tiles(overlaps, searched, queries, count)[0]


NEAR = 2.0**-4
"""An estimate under this share of its pair's norms has lost too many digits to be returned, so the pair is measured."""


def all_pairs(overlaps: Overlaps, searched: Searched, queries: SparseRows, same_bits: bool) -> Array:
    """Measure the (n_queries, n_searched) reduced distances to 14 digits, or with `same_bits`, as searches do."""
    xp = queries.backend.xp
    tile = _estimate(overlaps, searched, queries)
    wanted = tile.slacks > 0 if same_bits else tile.estimates < NEAR / (tile.rounding or 1) * tile.slacks
    if xp.any(wanted):
        tile.estimates[wanted] = tile.settled(wanted).reduced
    return tile.estimates
