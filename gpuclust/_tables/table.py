"""A table of text cells, which every kind of file is read into."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path

import polars as pl

MAX_BYTES, MAX_CELLS = 2**31, 2**28
_LEAST_ROWS = 1000  # A column takes about as long to set up as this many cells take to read.


@dataclass(frozen=True)
class FileOptions:
    """These options say how a file is laid out. None means that the file itself must show it."""

    header: bool | None = None
    header_rows: int | None = None
    skip: int = 0
    separator: str | None = None
    quoted: bool = True
    encoding: str | None = None
    sheet: str | None = None


@dataclass
class Table:
    """A table has distinct `names` for its columns, and keeps their `headings` and `cells` as they were written."""

    names: list[str]
    headings: list[str]
    cells: list[pl.Series]
    separator: str | None
    notes: list[str]
    short_names: list[str]
    """Each column also answers to the lowest cell of its header, or to "column 3" if that cell is empty."""

    def rows(self, numbers: list[int]) -> list[list[str]]:
        return [[column[number] for column in self.cells] for number in numbers]

    def find(self, name: str) -> int | None:
        """Find a column by its exact name, or else by the one name that differs only in case or spacing."""
        if name in self.names:
            return self.names.index(name)
        for names in (self.names, self.short_names):
            if len(alike := [at for at, own in enumerate(names) if _words(own) == _words(name)]) == 1:
                return alike[0]
        return None


def _words(name: str) -> list[str]:
    return unicodedata.normalize("NFC", name).casefold().split()


def check_size(path: Path, n_bytes: int = 0, n_rows: int = 0, n_columns: int = 0) -> None:
    if n_bytes > MAX_BYTES or max(n_rows, _LEAST_ROWS) * n_columns > MAX_CELLS:
        raise ValueError(
            f"{path} is past the limits for a table, {MAX_BYTES // 2**30} GiB and {MAX_CELLS:,} cells (a column counts "
            f"as at least {_LEAST_ROWS:,}). Save its numbers as a .npy file, which can be of any size."
        )
