"""Read a column of numbers on one scale, and stop where the file does not settle what its cells mean."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._optional import pl
from gpuclust.segmentation._tables import numbers
from gpuclust.segmentation._tables.columns import Column
from gpuclust.segmentation._tables.numbers import describe, is_currency, is_gap, is_number, parse_numbers
from gpuclust.segmentation._tables.table import Table

_MANY_GAPS = 0.2  # Up to this share of a column, gaps are missing values unless the file shows otherwise.
_FAR = 8  # A code for missing values lies about an order of magnitude away, as 99 does from a scale of 0 to 10.
MULTIPLIER = re.compile(r"(.* )?([%‰kmb万千億]|mn|bn|mio|mrd|tsd|thousand|[mb]illion|lakh|crore)s?\.?", re.IGNORECASE)
_LABEL = re.compile(r"\d+([AC-JN-Z]{1,3}|[a-f]|st|nd|rd|th)$|[A-Z]+ \d")
_RANGE_OR_LIST = re.compile(r"[<>≤≥]=? ?\d|\d+ ?(\+|[-;|] ?\d|(or )?more)")


@dataclass
class NumberReader:
    """This reads a table's columns of numbers. `model_mark` is the decimal mark of a model's first table, if any."""

    table: Table
    model_mark: str | None = None
    mark_used: str | None = None

    def holds_numbers(self, at: int) -> bool:
        """Tell whether a column is mostly numbers, and not labels such as "12A", "2 bed flat" or "SKU 123"."""
        if self.table.typed:
            return self.table.cells[at].dtype.is_numeric()
        sample = self.samples[at]
        units = {number.unit for number in map(describe, sample) if number}
        phrases = (re.match(r"\d+ [^\W\d]+ [^\W\d]", c) or numbers.LABEL_THEN_NUMBER.fullmatch(c) for c in sample)
        if (any(phrases) and not any(map(str.isdigit, sample))) or _are_choices(sample):
            return False
        if "" not in units and not any(map(is_currency, units)) and not re.search(r"\d[.,]\d", " ".join(sample)):
            is_mixed = len(set(map(unit_key, units))) > 1 and (len(set(sample)) <= 10 or max(map(len, units)) > 6)
            if is_mixed or 2 * sum(bool(_LABEL.match(cell)) for cell in sample) > len(sample):
                return False
        return 2 * sum(map(is_number, sample)) > len(sample)

    def read(self, at: int, dash_is_zero: bool | None = None) -> Column:
        """Read one column as numbers. A model says what a dash means if its first table had any."""
        if self.table.cells[at].dtype.is_numeric() or self.table.cells[at].dtype == pl.Boolean:
            return self._read_typed(at)
        name, cells, sample, options = self.table.names[at], self.table.text(at), self.samples[at], self.table.options
        if 2 * sum(":" in cell and not describe(cell) for cell in sample) > len(sample):
            values, units, mark = numbers.parse_durations(cells.str.strip_chars()), {"seconds"}, "."
        else:
            values, units = parse_numbers(cells, mark := self._choose_mark(at))
        rows, named = np.flatnonzero(np.isnan(values)), [word.strip().lower() for word in options.missing]
        gaps = dict(zip(rows.tolist(), cells.gather(rows).to_list(), strict=True))
        words = {cell for cell in set(gaps.values()) if cell.strip().lower() not in named}
        dashes = {cell for cell in words if numbers.DASH_CELL.match(cell)}
        if strays := {cell for cell in words if not is_gap(cell.strip())}:
            row = next(row for row, cell in gaps.items() if cell in strays)
            found = f"Column {name!r} holds numbers, but row {row + 1:,} has {gaps[row].strip()[:40]!r}."
            if (number := describe(gaps[row].strip())) and mark not in number.marks:
                raise ValueError(f"{found} Other cells have {mark!r} as their decimal mark. Write them all with one.")
            raise ValueError(f"{found} Correct the cell, or pass --na if it means that the value is missing.")
        kinds = set(map(unit_key, units))
        if len(kinds - {""}) > 1 or (len(kinds) > 1 and MULTIPLIER.fullmatch(max(units))):
            listed = " and ".join(repr(unit) if unit else "no unit" for unit in sorted(units)[:4])
            raise ValueError(f"Column {name!r} mixes {listed}. Write its numbers in one unit.")
        dashed, blank = [row for row in gaps if gaps[row] in dashes], [row for row in gaps if not gaps[row].strip()]
        if dashes and options.blank:
            dash_is_zero = options.blank == "zero"
        elif dashes and dash_is_zero is None:
            is_accounting = any(cell.strip() not in numbers.DASHES or cell[0] + cell[-2:] == "   " for cell in dashes)
            is_money = any(map(is_currency, units)) or any(re.search(r"^\(|\d\D\d{3}[.,]\d\d$", c) for c in sample)
            dash_is_zero = is_accounting or (is_money and 0 not in values)
            if not dash_is_zero and 0 not in values and len(dashed) > max(1, _MANY_GAPS * len(values)):
                raise ValueError(f"In column {name!r}, a dash may be 0 or unknown. Pass --blank zero or missing.")
        if named:
            values[np.isin(values, parse_numbers(pl.Series(named), mark)[0])] = np.nan
        values[dashed * bool(dash_is_zero) + blank * (options.blank == "zero")] = 0
        return Column(name, values, unit=max(units, default=""), dash_is_zero=dash_is_zero, n_blank=len(blank))

    def _read_typed(self, at: int) -> Column:
        name, options = self.table.names[at], self.table.options
        values = self.table.cells[at].cast(pl.Float64).to_numpy().copy()
        if (is_infinite := np.isinf(values)).any():
            raise ValueError(f"Column {name!r} is infinite in row {is_infinite.argmax() + 1:,}. Correct the cell.")
        if options.blank == "zero":
            values[np.isnan(values)] = 0
        if options.missing:
            values[np.isin(values, parse_numbers(pl.Series(list(options.missing)), ".")[0])] = np.nan
        return Column(name, values)

    @cached_property
    def samples(self) -> list[list[str]]:
        """Each column's sample holds up to 200 of its values, taken evenly from top to bottom."""
        skipped = {word.strip().lower() for word in self.table.options.missing}
        flat = (pl.Series(dtype=pl.String) if cells.dtype.is_nested() else cells for cells in self.table.cells)
        filled = (cells.drop_nulls() if self.table.typed else cells.filter(cells != "") for cells in flat)
        spread = (map(str, cells.gather_every(len(cells) // 200 + 1).to_list()) for cells in filled)
        return [[c for c in map(str.strip, cells) if not (c.lower() in skipped or is_gap(c))] for cells in spread]

    @cached_property
    def _file_marks(self) -> set[str]:
        """These are the decimal marks that some column of the file must be using."""
        return {mark for sample in self.samples if len(mark := _possible_marks(sample)) == 1}

    def _choose_mark(self, at: int) -> str:
        name, cells, decimal = self.table.names[at], self.table.text(at), self.table.options.decimal
        marked = cells.filter(cells.str.contains("[.,]"))
        sample = list(filter(describe, map(str.strip, marked.gather_every(len(marked) // 500 + 1).to_list())))
        if not sample:
            return decimal or "."
        marks = _possible_marks(sample)
        if marks == "," and not (decimal or self.model_mark) and _may_be_lists(self.samples[at], self._file_marks):
            remedy = "Pass --decimal , if it is a number."
            raise ValueError(f"In column {name!r}, {sample[0]!r} may be a list of choices or a number. {remedy}")
        if len(marks) != 1 or decimal == ".":
            usual = "." if self.table.separator != ";" and "," not in "".join(sample) else ""
            marks = decimal or ("".join(self._file_marks) if len(self._file_marks) == 1 else self.model_mark or usual)
        if not marks:
            doubt = f"In column {name!r}, the mark in {sample[0][:20]!r} could be for decimals or for thousands."
            raise ValueError(f"{doubt} Say which is the decimal mark, with --decimal . or --decimal ,")
        self.mark_used = marks
        return marks


def _are_choices(sample: list[str]) -> bool:
    """Tell whether a few repeated answers form no scale, as with "3+", or "9 - Unsure" after "5 - Always"."""
    matches = (re.fullmatch(r"(\d{1,3})(\s*[-=:(]\s*[^\W\d].*)?", cell) for cell in set(sample))
    top = sorted((int(match[1]), bool(match[2])) for match in matches if match)[-3:]
    skips_numbers = len(top) == 3 and top[1][1] and top[2][1] and top[2][0] - top[1][0] > 2
    return len(set(sample)) <= min(20, len(sample) / 2) and (skips_numbers or any(map(_RANGE_OR_LIST.match, sample)))


def unit_key(unit: str) -> str:
    """Give one key to "Days" and "day", but not to "MW" and "mW"."""
    return unit[:1] * (unit[:1] in "mM") + re.sub(r"(?<=\w{3})s$|\.$", "", unit.casefold())


def _possible_marks(sample: list[str]) -> str:
    """Return the decimal marks with which the most cells can be read, or both if the cells are not mostly numbers."""
    marks = [number.marks for number in map(describe, sample) if number]
    n_dots, n_commas = marks.count("."), marks.count(",")
    return ".," if n_dots == n_commas or 2 * len(marks) <= len(sample) else "." if n_dots > n_commas else ","


def _may_be_lists(sample: list[str], file_marks: set[str]) -> bool:
    """Tell whether cells such as "1,4" stand beside decimal points, or always count upward as choices do."""
    if not all(re.fullmatch(r"\d\d?(,[1-9]\d?)*", cell) for cell in sample):
        return False
    pairs = [tuple(map(int, cell.split(",")[:2])) for cell in set(sample) if "," in cell]
    return "." in file_marks or (len({b for _, b in pairs}) > 2 and all(0 < a < b < 13 for a, b in pairs))


def without_codes(columns: list[Column], confirmed: bool, table: Table) -> list[Column]:
    """Read a negative code as missing if some column shows that it surely is one, and ask about other codes."""
    suspects = [_suspect_code(column.values) for column in columns]
    codes, cleaned = [code for code, _ in suspects], []
    shared = {code for code, is_sure in suspects if is_sure and codes.count(code) > 1}
    for column, (code, is_sure) in zip(columns, suspects, strict=True):
        if shared and len(negatives := np.unique(column.values[column.values < 0])) == 1 and negatives[0] in shared:
            code = float(negatives[0])
        if code and not (is_sure or confirmed or code in shared):
            remedy = "Pass --codes if it stands for a missing value, or --no-codes if it is real."
            table.doubt(f"In column {column.name!r}, {code:g} lies far from all other values. {remedy}")
            code = None
        values = np.where(column.values == code, np.nan, column.values) if code else column.values
        cleaned.append(replace(column, values=values, code=code))
    return cleaned


def _suspect_code(values: Array) -> tuple[float | None, bool]:
    """Find a least or greatest value that may stand for missing, and tell whether it surely does."""
    for code in (float(np.nanmin(values)), float(np.nanmax(values))):
        is_nines = bool(re.fullmatch(r"-9[9.]*|99+", f"{code:.15g}"))
        if not (is_nines or (code < 0 and code.is_integer())):
            continue
        rest, is_repeated = values[(values < code) | (values > code)], np.count_nonzero(values == code) > 1
        if len(distinct := np.unique(rest[:10_000])) < (2 if is_nines else 5):
            continue
        if code > 0 and is_repeated and code / _FAR > np.abs(rest).max() and (distinct % 10 < 9).any():
            return code, False
        gap, spread = float(rest.min()) - code, float(rest.max()) - float(rest.min())
        is_apart = gap > spread or (rest.min() >= 0 and gap >= 9 and gap / 20 > np.median(np.diff(distinct)))
        if code < 0 and is_apart and (is_repeated or is_nines):
            return code, is_nines or gap > _FAR * spread
    return None, False


def check_blanks(columns: list[Column]) -> None:
    """Ask about many blanks among positive amounts, if they divide the rows, fill the table, or may be its only 0."""
    positive = [column for column in columns if np.nanmin(column.values) > 0]
    sparse = [column for column in positive if column.n_blank > _MANY_GAPS * len(column.values)]
    if sparse:
        blanks = np.isnan([column.values for column in sparse[:100]])
        shares, is_all_positive = blanks.mean(axis=1), len(positive) == len(columns)
        are_alternatives = np.min(np.corrcoef(blanks)) < -max(0.25, 4 / blanks.shape[1] ** 0.5)  # This is 4 sigma.
        lacks_zeros = is_all_positive and shares.max() >= 0.4 and (len(sparse) > 1 or shares[0] < 2 / 3)
        if are_alternatives or lacks_zeros or 2 * np.count_nonzero(shares > 0.5) > len(columns) > 1:
            doubt = f"Column {sparse[0].name!r} is {shares[0]:.0%} blank and never 0, so a blank may be 0 or unknown."
            raise ValueError(f"{doubt} Pass --blank zero or --blank missing.")
