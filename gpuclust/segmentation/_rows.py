"""This module turns a table or an array of vectors into the rows that are clustered or classified."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, is_lazy, to_host
from gpuclust.segmentation._output import write_csv
from gpuclust.segmentation._tables.amounts import NumberReader
from gpuclust.segmentation._tables.columns import Column
from gpuclust.segmentation._tables.frames import is_frame, table_of_frame
from gpuclust.segmentation._tables.places import check_degrees
from gpuclust.segmentation._tables.planning import DESCRIBES, Policy, decision_if_unused, plan
from gpuclust.segmentation._tables.preparing import Category, Preparation
from gpuclust.segmentation._tables.reading import read_table
from gpuclust.segmentation._tables.roles import Roles, read_columns
from gpuclust.segmentation._tables.table import Options, Table
from gpuclust.segmentation._text.documents import Documents
from gpuclust.segmentation._vectors import holds_vectors, read_array

# One-hot columns of these sizes put two categories at a distance of 1.
_MISMATCH_SIZES = {"manhattan": 0.5, "gower": 0.5, "chebyshev": 1.0}
_EUCLIDEAN_MISMATCH_SIZE = 0.5**0.5
_OUTCOME = "an outcome, not clustered on"


@dataclass(frozen=True)
class Recipe:
    """A recipe holds the user's options for preparing columns. Columns are named as the user gave them."""

    columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    outcome: Sequence[str] = ()
    metric: str | None = None
    """None means cosine for text, Gower's if only mismatch counts and the method takes it, and otherwise Euclidean."""
    scale: str | None = None
    log: bool = True
    codes: bool | None = None
    coordinates: bool = False
    for_classifier: bool = False
    """A classifier gets every category, beside numbers from 0 to 1."""
    text: Sequence[str] = ()
    stop_words: Sequence[str] = ()
    method: str = "auto"


@dataclass
class Rows:
    """These are a table's prepared rows or, if there is no preparation, vectors or the TF-IDF of documents."""

    matrix: Array
    table: Table | None = None
    preparation: Preparation | None = None
    used: list[Column] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)
    decisions: dict[str, str] = field(default_factory=dict)
    metric: str | None = None  # The columns were prepared for this metric.
    outcomes: list[Column] = field(default_factory=list)
    documents: Documents | None = None
    vector_column: str | None = None
    usable: Array = None
    """This tells which rows have a vector, or a word of the vocabulary. None means that all can be given a segment."""

    @property
    def n_rows(self) -> int:
        """Count the rows."""
        return int(self.matrix.shape[0])

    @property
    def are_documents(self) -> bool:
        """Tell whether the matrix is the documents' sparse TF-IDF."""
        return self.documents is not None and self.matrix is self.documents.matrix

    def unclipped(self) -> Array:
        """Return the matrix with no extreme value pulled in."""
        return self.preparation.matrix(self.used, clip=False) if self.preparation else self.matrix

    def n_present(self) -> Array:
        """Count for each row the values that it has in the columns that are used."""
        return sum((column.is_present() for column in self.used), np.zeros(self.n_rows, np.int32))

    def mostly_present(self, metric: str) -> Array:
        """Tell for each row whether it has at least half of the values that are used. A place needs both.

        Under cosine, a row of zeros has no direction and so counts as missing.
        """
        is_present = self.n_present() >= (len(self.used) if metric == "haversine" else len(self.used) / 2)
        is_by_direction = metric == "cosine" and isinstance(self.matrix, np.ndarray)
        return is_present & self.matrix.any(axis=1) if is_by_direction else is_present

    def notes(self) -> list[str]:
        """List what was decided about the file and about each column."""
        return [
            *(self.table.notes if self.table else ()),
            *(f"{name}: {what}" for name, what in self.decisions.items()),
        ]

    def write(self, path: Path, added: dict[str, Array]) -> None:
        """Write the table's original cells and then the `added` columns, as CSV."""
        write_csv(path, self.table, added)


def open_data(data: Any, options: Options, as_table: bool = False) -> Table | Array:
    """Open a path or a frame as a table, and an array or a file of vectors as a matrix unless a table is needed."""
    if isinstance(data, str | os.PathLike):
        if not holds_vectors(path := Path(data)):
            return read_table(path, options)
        return _check_vectors(read_array(path, options.sheet), str(path))
    if is_lazy(data):
        raise ValueError("Dask data is not taken here. Pass a frame or an array that is in memory, such as a sample.")
    if hasattr(data, "toarray"):
        raise ValueError(
            "A sparse matrix is not taken here. For documents, pass a frame and name its column of text with text=. "
            "Otherwise reduce the matrix to dense columns with TruncatedSVD, or pass it to sweep_k or KMeans."
        )
    if as_table or is_frame(data):
        return table_of_frame(data, options)
    matrix = data if isinstance(data, np.ndarray) else to_host(data) if hasattr(data, "dtype") else np.asarray(data)
    if matrix.ndim == 2 and matrix.dtype.kind in "OUT":
        return table_of_frame(data, options)
    return _check_vectors(matrix[:, None] if matrix.ndim == 1 else matrix, "The array")


def _check_vectors(matrix: Array, name: str) -> Array:
    if matrix.ndim != 2 or not matrix.size or matrix.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold rows of real numbers, but holds {matrix.dtype} of shape {matrix.shape}.")
    return matrix


def find_columns(table: Table, given: Sequence[str], option: str) -> list[str]:
    """Find columns that are given by name, in a list with commas, or by position from 1."""
    found = []
    for name in (part for text in given for part in ([text] if table.find(text) is not None else text.split(","))):
        at = table.find(name)
        if at is None and not (name.isdecimal() and 1 <= int(name) <= len(table.names)):
            listed = ", ".join(map(repr, table.names[:40]))
            raise ValueError(f"There is no column {name!r} for {option}. The columns are {listed}.")
        found.append(table.names[int(name) - 1 if at is None else at])
    return list(dict.fromkeys(found))


def prepare_rows(data: Table | Array, recipe: Recipe, target: str | None = None) -> Rows:
    """Prepare a table's columns, without the `target` if there is one. Vectors are used as they are."""
    if isinstance(data, Table):
        return _prepare_table(data, recipe, target)
    named = (recipe.columns, recipe.ignore, recipe.categorical, recipe.numeric, recipe.outcome)
    if any(named) or recipe.scale not in (None, "none"):
        raise ValueError("Vectors are used as they are, so the options for preparing columns do not apply.")
    if recipe.metric == "gower":
        raise ValueError("The gower metric is for tables, and these are vectors.")
    return rows_of_vectors(data, recipe.metric or "euclidean")


def rows_of_vectors(matrix: Array, metric: str | None) -> Rows:
    """Take vectors as they are, except that degrees become radians."""
    if metric == "haversine":
        check_degrees([Column(f"x{at}", values) for at, values in enumerate(matrix.T)])
        matrix = np.radians(matrix, dtype=float)
    return Rows(matrix, metric=metric)


def _prepare_table(table: Table, recipe: Recipe, target: str | None) -> Rows:
    if len(table.cells[0]) == 1:
        raise ValueError("The table has one row, and one sample is too few to learn from.")
    reader, options, roles = NumberReader(table), table.options, _roles(table, recipe, target)
    by_name = {name: column for name, column in _read(reader, roles).items() if name != target}
    chosen, outcomes = roles.chosen, roles.outcomes
    columns = [column for name, column in by_name.items() if name not in outcomes]
    metric = recipe.metric or "euclidean"
    preparation, decisions = plan(columns, policy := _policy(recipe, metric), chosen)
    may_be_gower = recipe.metric is None and recipe.method not in ("kmeans", "gmm")
    if may_be_gower and all(isinstance(step, Category) and step.scores is None for step in preparation.steps):
        metric = "gower"
        preparation, decisions = plan(columns, replace(policy, mismatch_size=_MISMATCH_SIZES[metric]), chosen)
    if recipe.for_classifier:
        decisions = {name: what.replace(DESCRIBES, "left out") for name, what in decisions.items()}
    decisions = {name: decisions.get(name, _OUTCOME) for name in by_name}
    used, shown = [by_name[step.name] for step in preparation.steps], [by_name[name] for name in outcomes]
    decimal = options.decimal or reader.mark_used
    preparation = replace(preparation, missing=list(options.missing), decimal=decimal, blank=options.blank)
    matrix = preparation.matrix(used, exact=metric == "haversine")
    return Rows(matrix, table, preparation, used, columns, decisions, metric, shown)


def _roles(table: Table, recipe: Recipe, target: str | None = None) -> Roles:
    chosen, ignored, categorical, numeric, outcomes = (
        find_columns(table, getattr(recipe, name), f"--{name}")
        for name in ("columns", "ignore", "categorical", "numeric", "outcome")
    )
    if target in chosen:
        raise ValueError(f"{target!r} is the target, so it cannot be among --columns.")
    if both := [name for name in outcomes if name in chosen]:
        raise ValueError(f"{both[0]!r} is an outcome, which is not clustered on, so it cannot be among --columns.")
    ignored = [name for name in (*ignored, target) if name is not None and name not in outcomes]
    return Roles(chosen, ignored, categorical, numeric, recipe.codes, recipe.coordinates, outcomes)


def _read(reader: NumberReader, roles: Roles) -> dict[str, Column]:
    by_name = {column.name: column for column in read_columns(reader, roles)}
    if empty := [name for name in roles.outcomes if not by_name[name].is_present().any()]:
        raise ValueError(f"The outcome {empty[0]!r} has no values.")
    return by_name


def describing_rows(rows: Rows, table: Table, recipe: Recipe, decided: dict[str, str]) -> Rows:
    """Attach a table to vectors or documents. Its columns describe the segments, apart from those already `decided`."""
    roles = replace(_roles(table, recipe), chosen=(), coordinates=True, only_describe=True)
    by_name = _read(NumberReader(table.without(decided)), roles)
    columns = [column for name, column in by_name.items() if name not in roles.outcomes]
    decisions = {column.name: decision_if_unused(column) for column in columns} | decided
    decisions = {name: decisions.get(name, _OUTCOME) for name in table.names}
    outcomes = [by_name[name] for name in roles.outcomes]
    return replace(rows, table=table, columns=columns, decisions=decisions, outcomes=outcomes)


def _policy(recipe: Recipe, metric: str) -> Policy:
    by_mismatch = recipe.for_classifier or metric == "gower"
    scale = recipe.scale or ("none" if metric == "cosine" else "minmax" if by_mismatch else "standard")
    size = _MISMATCH_SIZES.get(metric, _EUCLIDEAN_MISMATCH_SIZE)
    return Policy("radians" if metric == "haversine" else scale, recipe.log, size, by_mismatch)


def prepare_new_rows(data: Any, options: Options, preparation: Preparation | None, metric: str | None) -> Rows:
    """Open new rows, and prepare them as a model's first rows were prepared."""
    opened = open_data(data, options, as_table=preparation is not None)
    if preparation is None and not isinstance(opened, Table):
        return rows_of_vectors(opened, metric)
    if preparation is None or not isinstance(opened, Table):
        raise ValueError(f"The model was fitted on {'vectors' if preparation is None else 'a table'}, unlike these.")
    used = preparation.read(opened)
    return Rows(preparation.matrix(used, exact=metric == "haversine"), opened, preparation, used)
