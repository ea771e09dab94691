"""This module defines the table of text cells that every kind of file is read into."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

MAX_BYTES, MAX_CELLS = 2**31, 2**28
_LEAST_ROWS = 2000  # A column takes about as long to set up as this many cells take to read.


@dataclass(frozen=True)
class Options:
    """These are the user's reading options. None means that the file itself must show the answer."""

    header: bool | None
    header_rows: int | None
    skip: int
    separator: str | None
    quoted: bool
    encoding: str | None
    sheet: str | None
    missing: Sequence[str]
    decimal: str | None
    blank: str | None


@dataclass
class Table:
    """A table has distinct `names` for its columns, and keeps their `headings` and `cells` as they were written."""

    names: list[str]
    headings: list[str]
    cells: list[pl.Series]
    separator: str | None
    notes: list[str]
    options: Options

    def rows(self, numbers: Sequence[int]) -> list[list[str]]:
        """Return the cells of the rows with these numbers."""
        return [[column[number] for column in self.cells] for number in numbers]

    def find(self, name: str) -> int | None:
        """Find a column by its name, in any case or spacing if that is clear, or as "column 3" if it has no heading."""
        if name in self.names:
            return self.names.index(name)
        wanted, *names = (unicodedata.normalize("NFC", each).casefold().split() for each in (name, *self.names))
        alike = [at for at, own in enumerate(names) if own == wanted or name == f"column {at + 1}{self.headings[at]}"]
        return alike[0] if len(alike) == 1 else None


def check_size(path: Path, n_bytes: int = 0, n_rows: int = 0, n_columns: int = 1) -> None:
    """Refuse a table that is past the limit on bytes or on cells."""
    if n_bytes > MAX_BYTES or max(n_rows, _LEAST_ROWS) * n_columns > MAX_CELLS:
        limits = f"{MAX_BYTES // 2**30} GiB and {MAX_CELLS:,} cells, counting at least {_LEAST_ROWS:,} for a column"
        raise ValueError(f"{path} is past the limits for a table ({limits}). A .npy file can be of any size.")
