"""This module reads a column of dates as days before the latest of them."""

from __future__ import annotations

import re

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._optional import pl
from gpuclust.segmentation._tables.columns import Column
from gpuclust.segmentation._tables.numbers import MISSING
from gpuclust.segmentation._tables.table import Table

DATE_FORMATS = ("%y %m %d", "%d %m %y", "%m %d %y", "%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %B %Y", "%B %d %Y", "%Y %m")
_TIME = r"(?i)[T ,]+\d\d?:\d\d[\d:.]* ?([ap]m)? ?(Z|UTC|[+-][\d:]+)?$"


def read_dates(table: Table, at: int, latest: float | None = None, date_format: str | None = None) -> Column:
    """Read whole days before `latest`, a day counted from 1970. A model also gives its first table's `date_format`."""
    name, cells = table.names[at], table.cells[at]
    if cells.dtype.is_temporal():
        days = _days(cells)
    else:
        text = table.text(at).str.strip_chars()
        gaps = [*MISSING, *(word.strip().lower() for word in table.options.missing)]
        days, date_format = _parse(name, text.set(text.str.to_lowercase().is_in(gaps), None), date_format)
    latest = float(np.fmax.reduce(days)) if latest is None else latest
    return Column(name, latest - days, latest=latest, date_format=date_format)


def _days(dates: pl.Series) -> Array:
    return dates.dt.date().to_physical().cast(pl.Float64).to_numpy()


def _parse(name: str, text: pl.Series, usual: str | None) -> tuple[Array, str | None]:
    """Parse the dates with the one format that fits them all, and refuse to choose between several that do."""
    if text.null_count() == len(text):
        return np.full(len(text), np.nan), usual
    words = text.str.replace(_TIME, "").str.replace_all(r"[-/., ]+", " ")
    has_long_years = bool(re.search(r"\d{4}", words.drop_nulls()[0]))
    formats = [each for each in DATE_FORMATS if ("%Y" in each) == has_long_years]
    readings = {each: words.str.to_date(each, strict=False) for each in formats}
    whole = {each: dates for each, dates in readings.items() if dates.null_count() == text.null_count()}
    if not whole:
        row = (min(readings.values(), key=pl.Series.null_count).is_null() & text.is_not_null()).arg_max() or 0
        raise ValueError(f"Column {name!r} holds dates, but row {row + 1:,} has {text[row][:40]!r}.")
    chosen = usual if usual and usual in whole else next(iter(whole))
    if chosen != usual and not all(dates.equals(whole[chosen]) for dates in whole.values()):
        doubt = f"In column {name!r}, the order of day, month and year in {text.drop_nulls()[0][:40]!r} is not clear."
        raise ValueError(f"{doubt} Write the dates as 2024-12-31.")
    return _days(whole[chosen]), chosen
