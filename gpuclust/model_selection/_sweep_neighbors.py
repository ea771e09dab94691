"""The accuracy of a nearest-neighbour classifier for every K, from one search."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from sklearn.model_selection import LeaveOneOut, check_cv

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._backend.memory import require_memory
from gpuclust._backend.parameters import check_choice, check_integer
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.capabilities import backend_for, check_holdable, supports
from gpuclust._base.metric_input import MetricInput
from gpuclust._base.targets import as_classes, host_labels
from gpuclust._base.validation import Matrix
from gpuclust._primitives.metrics import metric_named
from gpuclust.neighbors._index import NeighborIndex
from gpuclust.neighbors._knn import neighbor_votes
from gpuclust.neighbors._nearest_neighbors import check_k
from gpuclust.neighbors._queries import Query
from gpuclust.neighbors._voting import running_winners

_DEFAULT_MAX_K = 30
_MAX_KS = 2**18  # Checking this many takes a few tenths of a second.


@dataclass(frozen=True, eq=False)
class NeighborSweep:
    """The result of `sweep_neighbors`. Each parameter is also a read-only attribute.

    Parameters
    ----------
    ks : ndarray of shape (n_ks,)
        The numbers of neighbours that were tried, in ascending order.
    accuracy : ndarray of shape (n_ks,)
        The accuracy for each of `ks`, averaged over the folds.
    best_k : int
        The most accurate number of neighbours, and the smallest if several tie.
    best_accuracy : float
        The accuracy of `best_k`. It is the best of many, so it is slightly optimistic about new data.
    baseline : float
        The accuracy of always predicting `commonest_class`, on the same folds.
    commonest_class : label
        The most frequent label in y.

    Examples
    --------
    >>> from gpuclust import sweep_neighbors
    >>> result = sweep_neighbors([[0], [1], [2], [10], [11]], ["a", "a", "a", "b", "b"], [1, 3])
    >>> result.accuracy.tolist(), result.commonest_class
    ([1.0, 0.6], 'a')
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


@supports(streams=False, sparse=True)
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
    """Measure the accuracy of `KNeighborsClassifier` for many K, at about the cost of the largest.

    Each row's neighbours are found once, and every K votes on the first K of them. Memory is that of one classifier,
    plus the row numbers of the folds.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The training rows. With ``metric="precomputed"``, it is the square matrix of their distances.
    y : array-like of shape (n_samples,)
        The labels, as numbers or strings.
    ks : iterable of int, optional
        The numbers of neighbours to try. The default is 1 to 30, or as many as the smallest training set allows.
    cv : int, splitter or iterable of (train, test), optional
        None is leave-one-out. Anything else means what it does to scikit-learn's ``GridSearchCV``.
    groups : array-like of shape (n_samples,), optional
        Each row's group, for a splitter that takes groups.
    weights : {"uniform", "distance"}, default="uniform"
        Whether neighbours vote equally, or with the weight 1 / distance.
    metric : str, default="minkowski"
        Any metric of `pairwise_distances`. With "precomputed", X holds distances to the training rows.
    p : float, default=2
        The power for "minkowski". It is at least 1, and may be infinite.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where to compute. None follows `use_backend`, then ``GPUCLUST_BACKEND``, then the input.

    Returns
    -------
    NeighborSweep
        The accuracy for each K, and the best K.

    Examples
    --------
    >>> sweep_neighbors([[0], [1], [2], [10], [11]], ["a", "a", "a", "b", "b"], [1, 3])
    NeighborSweep(best_k=1, best_accuracy=1.0000, baseline=0.6000, ks=1..3)
    """
    check_choice("weights", weights, ("uniform", "distance"))
    chosen = None if ks is None else _checked_ks(ks)
    reader, resolved = MetricInput(metric_named(metric, p)), backend_for(backend, X)
    with resolved.active():
        check_holdable(X, resolved, "sweep_neighbors")
        matrix = reader.first(X, resolved)
        n_rows = matrix.values.shape[0]
        classes, codes = as_classes(y, n_rows)
        if len(classes) > 1:
            raise ValueError(f"y must have one column, got {len(classes)}.")
        folds = _folds(cv, host_labels(y).ravel(), groups)
        smallest = n_rows - 1 if folds is None else min(len(train) for train, _ in folds)
        chosen = chosen or list(range(1, max(1, min(_DEFAULT_MAX_K, smallest)) + 1))
        by_fold = [
            _accuracies(query, chosen, codes[train], codes[test, 0], weights, len(classes[0]))
            for query, train, test in _queries(resolved, reader, matrix, folds)
        ]
    accuracy, counts = np.mean(by_fold, axis=0), np.bincount(codes[:, 0])
    best = int(np.argmax(accuracy >= accuracy.max() - 1e-12))
    commonest, in_commonest = classes[0].tolist()[counts.argmax()], codes[:, 0] == counts.argmax()
    baseline = np.mean(in_commonest if folds is None else [in_commonest[test].mean() for _, test in folds])
    return NeighborSweep(np.array(chosen), accuracy, chosen[best], float(accuracy[best]), float(baseline), commonest)


def _checked_ks(ks: Any) -> list[int]:
    given = list(islice(ks, _MAX_KS + 1)) if isinstance(ks, Iterable) else []
    if len(given) > _MAX_KS:
        raise ValueError(f"ks has more than {_MAX_KS:,} values. Pass a shorter range, such as range(1, 31).")
    if not (chosen := sorted({check_integer("Each of ks", k) for k in given})):
        raise ValueError(f"ks must hold at least one K, such as range(1, 31), got {ks!r}.")
    return chosen


def _folds(cv: Any, y: Array, groups: Any) -> list[tuple[Array, Array]] | None:
    """List the training and the test row numbers of each fold, or return None for leave-one-out."""
    if cv is None or isinstance(cv, LeaveOneOut):
        if groups is not None:
            raise ValueError("groups needs a cv that takes groups, such as GroupKFold.")
        return None
    rows = np.arange(len(y))
    splitter, data = (
        check_cv(cv, y, classifier=True),
        (rows[:, None], y, None if groups is None else host_labels(groups)),
    )
    if hasattr(splitter, "get_n_splits"):
        n_splits, advice = int(splitter.get_n_splits(*data)), "Use fewer splits, or cv=None for leave-one-out."
        what = f"The row numbers of {n_splits:,} splits"
        require_memory(resolve_backend("numpy", None), n_splits * rows.nbytes, what, advice)
    folds = [(rows[train], rows[test]) for train, test in splitter.split(*data)]
    if not folds or not all(len(train) and len(test) for train, test in folds):
        raise ValueError("cv must give at least one split, each with some training rows and some test rows.")
    return folds


def _queries(
    backend: Backend, reader: MetricInput, X: Matrix, folds: list[tuple[Array, Array]] | None
) -> Iterator[tuple[Query, Any, Any]]:
    """Yield the search of each fold, with its training rows and its test rows."""

    def part(rows: Array, train: Array) -> Matrix:
        values = backend.xp.take(X.values, backend.asarray(rows), axis=0)
        return reader.against(backend, X._replace(values=values), train)

    if folds is None:
        yield NeighborIndex(backend, reader.metric, X, "auto").query(backend, None), slice(None), slice(None)
    for train, test in folds or []:
        index = NeighborIndex(backend, reader.metric, part(train, train), "auto")
        yield index.query(backend, part(test, train)), train, test


def _accuracies(query: Query, ks: list[int], targets: Array, truth: Array, weighting: str, n_classes: int) -> Array:
    """Compute one fold's accuracy for each of `ks`, from one search for the largest."""
    backend, xp, largest = query.data.backend, query.data.backend.xp, check_k(query, ks[-1])
    truth, right = backend.asarray(truth), backend.full(largest, 0, xp.int64)
    for span, labels, weights in neighbor_votes(query, largest, targets, weighting, 0):
        winners = running_winners(backend, labels[:, :, 0], weights, n_classes)
        right += xp.count_nonzero(xp.stack(list(winners)) == truth[span], axis=1)
    return to_host(right)[np.array(ks) - 1] / query.points.n_rows
