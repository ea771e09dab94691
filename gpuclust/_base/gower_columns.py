"""This module encodes columns of numbers, categories and missing values for Gower's distance (1971)."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from numbers import Number
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._base.categories import Categories
from gpuclust._base.category_keys import category_key, category_keys, is_missing
from gpuclust._base.table_columns import TableColumn


@dataclass(frozen=True)
class GowerColumn:
    """This encodes one column for Gower's distance.

    Numbers and ordered categories become fractions of their range. Other categories become their codes, and missing
    values become NaN.
    """

    categories: Categories | None
    """This is None for a column of numbers or dates."""
    ordered: bool = False
    low: float = 0.0
    half_range: float = 0.0
    """Half of the range is stored, because the whole range could overflow."""

    @classmethod
    def learn(cls, parts: dict[str, TableColumn], counted: Array | None) -> tuple["GowerColumn", list[Array]]:
        """Learn one column from one or more tables, and code each table's part of it.

        The keys of `parts` name them in messages. Only the `counted` rows, if given, count toward the range.
        """
        kind = cls._kind_of(parts)
        numbers = [kind._as_numbers(part.cells, where) for where, part in parts.items()]
        values = np.concatenate(numbers)
        present = values[~np.isnan(values) & (counted is None or counted)]
        low, high = (float(present.min()), float(present.max())) if len(present) else (0.0, 0.0)
        column = cls(kind.categories, kind.ordered, low, high / 2 - low / 2)
        return column, [column._scale(own) for own in numbers]

    def encode(self, cells: Array, where: str) -> Array:
        """Code new cells. An unordered category that was not seen before matches nothing."""
        return self._scale(self._as_numbers(cells, where))

    @classmethod
    def _kind_of(cls, parts: dict[str, TableColumn]) -> "GowerColumn":
        """Decide the column's kind from a data frame's dtype, or else from the first part that has any values."""
        if orders := [part.order for part in parts.values() if part.order is not None]:
            longest = max(orders, key=len)
            return cls(Categories(list(map(category_key, longest))), ordered=True)
        filled = (part.cells for part in parts.values() if not all(map(is_missing, part.cells)))
        if not any(part.categorical for part in parts.values()) and _holds_numbers(next(filled, np.zeros(1))):
            return cls(None)
        keys = dict.fromkeys(key for where, part in parts.items() for key in category_keys(part.cells, where))
        return cls(Categories([key for key in keys if key is not None]))

    def _as_numbers(self, cells: Array, where: str) -> Array:
        if self.categories is not None:
            codes = self.categories.codes_of(keys := category_keys(cells, where))
            return np.where(codes < 0 if self.ordered else [key is None for key in keys], np.nan, codes)
        if cells.dtype.kind in "mM":
            return _seconds(cells)
        if not _holds_numbers(cells):
            raise ValueError(f"{where} must hold numbers, as it did when the distance was fitted.")
        values = np.array(list(map(_as_number, cells)) if cells.dtype.kind == "O" else cells, np.float64)
        if np.isinf(values).any():
            raise ValueError(f"{where} contains infinity at row {np.isinf(values).argmax()}.")
        return values

    def _scale(self, values: Array) -> Array:
        if self.categories is not None and not self.ordered:
            return values
        with np.errstate(over="ignore"):
            return np.clip((values / 2 - self.low / 2) / (self.half_range or 5e-324), -1, 2)


def _holds_numbers(cells: Array) -> bool:
    if cells.dtype.kind in "UT":  # NumPy has turned any numbers that stood beside text into text.
        try:
            return bool(len(cells.astype(np.float64)))
        except (TypeError, ValueError):
            return False
    if cells.dtype.kind != "O":
        return cells.dtype.kind in "iufmM"
    return all(
        cell is None or (isinstance(cell, Number) and not isinstance(cell, bool)) for cell in map(_as_number, cells)
    )


def _as_number(cell: Any) -> Any:
    """Convert a date, a time span or a period to seconds, and a missing value to None. Leave anything else."""
    if is_missing(cell):
        return None
    cell = cell.to_timestamp() if hasattr(cell, "to_timestamp") else cell
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return float(_seconds(cell))
    if isinstance(cell, date):
        moment = cell if isinstance(cell, datetime) else datetime(cell.year, cell.month, cell.day)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return cell.total_seconds() if isinstance(cell, timedelta) else cell


def _seconds(times: Array) -> Array:
    return (times - np.zeros((), times.dtype)) / np.timedelta64(1, "s")
