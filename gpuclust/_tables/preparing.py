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
    """Missing values replaced by the median, and each column standardised."""
    decisions: list[str]


def prepare(table: Table, ignored: Sequence[str]) -> Prepared:
    for name in ignored:
        if name not in table.names:
            raise ValueError(f"There is no column {name!r} to ignore. The columns are {table.names}.")
    if all(parse_number(name) is not None for name in table.names) and not _counts_up(table.names):
        raise ValueError("The first line holds numbers, not names. Add a header that names the columns.")
    names, columns, decisions = [], [], []
    for index, name in enumerate(table.names):
        column = "ignored" if name in ignored else _numeric_column(table, index)
        if isinstance(column, str):
            decisions.append(f"{name!r}: left out ({column})")
            continue
        names.append(name)
        columns.append(column)
        n_missing = int(np.isnan(column).sum())
        decisions.append(f"{name!r}: standardised" + (f", {n_missing} missing set to the median" if n_missing else ""))
    if not columns:
        raise ValueError("No column holds numbers that vary, so there is nothing to cluster.")
    values = np.stack(columns, axis=1)
    filled = np.where(np.isnan(values), np.nanmedian(values, axis=0), values)
    filled /= 2.0 ** (np.frexp(np.abs(filled).max(axis=0))[1] - 1)  # so that squares neither overflow nor vanish
    return Prepared(names, values, (filled - filled.mean(axis=0)) / filled.std(axis=0), decisions)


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


def _numeric_column(table: Table, index: int) -> Array | str:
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
    if min(numbers) == max(numbers):
        return "constant"
    if len(numbers) > 2 and numbers[0] in (0, 1) and parsed == [numbers[0] + row for row in range(len(parsed))]:
        return "row numbers"
    return np.array(parsed)
