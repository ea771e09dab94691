"""Turning a table's numeric columns into a matrix that can be clustered."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._tables.reading import Table

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?"}


@dataclass(frozen=True)
class Prepared:
    names: list[str]
    values: Array
    """In the file's units, with NaN where a value is missing."""
    matrix: Array
    """Missing values replaced by the median, and each column standardised if asked."""
    decisions: list[str]


def prepare(table: Table, ignored: Sequence[str], header_is_certain: bool, standardise: bool) -> Prepared:
    for name in ignored:
        if name not in table.names:
            raise ValueError(f"There is no column {name!r} to ignore. The columns are {table.names}.")
    numeric_names = [name for name in table.names if parse_number(name) is not None and name.lower() not in _MISSING]
    if numeric_names and not header_is_certain and not _counts_up(table.names):
        raise ValueError(
            f"The first line holds the number {numeric_names[0]}, so it may be data. Add a header that names the "
            "columns, or pass --header if it is one."
        )
    names, columns, decisions = [], [], [f"{table.n_empty} empty rows left out"] * bool(table.n_empty)
    for index, name in enumerate(table.names):
        column = "ignored" if name in ignored else _numeric_column(table, index, drop_constant=standardise)
        if isinstance(column, str):
            decisions.append(f"{name!r}: left out ({column})")
            continue
        names.append(name)
        columns.append(column)
        n_missing = int(np.isnan(column).sum())
        treatment = "standardised" if standardise else "used as it is"
        decisions.append(f"{name!r}: {treatment}" + (f", {n_missing} missing set to the median" if n_missing else ""))
    if not columns:
        raise ValueError(f"There is nothing to cluster: {'; '.join(decisions)}.")
    values = np.stack(columns, axis=1)
    units = 2.0 ** (np.frexp(np.nanmax(np.abs(values), axis=0))[1] - 1)  # so that sums neither overflow nor vanish
    filled = np.where(np.isnan(values), np.nanmedian(values / units, axis=0), values / units)
    matrix = (filled - filled.mean(axis=0)) / filled.std(axis=0) if standardise else filled * units
    return Prepared(names, values, matrix, decisions)


def parse_number(cell: str) -> float | None:
    """NaN for a missing value, and None for text."""
    if cell.strip().lower() in _MISSING:
        return math.nan
    try:
        return None if "_" in cell else float(cell)
    except ValueError:
        return None


def _counts_up(names: list[str]) -> bool:
    """Whether this is the header that pandas writes for unnamed columns."""
    return names == [str(index) for index in range(len(names))]


def _numeric_column(table: Table, index: int, drop_constant: bool) -> Array | str:
    """The column's numbers, or why it is of no use."""
    parsed = [parse_number(row[index]) for row in table.rows]
    numbers = [value for value in parsed if value is not None and not math.isnan(value)]
    if not numbers:
        return "text" if None in parsed else "empty"
    for value, row, line in zip(parsed, table.rows, table.lines, strict=True):
        if value is None or math.isinf(value):
            raise ValueError(
                f"Column {table.names[index]!r} holds numbers, but line {line} has {row[index][:40]!r}. "
                "Correct the cell, or leave the column out with --ignore."
            )
    if drop_constant and min(numbers) == max(numbers):
        return "constant"
    if len(numbers) > 2 and numbers[0] in (0, 1) and parsed == [numbers[0] + row for row in range(len(parsed))]:
        return "row numbers"
    return np.array(parsed)
