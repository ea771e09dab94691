"""This module turns a command's options into prepared rows, and checks where its results go."""

import argparse
import os
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._labels import open_labels
from gpuclust.segmentation._rows import Recipe, Rows, open_data, prepare_rows
from gpuclust.segmentation._tables.table import Options, Table
from gpuclust.segmentation._text_and_vectors import rows_to_cluster


def backend_of(args: argparse.Namespace) -> str | None:
    """Return the backend that was asked for, or None if the environment variable is to decide."""
    backend: str | None = args.backend or (None if os.environ.get("GPUCLUST_BACKEND") else "auto")
    return backend


def check_outputs(inputs: list[Path | None], outputs: list[Path | None]) -> None:
    """Refuse outputs that would overwrite an input or each other, or whose suffix names another format."""

    def same(first: Path, second: Path) -> bool:
        return first.samefile(second) if first.exists() and second.exists() else first.resolve() == second.resolve()

    for output in filter(None, outputs):
        if output.suffix.lower() in (".xlsx", ".xls", ".parquet", ".npy", ".npz"):
            raise ValueError(f"{output} would not be what its name says: rows are written as CSV.")
        if any(same(output, path) for path in filter(None, inputs)):
            raise ValueError(f"{output} is an input file. Choose another name for the output.")
    for first, second in combinations(filter(None, outputs), 2):
        if same(first, second):
            raise ValueError(f"{first} is named for two outputs. Give each its own file.")


def default_output(path: Path) -> Path:
    """Name the file for the predictions of `path`, and refuse one that exists."""
    if (output := path.with_name(f"{path.stem}-predicted.csv")).exists():
        raise ValueError(f"{output} exists already. Say where to write the predictions with --out.")
    return output


def reading_options(args: argparse.Namespace) -> Options:
    """Collect the options that say how a file is read."""
    layout = (args.header, args.header_rows, args.skip, args.sep, not args.no_quotes, args.encoding, args.part)
    return Options(*layout, args.na, args.decimal, args.blank, args.lines)


def open_file(args: argparse.Namespace) -> Table | Array:
    """Read FILE as a table or as vectors."""
    return open_data(args.file, reading_options(args))


def prepare(data: Table | Array, args: argparse.Namespace, target: str | None = None) -> Rows:
    """Prepare the rows as the options say. A classifier's `target` column is to be predicted, so it is left out."""
    named = (args.columns, args.ignore, args.categorical, args.numeric, getattr(args, "outcome", ()))
    recipe = Recipe(*named, args.metric, args.scale, not args.no_log, args.codes, args.coordinates)
    if args.command == "classify":
        return prepare_rows(data, replace(recipe, metric=args.metric or "euclidean", for_classifier=True), target)
    recipe = replace(recipe, text=args.text, stop_words=args.stop_words, method=args.method)
    return rows_to_cluster(data, open_labels(args.labels, data, reading_options(args)), recipe)
