"""`gpuclust classify`."""

import argparse
from typing import Any

import numpy as np

import gpuclust
from gpuclust._backend.arrays import Array
from gpuclust._backend.files import atomic_outputs
from gpuclust._cli.inputs import (
    backend_of,
    check_outputs,
    default_output,
    like_before,
    named,
    open_table,
    prepared,
    vectors,
)
from gpuclust._cli.terminal import aligned, show
from gpuclust.segmentation._metrics import library_metric
from gpuclust.segmentation._model_files import save_model
from gpuclust.segmentation._models import Classifier
from gpuclust.segmentation._rows import Rows
from gpuclust.segmentation._tables.columns import read_categories
from gpuclust.segmentation._tables.numbers import is_number
from gpuclust.segmentation._tables.reading import holds_vectors, read_array

_FOLDS, _TESTED_ROWS = 5, 4000  # in each fold
_MAX_K, _MAX_CLASSES, _SHOWN_CLASSES = 30, 200, 15


def run(args: argparse.Namespace) -> None:
    if args.out and not args.predict:
        raise ValueError("--out is for predictions, so it needs --predict FILE.")
    if args.method == "adaboost" and (args.k is not None or args.metric):
        raise ValueError("-k and --metric are for --method knn.")
    destination = args.out or (args.predict and default_output(args.predict))
    check_outputs([args.file, args.predict], [destination, args.model])
    with atomic_outputs(destination, args.model) as (out, model_path):
        rows, classes, codes = _labelled_rows(args)
        new_args = argparse.Namespace(**vars(args) | {"part": args.predict_sheet})
        new = args.predict and like_before(args.predict, new_args, rows.preparation)
        X, y = (rows.matrix, codes) if codes.min() >= 0 else (rows.matrix[codes >= 0], codes[codes >= 0])
        folds = _folds(X, y, args.seed)
        estimator = _estimator(args, X, y, folds)
        confusion = np.zeros((len(classes),) * 2, int)
        for train, test in folds:
            np.add.at(confusion, (y[test], estimator.fit(X[train], y[train]).predict(X[test])), 1)
        model = Classifier(estimator.fit(X, y), rows.preparation, classes)
        if new:
            new.write(out, model.answers(new))
        if model_path:
            save_model(model_path, model)

    sizes, k = confusion.sum(axis=1), getattr(estimator, "n_neighbors", None)
    accuracy, baseline = float(confusion.trace() / sizes.sum()), float(sizes.max() / sizes.sum())
    written = [str(path) for path in (destination, args.model) if path]
    lines = [
        f"{len(y):,} rows, {len(classes)} classes, by {f'KNN with K={k}' if k else 'AdaBoost'} on {estimator.backend_}"
    ]
    lines += [
        f"  {note}"
        for note in [*rows.notes(), *[f"{len(codes) - len(y):,} rows with no class left out"] * (len(y) < len(codes))]
    ]
    lines += [
        "",
        f"Accuracy: {accuracy:.1%} by {len(folds)}-fold cross-validation, with copies of a row kept in one fold.",
    ]
    lines += [f"Baseline: {baseline:.1%} by always answering {classes[sizes.argmax()]}.", ""]
    if len(classes) <= _SHOWN_CLASSES:
        lines += aligned(
            [
                ["actual \\ predicted", *classes],
                *([name, *counts] for name, counts in zip(classes, confusion, strict=True)),
            ]
        )
    summary = {"rows": len(y), "method": args.method, "k": k, "columns": rows.decisions, "classes": classes}
    summary |= {"accuracy": accuracy, "baseline": baseline, "confusion": confusion.tolist(), "written": written}
    show([*lines, *(f"Wrote {path}" for path in written)], summary, args.json)


def _labelled_rows(args: argparse.Namespace) -> tuple[Rows, list[str], Array]:
    """With each row's place among the classes, or -1."""
    if holds_vectors(args.file):
        rows, labels = vectors(args.file, args), read_array(args.file, args.target, as_matrix=False)
        if labels.shape != (len(rows.matrix),):
            raise ValueError(
                "For vectors, FILE must be a .npz, and --target must name its array of one class for each row."
            )
        names, codes = np.unique(labels, return_inverse=True)
        classes = [str(name) for name in names if name == name]
        codes[codes == len(classes)] = -1  # NaN
    else:
        table = open_table(args.file, args)
        target, *more = named(table, [args.target], "--target")
        if more:
            raise ValueError("--target takes one column.")
        cells = table.cells[table.names.index(target)]
        if cells.n_unique() > 5 * _MAX_CLASSES:
            raise _not_classes(args.target)
        column = read_categories(target, cells, args.na)
        rows, classes, codes = prepared(table, args, target), column.levels or [], column.values
    amounts = (
        len(classes) > 20
        and all(is_number(name) for name in classes)
        and any("." in name.rstrip("0.") for name in classes)
    )
    if amounts or not 1 < len(classes) <= _MAX_CLASSES or 2 * len(classes) > max(8, len(codes)):
        raise _not_classes(args.target)
    return rows, classes, codes


def _not_classes(target: str) -> ValueError:
    return ValueError(f"The target {target!r} must hold 2 to {_MAX_CLASSES} classes that repeat, not amounts or IDs.")


def _folds(X: Array, y: Array, seed: int) -> list[tuple[Array, Array]]:
    """Each class is dealt evenly, and copies of a row go together, or each would be tested on its twin."""
    rng, whole_rows = (
        np.random.default_rng(seed),
        np.ascontiguousarray(X + 0).view(f"V{X.shape[1] * (X[:1] + 0).itemsize}")[:, 0],
    )
    _, firsts, groups = np.unique(whole_rows, return_index=True, return_inverse=True)
    if len(firsts) < 2:
        raise ValueError("Every row has the same values, so there is nothing to learn from.")
    n_folds = min(_FOLDS, len(firsts))
    fold_of = (np.argsort(np.lexsort((rng.random(len(firsts)), y[firsts]))) % n_folds)[groups]
    return [
        (np.flatnonzero(fold_of != fold), np.sort(rng.permutation(np.flatnonzero(fold_of == fold))[:_TESTED_ROWS]))
        for fold in range(n_folds)
    ]


def _estimator(args: argparse.Namespace, X: Array, y: Array, folds: list[tuple[Array, Array]]) -> Any:
    if args.method == "adaboost":
        return gpuclust.AdaBoostClassifier(backend=backend_of(args))
    options: dict[str, Any] = {"metric": library_metric(args.metric or "euclidean"), "backend": backend_of(args)}
    most = min(len(train) for train, _ in folds)
    if args.k is not None and not 1 <= args.k <= most:
        raise ValueError(f"-k must be between 1 and {most:,}, the rows that each fold learns from, got {args.k}.")
    k = args.k or gpuclust.sweep_neighbors(X, y, range(1, min(_MAX_K, most) + 1), cv=folds, **options).best_k
    return gpuclust.KNeighborsClassifier(k, **options)
