"""The accuracy of a nearest-neighbour classifier for every K, from one search."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.model_selection import LeaveOneOut, check_cv

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._backend.parameters import check_choice, check_integer
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.capabilities import check_holdable
from gpuclust._base.metric_input import MetricInput
from gpuclust._base.targets import as_classes
from gpuclust._base.validation import Matrix
from gpuclust._primitives.metrics import Metric, metric_named
from gpuclust.neighbors._index import NeighborIndex, subset
from gpuclust.neighbors._knn import neighbor_votes
from gpuclust.neighbors._nearest_neighbors import check_k
from gpuclust.neighbors._queries import Query
from gpuclust.neighbors._voting import running_winners

_DEFAULT_MAX_K = 30


@dataclass(frozen=True, eq=False)
class NeighborSweep:
    """What `sweep_neighbors` found.

    Attributes
    ----------
    ks : ndarray of shape (n_ks,)
        Ascending.
    accuracy : ndarray of shape (n_ks,)
        The mean over the folds.
    best_k : int
        The most accurate K; the smallest if several tie.
    best_accuracy : float
        Chosen as the best of many, so it is slightly optimistic about new data.
    baseline : float
        The accuracy of always predicting `commonest_class`, on the same folds.
    commonest_class : label
    """

    ks: Array
    accuracy: Array
    best_k: int
    best_accuracy: float
    baseline: float
    commonest_class: Any

    def __repr__(self) -> str:
        return (
            f"NeighborSweep(best_k={self.best_k}, best_accuracy={self.best_accuracy:.4f}, "
            f"baseline={self.baseline:.4f}, ks={self.ks[0]}..{self.ks[-1]})"
        )


def sweep_neighbors(
    X: Any,
    y: Any,
    ks: Iterable[int] | None = None,
    *,
    cv: Any = None,
    groups: Any = None,
    weights: str = "uniform",
    metric: str = "minkowski",
    p: float = 2,
    backend: str | None = None,
) -> NeighborSweep:
    """Measure the accuracy of `KNeighborsClassifier` for many K at about the cost of the largest.

    Each row's neighbours are found once, and every K votes on a prefix of them. Memory is that of one classifier.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
    y : array of shape (n_samples,)
    ks : iterable of int, optional
        The default is 1 to 30, or as many as the smallest training set allows.
    cv : int, splitter or iterable of (train, test), optional
        None is leave-one-out. Anything else means what it does to scikit-learn's ``GridSearchCV``.
    groups : array of shape (n_samples,), optional
        For a splitter that takes groups.
    weights : {"uniform", "distance"}, default="uniform"
    metric, p, backend
        As for `NearestNeighbors`.

    Returns
    -------
    NeighborSweep

    Examples
    --------
    >>> sweep_neighbors([[0], [1], [2], [10], [11]], ["a", "a", "a", "b", "b"], [1, 3])
    NeighborSweep(best_k=1, best_accuracy=1.0000, baseline=0.6000, ks=1..3)
    """
    check_choice("weights", weights, ("uniform", "distance"))
    chosen = None if ks is None else _checked_ks(ks)
    reader, resolved = MetricInput(metric_named(metric, p)), resolve_backend(backend, X)
    with resolved.active():
        check_holdable(X, resolved, "sweep_neighbors")
        matrix = reader.first(X, resolved)
        n_rows = matrix.values.shape[0]
        classes, codes = as_classes(y, n_rows)
        if len(classes) > 1:
            raise ValueError(f"y must have one column, got {len(classes)}.")
        folds = _folds(cv, to_host(y).ravel(), groups)
        smallest = n_rows - 1 if folds is None else min(len(train) for train, _ in folds)
        chosen = chosen or list(range(1, max(1, min(_DEFAULT_MAX_K, smallest)) + 1))
        by_fold = [
            _accuracies(query, chosen, codes[train], codes[test, 0], weights, len(classes[0]))
            for query, train, test in _queries(resolved, reader.metric, matrix, folds)
        ]
    accuracy, counts = np.mean(by_fold, axis=0), np.bincount(codes[:, 0])
    best = int(np.argmax(accuracy >= accuracy.max() - 1e-12))
    commonest, in_commonest = classes[0].tolist()[counts.argmax()], codes[:, 0] == counts.argmax()
    baseline = np.mean(in_commonest if folds is None else [in_commonest[test].mean() for _, test in folds])
    return NeighborSweep(np.array(chosen), accuracy, chosen[best], float(accuracy[best]), float(baseline), commonest)


def _checked_ks(ks: Any) -> list[int]:
    chosen = sorted({check_integer("Each of ks", k) for k in ks}) if isinstance(ks, Iterable) else []
    if not chosen:
        raise ValueError(f"ks must hold at least one K, such as range(1, 31), got {ks!r}.")
    return chosen


def _folds(cv: Any, y: Array, groups: Any) -> list[tuple[Array, Array]] | None:
    """(train, test) row numbers, or None for leave-one-out."""
    if cv is None or isinstance(cv, LeaveOneOut):
        if groups is not None:
            raise ValueError("groups needs a cv that takes groups, such as GroupKFold.")
        return None
    rows = np.arange(len(y))
    splits = check_cv(cv, y, classifier=True).split(rows[:, None], y, None if groups is None else to_host(groups))
    folds = [(rows[train], rows[test]) for train, test in splits]
    if not folds or not all(len(train) and len(test) for train, test in folds):
        raise ValueError("cv must give at least one split, each with some training rows and some test rows.")
    return folds


def _queries(
    backend: Backend, metric: Metric, X: Matrix, folds: list[tuple[Array, Array]] | None
) -> Iterator[tuple[Query, Any, Any]]:
    if folds is None:
        yield NeighborIndex(backend, metric, X, "auto").query(backend, None), slice(None), slice(None)
    for train, test in folds or []:
        references = NeighborIndex(backend, metric, subset(backend, X, metric, train, train), "auto")
        yield references.query(backend, subset(backend, X, metric, test, train)), train, test


def _accuracies(query: Query, ks: list[int], targets: Array, truth: Array, weighting: str, n_classes: int) -> Array:
    backend, xp, largest = query.data.backend, query.data.backend.xp, check_k(query, ks[-1])
    truth, right = backend.asarray(truth), backend.full(largest, 0, xp.int64)
    for span, labels, weights in neighbor_votes(query, largest, targets, weighting, 0):
        winners = running_winners(backend, labels[:, :, 0], weights, n_classes)
        right += xp.count_nonzero(xp.stack(list(winners)) == truth[span], axis=1)
    return to_host(right)[np.array(ks) - 1] / query.points.n_rows
