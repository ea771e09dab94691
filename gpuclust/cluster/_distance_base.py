"""What the estimators that cluster on distances alone, in any metric, have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from sklearn.base import ClusterMixin

from gpuclust._backend.arrays import Array, to_input_type
from gpuclust._backend.backend import Backend
from gpuclust._base.estimator import Estimator
from gpuclust._base.metric_input import MetricInput, check_dissimilarities, with_input_tags
from gpuclust._base.scaled_data import for_metric, user_inertia
from gpuclust._base.validation import Matrix
from gpuclust._primitives.metrics import Metric, Precomputed, metric_named
from gpuclust._primitives.pairs import Pairs
from gpuclust._primitives.router import is_fused


class DistanceData(NamedTuple):
    pairs: Pairs
    matrix: Matrix
    scale: float

    def in_user_units(self, distances: Array) -> Array:
        return distances / self.scale / (self.scale if self.pairs.metric.squared else 1)

    def inertia(self, scatter: float) -> float:
        """A sum of squares, in the user's units."""
        return user_inertia(scatter, self.scale, self.pairs.metric.on_directions)


def distance_data(backend: Backend, matrix: Matrix, metric: Metric, drawn_from: int = 0) -> DistanceData:
    if isinstance(metric, Precomputed):
        check_dissimilarities(backend, matrix)
    block, scale = for_metric(backend, metric, matrix.values, matrix.magnitude, "X")
    return DistanceData(Pairs(replace(block, drawn_from=drawn_from), metric), matrix, scale)


class DistanceClusterer(ClusterMixin, Estimator):  # type: ignore[misc]
    metric: str
    p: float
    labels_: Array

    @contextmanager
    def _fitting_distances(self, X: Any, n_clusters: int, sample_weight: Any = None) -> Iterator[DistanceData]:
        reader = MetricInput(metric_named(self.metric, self.p), self._streams(X))
        with self._fitting(X, partial(reader.first, sample_weight=sample_weight)) as (backend, matrix):
            n_rows, n_features = matrix.values.shape
            if n_rows < n_clusters:
                raise ValueError(f"n_samples={n_rows} is fewer than n_clusters={n_clusters}.")
            # The compiler is loaded for these methods anyway, so kernels pay on much smaller data.
            yield distance_data(backend, matrix, reader.metric, drawn_from=8 * n_rows)
            self._reader = reader
            fused = reader.metric.family and is_fused(backend, 8 * n_rows, n_rows, n_features)
            self.kernels_ = "fused" if fused else "portable"

    def _streams(self, X: Any) -> bool:
        return False

    def fit_predict(self, X: Any, y: Any = None, **fit_params: Any) -> Array:
        """Fit, and return `labels_` with the array type and device of X."""
        return to_input_type(self.fit(X, **fit_params).labels_, X)

    def __sklearn_tags__(self) -> Any:
        return with_input_tags(super().__sklearn_tags__(), self.metric)
