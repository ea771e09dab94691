"""The base of the estimators that label each row by its nearest centre."""

from functools import partial
from typing import Any, ClassVar

from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin

from gpuclust._backend.arrays import Array, is_sparse, to_input_type
from gpuclust._backend.backend import Backend
from gpuclust._backend.draws import Draws
from gpuclust._backend.parameters import check_choice, check_integer
from gpuclust._base.blockwise import blockwise
from gpuclust._base.capabilities import supports
from gpuclust._base.distance_matrices import warn_if_distances
from gpuclust._base.estimator import Converter, Estimator, Fields, Transformer, fitted
from gpuclust._base.fields import Count, Floats, Indices, Number, all_optional
from gpuclust._base.scaled_data import ScaledData, scale_data, unit_centers, user_inertia
from gpuclust._base.sparse_input import dense_on_host, require_room_for_dense, to_sparse_input_type
from gpuclust._base.validation import Matrix, as_matrix, as_rows, as_weights, check_same_columns, in_form_of
from gpuclust._data.block import Block
from gpuclust._data.empty_rows import without_empty_rows
from gpuclust._data.source import Source
from gpuclust._data.stores import Store
from gpuclust._data.streamed import source_of
from gpuclust._primitives.distances import all_distances, inertia
from gpuclust._primitives.metrics import Metric, metric_named
from gpuclust._primitives.nearest import nearest_centers

_METRICS = ("euclidean", "cosine")


@supports(streams=True, sparse=True)
class CenterModel(ClassNamePrefixFeaturesOutMixin, Transformer, ClusterMixin, Estimator):  # type: ignore[misc]
    """A clusterer whose model is a set of centres. Subclasses differ in how they find them."""

    n_clusters: int
    init: Any
    n_init: int | str
    metric: str
    labels_: Array
    _saved_fields: ClassVar[Fields] = {
        **all_optional(Estimator._saved_fields),
        "cluster_centers_": Floats(("n_clusters", "n_features")),
        "labels_": Indices(("n_samples",), below="n_clusters", optional=True),
        "inertia_": Number(least=0, infinite=True, optional=True),
        "n_iter_": Count(optional=True),
    }

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit the model, and return each row's cluster.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A row of weight 2 counts as two rows.

        Returns
        -------
        array of shape (n_samples,), int32
            The values of `labels_`, with the array type and device of X.
        """
        return to_input_type(self.fit(X, sample_weight=sample_weight).labels_, X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit the model, and measure each row's distance to every centre.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A row of weight 2 counts as two rows.

        Returns
        -------
        array of shape (n_samples, n_clusters)
            The same as ``transform(X)``.
        """
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @blockwise
    def predict(self, X: Any) -> Array:
        """Find each row's nearest centre, in O(n_samples * n_clusters * n_features) time.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.

        Returns
        -------
        array of shape (n_samples,), int32
            Each row's cluster, the lower index on a tie.
        """
        with self._applying(X) as (backend, matrix):
            block, centers, _ = self._scale(backend, matrix)
            return to_input_type(nearest_centers(block, centers), X)

    @blockwise
    def transform(self, X: Any) -> Array:
        """Measure each row's distance to every centre, in O(n_samples * n_clusters * n_features) time.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.

        Returns
        -------
        array of shape (n_samples, n_clusters)
            The distances. They are float32 if that holds the dtype of X exactly, and otherwise float64.
        """
        with self._applying(X) as (backend, matrix):
            block, centers, scale = self._scale(backend, matrix)
            return to_input_type(all_distances(block, self._metric, centers, scale, block.values.dtype), X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Score the fitted centres on X, at the cost of `predict`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A row of weight 2 counts as two rows.

        Returns
        -------
        float
            Minus the inertia of X about the centres, so that higher is better.
        """
        with self._applying(X) as (backend, matrix):
            weights = as_weights(sample_weight, matrix.values.shape[0], backend)
            scaled = self._scale(backend, matrix, weights.values)
            data = source_of(scaled.block)
            cost = data.reduce(inertia, scaled.others, data.map(nearest_centers, scaled.others))
            return -self._in_user_units(cost, scaled, weights.unit)

    def _check_parameters(self) -> Any:
        check_integer("n_clusters", self.n_clusters)
        check_choice("metric", self.metric, _METRICS)
        if not (callable(self.init) or any(hasattr(self.init, name) for name in ("__len__", "shape", "__dlpack__"))):
            raise ValueError(
                f"init must be the name of a method, an array of centres or a callable, got {self.init!r}."
            )
        self._n_runs(if_random=1)

    def _n_runs(self, if_random: int) -> int:
        """Count the starts to run. `if_random` is what "auto" means for random or callable starts."""
        automatic = isinstance(self.n_init, str) and check_choice("n_init", self.n_init, ("auto",))
        asked = if_random if automatic else check_integer("n_init", self.n_init)
        if isinstance(self.init, str):
            return 1 if check_choice("init", self.init, ("k-means++", "random")) == "k-means++" and automatic else asked
        return asked if callable(self.init) else 1

    def _convert_input(self, X: Any, backend: Backend, convert: Converter | None) -> Matrix:
        return super()._convert_input(X, backend, convert or partial(as_rows, find_zero_rows=self.metric == "cosine"))

    def _rows_to_fit(self, block: Block) -> Source:
        """Leave out the empty rows, which move no centre, and check that enough others remain."""
        others = without_empty_rows(block)
        if others is None or others.n_rows < self.n_clusters:
            raise ValueError(
                f"Only {others.n_rows if others else 0} of the {block.n_rows} rows of X are not all zeros, which is "
                f'fewer than n_clusters={self.n_clusters}. With metric="cosine", a row of zeros cannot be a centre.'
            )
        if others.n_rows < block.n_rows and others.weights is not None and not block.backend.xp.any(others.weights > 0):
            raise ValueError("sample_weight is zero for every row of X that is not all zeros.")
        return source_of(others)

    def _scale_for_fit(
        self, backend: Backend, X: Any, matrix: Matrix, sample_weight: Any, draws: Draws, n_runs: int
    ) -> tuple[ScaledData, float]:
        """Scale the weighted rows with any given centres, and return them with the unit of the weights."""
        n_rows, n_clusters = matrix.values.shape[0], int(self.n_clusters)
        if n_rows < n_clusters:
            raise ValueError(f"n_samples={n_rows} is fewer than n_clusters={n_clusters}.")
        weights = as_weights(sample_weight, n_rows, backend)
        if is_sparse(X):
            require_room_for_dense(backend, (n_clusters, X.shape[1]), "centres")
        check_same_columns(X, self.init, "init")
        warn_if_distances(backend, matrix)
        given = self._given_centers(backend, X, matrix, draws, n_runs)
        return scale_data(backend, matrix, weights.values, given, self._metric.on_directions), weights.unit

    def _store_centers(self, scaled: ScaledData, centers: Array) -> None:
        self.cluster_centers_ = dense_on_host(centers / scaled.scale)

    def _store_labels(self, scaled: ScaledData, centers: Array, weight_unit: float) -> None:
        data = source_of(scaled.block)
        labels = data.map(nearest_centers, centers)
        self.labels_ = fitted(data.collect(labels))
        self.inertia_ = self._in_user_units(data.reduce(inertia, centers, labels), scaled, weight_unit)

    def _given_centers(self, backend: Backend, X: Any, matrix: Matrix, draws: Draws, n_runs: int) -> Matrix | None:
        """Stack every run's starting centres, or return None if they are to be seeded."""
        if isinstance(self.init, str):
            return None
        xp, rows, starts = backend.xp, matrix.values, []
        expected = (self.n_clusters, rows.shape[1])
        for _ in range(n_runs):
            init = self.init
            if callable(init) and isinstance(rows, Store):
                raise ValueError(
                    "A callable init needs all the rows at once. Pass the centres that it gives on a sample."
                )
            if callable(init):
                if self._metric.on_directions:
                    rows = self._rows_to_fit(scale_data(backend, matrix, None, None, True).block).whole().values
                copy = to_sparse_input_type(rows, X) if is_sparse(X) else xp.asarray(rows, copy=True)
                init = init(copy, self.n_clusters, random_state=draws.legacy_state())
            given = as_matrix(init.toarray() if is_sparse(init) and not is_sparse(X) else init, backend, "init")
            start = in_form_of(rows, given, backend).values
            if start.shape != expected:
                raise ValueError(f"init must have shape (n_clusters, n_features) = {expected}, got {start.shape}.")
            starts.append(unit_centers(backend, start, "init") if self._metric.on_directions else start)
        stacked = xp.concat(starts)
        return Matrix(stacked, float(xp.max(xp.max(xp.abs(stacked), axis=1))))

    def _scale(self, backend: Backend, X: Matrix, weights: Array | None = None) -> ScaledData:
        centers, cosine = as_matrix(self.cluster_centers_, backend, "cluster_centers_"), self._metric.on_directions
        if cosine and centers.magnitude > 1 + 1e-6:  # Centres that were set by hand need not have unit length.
            centers = Matrix(unit_centers(backend, centers.values, "cluster_centers_"), 1.0)
        return scale_data(backend, X, weights, centers, cosine)

    def _in_user_units(self, inertia: float, scaled: ScaledData, weight_unit: float) -> float:
        return user_inertia(inertia, scaled.scale, self._metric.on_directions, weight_unit)

    @property
    def _metric(self) -> Metric:
        return metric_named(check_choice("metric", self.metric, _METRICS))

    def _n_columns(self) -> int:
        return len(self.cluster_centers_[0])

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)
