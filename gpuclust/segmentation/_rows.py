"""This module turns a table or a file of vectors into the rows that are clustered or classified."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._output import write_csv
from gpuclust.segmentation._tables.amounts import NumberReader
from gpuclust.segmentation._tables.columns import Column
from gpuclust.segmentation._tables.preparing import Category, Policy, Preparation, plan
from gpuclust.segmentation._tables.roles import Roles, read_columns
from gpuclust.segmentation._tables.table import Table
from gpuclust.segmentation._vectors import read_array

# One-hot columns of these sizes put two categories at a distance of 1.
_MISMATCH_SIZES = {"manhattan": 0.5, "gower": 0.5, "chebyshev": 1.0, "euclidean": 0.5**0.5, "cosine": 0.5**0.5}


@dataclass
class Rows:
    """These are a table's prepared rows or, if there is no table, vectors that are used as they are."""

    matrix: Array
    table: Table | None = None
    preparation: Preparation | None = None
    used: list[Column] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)
    decisions: dict[str, str] = field(default_factory=dict)
    metric: str | None = None  # The columns were prepared for this metric.

    def unclipped(self) -> Array:
        """Return the matrix with no extreme value pulled in."""
        return self.preparation.matrix(self.used, clip=False) if self.preparation else self.matrix

    def mostly_present(self) -> Array:
        """Tell for each row whether it has at least half of the values that are used."""
        present = (column.is_present() for column in self.used)
        return 2 * sum(present, np.zeros(len(self.matrix), np.int32)) >= len(self.used)

    def notes(self) -> list[str]:
        """List what was decided about the file and about each column."""
        return [
            *(self.table.notes if self.table else ()),
            *(f"{name}: {what}" for name, what in self.decisions.items()),
        ]

    def write(self, path: Path, added: dict[str, Array]) -> None:
        """Write the table's original cells and then the `added` columns, as CSV."""
        write_csv(path, self.table, added)


def find_columns(table: Table, given: list[str], option: str) -> list[str]:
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


def read_vectors(path: Path, name: str | None) -> Rows:
    """Read a .npy file, or the array of this `name` in a .npz file, as rows that need no preparation."""
    matrix = read_array(path, name)
    if matrix.ndim != 2 or not matrix.size or matrix.dtype.kind not in "biuf":
        raise ValueError(f"{path} must hold rows of real numbers, but holds {matrix.dtype} of shape {matrix.shape}.")
    return Rows(matrix)


def prepare_table(
    table: Table, roles: Roles, metric: str | None, scale: str | None, take_logs: bool, target: str | None
) -> Rows:
    """Prepare a table's columns for a metric, leaving out the `target` column if there is one.

    If no metric is given, it is Gower's for a table that has only categories to cluster on, and otherwise Euclidean.
    """
    if target in roles.chosen:
        raise ValueError(f"{target!r} is the target, so it cannot be among --columns.")
    reader, options = NumberReader(table), table.options
    columns = read_columns(reader, replace(roles, ignored=[*roles.ignored, *filter(None, [target])]))
    columns = [column for column in columns if column.name != target]
    with_categories = bool(target) or metric == "gower"
    scale = scale or ("none" if metric == "cosine" else "minmax" if with_categories else "standard")
    policy = Policy(scale, take_logs, _MISMATCH_SIZES[metric or "euclidean"], with_categories)
    preparation, decisions = plan(columns, policy, roles.chosen)
    if metric is None and all(isinstance(step, Category) for step in preparation.steps):
        metric = "gower"
        preparation, decisions = plan(columns, replace(policy, mismatch_size=_MISMATCH_SIZES[metric]), roles.chosen)
    if target:
        decisions = {name: what.replace("describes the segments only", "left out") for name, what in decisions.items()}
    by_name = {column.name: column for column in columns}
    used = [by_name[step.name] for step in preparation.steps]
    decimal = options.decimal or reader.mark_used
    preparation = replace(preparation, missing=options.missing, decimal=decimal, blank=options.blank)
    return Rows(preparation.matrix(used), table, preparation, used, columns, decisions, metric or "euclidean")


def apply_preparation(table: Table, preparation: Preparation) -> Rows:
    """Prepare a new table as a model's first table was prepared."""
    used = preparation.read(table)
    return Rows(preparation.matrix(used), table, preparation, used)
