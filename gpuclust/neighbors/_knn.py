"""Classification and regression by nearest neighbours."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score

from gpuclust._backend.arrays import Array, to_host, to_input_type
from gpuclust._backend.backend import Backend, spans
from gpuclust._backend.memory import require_memory
from gpuclust._backend.parameters import check_choice
from gpuclust._base.blockwise import blockwise
from gpuclust._base.targets import accuracy_of, as_classes, as_numbers, beside_truth, labels_to_input_type
from gpuclust.neighbors._nearest_neighbors import NeighborsBase
from gpuclust.neighbors._queries import Query, k_nearest
from gpuclust.neighbors._voting import class_shares, inverse_distance_weights, running_winners, weighted_means

Weighting = str | Callable[[Array], Array] | None


def neighbor_votes(
    query: Query, k: int, targets: Array, weighting: Weighting, width: int
) -> Iterator[tuple[slice, Array, Array]]:
    """For tiles of queries: the span, the neighbours' (k, n_queries, n_outputs) targets and (k, n_queries) weights.

    `width` is how many elements the caller needs for each query.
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


class _NeighborsRule(MultiOutputMixin, NeighborsBase):  # type: ignore[misc]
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

    def _neighbor_votes(self, query: Query, width: int) -> Iterator[tuple[slice, Array, Array]]:
        return neighbor_votes(query, self._checked_k(query), self._targets, check_weighting(self.weights), width)


class KNeighborsClassifier(ClassifierMixin, _NeighborsRule):  # type: ignore[misc]
    """Classify each query by a vote of its exact nearest training rows.

    Equally distant neighbours are taken in row order. A tied vote goes to the class that comes first in
    `classes_`, so `predict` agrees with the argmax of `predict_proba`. Costs are those of `NearestNeighbors`.

    Parameters
    ----------
    n_neighbors : int, default=5
    weights : {"uniform", "distance"} or callable, default="uniform"
        "distance" weighs by 1 / distance; any neighbours at distance 0 share all the weight. A callable maps
        distances of shape (n_queries, n_neighbors) to weights.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, backend
        As for `NearestNeighbors`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Sorted. A list of them if y has several columns.
    outputs_2d_ : bool
        Whether y has several columns. Other attributes are those of `NearestNeighbors`.

    References
    ----------
    Cover and Hart (1967), Nearest neighbor pattern classification.

    Examples
    --------
    >>> model = KNeighborsClassifier(5).fit([[1], [2], [3], [4], [5]], ["A", "B", "A", "C", "A"])
    >>> model.predict([[0]]).tolist(), model.predict_proba([[0]]).tolist()
    (['A'], [[0.6, 0.2, 0.2]])
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Keep X, of shape (n_samples, n_features), and its labels, of shape (n_samples,) or (n_samples, n_outputs)."""
        check_weighting(self.weights)
        with self._fitting_references(X) as n_rows:
            self._classes, self._targets = as_classes(y, n_rows)
            self.outputs_2d_ = len(self._classes) > 1
            self.classes_ = self._classes if self.outputs_2d_ else self._classes[0]
        return self

    @blockwise
    def predict(self, X: Any) -> Array:
        """Each query's class. If X is None, each training row's class as voted by the others."""
        with self._querying(X) as query:
            backend, k = query.data.backend, self._checked_k(query)
            winners = backend.empty((query.points.n_rows, len(self._classes)), backend.xp.int32)
            for span, labels, weights in self._neighbor_votes(query, k):
                for output, classes in enumerate(self._classes):
                    (winners[span, output],) = deque(
                        running_winners(backend, labels[:, :, output], weights, len(classes)), 1
                    )
            columns = [classes[codes] for classes, codes in zip(self._classes, to_host(winners).T, strict=True)]
            return labels_to_input_type(np.stack(columns, axis=1) if self.outputs_2d_ else columns[0], X)

    @blockwise
    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the vote, of shape (n_queries, n_classes); a list of these for several outputs."""
        with self._querying(X) as query:
            backend, n_queries, width = query.data.backend, query.points.n_rows, sum(map(len, self._classes))
            what = f"{n_queries:,} x {width:,} probabilities"
            require_memory(backend, 8 * n_queries * width, what, "Use predict, or fewer queries at a time.")
            shares = [backend.empty((n_queries, len(classes))) for classes in self._classes]
            for span, labels, weights in self._neighbor_votes(query, width):
                for output, out in enumerate(shares):
                    out[span, :] = class_shares(backend, labels[:, :, output], weights, out.shape[1])
            return [to_input_type(out, X) for out in shares] if self.outputs_2d_ else to_input_type(shares[0], X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of queries whose labels are all predicted right."""
        return accuracy_of(self.predict(X), y, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNeighborsRegressor(RegressorMixin, _NeighborsRule):  # type: ignore[misc]
    """Predict the mean target of each query's exact nearest training rows.

    Parameters and costs are those of `KNeighborsClassifier`; attributes are those of `NearestNeighbors`.

    References
    ----------
    Stone (1977), Consistent nonparametric regression.

    Examples
    --------
    >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.4]]).tolist()
    [15.0]
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Keep X, of shape (n_samples, n_features), and targets of shape (n_samples,) or (n_samples, n_outputs)."""
        check_weighting(self.weights)
        with self._fitting_references(X) as n_rows:
            self._targets, self._flat = as_numbers(y, n_rows), to_host(y).ndim == 1
        return self

    @blockwise
    def predict(self, X: Any) -> Array:
        """float64 predictions, shaped like y. If X is None, each training row's from the others."""
        with self._querying(X) as query:
            backend, n_outputs = query.data.backend, self._targets.shape[1]
            out = backend.empty((query.points.n_rows, n_outputs))
            for span, targets, weights in self._neighbor_votes(query, n_outputs):
                out[span, :] = weighted_means(backend, targets, weights)
            return to_input_type(out[:, 0] if self._flat else out, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, averaged over the outputs."""
        truth, predicted, weights = beside_truth(self.predict(X), y, sample_weight)
        return float(r2_score(truth, predicted, sample_weight=weights))
