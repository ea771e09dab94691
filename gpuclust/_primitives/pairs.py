"""The distances among the rows of one block are measured here, on its device, and handed to the host.

They have the same bits on every body, so that no tree or medoid depends on what has been compiled. Only those that are
asked for `roughly` may differ by rounding.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, copy_to_host, to_host
from gpuclust._backend.backend import Backend, spans
from gpuclust._backend.draws import Draws
from gpuclust._backend.memory import checked_matrix
from gpuclust._backend.selection import host_backend
from gpuclust._backend.threads import until_cancelled
from gpuclust._data.block import Block
from gpuclust._data.empty_rows import empty_row_numbers
from gpuclust._data.source import Source
from gpuclust._data.streamed import source_of
from gpuclust._kernels.request import Request
from gpuclust._primitives.classical_scaling import classical_scaling
from gpuclust._primitives.distances import with_empty_rows
from gpuclust._primitives.metrics import EMPTY_REDUCED, Metric
from gpuclust._primitives.neighbors import Search, count_rows_within, nearest_own_rows, nearest_rows
from gpuclust._primitives.protocol import Body
from gpuclust._primitives.router import select

_LANDMARKS, _EMBEDDING_AXES = 1000, 32
_PAIRS_TO_COPY_A_ROW = 2000  # Copying a row and indexing it again costs as much as screening this many pairs.
_SQUARE = 240  # A square of this side is transposed within the cache, and is a whole number of the kernel's tiles.


@dataclass(frozen=True)
class References:
    """These are a few rows of the data, among which the other rows look for their nearest."""

    points: Array

    def queries(self, block: Block, rows: slice) -> Array:
        """Return these rows of a block in the form that a search of the `points` takes."""
        return block.points(rows)


@dataclass(frozen=True)
class _PrecomputedReferences(References):
    """The points are placeholders, since a query is itself its list of distances to the reference rows."""

    columns: Array

    def queries(self, block: Block, rows: slice) -> Array:
        return block.backend.xp.take(block.points(rows), self.columns, axis=1)


@dataclass(frozen=True)
class Pairs:
    """This gives the distances among a block's rows. Row numbers and results lie on the host.

    For a precomputed metric, the constructor returns a subclass that looks distances up instead of measuring them.
    """

    block: Block
    metric: Metric

    def __new__(cls, block: Block, metric: Metric, *args: Any, **fields: Any) -> "Pairs":
        return object.__new__(_PrecomputedPairs if metric.precomputed else cls)

    def __getnewargs__(self) -> tuple[Block, Metric]:
        return self.block, self.metric

    @property
    def n_rows(self) -> int:
        return self.block.n_rows

    @cached_property
    def source(self) -> Source:
        """This holds all the block's rows. Only this, `subset` and `references` work on a block that is streamed."""
        return source_of(self.block)

    @property
    def host(self) -> Backend:
        return host_backend(self.block.backend)

    @property
    def geometric(self) -> bool:
        """Say whether `lengths` obey the triangle inequality, so that rows at no distance are interchangeable."""
        return self.metric.geometric

    @property
    def has_coordinates(self) -> bool:
        return self.metric.input == "coordinates"

    def subset(self, rows: Array) -> "Pairs":
        """Return the distances among these rows alone, which are then resident."""
        return Pairs(self.source.subset(rows).whole(), self.metric)

    def references(self, rows: Array) -> References:
        """Prepare these rows, whose numbers lie on the device, to be searched by the rows of every block."""
        return References(self.source.take(rows))

    def distances(self, reduced: Array, xp: Any = np) -> Array:
        """Convert reduced distances to distances in the block's units."""
        return self.metric.from_reduced(xp, reduced, 1.0, self.block.n_features)

    def lengths(self, distances: Array) -> Array:
        """Make distances proportional to a true metric, by taking their roots if they are squared distances."""
        return np.sqrt(distances) if self.metric.squared else distances

    def from_rows(self, rows: Array, roughly: bool = False) -> Array:
        """Return the float64 distances from these rows to all the rows, of shape (len(rows), n_rows).

        If `roughly` is true, they may differ between bodies by rounding, and the CPU's kernel takes 0.6 of the time.
        """
        return to_host(self._on_device(self.block.backend.asarray(rows), roughly))

    def row_sums(self) -> Array:
        """Sum each row's distances to all the rows, which are measured roughly."""

        def add_up(rows: slice) -> Array:
            return to_host(self.block.backend.xp.sum(self._on_device(rows, roughly=True), axis=1))

        return np.concatenate(list(self.block.backend.map_tiles(add_up, self.n_rows, self._tile_rows)))

    def matrix(self, alternative: str, single: bool = False) -> Array:
        """Return all the distances in a new symmetric matrix, or raise a MemoryError that names the `alternative`.

        If `single` is true, the matrix is float32, in a unit that keeps the distances within that range.
        """
        xp, n = self.block.backend.xp, self.n_rows
        out = checked_matrix(self.host, (n, n), np.float32 if single else np.float64, "distances", alternative)
        unit = float(self.from_rows(np.zeros(1, np.int64)).max() or 1) if single else 1.0

        def in_unit(found: Array) -> Array:
            return found if 1e-15 < unit < 1e15 else xp.minimum(found / unit, 1e38)

        def fill_rows(rows: slice) -> None:
            copy_to_host(in_unit(self._on_device(rows)), out[rows])

        def fill_and_mirror(columns: slice) -> None:
            reduced = self._body.reduced_distances_to(self.block, self.metric.reduced, self.block.points(columns), True)
            if self.block.has_empty_rows:
                reduced = with_empty_rows(reduced, self.block, self.block.subset(columns), columns.start)
            for rows in until_cancelled(spans(n, _SQUARE, columns.start)):
                found = in_unit(self.distances(reduced(rows)))
                out[rows, columns], out[columns, rows] = found, found.T

        # On the CPU, measuring a pair again costs more than copying it across the diagonal.
        mirrors = self.block.backend.on_host and not self.metric.precomputed
        fill, height = (fill_and_mirror, _SQUARE) if mirrors else (fill_rows, self._tile_rows)
        list(self.block.backend.map_tiles(fill, n, height))
        return out

    def nearest(self, queries: Array | None, candidates: Array | None, k: int) -> tuple[Array, Array]:
        """Return the reduced distances to each query's k nearest `candidates`, and their positions among those.

        None stands for all the rows.
        """
        n_queries, (pool, points_of) = self.n_rows if queries is None else len(queries), self._pool(candidates)
        search = Search.plan(pool, self.metric, n_queries)
        if queries is None and pool is self.block and (found := nearest_own_rows(pool, search, k)):
            return self._own_rows_first(queries, candidates, to_host(found.reduced), to_host(found.rows) - pool.start)
        reduced, positions = np.empty((n_queries, k)), np.empty((n_queries, k), np.int64)
        for span in spans(n_queries, 8 * self.block.backend.tile_rows(self.block.width + 2 * k)):
            points = points_of(span if queries is None else self.block.backend.asarray(queries[span]))
            found = nearest_rows(pool, search, points, k)
            reduced[span], positions[span] = to_host(found.reduced), to_host(found.rows) - pool.start
        return self._own_rows_first(queries, candidates, reduced, positions)

    def nearest_outside(
        self, queries: Array, candidates: Array, groups: Array, limits: Array, k: int
    ) -> tuple[Array, Array] | None:
        """Find each query's k nearest `candidates` of other `groups` within its limit, and give their row numbers.

        Places that stay empty hold an infinite distance. Return None if the body cannot pass over a group.
        """
        backend, is_sparse = self.block.backend, self.block.is_sparse
        if self.metric.precomputed or not (backend.on_host or is_sparse):
            return None
        # Sparse rows are never copied. Their index is dear, and among a few of them ties could fall otherwise.
        if not is_sparse and len(queries) * (self.n_rows - len(candidates)) > _PAIRS_TO_COPY_A_ROW * len(candidates):
            pool, numbers, of_rows = self.subset(candidates).block, candidates, groups[candidates]
        else:
            pool, numbers, of_rows = self.block, np.arange(self.n_rows), np.full(self.n_rows, -1)
            of_rows[candidates] = groups[candidates]
        body, parts = Search.plan(pool, self.metric, len(queries)).body, []
        for span in spans(len(queries), 8 * backend.tile_rows(self.block.width + 2 * k)):
            both, points = (of_rows, groups[queries[span]]), self.block.points(backend.asarray(queries[span]))
            found = body.top_k_outside(pool, self.metric.reduced, both, points, limits[span], k)
            if found is None:
                return None
            parts.append(found)
        reduced, positions = map(np.concatenate, zip(*parts, strict=True))
        return np.where(positions < len(numbers), reduced, np.inf), numbers.take(positions, mode="clip")

    def count_within(self, queries: Array, candidates: Array, radius: float) -> Array:
        """Count, for each query, the `candidates` whose reduced distances are at most `radius`."""
        backend, (pool, points_of) = self.block.backend, self._pool(candidates)
        search = Search.plan(pool, self.metric, len(queries))
        batches = spans(len(queries), 8 * backend.tile_rows(self.block.width + 2))
        points = (points_of(backend.asarray(queries[span])) for span in batches)
        counts = np.concatenate([to_host(count_rows_within(pool, search, some, radius)) for some in points])
        if self.block.has_empty_rows and radius < EMPTY_REDUCED:
            counts[self._empty_candidates(queries, candidates)[0]] = 1
        return counts

    def embed_sample(self, draws: Draws, least_rows: int) -> Block:
        """Give a sample of the rows, of at least `least_rows` if there are so many, coordinates that keep distances."""
        drawn = draws.distinct_rows(self.n_rows, min(self.n_rows, max(_LANDMARKS, least_rows)), None)
        rows = np.sort(drawn)
        sample, landmarks = self.subset(rows), np.searchsorted(rows, np.sort(drawn[:_LANDMARKS]))
        tiles = [sample.from_rows(landmarks[span]) for span in spans(len(landmarks), sample._tile_rows)]
        points = classical_scaling(np.concatenate(tiles).T, landmarks, _EMBEDDING_AXES)
        return Block(self.block.backend, self.block.backend.asarray(points), float(np.abs(points).max()))

    @property
    def _tile_rows(self) -> int:
        return self.block.backend.tile_rows(4 * self.n_rows, at_least=16)

    def _empty_candidates(self, queries: Array | None, candidates: Array | None) -> tuple[Array, Array]:
        """Find the empty rows that are both queries and candidates, and give their positions among each."""
        empty, positions = empty_row_numbers(self.block), np.full(self.n_rows, -1)
        if candidates is None:
            positions[empty] = empty
        else:
            (among,) = np.nonzero(np.isin(candidates, empty))
            positions[candidates[among]] = among
        own = positions if queries is None else positions[queries]
        return np.flatnonzero(own >= 0), own[own >= 0]

    def _own_rows_first(
        self, queries: Array | None, candidates: Array | None, reduced: Array, positions: Array
    ) -> tuple[Array, Array]:
        """Put each empty row at no distance from itself. A search, which takes it for a new row, does not."""
        if self.block.has_empty_rows:
            places, own = self._empty_candidates(queries, candidates)
            later = np.arange(positions.shape[1] - 1)
            reduced[places, 0], positions[places, 0], positions[places, 1:] = 0.0, own, later + (later >= own[:, None])
        return reduced, positions

    def _on_device(self, rows: slice | Array, roughly: bool = False) -> Array:
        """Return the distances from these rows to all the rows, on the block's device."""
        return self.distances(self._roughly_reduced(rows) if roughly else self._reduced(rows), self.block.backend.xp)

    def _pool(self, candidates: Array | None) -> tuple[Block, Callable[[Any], Array]]:
        """Return the block that a search of the `candidates` scans, and a function that turns rows into its queries."""
        return self.block if candidates is None else self.subset(candidates).block, self.block.points

    @cached_property
    def _body(self) -> Body:
        return select(self.block, Request("self_distances", self.n_rows, self.metric.reduced))

    @cached_property
    def _reduced(self) -> Callable[[Any], Array]:
        reduced = self._body.reduced_distances_to(self.block, self.metric.reduced, self.block.points(), True)
        return with_empty_rows(reduced, self.block, self.block, 0)

    @cached_property
    def _roughly_reduced(self) -> Callable[[Any], Array]:
        body = select(self.block, Request("cross_distances", self.n_rows, self.metric.reduced))
        reduced = body.reduced_distances_to(self.block, self.metric.reduced, self.block.points())
        return with_empty_rows(reduced, self.block, self.block, 0)


@dataclass(frozen=True)
class _PrecomputedPairs(Pairs):
    """The block is itself the matrix of distances. A subset shares it, and keeps only the numbers of its rows."""

    chosen: Array | None = None

    @property
    def n_rows(self) -> int:
        return self.block.n_rows if self.chosen is None else len(self.chosen)

    def subset(self, rows: Array) -> Pairs:
        return replace(self, chosen=self._numbers[rows])

    def references(self, rows: Array) -> References:
        return _PrecomputedReferences(self.block.backend.empty((rows.shape[0], 1)), rows)

    def matrix(self, alternative: str, single: bool = False) -> Array:
        """Copy the matrix and make it exactly symmetric, as the user's need be so only up to rounding."""
        out = super().matrix(alternative, single)
        for rows in spans(self.n_rows, 256):
            out[rows, : rows.stop] = np.minimum(out[rows, : rows.stop], out[: rows.stop, rows].T)
            out[: rows.stop, rows] = out[rows, : rows.stop].T
        np.fill_diagonal(out, 0)
        return out

    @cached_property
    def _numbers(self) -> Array:
        return np.arange(self.block.n_rows) if self.chosen is None else self.chosen

    def _on_device(self, rows: slice | Array, roughly: bool = False) -> Array:
        return self.block.points(rows) if self.chosen is None else self._entries(rows, self.chosen)

    def _pool(self, candidates: Array | None) -> tuple[Block, Callable[[Any], Array]]:
        backend, columns = self.block.backend, self._numbers if candidates is None else self._numbers[candidates]
        return Block(backend, backend.empty((len(columns), 1)), 1.0), lambda rows: self._entries(rows, columns)

    def _entries(self, rows: slice | Array, columns: Array) -> Array:
        """Gather float64 entries. `rows` count within this subset, and `columns` within the whole matrix."""
        block, backend, xp = self.block, self.block.backend, self.block.backend.xp
        rows = backend.asarray(self._numbers[rows if isinstance(rows, slice) else to_host(rows)])
        flat = xp.reshape(rows[:, None] * block.n_features + backend.asarray(columns), (-1,))
        found = xp.astype(xp.reshape(xp.take(xp.reshape(block.values, (-1,)), flat), (rows.shape[0], -1)), xp.float64)
        return found if block.factors is None else found * block.factors[0]
