"""Turn a table's columns into a matrix, in a way that is stored with a model and repeated on new rows."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._tables.amounts import MULTIPLIER, NumberReader, unit_key
from gpuclust.segmentation._tables.columns import Column, as_categories, category_keys, read_categories
from gpuclust.segmentation._tables.table import Table

_SAMPLE_ROWS, _FLOAT64_CELLS = 50_000, 2**22
_TAIL = 0.025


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

    def block(self, column: Column, clip: bool) -> Array:
        values = np.where(np.isnan(column.values), self.median, column.values)
        if self.shift is not None:
            values = np.log(np.maximum(values + self.shift, (self.usual[0] + self.shift) / 100))
        values = np.clip(values, *self.fences) if clip else values
        return (values[:, None] / 2 - self.centre / 2) / (self.unit / 2)


@dataclass(frozen=True)
class Category:
    """A category becomes one column for missing values and one for each level, each holding 0 or `size`."""

    name: str
    levels: list[str]
    size: float
    numeric: bool

    def places(self, column: Column) -> Array:
        """Return each row's place among these levels, or -1 if its value is missing or new."""
        keys = category_keys([*self.levels, *(column.levels or ())])
        places = {key: place for place, key in enumerate(keys[: len(self.levels)])}
        folded = {key.casefold(): place for key, place in places.items()}
        found = (places.get(key, folded.get(key.casefold(), -1)) for key in keys[len(self.levels) :])
        return np.array([*found, -1])[column.values]

    def block(self, column: Column, clip: bool) -> Array:
        return np.float32(self.size) * (self.places(column)[:, None] == np.arange(-1, len(self.levels)))


@dataclass(frozen=True)
class Preparation:
    """A preparation has a step for each column that is used, and the options that its first table was read with."""

    steps: list[Number | Category]
    missing: Sequence[str] = ()
    decimal: str | None = None  # New tables may be too short to show their decimal mark.
    blank: str | None = None

    def matrix(self, columns: Sequence[Column], clip: bool = True) -> Array:
        """Apply each step to its column. Large tables come out as float32 if their columns are scaled."""
        widths = [len(step.levels) + 1 if isinstance(step, Category) else 1 for step in self.steps]
        n_rows = len(columns[0].values)
        scaled = all(isinstance(step, Category) or step.centre or step.unit != 1 for step in self.steps)
        dtype = np.float32 if scaled and n_rows * sum(widths) > _FLOAT64_CELLS else np.float64
        out = np.empty((sum(widths), n_rows), dtype)
        for step, column, start in zip(self.steps, columns, np.cumsum([0, *widths]), strict=False):
            with np.errstate(over="ignore"):
                block = np.clip(step.block(column, clip), -1e30, 1e30) if scaled else step.block(column, clip)
            out[start : start + block.shape[1]] = block.T
        return np.ascontiguousarray(out.T)

    def read(self, table: Table) -> list[Column]:
        """Read the same columns of another table by name, and warn of each that is unlike the first table's."""
        places = {step.name: at for step in self.steps if (at := table.find(step.name)) is not None}
        if absent := [step.name for step in self.steps if step.name not in places]:
            raise ValueError(f"The model needs columns that the file does not have: {', '.join(map(repr, absent))}.")
        missing, blank = [*self.missing, *table.options.missing], table.options.blank or self.blank
        table = replace(table, options=replace(table.options, missing=missing, blank=blank))
        reader, columns = NumberReader(table, self.decimal), []
        for step in self.steps:
            at = places[step.name]
            if isinstance(step, Number):
                column = reader.read(at, step.dash_is_zero)
                column = replace(column, values=np.where(column.values == step.code, np.nan, column.values))
            elif step.numeric:
                column = as_categories(reader.read(at))
            else:
                column = read_categories(step.name, table.cells[at], missing, step.levels)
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
    low, high = step.usual[1:3] if len(present) >= 20 else step.usual[::3]
    is_usual = low <= (median := float(np.median(present))) <= high
    old, new = column.unit if step.symbol is None else step.symbol, column.unit
    if unit_key(old) != unit_key(new) and ((old and new) or (MULTIPLIER.fullmatch(old + new) and not is_usual)):
        raise ValueError(f"Column {step.name!r} has {new or 'no unit'}, but the model had {old or 'none'}.")
    return "" if is_usual else f"its median is {median:,.6g}, against {step.median:,.6g}. Are the units the same?"


@dataclass(frozen=True)
class Policy:
    """A policy says how numbers are scaled, and whether and how categories are used."""

    scale: str
    take_logs: bool
    mismatch_size: float
    with_categories: bool  # Categories are used even beside numbers.


def plan(columns: Sequence[Column], policy: Policy, chosen: Collection[str]) -> tuple[Preparation, dict[str, str]]:
    """Prepare the `chosen` columns, or all that are of use, and say in words what is done with each column."""
    decisions = {c.name: f"left out ({c.left_out})" if c.left_out else "describes the segments only" for c in columns}
    usable = [column for column in columns if not column.left_out and (column.name in chosen or not chosen)]
    steps: dict[str, Number | Category] = {}
    for column in usable:
        if column.levels is None and (found := _plan_number(column, policy, bool(chosen) or policy.with_categories)):
            steps[column.name], decisions[column.name] = found
        elif column.levels is None:
            decisions[column.name] += " (nearly constant)"
    with_categories = policy.with_categories or chosen or not steps
    for column in usable:
        if column.levels is not None and with_categories:
            steps[column.name] = Category(column.name, column.levels, policy.mismatch_size, column.numeric)
            decisions[column.name] = f"{len(column.levels)} categories, compared by mismatch"
        elif column.levels is not None:
            decisions[column.name] += f" ({len(column.levels)} categories)"
    if not steps:
        reasons = "; ".join(f"{name!r} {what}" for name, what in list(decisions.items())[:10])
        raise ValueError(f"There are no columns to work on: {reasons}. Name some with --columns.")
    return Preparation([steps[column.name] for column in usable if column.name in steps]), decisions


def _plan_number(column: Column, policy: Policy, keep_rare: bool) -> tuple[Number, str] | None:
    present = column.values[column.is_present()]
    values = present if len(present) <= _SAMPLE_ROWS else np.random.default_rng(0).choice(present, _SAMPLE_ROWS)
    low, median, high = (2 * float(each) for each in np.quantile(values / 2, [_TAIL, 0.5, 1 - _TAIL]))
    usual, words = (float(present.min()), low, high, float(present.max())), []
    if low == high and not keep_rare:
        return None
    words += ["dashes read as 0"] * bool(column.dash_is_zero) + ["read as seconds"] * (column.unit == "seconds")
    if column.code is not None:
        words.append(f"{column.code:g} read as missing")
    if n_missing := len(column.values) - len(present):
        words.append(f"{n_missing:,} missing set to the median")
    words += ["used as it is"] * (policy.scale == "none")
    shift, fences, centre, unit = None, (-np.inf, np.inf), 0.0, 1.0
    if policy.scale != "none":
        if policy.take_logs and usual[0] >= 0 and len(np.unique(values)) > 20 and (skew := _skew(values)) > 1:
            offset = 0.0 if usual[0] > 0 else float(np.quantile(values[values > 0], 0.05))
            if abs(_skew(np.log(values + offset))) < skew:
                shift, values, present = offset, np.log(values + offset), np.log(present + offset)
                words.append("log taken")
        fences = _fences(values) if low < high else (float(present.min()), float(present.max()))
        if n_clipped := np.count_nonzero((present < fences[0]) | (present > fences[1])):
            words.append(f"{n_clipped:,} extreme pulled in")
        clipped = np.clip(values if low < high else present, *fences)
        size = float(np.abs(clipped).max())  # Dividing by this keeps sums in range.
        if policy.scale == "standard" and low < high:
            centre, unit = size * float(np.mean(clipped / size)), size * float(np.std(clipped / size))
            words.append("standardised")
        else:  # This also keeps a rare value from counting for many deviations.
            centre, unit = float(clipped.min()), min(float(clipped.max()) - float(clipped.min()), np.finfo(float).max)
            words.append("scaled to 0..1")
    step = Number(column.name, column.code, median, shift, fences, centre, unit, usual)
    return replace(step, symbol=column.unit, dash_is_zero=column.dash_is_zero), ", ".join(words)


def _fences(values: Array) -> tuple[float, float]:
    """Widen the middle 95% by half on each side, to about four deviations from the mean of a normal."""
    inward = len(values) >= 20
    low = np.quantile(values, _TAIL, method="higher" if inward else "lower")
    high = np.quantile(values, 1 - _TAIL, method="lower" if inward else "higher")
    reach = float(high) / 2 - float(low) / 2
    reach = 1.0 if reach == 0.5 and low == int(low) else reach  # A count of 2 is not extreme beside 0 and 1.
    return (float(low) - reach, float(high) + reach) if reach else (float(values.min()), float(values.max()))


def _skew(values: Array) -> float:
    """Compute the skewness with extreme values pulled in, so that a few of them cannot decide it."""
    clipped = np.clip(values, *_fences(values))
    clipped = clipped / np.abs(clipped).max()
    return float(np.mean(((clipped - clipped.mean()) / clipped.std()) ** 3))
