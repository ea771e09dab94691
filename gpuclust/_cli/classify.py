"""This module runs `gpuclust classify`."""

import argparse
from dataclasses import replace

import numpy as np

from gpuclust._backend.files import atomic_outputs
from gpuclust._cli.inputs import backend_of, check_outputs, default_output, open_file, prepare, reading_options
from gpuclust._cli.terminal import format_table, progress, show
from gpuclust._persistence.model_file import write_model
from gpuclust.segmentation._classifying import (
    FOLDS,
    Classification,
    Target,
    classify,
    target_of_table,
    target_of_vectors,
)
from gpuclust.segmentation._formatting import format_rows
from gpuclust.segmentation._model_files import stored_model
from gpuclust.segmentation._rows import Rows, find_columns, prepare_new_rows
from gpuclust.segmentation._tables.table import Table

_SHOWN_CLASSES = 15


def run(args: argparse.Namespace) -> None:
    """Learn the target column, write the files that were asked for, and print how well each class is found."""
    if args.out and not args.predict:
        raise ValueError("--out is for predictions, so it needs --predict FILE.")
    if args.method == "adaboost" and (args.k is not None or args.metric):
        raise ValueError("-k and --metric are for --method knn.")
    destination = args.out or (args.predict and default_output(args.predict))
    check_outputs([args.file, args.predict], [destination, args.model])
    with atomic_outputs(destination, args.model) as (out, model_path), progress(FOLDS + 3) as start:
        start("reading")
        rows, target = _open_labelled_rows(args)
        options = replace(reading_options(args), sheet=args.predict_sheet)
        new = args.predict and prepare_new_rows(args.predict, options, rows.preparation, rows.metric)
        start("choosing the model")
        found = classify(
            rows,
            target,
            method=args.method,
            k=args.k,
            seed=args.seed,
            backend=backend_of(args),
            on_fold=lambda: start("testing a fold"),
        )
        start("finishing")
        if new:
            new.write(out, found.model.predict(new))
        if model_path:
            write_model(model_path, *stored_model(found.model))
    _show_result(args, rows, target, found, [str(path) for path in (destination, args.model) if path])


def _open_labelled_rows(args: argparse.Namespace) -> tuple[Rows, Target]:
    if not isinstance(data := open_file(args), Table):
        return prepare(data, args), target_of_vectors(args.file, args.target, len(data))
    name, *more = find_columns(data, [args.target], "--target")
    if more:
        raise ValueError("--target takes one column.")
    target = target_of_table(data, name)
    return prepare(data, args, name), target


def _show_result(
    args: argparse.Namespace, rows: Rows, target: Target, found: Classification, written: list[str]
) -> None:
    estimator, classes, confusion = found.model.estimator, target.classes, found.confusion
    n_rows, sizes, k = int((target.codes >= 0).sum()), confusion.sum(axis=1), getattr(estimator, "n_neighbors", None)
    accuracy, baseline = float(confusion.trace() / sizes.sum()), float(sizes.max() / sizes.sum())
    recall, precision = found.recall_and_precision()
    balanced, notes = float(np.nanmean(recall)), rows.notes()
    if n_unlabelled := len(target.codes) - n_rows:
        notes.append(f"{format_rows(n_unlabelled)} with no class left out")
    if found.model.calibration is None:
        notes.append("too few distinct rows to calibrate the probabilities, which are the model's own scores")
    by_class = [
        [
            classes[at],
            f"{sizes[at]:,}",
            *("-" if np.isnan(own[at]) else f"{own[at]:.1%}" for own in (recall, precision)),
        ]
        for at in range(len(classes))
    ]
    lines = [
        f"{n_rows:,} rows, {len(classes)} classes, by {f'KNN with K={k}' if k else 'AdaBoost'} on {estimator.backend_}",
        *(f"  {note}" for note in notes),
        "",
        f"By {found.n_folds}-fold cross-validation, with copies of a row kept in one fold:",
        f"Balanced accuracy: {balanced:.1%}, the mean of the recalls. Guessing gets {1 / np.count_nonzero(sizes):.1%}.",
        f"Accuracy: {accuracy:.1%}. Always answering {classes[sizes.argmax()]} gets {baseline:.1%}.",
        "",
        *format_table([["class", "tested", "recall (found)", "precision (right)"], *by_class]),
        "",
    ]
    if len(classes) <= _SHOWN_CLASSES:
        counts = ([name, *row] for name, row in zip(classes, confusion, strict=True))
        lines += format_table([["actual \\ predicted", *classes], *counts])
    summary = {"rows": n_rows, "method": args.method, "k": k, "columns": rows.decisions, "classes": classes}
    summary |= {"accuracy": accuracy, "balanced_accuracy": balanced, "baseline": baseline}
    summary |= {"recall": recall.tolist(), "precision": precision.tolist()}
    summary |= {"confusion": confusion.tolist(), "written": written}
    show([*lines, *(f"Wrote {path}" for path in written)], summary, args.json)
