"""Classification and regression by nearest neighbours."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score

from gpuclust._backend.arrays import Array, to_host, to_input_type
from gpuclust._backend.backend import Backend, spans
from gpuclust._backend.memory import checked_matrix, require_memory
from gpuclust._backend.parameters import check_choice
from gpuclust._base.blockwise import blockwise
from gpuclust._base.estimator import Fields
from gpuclust._base.fields import Flag, Floats, Indices, Labels, ListOf, require
from gpuclust._base.targets import accuracy_of, aligned_targets, as_classes, as_numbers, labels_to_input_type
from gpuclust._primitives.metrics import Metric
from gpuclust.neighbors._nearest_neighbors import NeighborsBase
from gpuclust.neighbors._queries import Query, k_nearest
from gpuclust.neighbors._voting import class_shares, inverse_distance_weights, running_winners, weighted_means

Weighting = str | Callable[[Array], Array] | None


def neighbor_votes(
    query: Query, k: int, targets: Array, weighting: Weighting, width: int
) -> Iterator[tuple[slice, Array, Array]]:
    """Yield, for each tile of queries, its span, its neighbours' targets and their weights.

    The targets have shape (k, n_queries, n_outputs), and the weights (k, n_queries). `width` is how many elements of
    scratch memory the caller needs for each query.
    """
    backend, xp = query.data.backend, query.data.backend.xp
    targets = backend.asarray(targets)
    for found in k_nearest(query, k):
        for tile in spans(found.rows.shape[0], backend.tile_rows(2 * (width + k * targets.shape[1]))):
            rows = found.rows[tile, :].T
            chosen = xp.reshape(xp.take(targets, xp.reshape(rows, (-1,)), axis=0), (*rows.shape, -1))
            span = slice(found.span.start + tile.start, found.span.start + tile.stop)
            yield span, chosen, _weights(backend, weighting, found.distances[tile, :])


def _weights(backend: Backend, weighting: Weighting, distances: Array) -> Array:
    xp = backend.xp
    if weighting == "distance":
        return inverse_distance_weights(backend, distances.T)
    if not callable(weighting):
        return backend.full(distances.shape[::-1], 1.0)
    weights = xp.astype(backend.asarray(weighting(distances)), xp.float64)
    usable = weights.shape == distances.shape and xp.all(xp.isfinite(weights) & (weights >= 0))
    if not (usable and xp.all(xp.max(weights, axis=1) > 0)):
        raise ValueError(
            "weights must return a finite, non-negative number for each distance, and not all zeros for any query."
        )
    return weights.T


def check_weighting(weighting: Weighting) -> Weighting:
    return (
        weighting
        if weighting is None or callable(weighting)
        else check_choice("weights", weighting, ("uniform", "distance"))
    )


class _NeighborsPredictor(MultiOutputMixin, NeighborsBase):  # type: ignore[misc]
    """The parameters and the weighting that the classifier and the regressor share."""

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weighting = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.backend = backend

    def _check_parameters(self) -> Metric:
        check_weighting(self.weights)
        return super()._check_parameters()

    def _neighbor_votes(self, query: Query, width: int) -> Iterator[tuple[slice, Array, Array]]:
        return neighbor_votes(query, self._checked_k(query), self._targets, check_weighting(self.weights), width)


class KNeighborsClassifier(ClassifierMixin, _NeighborsPredictor):  # type: ignore[misc]
    """Classify each query by a vote of its exact nearest training rows.

    Equally distant neighbours are taken in row order. A tied vote goes to the class that comes first in `classes_`, so
    `predict` agrees with the argmax of `predict_proba`. The costs in time and memory are those of `NearestNeighbors`.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many neighbours vote.
    weights : {"uniform", "distance"} or callable, default="uniform"
        "distance" weighs each neighbour by 1 / distance, and any neighbours at distance 0 share all the weight. A
        callable maps distances of shape (n_queries, n_neighbors) to weights.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        A hint that never changes the answer. Both trees mean a k-d tree, which only the CPU's fused kernels use, and
        only for dense rows of at most 32 features.
    leaf_size : int, default=30
        Accepted for compatibility with scikit-learn. It has no effect.
    p : float, default=2
        The power for "minkowski". It is at least 1, and may be infinite.
    metric : str, default="minkowski"
        Any metric of `pairwise_distances`. With "precomputed", X holds distances to the training rows.
    metric_params : dict, optional
        It may hold "p", which then overrides the parameter `p`.
    n_jobs : int, optional
        Accepted for compatibility with scikit-learn. Threads are set by `use_backend`.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where to compute. None follows `use_backend`, then ``GPUCLUST_BACKEND``, then the input.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels. If y has several columns, it is a list with such an array for each.
    outputs_2d_ : bool
        Whether y has several columns.
    n_samples_fit_ : int
        The number of training rows.
    effective_metric_ : str
        The metric in use, such as "euclidean" for "minkowski" with ``p=2``.
    effective_metric_params_ : dict
        It holds "p" if the metric in use is "minkowski", and is otherwise empty.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if X had columns named by strings.
    backend_, kernels_ : str
        What ran the fit: "numpy" or "cupy", and "portable" or "fused".

    References
    ----------
    Cover and Hart (1967), Nearest neighbor pattern classification.

    Examples
    --------
    >>> model = KNeighborsClassifier(5).fit([[1], [2], [3], [4], [5]], ["A", "B", "A", "C", "A"])
    >>> model.predict([[0]]).tolist(), model.predict_proba([[0]]).tolist()
    (['A'], [[0.6, 0.2, 0.2]])
    """

    _saved_fields: ClassVar[Fields] = {
        **NeighborsBase._saved_fields,
        "classes": ListOf(Labels(), "n_outputs"),
        "class_codes": Indices(("n_samples", "n_outputs"), below="n_samples"),
    }

    def fit(self, X: Any, y: Any) -> Self:
        """Keep a copy of the training rows and their labels, in time and memory linear in their stored values.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. With ``metric="precomputed"``, it is the square matrix of their distances.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The labels, as numbers or strings.

        Returns
        -------
        self
            The fitted estimator.
        """
        with self._fitting_index(X) as n_rows:
            self._keep_labels(*as_classes(y, n_rows))
        return self

    def _keep_labels(self, classes: list[Array], codes: Array) -> None:
        self._classes, self._targets, self.outputs_2d_ = classes, codes, len(classes) > 1
        self.classes_ = classes if self.outputs_2d_ else classes[0]

    def _to_fields(self) -> dict[str, Any]:
        return super()._to_fields() | {"classes": self._classes, "class_codes": self._targets}

    def _from_fields(self, fields: dict[str, Any]) -> None:
        super()._from_fields(fields)
        classes, codes = fields["classes"], fields["class_codes"]
        require((codes.max(axis=0) < [len(own) for own in classes]).all(), "class_codes must be positions in classes")
        self._keep_labels(classes, codes)

    @blockwise
    def predict(self, X: Any) -> Array:
        """Predict the class that wins the vote of each query's neighbours, at the cost of `kneighbors`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features) or None
            The query rows, or with ``metric="precomputed"`` their distances to the training rows. If it is None, each
            training row is looked up among the others.

        Returns
        -------
        array of shape (n_queries,) or (n_queries, n_outputs)
            The predicted labels.
        """
        with self._querying(X) as query:
            backend, k = query.data.backend, self._checked_k(query)
            winners = backend.empty((query.points.n_rows, len(self._classes)), backend.xp.int32)
            for span, labels, weights in self._neighbor_votes(query, k):
                for output, classes in enumerate(self._classes):
                    (winners[span, output],) = deque(
                        running_winners(backend, labels[:, :, output], weights, len(classes)), 1
                    )
            columns = [classes[codes] for classes, codes in zip(self._classes, to_host(winners).T, strict=True)]
            return labels_to_input_type(np.stack(columns, axis=1) if self.outputs_2d_ else columns[0], self._like(X))

    @blockwise
    def predict_proba(self, X: Any) -> Any:
        """Compute each class's share of the vote of each query's neighbours, at the cost of `kneighbors`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features) or None
            The query rows, or with ``metric="precomputed"`` their distances to the training rows. If it is None, each
            training row is looked up among the others.

        Returns
        -------
        array of shape (n_queries, n_classes), float64
            The shares, in the order of `classes_`. For several outputs, it is a list with such an array for each.
        """
        with self._querying(X) as query:
            backend, n_queries, width = query.data.backend, query.points.n_rows, sum(map(len, self._classes))
            what = f"{n_queries:,} x {width:,} probabilities"
            require_memory(backend, 8 * n_queries * width, what, "Use predict, or fewer queries at a time.")
            shares = [backend.empty((n_queries, len(classes))) for classes in self._classes]
            for span, labels, weights in self._neighbor_votes(query, width):
                for output, out in enumerate(shares):
                    out[span, :] = class_shares(backend, labels[:, :, output], weights, out.shape[1])
            shares = [to_input_type(out, self._like(X)) for out in shares]
            return shares if self.outputs_2d_ else shares[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of `predict`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features) or None
            The query rows, or with ``metric="precomputed"`` their distances to the training rows. If it is None, each
            training row is looked up among the others.
        y : array-like of shape (n_queries,) or (n_queries, n_outputs)
            The true labels.
        sample_weight : array-like of shape (n_queries,), optional
            The non-negative weight of each query.

        Returns
        -------
        float
            The weighted share of queries whose labels are all predicted correctly.
        """
        return accuracy_of(self.predict(X), y, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNeighborsRegressor(RegressorMixin, _NeighborsPredictor):  # type: ignore[misc]
    """Predict the mean target of each query's exact nearest training rows.

    Equally distant neighbours are taken in row order. The costs in time and memory are those of `NearestNeighbors`.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many neighbours are averaged.
    weights : {"uniform", "distance"} or callable, default="uniform"
        "distance" weighs each neighbour by 1 / distance, and any neighbours at distance 0 share all the weight. A
        callable maps distances of shape (n_queries, n_neighbors) to weights.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        A hint that never changes the answer. Both trees mean a k-d tree, which only the CPU's fused kernels use, and
        only for dense rows of at most 32 features.
    leaf_size : int, default=30
        Accepted for compatibility with scikit-learn. It has no effect.
    p : float, default=2
        The power for "minkowski". It is at least 1, and may be infinite.
    metric : str, default="minkowski"
        Any metric of `pairwise_distances`. With "precomputed", X holds distances to the training rows.
    metric_params : dict, optional
        It may hold "p", which then overrides the parameter `p`.
    n_jobs : int, optional
        Accepted for compatibility with scikit-learn. Threads are set by `use_backend`.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where to compute. None follows `use_backend`, then ``GPUCLUST_BACKEND``, then the input.

    Attributes
    ----------
    n_samples_fit_ : int
        The number of training rows.
    effective_metric_ : str
        The metric in use, such as "euclidean" for "minkowski" with ``p=2``.
    effective_metric_params_ : dict
        It holds "p" if the metric in use is "minkowski", and is otherwise empty.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if X had columns named by strings.
    backend_, kernels_ : str
        What ran the fit: "numpy" or "cupy", and "portable" or "fused".

    References
    ----------
    Stone (1977), Consistent nonparametric regression.

    Examples
    --------
    >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.4]]).tolist()
    [15.0]
    """

    _saved_fields: ClassVar[Fields] = {
        **NeighborsBase._saved_fields,
        "targets": Floats(("n_samples", "n_outputs"), attribute="_targets"),
        "targets_are_1d": Flag(attribute="_flat"),
    }

    def fit(self, X: Any, y: Any) -> Self:
        """Keep a copy of the training rows and their targets, in time and memory linear in their stored values.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. With ``metric="precomputed"``, it is the square matrix of their distances.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets, as finite numbers.

        Returns
        -------
        self
            The fitted estimator.
        """
        with self._fitting_index(X) as n_rows:
            self._targets, self._flat = as_numbers(y, n_rows), to_host(y).ndim == 1
        return self

    @blockwise
    def predict(self, X: Any) -> Array:
        """Predict the weighted mean target of each query's neighbours, at the cost of `kneighbors`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features) or None
            The query rows, or with ``metric="precomputed"`` their distances to the training rows. If it is None, each
            training row is looked up among the others.

        Returns
        -------
        array of shape (n_queries,) or (n_queries, n_outputs), float64
            The predictions, with as many dimensions as the training targets had.
        """
        with self._querying(X) as query:
            backend, n_outputs = query.data.backend, self._targets.shape[1]
            shape, advice = (query.points.n_rows, n_outputs), "Pass fewer queries at a time."
            out = checked_matrix(backend, shape, backend.xp.float64, "predictions", advice)
            for span, targets, weights in self._neighbor_votes(query, n_outputs):
                out[span, :] = weighted_means(backend, targets, weights)
            return to_input_type(out[:, 0] if self._flat else out, self._like(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the coefficient of determination, R squared, of `predict`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features) or None
            The query rows, or with ``metric="precomputed"`` their distances to the training rows. If it is None, each
            training row is looked up among the others.
        y : array-like of shape (n_queries,) or (n_queries, n_outputs)
            The true targets.
        sample_weight : array-like of shape (n_queries,), optional
            The non-negative weight of each query.

        Returns
        -------
        float
            The coefficient, averaged over the outputs. The best is 1.
        """
        truth, predicted, weights = aligned_targets(self.predict(X), y, sample_weight)
        return float(r2_score(truth, predicted, sample_weight=weights))
