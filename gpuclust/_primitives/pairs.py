"""Distances among the rows of one block, measured on its device and handed to the host's sequential routines."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend, spans
from gpuclust._backend.draws import Draws
from gpuclust._backend.memory import checked_matrix
from gpuclust._backend.selection import host_backend
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._data.streamed import source_of
from gpuclust._kernels.request import Request
from gpuclust._primitives.metrics import Metric
from gpuclust._primitives.neighbors import Search, nearest_rows
from gpuclust._primitives.router import select

_LAID_OUT_ROWS, _LAID_OUT_AXES = 1000, 32


@dataclass(frozen=True)
class Pairs:
    """Row numbers and results are on the host. A precomputed block is its own matrix, and `among` picks from it."""

    block: Block
    metric: Metric
    among: Array | None = None

    @property
    def n_rows(self) -> int:
        return self.block.n_rows if self.among is None else len(self.among)

    @cached_property
    def source(self) -> Source:
        """All the block's rows. Only this and `subset` work on a block that is not resident."""
        return source_of(self.block)

    @property
    def host(self) -> Backend:
        return host_backend(self.block.backend)

    @property
    def geometric(self) -> bool:
        """Whether `lengths` obey the triangle inequality, and so rows at no distance are interchangeable."""
        return self.metric.geometric

    @property
    def has_coordinates(self) -> bool:
        return self.metric.input == "coordinates"

    def laid_out(self, draws: Draws, least_rows: int) -> Block:
        """Coordinates that best keep the distances of a sample of the rows, by classical scaling (Torgerson, 1952)."""
        rows = np.sort(draws.distinct_rows(self.n_rows, min(self.n_rows, max(_LAID_OUT_ROWS, least_rows)), None))
        distances = self.subset(rows).matrix("Sweep fewer k.")
        products = -((distances / (distances.max() or 1)) ** 2) / 2
        for axis in (0, 1):
            products -= products.mean(axis=axis, keepdims=True)
        values, vectors = np.linalg.eigh(products)
        # Rounding brings copies of a row back together.
        points = np.ascontiguousarray((vectors * np.sqrt(np.maximum(values, 0)))[:, -_LAID_OUT_AXES:].round(6))
        return Block(self.block.backend, self.block.backend.asarray(points), float(np.abs(points).max()))

    def subset(self, rows: Array) -> "Pairs":
        if self.metric.precomputed:
            return replace(self, among=rows if self.among is None else self.among[rows])
        return Pairs(self.source.subset(rows).whole(), self.metric)

    def distances(self, reduced: Array, xp: Any = np) -> Array:
        """In the block's units."""
        return self.metric.from_reduced(xp, reduced, 1.0, self.block.n_features)

    def lengths(self, distances: Array) -> Array:
        """In proportion to a true metric: the roots of squared distances, and otherwise the distances."""
        return np.sqrt(distances) if self.metric.squared else distances

    def from_rows(self, rows: Array) -> Array:
        """(len(rows), n_rows) float64."""
        return to_host(self._on_device(self.block.backend.asarray(rows)))

    def row_sums(self) -> Array:
        def add_up(rows: slice) -> Array:
            return to_host(self.block.backend.xp.sum(self._on_device(rows), axis=1))

        return np.concatenate(list(self.block.backend.map_tiles(add_up, self.n_rows, self._tile_rows)))

    def matrix(self, alternative: str, single: bool = False) -> Array:
        """All of them, in a fresh symmetric array; if `single`, float32 in a unit that keeps them in its range."""
        xp, n = self.block.backend.xp, self.n_rows
        out = checked_matrix(self.host, (n, n), np.float32 if single else np.float64, "distances", alternative)
        unit = float(self.from_rows(np.zeros(1, np.int64)).max() or 1) if single else 1.0

        def fill(rows: slice) -> None:
            found = self._on_device(rows)
            out[rows] = to_host(found if 1e-15 < unit < 1e15 else xp.minimum(found / unit, 1e38))

        list(self.block.backend.map_tiles(fill, n, self._tile_rows))
        if self.metric.precomputed:  # which was symmetric only up to rounding
            for rows in spans(n, 256):
                out[rows, : rows.stop] = np.minimum(out[rows, : rows.stop], out[: rows.stop, rows].T)
                out[: rows.stop, rows] = out[rows, : rows.stop].T
            np.fill_diagonal(out, 0)
        return out

    def nearest(self, queries: Array | None, candidates: Array | None, k: int) -> tuple[Array, Array]:
        """Keys, and positions among the `candidates`, of each query's k nearest. None is all the rows."""
        backend, n = self.block.backend, self.n_rows if queries is None else len(queries)
        if self.metric.precomputed:
            numbers = np.arange(self.block.n_rows) if self.among is None else self.among
            columns = numbers if candidates is None else numbers[candidates]
            pool = Block(backend, backend.empty((len(columns), 1)), 1.0)
        else:
            pool = self.block if candidates is None else self.subset(candidates).block
        search, reduced, rows = Search.plan(pool, self.metric, n), np.empty((n, k)), np.empty((n, k), np.int64)
        for span in spans(n, 8 * backend.tile_rows(self.block.n_features + 2 * k)):
            if self.metric.precomputed:
                points = self._entries(numbers[span if queries is None else queries[span]], columns)
            else:
                points = self.block.points(span if queries is None else backend.asarray(queries[span]))
            found = nearest_rows(pool, search, points, k)
            reduced[span], rows[span] = to_host(found.reduced), to_host(found.rows) - pool.start
        return reduced, rows

    @property
    def _tile_rows(self) -> int:
        return self.block.backend.tile_rows(4 * self.n_rows, at_least=16)

    def _on_device(self, rows: slice | Array) -> Array:
        if not self.metric.precomputed:
            return self.distances(self._reduced(rows), self.block.backend.xp)
        if self.among is None:
            return self.block.points(rows)
        return self._entries(self.among[rows if isinstance(rows, slice) else to_host(rows)], self.among)

    def _entries(self, rows: Array, columns: Array) -> Array:
        block, backend, xp = self.block, self.block.backend, self.block.backend.xp
        rows = backend.asarray(rows)
        flat = xp.reshape(rows[:, None] * block.n_features + backend.asarray(columns), (-1,))
        found = xp.astype(xp.reshape(xp.take(xp.reshape(block.values, (-1,)), flat), (rows.shape[0], -1)), xp.float64)
        return found if block.factors is None else found * block.factors[0]

    @cached_property
    def _reduced(self) -> Callable[[Any], Array]:
        body = select(self.block, Request("self_distances", self.n_rows, self.metric.reduced))
        return body.reduced_distances_to(self.block, self.metric.reduced, self.block.points())
