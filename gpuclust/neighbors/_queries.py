"""Exact nearest-neighbour queries, a batch at a time so that scratch memory stays fixed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._data.streamed import source_of
from gpuclust._primitives.neighbors import Search, nearest_rows, rows_within

_TILES_PER_BATCH = 8
_TRIAL_QUERIES = 16


@dataclass(frozen=True)
class Query:
    """Some points to look up among the rows of `data`, both multiplied by `scale`."""

    data: Source
    points: Block
    search: Search
    scale: float
    leave_self_out: bool
    """The points are the rows of `data`, and none is its own neighbour."""

    def batches(self, per_query: int) -> list[slice]:
        n_queries = self.points.n_rows
        size = _TILES_PER_BATCH * self.data.backend.tile_rows(self.data.n_features + 2 * per_query)
        head = _TRIAL_QUERIES if self.search.body.ADAPTS_ITS_SCREEN and n_queries > 8 * _TRIAL_QUERIES else 0
        rest = spans(n_queries, size, head)
        return [slice(0, head), *rest] if head else rest

    def batch(self, span: slice) -> Array:
        points = source_of(self.points)
        return (
            self.points.points(span)
            if points.resident
            else points.take(span.start + points.backend.arange(span.stop - span.start))
        )

    def distances(self, reduced: Array) -> Array:
        return self.search.metric.from_reduced(self.data.backend.xp, reduced, self.scale, self.data.n_features)


@dataclass(frozen=True)
class Neighbors:
    """For the queries in `span`: (n_queries, k) distances and rows, nearest first."""

    span: slice
    distances: Array
    rows: Array


@dataclass(frozen=True)
class Neighborhoods:
    """How many rows each query found, and their distances and rows end to end, nearest first."""

    counts: Array
    distances: Array
    rows: Array


def k_nearest(query: Query, k: int) -> Iterator[Neighbors]:
    backend, xp = query.data.backend, query.data.backend.xp
    for span in query.batches(k):
        found = query.data.reduce(nearest_rows, query.search, query.batch(span), k + query.leave_self_out)
        reduced, rows = found.reduced, found.rows
        if query.leave_self_out:
            # A row with more than k earlier copies is not in its own list, and then the last one goes.
            own = rows[:, :k] == backend.arange(span.stop - span.start)[:, None] + span.start
            past = xp.cumulative_sum(xp.astype(own, xp.int32), axis=1) > 0
            reduced, rows = xp.where(past, reduced[:, 1:], reduced[:, :k]), xp.where(past, rows[:, 1:], rows[:, :k])
        yield Neighbors(span, query.distances(reduced), rows)


def in_radius(query: Query, radius: float, reserve: Callable[[int], None]) -> Neighborhoods:
    backend, xp = query.data.backend, query.data.backend.xp
    limit = query.search.metric.largest_reduced_distance(radius, query.scale, query.data.n_features)
    parts = []
    for span in query.batches(32):
        queries, reduced, rows = query.data.reduce(rows_within, query.search, query.batch(span), limit, reserve).pairs
        if query.leave_self_out:
            others = rows != queries + span.start
            queries, reduced, rows = queries[others], reduced[others], rows[others]
        ends = xp.searchsorted(queries, backend.arange(span.stop - span.start + 1))
        parts.append((ends[1:] - ends[:-1], query.distances(reduced), rows))
    return Neighborhoods(*(xp.concat(column) for column in zip(*parts, strict=True)))
