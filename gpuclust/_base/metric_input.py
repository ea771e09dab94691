"""What each metric takes as input."""

import math
from typing import Any

from gpuclust._backend.backend import Backend, spans
from gpuclust._base.capabilities import check_holdable
from gpuclust._base.categories import Categories
from gpuclust._base.gower_columns import MixedColumns
from gpuclust._base.validation import Matrix, as_matrix, as_rows
from gpuclust._primitives.metrics import Metric


class MetricInput:
    """Checks and converts the two sides of a comparison in the way that a metric needs."""

    def __init__(self, metric: Metric, streams: bool = False) -> None:
        """With `streams`, coordinates that are too many to hold are left where they are."""
        self.metric = metric
        self._streams = streams and metric.input == "coordinates"
        self._categories = MixedColumns() if metric.input == "mixed" else Categories()

    def first(self, X: Any, backend: Backend, name: str = "X", sample_weight: Any = None) -> Matrix:
        self._check_holdable(X, backend)
        if isinstance(self._categories, MixedColumns):
            return self._categories.learn(X, backend, name, sample_weight)
        if self.metric.on_categories:
            return self._categories.learn(X, backend, name)
        matrix = self.later(X, backend, name)
        if self.metric.precomputed and matrix.values.shape[0] != matrix.values.shape[1]:
            raise ValueError(f'With metric="precomputed", {name} must be square, got shape {matrix.values.shape}.')
        return matrix

    def later(self, X: Any, backend: Backend, name: str = "X") -> Matrix:
        self._check_holdable(X, backend)
        if self.metric.on_categories:
            return self._categories.encode(X, backend, name)
        matrix = (as_rows if self._streams else as_matrix)(X, backend, name)
        if self.metric.precomputed and backend.xp.min(matrix.values) < 0:
            row, column = (int(axis[0]) for axis in backend.xp.nonzero(matrix.values < 0))
            raise ValueError(
                f"Negative values in data passed as distances: {name} has one at row {row}, column {column}."
            )
        return matrix

    def _check_holdable(self, X: Any, backend: Backend) -> None:
        if not self._streams:
            check_holdable(X, backend, f'metric="{self.metric.name}"')


def with_input_tags(tags: Any, metric: str) -> Any:
    """scikit-learn's tags, for an estimator with this metric."""
    tags.input_tags.pairwise = tags.input_tags.positive_only = metric == "precomputed"
    tags.input_tags.allow_nan = tags.input_tags.string = metric in ("hamming", "mismatch", "gower")
    return tags


def check_dissimilarities(backend: Backend, matrix: Matrix) -> None:
    """That a square, non-negative matrix is symmetric with a zero diagonal, up to float32 rounding."""
    xp, values, tolerance = backend.xp, matrix.values, 1e-6 * matrix.magnitude
    if xp.max(xp.linalg.diagonal(values)) > tolerance:
        raise ValueError("A precomputed matrix of distances must have zeros on its diagonal.")

    def check(rows: slice) -> None:
        for columns in spans(rows.stop, side):
            if xp.any(unequal := xp.abs(values[rows, columns] - values[columns, rows].T) > tolerance):
                row, column = (
                    int(axis[0]) + span.start for axis, span in zip(xp.nonzero(unequal), (rows, columns), strict=True)
                )
                raise ValueError(
                    f"A precomputed matrix must be symmetric, but [{row}, {column}] and [{column}, {row}] differ."
                )

    side = math.isqrt(backend.tile_rows(4))
    list(backend.map_tiles(check, values.shape[0], side))
