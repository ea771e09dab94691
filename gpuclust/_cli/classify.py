"""This module runs `gpuclust classify`."""

import argparse

from gpuclust._backend.files import atomic_outputs
from gpuclust._cli.inputs import (
    backend_of,
    check_outputs,
    default_output,
    open_new_rows,
    open_table,
    open_vectors,
    prepare,
)
from gpuclust._cli.terminal import format_table, show
from gpuclust.segmentation._classifying import Classification, Target, classify, target_of_table, target_of_vectors
from gpuclust.segmentation._model_files import save_model
from gpuclust.segmentation._rows import Rows, find_columns
from gpuclust.segmentation._vectors import holds_vectors

_SHOWN_CLASSES = 15


def run(args: argparse.Namespace) -> None:
    """Learn the target column, write the files that were asked for, and print the accuracy."""
    if args.out and not args.predict:
        raise ValueError("--out is for predictions, so it needs --predict FILE.")
    if args.method == "adaboost" and (args.k is not None or args.metric):
        raise ValueError("-k and --metric are for --method knn.")
    destination = args.out or (args.predict and default_output(args.predict))
    check_outputs([args.file, args.predict], [destination, args.model])
    with atomic_outputs(destination, args.model) as (out, model_path):
        rows, target = _open_labelled_rows(args)
        new_args = argparse.Namespace(**vars(args) | {"part": args.predict_sheet})
        new = args.predict and open_new_rows(args.predict, new_args, rows.preparation)
        metric, backend = args.metric or "euclidean", backend_of(args)
        found = classify(rows, target, method=args.method, metric=metric, k=args.k, seed=args.seed, backend=backend)
        if new:
            new.write(out, found.model.predict(new))
        if model_path:
            save_model(model_path, found.model)
    _show_result(args, rows, target, found, [str(path) for path in (destination, args.model) if path])


def _open_labelled_rows(args: argparse.Namespace) -> tuple[Rows, Target]:
    if holds_vectors(args.file):
        rows = open_vectors(args.file, args)
        return rows, target_of_vectors(args.file, args.target, len(rows.matrix))
    table = open_table(args.file, args)
    name, *more = find_columns(table, [args.target], "--target")
    if more:
        raise ValueError("--target takes one column.")
    target = target_of_table(table, name)
    return prepare(table, args, name), target


def _show_result(
    args: argparse.Namespace, rows: Rows, target: Target, found: Classification, written: list[str]
) -> None:
    estimator, classes, confusion = found.model.estimator, target.classes, found.confusion
    n_rows, sizes, k = int((target.codes >= 0).sum()), confusion.sum(axis=1), getattr(estimator, "n_neighbors", None)
    accuracy, baseline = float(confusion.trace() / sizes.sum()), float(sizes.max() / sizes.sum())
    notes = rows.notes()
    if n_unlabelled := len(target.codes) - n_rows:
        notes.append(f"{n_unlabelled:,} rows with no class left out")
    lines = [
        f"{n_rows:,} rows, {len(classes)} classes, by {f'KNN with K={k}' if k else 'AdaBoost'} on {estimator.backend_}",
        *(f"  {note}" for note in notes),
        "",
        f"Accuracy: {accuracy:.1%} by {found.n_folds}-fold cross-validation, with copies of a row kept in one fold.",
        f"Baseline: {baseline:.1%} by always answering {classes[sizes.argmax()]}.",
        "",
    ]
    if len(classes) <= _SHOWN_CLASSES:
        counts = ([name, *row] for name, row in zip(classes, confusion, strict=True))
        lines += format_table([["actual \\ predicted", *classes], *counts])
    summary = {"rows": n_rows, "method": args.method, "k": k, "columns": rows.decisions, "classes": classes}
    summary |= {"accuracy": accuracy, "baseline": baseline, "confusion": confusion.tolist(), "written": written}
    show([*lines, *(f"Wrote {path}" for path in written)], summary, args.json)
