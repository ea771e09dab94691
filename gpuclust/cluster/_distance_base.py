"""What the estimators that cluster on distances alone, in any metric, have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from sklearn.base import ClusterMixin

from gpuclust._backend.arrays import Array, to_input_type
from gpuclust._backend.backend import Backend
from gpuclust._base.estimator import Estimator
from gpuclust._base.metric_input import MetricInput, check_dissimilarities, with_input_tags
from gpuclust._base.scaled_data import for_metric, user_inertia
from gpuclust._base.validation import Matrix
from gpuclust._primitives.metrics import Metric, metric_named
from gpuclust._primitives.pairs import Pairs


class DistanceData(NamedTuple):
    pairs: Pairs
    matrix: Matrix
    scale: float

    def in_user_units(self, distances: Array) -> Array:
        return distances / self.scale / (self.scale if self.pairs.metric.squared else 1)

    def inertia(self, scatter: float) -> float:
        """A sum of squares, in the user's units."""
        return user_inertia(scatter, self.scale, self.pairs.metric.on_directions)


def distance_data(backend: Backend, matrix: Matrix, metric: Metric) -> DistanceData:
    if metric.precomputed:
        check_dissimilarities(backend, matrix)
    block, scale = for_metric(backend, metric, matrix.values, matrix.magnitude, "X")
    return DistanceData(Pairs(block, metric), matrix, scale)


class DistanceClusterer(ClusterMixin, Estimator):  # type: ignore[misc]
    metric: str
    p: float
    labels_: Array

    @contextmanager
    def _fitting_distances(self, X: Any, n_clusters: int, sample_weight: Any = None) -> Iterator[DistanceData]:
        reader = MetricInput(metric_named(self.metric, self.p), self._streams(X))
        with self._fitting(X, partial(reader.first, sample_weight=sample_weight)) as (backend, matrix):
            n_rows = matrix.values.shape[0]
            if n_rows < n_clusters:
                raise ValueError(f"n_samples={n_rows} is fewer than n_clusters={n_clusters}.")
            yield distance_data(backend, matrix, reader.metric)
            self._reader = reader

    def _streams(self, X: Any) -> bool:
        return False

    def fit_predict(self, X: Any, y: Any = None, **fit_params: Any) -> Array:
        """Fit, and return `labels_` with the array type and device of X."""
        return to_input_type(self.fit(X, **fit_params).labels_, X)

    def __sklearn_tags__(self) -> Any:
        return with_input_tags(super().__sklearn_tags__(), self.metric)
