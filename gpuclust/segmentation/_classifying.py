"""This module learns the classes of prepared rows, and measures the accuracy by cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import gpuclust
from gpuclust._backend.arrays import Array
from gpuclust.segmentation._calibration import calibrated, fit_curves
from gpuclust.segmentation._choices import library_metric
from gpuclust.segmentation._models import Classifier
from gpuclust.segmentation._rows import Rows
from gpuclust.segmentation._tables.columns import read_categories
from gpuclust.segmentation._tables.numbers import is_number
from gpuclust.segmentation._tables.table import Table
from gpuclust.segmentation._vectors import read_array

FOLDS, _TESTED_ROWS_PER_FOLD = 5, 4000
_MAX_K, _MAX_CLASSES = 30, 200
_LEAST_CALIBRATED = 50  # With fewer distinct rows, a held-out fold takes whole cases away and so misjudges the scores.
Folds = Sequence[tuple[Array, Array]]


@dataclass(frozen=True)
class Target:
    """A target has the names of its `classes`, and in `codes` each row's place among them, or -1 if it has none."""

    classes: list[str]
    codes: Array


@dataclass(frozen=True)
class Classification:
    """This holds a fitted classifier, and its cross-validated counts of actual class by predicted class."""

    model: Classifier
    confusion: Array
    n_folds: int

    def recall_and_precision(self) -> tuple[Array, Array]:
        """Compute the share of each class that was found, and the share of its predictions that were right."""
        with np.errstate(invalid="ignore"):
            return tuple(self.confusion.diagonal() / self.confusion.sum(axis=axis) for axis in (1, 0))


def target_of_table(table: Table, name: str) -> Target:
    """Read the classes in one column of a table."""
    if table.cells[at := table.names.index(name)].n_unique() > 5 * _MAX_CLASSES:
        raise _not_classes(name)
    column = read_categories(table, at)
    return _check_target(Target(column.levels or [], column.values), name)


def target_of_vectors(path: Path, name: str, n_rows: int) -> Target:
    """Read the classes in one array of a .npz file."""
    labels = read_array(path, name, as_matrix=False)
    if labels.shape != (n_rows,):
        raise ValueError(
            "For vectors, FILE must be a .npz, and --target must name its array of one class for each row."
        )
    distinct, codes = np.unique(labels, return_inverse=True)
    classes = [str(label) for label in distinct if label == label]
    codes[codes == len(classes)] = -1  # NaN is sorted last.
    return _check_target(Target(classes, codes), name)


def _check_target(target: Target, name: str) -> Target:
    classes, n_classes = target.classes, len(target.classes)
    are_amounts = n_classes > 20 and all(map(is_number, classes)) and any("." in each.rstrip("0.") for each in classes)
    if are_amounts or not 1 < n_classes <= _MAX_CLASSES or 2 * n_classes > max(8, len(target.codes)):
        raise _not_classes(name)
    return target


def _not_classes(name: str) -> ValueError:
    return ValueError(f"The target {name!r} must hold 2 to {_MAX_CLASSES} classes that repeat, not amounts or IDs.")


def classify(
    rows: Rows,
    target: Target,
    *,
    method: str,
    k: int | None,
    seed: int,
    backend: str | None,
    on_fold: Callable[[], None],
) -> Classification:
    """Cross-validate KNN or AdaBoost on the rows that have a class, and then fit it on all of them.

    The held-out scores calibrate the probabilities. Each fold is judged with curves from the other folds alone.
    """
    has_class = target.codes >= 0
    X, y = rows.matrix if has_class.all() else rows.matrix[has_class], target.codes[has_class]
    (folds, n_distinct), n_classes = _split_into_folds(X, y, seed), len(target.classes)
    estimator = (
        gpuclust.AdaBoostClassifier(backend=backend)
        if method == "adaboost"
        else _choose_knn(X, y, folds, k, rows.metric or "euclidean", backend)
    )
    tested = np.concatenate([test for _, test in folds])
    fold_of = np.repeat(np.arange(len(folds)), [len(test) for _, test in folds])
    scores, truth = np.zeros((len(tested), n_classes)), y[tested]
    for fold, (train, test) in enumerate(folds):
        on_fold()
        estimator.fit(X[train], y[train])
        scores[np.ix_(fold_of == fold, estimator.classes_)] = estimator.predict_proba(X[test])
    confusion, calibrates = np.zeros((n_classes, n_classes), int), n_distinct >= _LEAST_CALIBRATED
    for own in fold_of == np.arange(len(folds))[:, None]:
        probabilities = calibrated(scores[own], fit_curves(scores[~own], truth[~own])) if calibrates else scores[own]
        np.add.at(confusion, (truth[own], probabilities.argmax(axis=1)), 1)
    curves = fit_curves(scores, truth) if calibrates else None
    model = Classifier(estimator.fit(X, y), rows.preparation, target.classes, curves)
    return Classification(model, confusion, len(folds))


def _split_into_folds(X: Array, y: Array, seed: int) -> tuple[Folds, int]:
    """Make stratified folds, and count the distinct rows. Copies share a fold, so that none is tested on its copy."""
    rng = np.random.default_rng(seed)
    values = np.ascontiguousarray(X + 0)  # Adding 0 turns -0.0 into 0.0, so that equal rows have equal bytes.
    row_bytes = values.view(f"V{X.shape[1] * values.itemsize}")[:, 0]
    _, firsts, groups = np.unique(row_bytes, return_index=True, return_inverse=True)
    if len(firsts) < 2:
        raise ValueError("Every row has the same values, so there is nothing to learn from.")
    n_folds = min(FOLDS, len(firsts))
    fold_of = (np.argsort(np.lexsort((rng.random(len(firsts)), y[firsts]))) % n_folds)[groups]
    folds = []
    for fold in range(n_folds):
        tested = rng.permutation(np.flatnonzero(fold_of == fold))[:_TESTED_ROWS_PER_FOLD]
        folds.append((np.flatnonzero(fold_of != fold), np.sort(tested)))
    return folds, len(firsts)


def _choose_knn(X: Array, y: Array, folds: Folds, k: int | None, metric: str, backend: str | None) -> Any:
    """Make a KNN classifier with `k` neighbours, or with the number that does best on the folds."""
    options: dict[str, Any] = {"metric": library_metric(metric), "backend": backend}
    most = min(len(train) for train, _ in folds)
    if k is not None and not 1 <= k <= most:
        raise ValueError(f"-k must be between 1 and {most:,}, the rows that each fold learns from, got {k}.")
    k = k or gpuclust.sweep_neighbors(X, y, range(1, min(_MAX_K, most) + 1), cv=folds, **options).best_k
    return gpuclust.KNeighborsClassifier(k, **options)
