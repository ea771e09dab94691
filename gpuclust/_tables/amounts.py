"""Read a column of numbers on one scale, and stop where the file does not settle what its cells mean."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from gpuclust._backend.arrays import Array
from gpuclust._tables.columns import CellOptions, Column, is_missing
from gpuclust._tables.numbers import DASHES, MISSING, describe, is_currency, is_number, parse_durations, parse_numbers
from gpuclust._tables.table import Table

MANY_GAPS = 0.2
"""Up to this share of a column, gaps are taken to be missing values unless the file shows otherwise."""
MULTIPLIER = re.compile(r"(.* )?([%‰kmb万千億]|mn|bn|mio|mrd|tsd|thousand|[mb]illion|lakh|crore)s?\.?", re.IGNORECASE)
_CODE = re.compile(r"\d+([AC-JLN-Z]{1,3}|[a-f]|st|nd|rd|th)")  # Seats, flats and ranks look like numbers with units.
_DASH = f"({'|'.join(sorted(DASHES))})"
_ACCOUNTING_ZERO = (
    rf"^\s*((\w{{0,3}}\p{{Sc}}|\w{{2,3}}\.? )\s*{_DASH}|{_DASH}\s*(\p{{Sc}}| \w{{2,3}}))\s*$|^ +{_DASH}  +$"
)


@dataclass
class NumberReader:
    """This reads a table's columns of numbers. `model_mark` is the decimal mark of a model's first table, if any."""

    table: Table
    options: CellOptions
    model_mark: str | None = None
    mark_used: str | None = None

    def holds_numbers(self, at: int) -> bool:
        sample = self.samples[at]
        codes = [cell.lstrip("0123456789") for cell in sample if _CODE.fullmatch(cell)]
        return 2 * (sum(map(is_number, sample)) - len(codes) * (len(set(codes)) > 1)) > len(sample)

    def read(self, at: int, for_model: bool = False, dash_is_zero: bool | None = None) -> Column:
        """Read one column as numbers. A column that is read `for_model` cannot be left out."""
        name, text, sample = self.table.names[at], self.table.cells[at], self.samples[at]
        if sample and 2 * sum(":" in cell and not describe(cell) for cell in sample) > len(sample):
            values, units, mark = parse_durations(text.str.strip_chars()), {"seconds"}, "."
        else:
            values, units = parse_numbers(text, mark := self._choose_mark(at))
        if self.options.missing:
            values[np.isin(values, parse_numbers(pl.Series(self.options.missing), mark)[0])] = np.nan
        is_blank = None
        if (gaps := np.isnan(values)).any():
            is_blank, dash_is_zero = self._fill_gaps(at, values, gaps, units, for_model, dash_is_zero)
        kinds = set(map(unit_key, units))
        if len(kinds - {""}) > 1 or (len(kinds) > 1 and MULTIPLIER.fullmatch(max(units))):
            listed = " and ".join(repr(unit) if unit else "no unit" for unit in sorted(units)[:4])
            raise ValueError(f"Column {name!r} mixes {listed}. Write its numbers in one unit.{_remedy(for_model)}")
        return Column(name, values, unit=max(units, default=""), dash_is_zero=dash_is_zero, is_blank=is_blank)

    def _fill_gaps(
        self, at: int, values: Array, gaps: Array, units: set[str], for_model: bool, dash_is_zero: bool | None
    ) -> tuple[Array, bool | None]:
        """Set the gaps that mean 0 to 0. Return which cells are empty, and whether a dash meant 0."""
        name, cells, rows = self.table.names[at], self.table.cells[at].filter(gaps), np.flatnonzero(gaps)
        text = cells.str.strip_chars()
        is_named = is_missing(text, self.options.missing) | np.isfinite(parse_numbers(text, self.mark_used or ".")[0])
        is_accounting = cells.str.contains(_ACCOUNTING_ZERO).to_numpy() & ~is_named
        is_dash = (text.is_in(DASHES).to_numpy() & ~is_named) | is_accounting
        if (is_stray := ~(is_named | is_dash | is_missing(text, [*MISSING, "none"]))).any():
            raise ValueError(
                f"Column {name!r} holds numbers, but row {rows[is_stray][0] + 1:,} has {text.filter(is_stray)[0][:40]!r}. "
                f"Correct the cell, or pass --na if it means that the value is missing.{_remedy(for_model)}"
            )
        if is_dash.any() and self.options.blank:
            dash_is_zero = self.options.blank == "zero"
        elif is_dash.any() and dash_is_zero is None:
            written = "\n".join(self.samples[at])
            is_money = any(map(is_currency, units)) or re.search(r"\(\d|\d\D\d{3}[.,]\d\d$", written, re.MULTILINE)
            dash_is_zero = bool(is_accounting.any() or (is_money and not (values == 0).any()))
            if not (dash_is_zero or for_model or (values == 0).any()) and is_dash.sum() > MANY_GAPS * len(values):
                raise ValueError(
                    f"A dash in column {name!r} may mean 0 or unknown. Pass --blank zero or --blank missing."
                )
        is_blank = np.zeros(len(values), bool)
        is_blank[rows] = (text == "").to_numpy()
        values[rows[is_dash & bool(dash_is_zero)]] = 0
        values[is_blank & (self.options.blank == "zero")] = 0
        return is_blank, dash_is_zero

    @cached_property
    def samples(self) -> list[list[str]]:
        """Each column's sample holds up to 200 of its values, taken evenly from top to bottom."""
        skipped = {*MISSING, "none", *(word.lower() for word in self.options.missing)}
        filled = (cells.filter(cells != "") for cells in self.table.cells)
        spread = (cells.gather_every(len(cells) // 200 + 1).to_list() for cells in filled)
        is_value = re.compile(rf".*\d|(?!.{{0,5}}{_DASH}.{{0,5}}$)", re.DOTALL).match
        return [[c for c in map(str.strip, cells) if c.lower() not in skipped and is_value(c)] for cells in spread]

    @cached_property
    def _file_marks(self) -> set[str]:
        """These are the decimal marks that some column of the file must be using."""
        return {mark for sample in self.samples if len(mark := _possible_marks(sample)) == 1}

    def _choose_mark(self, at: int) -> str:
        name, cells, decimal = self.table.names[at], self.table.cells[at], self.options.decimal
        marked = cells.filter(cells.str.contains_any([".", ","])).str.strip_chars()
        sample = [cell for cell in marked.gather_every(len(marked) // 500 + 1) if describe(cell)]
        marks, has_commas = _possible_marks(sample), any("," in cell for cell in sample)
        if not sample:
            return decimal or "."
        if marks == "," and not (decimal or self.model_mark) and _may_be_lists(self.samples[at], self._file_marks):
            raise ValueError(
                f"In column {name!r}, {sample[0]!r} may be a list of choices or a decimal number. Pass --categorical "
                "for the column if it holds lists, or --decimal , if it holds numbers."
            )
        if len(marks) != 1 or decimal == ".":
            usual = "." if self.table.separator != ";" and not has_commas else ""
            marks = decimal or ("".join(self._file_marks) if len(self._file_marks) == 1 else self.model_mark or usual)
        if not marks:
            raise ValueError(
                f"In column {name!r}, the mark in {sample[0][:20]!r} could be for decimals or for thousands. Say which "
                "is the decimal mark, with --decimal . or --decimal ,"
            )
        self.mark_used = marks
        return marks


def unit_key(unit: str) -> str:
    """Give one key to "Days" and "day", but not to "MW" and "mW"."""
    return unit[:1] * (unit[:1] in "mM") + re.sub(r"(?<=\w{3})s$|\.$", "", unit.casefold())


def _remedy(for_model: bool) -> str:
    return "" if for_model else " Or pass --ignore or --categorical for the column."


def _possible_marks(sample: list[str]) -> str:
    """Return the decimal marks with which the most cells can be read, or both if the cells are not mostly numbers."""
    marks = [number.marks for number in map(describe, sample) if number]
    n_dots, n_commas = marks.count("."), marks.count(",")
    return ".," if n_dots == n_commas or 2 * len(marks) <= len(sample) else "." if n_dots > n_commas else ","


def _may_be_lists(sample: list[str], file_marks: set[str]) -> bool:
    """Tell whether cells such as "1,4" stand beside decimal points, or always count up among the single answers."""
    if not all(re.fullmatch(r"\d\d?(,[1-9]\d?)*", cell) for cell in sample):
        return False
    lists = {tuple(map(int, cell.split(","))) for cell in sample}
    pairs, greatest = [each for each in lists if len(each) > 1], max(each[0] for each in lists)
    is_ascending = len({pair[1] for pair in pairs}) > 1 and all(0 < a < b <= greatest + 1 for a, b, *_ in pairs)
    return "." in file_marks or is_ascending
