"""What k-medoids needs of the host."""

from dataclasses import dataclass

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import spans
from gpuclust._data.block import Block
from gpuclust._primitives import host_routines
from gpuclust._primitives.neighbors import Search, nearest_rows
from gpuclust._primitives.pairs import Pairs
from gpuclust._primitives.totals import label_weights

_FLOAT64_ROWS = 4096  # past this, a search that need not be exact holds its matrix in half the memory


@dataclass(frozen=True)
class Assignment:
    """Merges with `+`."""

    cost: float
    sizes: Array
    """On the host."""

    def __add__(self, other: "Assignment") -> "Assignment":
        return Assignment(self.cost + other.cost, self.sizes + other.sizes)


class Swaps:
    """With one medoid there is no second nearest to fall back on, and the best addition is the answer."""

    def __init__(self, pairs: Pairs, weights: Array, exact: bool) -> None:
        matrix = pairs.matrix(
            'Use method="clara", which needs only linear memory.', not exact and pairs.n_rows > _FLOAT64_ROWS
        )
        self._matrix, self._weights = matrix, weights
        self._swapper = host_routines.swaps.Swapper(matrix, weights, pairs.host.threads)

    def best_addition(self, medoids: list[int]) -> int:
        return self._swapper.best_addition(medoids)

    def steepest(self, medoids: list[int], max_swaps: int) -> tuple[list[int], int]:
        return (
            self._swapper.steepest(medoids, max_swaps)
            if len(medoids) > 1 or not max_swaps
            else ([self.best_addition([])], 1)
        )

    def eager(self, medoids: list[int], max_passes: int) -> tuple[list[int], int]:
        return (
            self._swapper.eager(medoids, max_passes)
            if len(medoids) > 1 or not max_passes
            else ([self.best_addition([])], 1)
        )

    def assignment(self, medoids: list[int]) -> Assignment:
        """In the matrix's own unit."""
        rows, weights = self._matrix[medoids], self._weights
        return Assignment(
            float(np.sum(weights * rows.min(axis=0))), np.bincount(rows.argmin(axis=0), weights, len(medoids))
        )


class NearestMedoid:
    """Steps that give each row its nearest medoid, exactly; the earlier one on a tie."""

    def __init__(self, pairs: Pairs, medoids: list[int]) -> None:
        backend, self._metric, self._k = pairs.block.backend, pairs.metric, len(medoids)
        self._rows = backend.indices(medoids)
        self._points = None if self._metric.precomputed else pairs.source.take(self._rows)

    def labels_and_distances(self, block: Block) -> tuple[Array, Array]:
        backend, xp = block.backend, block.backend.xp
        pool = Block(backend, self._points, block.magnitude)
        if self._points is None:
            pool = Block(backend, backend.empty((self._k, 1)), 1.0)
        search = Search.plan(pool, self._metric, block.n_rows)
        labels, reduced = backend.empty(block.n_rows, xp.int32), backend.empty(block.n_rows)
        for span in spans(block.n_rows, 8 * backend.tile_rows(block.n_features + 2)):
            points = block.points(span)
            found = nearest_rows(
                pool, search, xp.take(points, self._rows, axis=1) if self._points is None else points, 1
            )
            labels[span], reduced[span] = xp.astype(found.rows[:, 0], xp.int32), found.reduced[:, 0]
        return labels, self._metric.from_reduced(xp, reduced, 1.0, block.n_features)

    def labels(self, block: Block) -> Array:
        return self.labels_and_distances(block)[0]

    def assignment(self, block: Block, found: tuple[Array, Array] | None = None) -> Assignment:
        """`found` is the block's `labels_and_distances`, if the caller has them."""
        labels, distances = found or self.labels_and_distances(block)
        cost = float(block.backend.xp.sum(block.weigh(distances)))
        return Assignment(cost, to_host(label_weights(block, labels, self._k)))
