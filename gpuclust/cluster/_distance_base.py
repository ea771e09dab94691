"""The base of the estimators that cluster by distances alone, in any metric."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from sklearn.base import ClusterMixin

from gpuclust._backend.arrays import Array, to_input_type
from gpuclust._backend.backend import Backend
from gpuclust._base.estimator import Estimator
from gpuclust._base.metric_input import MetricInput, with_input_tags
from gpuclust._base.scaled_data import for_metric, user_inertia
from gpuclust._base.validation import Matrix
from gpuclust._primitives.metrics import Metric
from gpuclust._primitives.pairs import Pairs


class DistanceData(NamedTuple):
    """Rows whose distances can be measured, and the scale that they were multiplied by."""

    pairs: Pairs
    matrix: Matrix
    scale: float

    def in_user_units(self, distances: Array) -> Array:
        """Convert distances to the user's units."""
        return distances / self.scale / (self.scale if self.pairs.metric.squared else 1)

    def inertia(self, scatter: float) -> float:
        """Convert a sum of squares to the user's units."""
        return user_inertia(scatter, self.scale, self.pairs.metric.on_directions)


def distance_data(backend: Backend, matrix: Matrix, metric: Metric) -> DistanceData:
    """Check that the rows can be clustered in this metric, and scale them for it."""
    MetricInput(metric).check_for_clustering(backend, matrix)
    block, scale = for_metric(backend, metric, matrix.values, matrix.magnitude)
    return DistanceData(Pairs(block, metric), matrix, scale)


class DistanceClusterer(ClusterMixin, Estimator):  # type: ignore[misc]
    """A clusterer that takes any metric."""

    metric: str
    p: float
    labels_: Array

    @contextmanager
    def _fitting_distances(
        self, X: Any, reader: MetricInput, n_clusters: int, sample_weight: Any = None
    ) -> Iterator[DistanceData]:
        """Yield the training rows, read by `reader`, of which there must be at least `n_clusters`."""
        with self._fitting(X, partial(reader.first, sample_weight=sample_weight)) as (backend, matrix):
            n_rows = matrix.values.shape[0]
            if n_rows < n_clusters:
                raise ValueError(f"n_samples={n_rows} is fewer than n_clusters={n_clusters}.")
            yield distance_data(backend, matrix, reader.metric)

    def fit_predict(self, X: Any, y: Any = None, **fit_params: Any) -> Array:
        """Fit the model, and return each row's cluster.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows. With ``metric="precomputed"``, it is the square matrix of their distances.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.
        **fit_params : dict
            Other arguments of `fit`, such as `sample_weight` where it takes one.

        Returns
        -------
        array of shape (n_samples,), int32
            The values of `labels_`, with the array type and device of X.
        """
        return to_input_type(self.fit(X, **fit_params).labels_, X)

    def __sklearn_tags__(self) -> Any:
        return with_input_tags(super().__sklearn_tags__(), self.metric)
