"""This module turns a command's options into prepared rows, and checks where its results go."""

import argparse
import os
from itertools import combinations
from pathlib import Path

from gpuclust.segmentation._rows import Rows, apply_preparation, find_columns, prepare_table, read_vectors
from gpuclust.segmentation._tables.preparing import Preparation
from gpuclust.segmentation._tables.reading import read_table
from gpuclust.segmentation._tables.roles import Roles
from gpuclust.segmentation._tables.table import Options, Table
from gpuclust.segmentation._vectors import holds_vectors

_ROLE_OPTIONS = ("columns", "ignore", "categorical", "numeric")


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


def open_table(path: Path, args: argparse.Namespace) -> Table:
    """Read a table with the reading options."""
    layout = (args.header, args.header_rows, args.skip, args.sep, not args.no_quotes, args.encoding, args.part)
    return read_table(path, Options(*layout, args.na, args.decimal, args.blank))


def open_vectors(path: Path, args: argparse.Namespace) -> Rows:
    """Read a file of vectors, and refuse the options that apply only to tables."""
    options = vars(args)
    if any(options.get(name) for name in _ROLE_OPTIONS) or options.get("scale") not in (None, "none"):
        raise ValueError(
            f"The vectors in {path} are used as they are, so the options for preparing columns do not apply."
        )
    if options.get("metric") == "gower":
        raise ValueError(f"--metric gower is for tables, and {path} holds vectors.")
    return read_vectors(path, args.part)


def prepare(table: Table, args: argparse.Namespace, target: str | None = None) -> Rows:
    """Prepare a table's columns as the options say. A `target` column is to be predicted, so it is left out."""
    chosen, ignored, categorical, numeric = (
        find_columns(table, vars(args)[name], f"--{name}") for name in _ROLE_OPTIONS
    )
    roles = Roles(chosen, ignored, categorical, numeric, args.codes, args.coordinates)
    metric = args.metric or ("euclidean" if target or args.method in ("kmeans", "gmm") else None)
    return prepare_table(table, roles, metric, args.scale, not args.no_log, target)


def open_new_rows(path: Path, args: argparse.Namespace, preparation: Preparation | None) -> Rows:
    """Read new rows and prepare them as a model's rows were prepared."""
    if holds_vectors(path) != (preparation is None):
        raise ValueError(f"The model was fitted on {'vectors' if preparation is None else 'a table'}, unlike {path}.")
    return open_vectors(path, args) if preparation is None else apply_preparation(open_table(path, args), preparation)
