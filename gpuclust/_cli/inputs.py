"""Turn a command's options into prepared rows, and check where its results go."""

import argparse
import os
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from gpuclust.segmentation._rows import Rows
from gpuclust.segmentation._tables.amounts import NumberReader
from gpuclust.segmentation._tables.preparing import Category, Policy, Preparation, plan
from gpuclust.segmentation._tables.reading import holds_vectors, read_array, read_table
from gpuclust.segmentation._tables.roles import Roles, read_columns
from gpuclust.segmentation._tables.table import Options, Table

_ROLE_OPTIONS = ("columns", "ignore", "categorical", "numeric")
_MISMATCH_SIZES = {"manhattan": 0.5, "gower": 0.5, "chebyshev": 1.0}  # so that two categories are 1 apart


def backend_of(args: argparse.Namespace) -> str | None:
    backend: str | None = args.backend or (None if os.environ.get("GPUCLUST_BACKEND") else "auto")
    return backend


def check_outputs(inputs: list[Path | None], outputs: list[Path | None]) -> None:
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
    if (output := path.with_name(f"{path.stem}-predicted.csv")).exists():
        raise ValueError(f"{output} exists already. Say where to write the predictions with --out.")
    return output


def open_table(path: Path, args: argparse.Namespace) -> Table:
    layout = (args.header, args.header_rows, args.skip, args.sep, not args.no_quotes, args.encoding, args.part)
    return read_table(path, Options(*layout, args.na, args.decimal, args.blank))


def named(table: Table, given: list[str], option: str) -> list[str]:
    """Find columns that are given by name, in a list with commas, or by position from 1."""
    found = []
    for name in (part for text in given for part in ([text] if table.find(text) is not None else text.split(","))):
        at = table.find(name)
        if at is None and not (name.isdecimal() and 1 <= int(name) <= len(table.names)):
            raise ValueError(
                f"{option}: there is no column {name!r}. The columns are {', '.join(map(repr, table.names[:40]))}."
            )
        found.append(table.names[int(name) - 1 if at is None else at])
    return found


def vectors(path: Path, args: argparse.Namespace) -> Rows:
    options = vars(args)
    if any(options.get(name) for name in _ROLE_OPTIONS) or options.get("scale") not in (
        None,
        "none",
    ):
        raise ValueError(
            f"The vectors in {path} are used as they are, so the options for preparing columns do not apply."
        )
    if options.get("metric") == "gower":
        raise ValueError(f"--metric gower is for tables, and {path} holds vectors.")
    matrix = read_array(path, args.part)
    if matrix.ndim != 2 or not matrix.size or matrix.dtype.kind not in "biuf":
        raise ValueError(f"{path} must hold rows of real numbers, but holds {matrix.dtype} of shape {matrix.shape}.")
    return Rows(matrix)


def prepared(table: Table, args: argparse.Namespace, target: str | None = None) -> Rows:
    """A table that has only categories to cluster on makes Gower's distance the default of `args.metric`."""
    chosen, ignored, categorical, numeric = (named(table, vars(args)[name], f"--{name}") for name in _ROLE_OPTIONS)
    if target in chosen:
        raise ValueError(f"{target!r} is the target, so it cannot be among --columns.")
    roles = Roles(chosen, [*ignored, *filter(None, [target])], categorical, numeric, args.codes, args.coordinates)
    columns = read_columns(reader := NumberReader(table), roles)
    columns = [column for column in columns if column.name != target]
    scale = args.scale or (
        "none" if args.metric == "cosine" else "minmax" if target or args.metric == "gower" else "standard"
    )
    policy = Policy(
        scale, not args.no_log, _MISMATCH_SIZES.get(args.metric, 0.5**0.5), bool(target) or args.metric == "gower"
    )
    preparation, decisions = plan(columns, policy, chosen)
    only_categories = all(isinstance(step, Category) for step in preparation.steps)
    if only_categories and not (target or args.metric or args.method in ("kmeans", "gmm")):
        args.metric = "gower"
        preparation, decisions = plan(columns, replace(policy, mismatch_size=_MISMATCH_SIZES["gower"]), chosen)
    if target:
        decisions = {name: what.replace("describes the segments only", "left out") for name, what in decisions.items()}
    by_name = {column.name: column for column in columns}
    used = [by_name[step.name] for step in preparation.steps]
    preparation = replace(preparation, missing=args.na, decimal=args.decimal or reader.mark_used, blank=args.blank)
    return Rows(preparation.matrix(used), table, preparation, used, columns, decisions)


def like_before(path: Path, args: argparse.Namespace, preparation: Preparation | None) -> Rows:
    """Read new rows and prepare them as a model's rows were prepared."""
    if holds_vectors(path) != (preparation is None):
        raise ValueError(f"The model was fitted on {'vectors' if preparation is None else 'a table'}, unlike {path}.")
    if preparation is None:
        return vectors(path, args)
    table = open_table(path, args)
    used = preparation.read(table)
    return Rows(preparation.matrix(used), table, preparation, used)
