"""Tables of numbers, categories and missing values, in the form that Gower's distance (1971) is taken on."""

from collections.abc import Hashable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from numbers import Number
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._base.categories import as_cells, category
from gpuclust._base.validation import Matrix, as_weights, check_shape


@dataclass(frozen=True)
class Column:
    codes: dict[Hashable, int] | None
    """None for numbers."""
    ordered: bool = False
    low: float = 0.0
    half_range: float = 0.0


class MixedColumns:
    """Numbers and ordered categories become shares of their range, other categories whole numbers, and gaps NaN."""

    def __init__(self) -> None:
        self._columns: list[Column] = []

    def learn(self, X: Any, backend: Backend, name: str = "X", sample_weight: Any = None) -> Matrix:
        """Rows of no weight do not count toward the ranges."""
        self._columns = []
        for position, (cells, dtype) in enumerate(_columns_of(X, name)):
            where = f"Column {position} of {name}"
            if ordered := bool(getattr(dtype, "ordered", False)):
                codes = {value: rank for rank, value in enumerate(dtype.categories)}
            elif hasattr(dtype, "categories") or not _holds_numbers(cells):
                codes = {value: code for code, value in enumerate(_distinct(cells, where))}
            else:
                codes = None
            values = _numbers(Column(codes, ordered), cells, where)
            weights = as_weights(sample_weight, len(values), backend).values
            present = values[~np.isnan(values) & (weights is None or to_host(weights) > 0)]
            low, high = (float(present.min()), float(present.max())) if len(present) else (0.0, 0.0)
            self._columns.append(Column(codes, ordered, low, high / 2 - low / 2))
        return self.encode(X, backend, name)

    def encode(self, X: Any, backend: Backend, name: str = "X") -> Matrix:
        """A category not seen before matches nothing."""
        columns = _columns_of(X, name)
        out = np.zeros((len(columns[0][0]), len(columns)))
        # A wrong number of columns is for the caller to report.
        for position, ((cells, _), column) in enumerate(zip(columns, self._columns, strict=False)):
            values = _numbers(column, cells, f"Column {position} of {name}")
            if column.codes is None or column.ordered:
                with np.errstate(over="ignore"):
                    values = np.clip((values / 2 - column.low / 2) / (column.half_range or 5e-324), -1, 2)
            out[:, position] = values
        if (empty := np.isnan(out).all(axis=1)).any():
            raise ValueError(f"Row {empty.argmax()} of {name} has no values, so it has no distance to anything.")
        return Matrix(backend.asarray(out), float(np.nanmax(np.abs(out))))


def _columns_of(X: Any, name: str) -> list[tuple[Array, Any]]:
    """Each column's cells on the host, and its dtype in a data frame."""
    if not hasattr(X, "iloc") or X.ndim != 2:
        cells = as_cells(X, name)
        return [(column, None) for column in cells.T]
    check_shape(X, name)
    return [
        (X.iloc[:, at].to_numpy(None if isinstance(dtype, np.dtype) else object), dtype)
        for at, dtype in enumerate(X.dtypes)
    ]


def _distinct(cells: Array, where: str) -> list[Hashable]:
    try:
        return [value for value in dict.fromkeys(map(category, cells.tolist())) if value is not None]
    except TypeError as error:
        raise ValueError(f"{where} holds a value that cannot be a category: {error}") from None


def _holds_numbers(cells: Array) -> bool:
    if cells.dtype.kind == "U":  # NumPy has turned any numbers that stood beside text into text
        try:
            return bool(len(cells.astype(np.float64)))
        except ValueError:
            return False
    if cells.dtype.kind != "O":
        return cells.dtype.kind in "iufmM"
    return all(
        cell is None or (isinstance(cell, Number) and not isinstance(cell, bool)) for cell in map(_timeless, cells)
    )


def _timeless(cell: Any) -> Any:
    """None if missing, and seconds if a date, a time span or a period."""
    cell = category(cell)
    cell = cell.to_timestamp() if hasattr(cell, "to_timestamp") else cell
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return float(_seconds(cell))
    if isinstance(cell, date):
        moment = cell if isinstance(cell, datetime) else datetime(cell.year, cell.month, cell.day)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return cell.total_seconds() if isinstance(cell, timedelta) else cell


def _seconds(times: Array) -> Array:
    return (times - np.zeros((), times.dtype)) / np.timedelta64(1, "s")


def _numbers(column: Column, cells: Array, where: str) -> Array:
    if column.codes is not None:
        codes = {value: column.codes.get(value, np.nan if column.ordered else -1) for value in _distinct(cells, where)}
        return np.array([codes.get(cell, np.nan) for cell in map(category, cells.tolist())], np.float64)
    if cells.dtype.kind in "mM":
        return _seconds(cells)
    if not _holds_numbers(cells):
        raise ValueError(f"{where} must hold numbers, as it did when the distance was fitted.")
    values = np.array(list(map(_timeless, cells)), np.float64) if cells.dtype.kind == "O" else cells.astype(np.float64)
    if np.isinf(values).any():
        raise ValueError(f"{where} contains infinity at row {np.isinf(values).argmax()}.")
    return values
