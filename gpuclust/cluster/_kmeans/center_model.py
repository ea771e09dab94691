"""What estimators that label rows by their nearest centre have in common."""

from typing import Any

from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin

from gpuclust._backend.arrays import Array, to_host, to_input_type
from gpuclust._backend.backend import Backend
from gpuclust._backend.draws import Draws
from gpuclust._backend.parameters import check_choice, check_integer
from gpuclust._base.blockwise import blockwise
from gpuclust._base.estimator import Estimator, Transformer, fitted
from gpuclust._base.scaled_data import ScaledData, scale_data, unit_factors, user_inertia
from gpuclust._base.validation import Matrix, as_matrix, as_weights, check_same_columns
from gpuclust._data.stores import Store
from gpuclust._data.streamed import source_of
from gpuclust._primitives.distances import all_distances, inertia
from gpuclust._primitives.metrics import Metric, metric_named
from gpuclust._primitives.nearest import nearest_centers


class CenterModel(ClassNamePrefixFeaturesOutMixin, Transformer, ClusterMixin, Estimator):  # type: ignore[misc]
    n_clusters: int
    init: Any
    n_init: int | str
    metric: str
    labels_: Array

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return `labels_` with the array type and device of X."""
        return to_input_type(self.fit(X, sample_weight=sample_weight).labels_, X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return ``transform(X)``."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @blockwise
    def predict(self, X: Any) -> Array:
        """Each row's nearest centre, as int32 of shape (n_samples,)."""
        with self._applying(X) as (backend, matrix):
            block, centers, _ = self._scale(backend, matrix)
            return to_input_type(nearest_centers(block, centers), X)

    @blockwise
    def transform(self, X: Any) -> Array:
        """Each row's distance to every centre, of shape (n_samples, n_clusters).

        The result is float32 if that holds the dtype of X exactly, and float64 otherwise.
        """
        with self._applying(X) as (backend, matrix):
            block, centers, scale = self._scale(backend, matrix)
            return to_input_type(all_distances(block, self._metric, centers, scale, block.values.dtype), X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X about the fitted centres, so that higher is better."""
        with self._applying(X) as (backend, matrix):
            weights = as_weights(sample_weight, matrix.values.shape[0], backend)
            scaled = self._scale(backend, matrix, weights.values)
            data = source_of(scaled.block)
            cost = data.reduce(inertia, scaled.others, data.map(nearest_centers, scaled.others))
            return -self._in_user_units(cost, scaled, weights.unit)

    def _n_runs(self, if_random: int) -> int:
        automatic = isinstance(self.n_init, str) and check_choice("n_init", self.n_init, ("auto",))
        asked = if_random if automatic else check_integer("n_init", self.n_init)
        if isinstance(self.init, str):
            return 1 if check_choice("init", self.init, ("k-means++", "random")) == "k-means++" and automatic else asked
        return asked if callable(self.init) else 1

    def _scale_for_fit(
        self, backend: Backend, X: Any, matrix: Matrix, sample_weight: Any, draws: Draws, n_runs: int
    ) -> tuple[ScaledData, float]:
        """The weighted rows with any given centres, and the unit of the weights."""
        n_rows, n_clusters = matrix.values.shape[0], check_integer("n_clusters", self.n_clusters)
        if n_rows < n_clusters:
            raise ValueError(f"n_samples={n_rows} is fewer than n_clusters={n_clusters}.")
        weights = as_weights(sample_weight, n_rows, backend)
        check_same_columns(X, self.init, "init")
        given = self._given_centers(backend, matrix, draws, n_runs)
        return scale_data(backend, matrix, weights.values, given, self._metric.on_directions), weights.unit

    def _store_centers(self, scaled: ScaledData, centers: Array) -> None:
        self.cluster_centers_ = to_host(centers / scaled.scale)

    def _store_labels(self, scaled: ScaledData, centers: Array, weight_unit: float) -> None:
        data = source_of(scaled.block)
        labels = data.map(nearest_centers, centers)
        self.labels_ = fitted(data.collect(labels))
        self.inertia_ = self._in_user_units(data.reduce(inertia, centers, labels), scaled, weight_unit)

    def _given_centers(self, backend: Backend, X: Matrix, draws: Draws, n_runs: int) -> Matrix | None:
        """Every run's starting centres, one below the other; None if they are to be seeded."""
        if isinstance(self.init, str):
            return None
        xp, expected, starts = backend.xp, (self.n_clusters, X.values.shape[1]), []
        for _ in range(n_runs):
            init = self.init
            if callable(init) and isinstance(X.values, Store):
                raise ValueError(
                    "A callable init needs all the rows at once. Pass the centres that it gives on a sample."
                )
            if callable(init):
                init = init(xp.asarray(X.values, copy=True), self.n_clusters, random_state=draws.legacy_state())
            start = as_matrix(init, backend, "init").values
            if start.shape != expected:
                raise ValueError(f"init must have shape (n_clusters, n_features) = {expected}, got {start.shape}.")
            starts.append(
                start * unit_factors(backend, start, "init")[:, None] if self._metric.on_directions else start
            )
        return as_matrix(xp.concat(starts), backend)

    def _scale(self, backend: Backend, X: Matrix, weights: Array | None = None) -> ScaledData:
        return scale_data(
            backend,
            X,
            weights,
            as_matrix(self.cluster_centers_, backend, "cluster_centers_"),
            self._metric.on_directions,
        )

    def _in_user_units(self, inertia: float, scaled: ScaledData, weight_unit: float) -> float:
        return user_inertia(inertia, scaled.scale, self._metric.on_directions, weight_unit)

    @property
    def _metric(self) -> Metric:
        return metric_named(check_choice("metric", self.metric, ("euclidean", "cosine")))

    def _n_columns(self) -> int:
        return len(self.cluster_centers_[0])

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)
