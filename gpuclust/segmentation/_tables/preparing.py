"""Turn a table's columns into a matrix, in a way that is stored with a model and repeated on new rows."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._tables.amounts import MULTIPLIER, NumberReader, unit_key
from gpuclust.segmentation._tables.columns import Column, as_categories, category_keys, read_categories
from gpuclust.segmentation._tables.dates import read_dates
from gpuclust.segmentation._tables.table import Table

_FLOAT64_CELLS = 2**22


@dataclass(frozen=True)
class Number:
    """A value x becomes `(g(x) - centre) / unit`, where g is x or `log(x + shift)`, clipped to `fences`."""

    name: str
    code: float | None
    median: float
    shift: float | None
    fences: tuple[float, float]
    centre: float
    unit: float
    usual: tuple[float, float, float, float]
    """These are the least value, the ends of the middle 95% and the greatest value, in the file's units."""
    symbol: str | None = None  # This currency or unit was written beside the numbers.
    dash_is_zero: bool | None = False
    latest: float | None = None  # The column holds dates, and x is the number of days before this one.
    date_format: str | None = None
    meridian: float | None = None  # The column holds longitudes, which are turned to within 180 degrees of this one.

    def output_names(self) -> list[str]:
        return [self.name]

    def block(self, column: Column, clip: bool) -> Array:
        values = np.where(np.isnan(column.values), self.median, column.values)
        if self.meridian is not None:
            values = (values - self.meridian + 180) % 360 - 180 + self.meridian
        if self.shift is not None:
            values = np.log(np.maximum(values + self.shift, (self.usual[0] + self.shift) / 100))
        values = np.clip(values, *self.fences) if clip else values
        return (values[:, None] / 2 - self.centre / 2) / (self.unit / 2)


@dataclass(frozen=True)
class Category:
    """A category becomes one column for missing values and one for each level, each holding 0 or `size`.

    If it has `scores`, by level and pattern, it has no columns of its own and adds those to the patterns' columns.
    """

    name: str
    levels: list[str]
    size: float
    numeric: bool
    scores: Array = None

    def output_names(self) -> list[str]:
        return [f"{self.name}: {level}" for level in ("(other)", *self.levels)] if self.scores is None else []

    def places(self, column: Column) -> Array:
        """Return each row's place among these levels, or -1 if its value is missing or new."""
        keys = category_keys([*self.levels, *(column.levels or ())])
        places = {key: place for place, key in enumerate(keys[: len(self.levels)])}
        folded = {key.casefold(): place for key, place in places.items()}
        found = (places.get(key, folded.get(key.casefold(), -1)) for key in keys[len(self.levels) :])
        return np.array([*found, -1])[column.values]

    def block(self, column: Column, clip: bool) -> Array:
        if self.scores is not None:
            return np.pad(self.scores, ((0, 1), (0, 0))).astype(np.float32)[self.places(column)]
        return np.float32(self.size) * (self.places(column)[:, None] == np.arange(-1, len(self.levels)))


@dataclass(frozen=True)
class Preparation:
    """A preparation has a step for each column that is used, and the options that its first table was read with."""

    steps: list[Number | Category]
    missing: Sequence[str] = ()
    decimal: str | None = None  # New tables may be too short to show their decimal mark.
    blank: str | None = None

    def output_names(self) -> list[str]:
        """Name the columns of the matrix: those of each step, and then the patterns."""
        scores = (step.scores for step in self.steps if isinstance(step, Category) and step.scores is not None)
        patterns = [f"pattern {at + 1}" for at in range(next(scores, np.empty((0, 0))).shape[1])]
        return [*(name for step in self.steps for name in step.output_names()), *patterns]

    def matrix(self, columns: Sequence[Column], clip: bool = True, exact: bool = False) -> Array:
        """Apply each step to its column. Unless `exact`, large tables come out as float32 if they are scaled."""
        widths = [len(step.output_names()) for step in self.steps]
        n_rows, n_columns = len(columns[0].values), len(self.output_names())
        scaled = all(isinstance(step, Category) or step.centre or step.unit != 1 for step in self.steps)
        dtype = np.float32 if scaled and not exact and n_rows * n_columns > _FLOAT64_CELLS else np.float64
        out, patterns = np.empty((n_columns, n_rows), dtype), np.zeros((n_rows, n_columns - sum(widths)), np.float32)
        for step, column, start, width in zip(self.steps, columns, np.cumsum([0, *widths]), widths, strict=False):
            with np.errstate(over="ignore"):
                block = step.block(column, clip)
            if width:
                out[start : start + width] = (np.clip(block, -1e30, 1e30) if scaled else block).T
            else:
                patterns += block
        out[sum(widths) :] = patterns.T
        return np.ascontiguousarray(out.T)

    def read(self, table: Table) -> list[Column]:
        """Read the same columns of another table by name, and warn of each that is unlike the first table's."""
        places = {step.name: at for step in self.steps if (at := table.find(step.name)) is not None}
        if absent := [step.name for step in self.steps if step.name not in places]:
            raise ValueError(f"The model needs columns that the table does not have: {', '.join(map(repr, absent))}.")
        missing, blank = [*self.missing, *table.options.missing], table.options.blank or self.blank
        table = replace(table, options=replace(table.options, missing=missing, blank=blank))
        reader, columns = NumberReader(table, self.decimal), []
        for step in self.steps:
            at = places[step.name]
            if isinstance(step, Number) and step.latest is not None:
                column = read_dates(table, at, step.latest, step.date_format)
            elif isinstance(step, Number):
                column = reader.read(at, step.dash_is_zero)
                column = replace(column, values=np.where(column.values == step.code, np.nan, column.values))
            elif step.numeric:
                column = as_categories(reader.read(at))
            else:
                column = read_categories(table, at, step.levels)
            if how := _compare(step, column):
                warnings.warn(f"Column {step.name!r} is unlike the model's training data: {how}", stacklevel=2)
            columns.append(column)
        return columns


def _compare(step: Number | Category, column: Column) -> str:
    """Say how a new column is unlike the first table's, and refuse one that is written in another unit."""
    if isinstance(step, Category):
        share = np.mean((step.places(column) < 0) & column.is_present())
        return f"{share:.0%} of its values are new categories." if share > 0.25 else ""
    if not len(present := column.values[column.is_present()]):
        return "it has no values."
    if step.latest is not None:  # New rows are expected to have later dates.
        return ""
    low, high = step.usual[1:3] if len(present) >= 20 else step.usual[::3]
    is_usual = low <= (median := float(np.median(present))) <= high
    old, new = column.unit if step.symbol is None else step.symbol, column.unit
    if unit_key(old) != unit_key(new) and ((old and new) or (MULTIPLIER.fullmatch(old + new) and not is_usual)):
        raise ValueError(f"Column {step.name!r} has {new or 'no unit'}, but the model had {old or 'none'}.")
    return "" if is_usual else f"its median is {median:,.6g}, against {step.median:,.6g}. Are the units the same?"
