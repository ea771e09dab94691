"""This module defines a column that has been read, and reads a column as categories."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._optional import pl
from gpuclust.segmentation._tables.numbers import DASHES, MISSING
from gpuclust.segmentation._tables.table import Table

BLANK = "(blank)"
_TRUTHS = {"true": "yes", "y": "yes", "yes": "yes", "false": "no", "n": "no", "no": "no"}
_BITS = {"yes": "1", "no": "0"}


@dataclass(frozen=True)
class Column:
    """A column's `values` are numbers with NaN for missing, places among `levels` with -1, or None if `left_out`."""

    name: str
    values: Array = None
    levels: list[str] | None = None
    left_out: str = ""
    numeric: bool = False  # The levels were read as numbers.
    code: float | None = None  # This number stood for a missing value.
    unit: str = ""
    dash_is_zero: bool | None = None
    n_blank: int = 0
    latest: float | None = None  # The values are days before this day, which is counted from 1970.
    date_format: str | None = None
    describes_only: bool = False  # It has too many levels to be clustered on.

    def is_present(self) -> Array:
        """Tell for each row whether it has a value."""
        return ~np.isnan(self.values) if self.levels is None else self.values >= 0


def category_keys(spellings: Sequence[str]) -> list[str]:
    """Give one key to spellings that differ in spacing or Unicode form, and to 1 and 1.0, Y and TRUE, or 1 and yes."""
    keys = [re.sub(r"^(-?\d+)[.,]0*$", r"\1", " ".join(unicodedata.normalize("NFC", s).split())) for s in spellings]
    keys = [_TRUTHS.get(key.lower(), key) for key in keys]
    return [_BITS.get(key, key) for key in keys] if set(keys) <= {*_BITS, *_BITS.values()} else keys


def yes_and_no(levels: Sequence[str]) -> list[str]:
    """Say for each level whether it means "yes" or "no", or return nothing if any of them means something else."""
    answers = {"1": "yes", "0": "no", "yes": "yes", "no": "no"}
    keys = category_keys(levels)
    if BLANK in levels and len(levels) == 2 and answers.get(keys[levels[0] == BLANK]) != "no":
        return ["no" if level == BLANK else "yes" for level in levels]
    return [answers[key] for key in keys] if set(keys) <= set(answers) else []


def read_categories(table: Table, at: int, known: Collection[str] = ()) -> Column:
    """Read a column as categories, each under its commonest spelling. A model's `known` levels are never missing."""
    name, text = table.names[at], table.text(at).str.strip_chars().alias("text")
    counts: dict[str, int] = dict(text.value_counts().sort("count", "text", descending=[True, False]).iter_rows())
    named = {word.strip().lower() for word in table.options.missing}
    gaps = {""} if table.typed and not known else MISSING
    values = [cell for cell in counts if cell.lower() not in gaps and cell.lower() not in named]
    kept = [cell for cell in counts if cell.lower() not in named]
    spellings = [cell for cell in kept if cell.lower() not in gaps or cell in known or _is_value(cell, values)]
    keys = category_keys(spellings)
    commonest = dict(zip(keys[::-1], spellings[::-1], strict=True))
    if not known and _case_variants_are_typos({key: counts[cell] for key, cell in commonest.items()}):
        keys = [key.casefold() for key in keys]
        commonest = dict(zip(keys[::-1], spellings[::-1], strict=True))
    is_tick_box = len({key.casefold() for key in keys}) == 1 and min(counts.get("", 0), counts[spellings[0]]) > 1
    if BLANK in known or (is_tick_box and not known):
        spellings, keys, commonest = [*spellings, ""], [*keys, ""], commonest | {"": BLANK}
    order = sorted(commonest, key=lambda key: (len(key) * key.isdigit(), key.casefold(), key))
    places = {key: place for place, key in enumerate(order)}
    mapping = dict.fromkeys(counts, -1) | {cell: places[key] for cell, key in zip(spellings, keys, strict=True)}
    return Column(name, text.replace_strict(mapping, return_dtype=pl.Int32).to_numpy(), [commonest[k] for k in order])


def _is_value(word: str, values: list[str]) -> bool:
    """Tell whether a usual word for missing is a value here: a dash beside "+" or "✓", or "NA" beside "EU"."""
    pattern = {"NA": r"[A-Z][A-Z&-]{1,4}", "Na": r"[A-Z][a-z]?", "na": r"[a-z]{2}|emea|apac|latam"}.get(word)
    codes = [value for value in values if pattern and re.fullmatch(pattern, value)]
    has_opposite = "+" in values or (len(values) == 1 and len(values[0]) == 1)
    return has_opposite if word in DASHES else 2 * len(codes) > len(values) and "YES" not in values


def _case_variants_are_typos(counts: dict[str, int]) -> bool:
    """Tell whether every spelling that differs only in case from a commoner one is lone, or a tenth as common."""
    usual = {key.casefold(): key for key in sorted(counts, key=counts.__getitem__)}
    return all(key == (own := usual[key.casefold()]) or n <= max(1, counts[own] / 10) for key, n in counts.items())


def as_categories(column: Column) -> Column:
    """Make each distinct number of a column a category."""
    distinct = np.unique(column.values[column.is_present()])
    places = np.where(column.is_present(), distinct.searchsorted(column.values), -1).astype(np.int32)
    return Column(column.name, places, [f"{level:.15g}" for level in distinct], numeric=True)
