"""This module runs exact nearest-neighbour queries, a batch at a time so that the scratch memory stays fixed."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import spans
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._data.streamed import source_of
from gpuclust._primitives.neighbors import Search, count_rows_within, nearest_own_rows, nearest_rows, rows_within
from gpuclust.neighbors._radius_memory import BatchTooLargeError, NeighborRoom

_TILES_PER_BATCH = 8
_PROBE_QUERIES = 16
_QUERIES_PER_COUNT = 4096


@dataclass(frozen=True)
class Query:
    """A query holds some points to look up among the rows of `data`. Both have been multiplied by `scale`."""

    data: Source
    points: Block
    search: Search
    scale: float
    leave_self_out: bool
    """If this is true, the points are the rows of `data`, and none is its own neighbour."""

    def batches(self, per_query: int) -> list[slice]:
        n_queries = self.points.n_rows
        size = _TILES_PER_BATCH * self.data.backend.tile_rows(max(self.data.width, self.points.width) + 2 * per_query)
        head = _PROBE_QUERIES if self.search.body.ADAPTS_ITS_SCREEN and n_queries > 8 * _PROBE_QUERIES else 0
        rest = spans(n_queries, size, head)
        return [slice(0, head), *rest] if head else rest

    def batch(self, span: slice) -> Array:
        points = source_of(self.points)
        return self.data.comparable(
            self.points.points(span)
            if points.resident
            else points.take(span.start + points.backend.arange(span.stop - span.start))
        )

    def some(self, numbers: Array) -> Array:
        """Fetch the query points that have these numbers, which are on the host."""
        return self.data.comparable(source_of(self.points).take(numbers))

    def distances(self, reduced: Array) -> Array:
        return self.search.metric.from_reduced(self.data.backend.xp, reduced, self.scale, self.data.n_features)


@dataclass(frozen=True)
class Neighbors:
    """This holds the (n_queries, k) distances and rows for the queries in `span`, nearest first."""

    span: slice
    distances: Array
    rows: Array


@dataclass(frozen=True)
class Neighborhoods:
    """This holds how many rows each query found, and their distances and rows end to end, nearest first."""

    counts: Array
    distances: Array
    rows: Array


def k_nearest(query: Query, k: int) -> Iterator[Neighbors]:
    backend, xp = query.data.backend, query.data.backend.xp
    every = query.leave_self_out and query.data.resident and nearest_own_rows(query.points, query.search, k + 1)
    for span in query.batches(k):
        if every:
            reduced, rows = every.reduced[span, :], every.rows[span, :]
        else:
            found = query.data.reduce(nearest_rows, query.search, query.batch(span), k + query.leave_self_out)
            reduced, rows = found.reduced, found.rows
        if query.leave_self_out:
            # A row with more than k earlier copies is not in its own list, and then the last one goes.
            own = rows[:, :k] == backend.arange(span.stop - span.start)[:, None] + span.start
            past = xp.cumulative_sum(xp.astype(own, xp.int32), axis=1) > 0
            reduced, rows = xp.where(past, reduced[:, 1:], reduced[:, :k]), xp.where(past, rows[:, 1:], rows[:, :k])
        yield Neighbors(span, query.distances(reduced), rows)


def in_radius(query: Query, radius: float) -> Neighborhoods:
    """Find the rows within `radius` of each query, or raise a MemoryError if they cannot fit.

    A result that is small beside the available memory is collected in batches and then joined. For a larger one, the
    remaining neighbours are counted first, so that the result is allocated once and needs no room for a second copy.
    """
    backend, xp, n_queries = query.data.backend, query.data.backend.xp, query.points.n_rows
    limit = query.search.metric.largest_reduced_distance(radius, query.scale, query.data.n_features)
    room = NeighborRoom(backend, radius)

    def count(points: Array) -> Array:
        return to_host(query.data.reduce(count_rows_within, query.search, points, limit))

    expected = room.estimate_per_query(lambda numbers: count(query.some(numbers)), n_queries, query.data.n_rows)
    batches, held, n_pairs, n_done = _radius_batches(query, limit, room, expected), deque[Neighborhoods](), 0, 0
    while n_done < n_queries and room.holds_easily(max(n_pairs, expected * n_queries)):
        held.append(next(batches))
        n_pairs, n_done = n_pairs + held[-1].rows.shape[0], n_done + held[-1].counts.shape[0]
    if len(held) == 1 and n_done == n_queries:
        return held[0]
    for span in spans(n_queries, _QUERIES_PER_COUNT, n_done):
        n_pairs += int(count(query.batch(span)).sum())
        room.require(n_pairs)

    counts, distances, rows, stop = [], backend.empty(n_pairs), backend.empty(n_pairs, xp.int64), 0
    for batch in chain((held.popleft() for _ in range(len(held))), batches):
        start, stop = stop, stop + batch.rows.shape[0]
        counts.append(batch.counts)
        if stop > start:
            distances[start:stop], rows[start:stop] = batch.distances, batch.rows
    return Neighborhoods(xp.concat(counts), distances[:stop], rows[:stop])


def _radius_batches(query: Query, limit: float, room: NeighborRoom, expected: float) -> Iterator[Neighborhoods]:
    """Search a batch of queries at a time, sizing each batch by the neighbours that the last one found."""
    backend, xp, size = query.data.backend, query.data.backend.xp, room.queries_per_batch(expected)
    for whole in query.batches(32):
        start = whole.start
        while start < whole.stop:
            span = slice(start, min(start + size, whole.stop))
            n_queries = span.stop - start
            guard = room.batch_guard(n_queries, query.data.n_rows)
            try:
                queries, reduced, rows = query.data.reduce(
                    rows_within, query.search, query.batch(span), limit, guard
                ).pairs
            except BatchTooLargeError:
                size = max(1, n_queries // 8)
                continue
            size = room.queries_per_batch(rows.shape[0] / n_queries)
            if query.leave_self_out:
                others = rows != queries + start
                queries, reduced, rows = queries[others], reduced[others], rows[others]
            ends = xp.searchsorted(queries, backend.arange(n_queries + 1))
            yield Neighborhoods(ends[1:] - ends[:-1], query.distances(reduced), rows)
            start = span.stop
