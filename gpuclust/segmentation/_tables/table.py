"""This module defines the table that every kind of file and frame is read into."""

from __future__ import annotations

import unicodedata
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuclust.segmentation._flags import in_keywords
from gpuclust.segmentation._optional import pl

MAX_BYTES, MAX_CELLS = 2**31, 2**28
_LEAST_ROWS = 2000  # A column takes about as long to set up as this many cells take to read.


@dataclass(frozen=True)
class Options:
    """These are the user's reading options. None means that the file itself must show the answer."""

    header: bool | None = None
    header_rows: int | None = None
    skip: int = 0
    separator: str | None = None
    quoted: bool = True
    encoding: str | None = None
    sheet: str | None = None
    missing: Sequence[str] = ()
    decimal: str | None = None
    blank: str | None = None
    lines: bool = False
    """Each line is a document, and there is no header."""
    keep_empty_rows: bool = False
    """Empty rows below the header are rows of the table."""


@dataclass
class Table:
    """A table has distinct `names` for its columns, and keeps their `headings` and `cells` as they were written."""

    names: list[str]
    headings: list[str]
    cells: list[pl.Series]
    separator: str | None
    notes: list[str]
    options: Options
    typed: bool = False
    """A file's cells are all text. A frame's keep their types, which are believed, and a missing one is null."""

    @property
    def n_rows(self) -> int:
        """Count the rows."""
        return len(self.cells[0])

    def holds_text(self, at: int) -> bool:
        """Tell whether a column's cells are strings."""
        return self.cells[at].dtype in (pl.String, pl.Categorical, pl.Enum)

    def text(self, at: int) -> pl.Series:
        """Return a column's cells as text, which is empty where a value is missing."""
        if is_list_of_numbers(self.cells[at].dtype) and not self.typed:
            return written_lists(self.cells[at])
        if self.cells[at].dtype.is_nested():
            raise ValueError(
                f"Column {self.names[at]!r} has nested cells, such as lists. Give each value a column, or make them "
                "vectors of one length."
            )
        return self.cells[at].cast(pl.String).fill_null("")

    def doubt(self, question: str) -> None:
        """Stop to ask how a file is meant. A frame's types already say so, and so it only gets a warning."""
        if not self.typed:
            raise ValueError(question)
        warnings.warn(in_keywords(question), stacklevel=2)

    def rows(self, numbers: Sequence[int]) -> list[list[str]]:
        """Return the cells of the rows with these numbers, as text."""
        columns = (column.gather(list(numbers)) for column in self.cells)
        cells = (written_lists(own) if is_list_of_numbers(own.dtype) else own for own in columns)
        return [["" if cell is None else str(cell) for cell in row] for row in zip(*cells, strict=True)]

    def find(self, name: str) -> int | None:
        """Find a column by its name, in any case or spacing if that is clear, or as "column 3" if it has no heading."""
        if name in self.names:
            return self.names.index(name)
        wanted, *names = (unicodedata.normalize("NFC", each).casefold().split() for each in (name, *self.names))
        alike = [at for at, own in enumerate(names) if own == wanted or name == f"column {at + 1}{self.headings[at]}"]
        return alike[0] if len(alike) == 1 else None

    def require(self, name: str) -> int:
        """Find a column that a model needs."""
        if (at := self.find(name)) is None:
            hint = " If each line is a document, pass --lines." * (len(self.names) == 1 and not self.typed)
            raise ValueError(f"The model needs a column that the table does not have: {name!r}.{hint}")
        return at

    def without(self, names: Collection[str | None]) -> Table:
        """Return the table of the other columns."""
        kept = [at for at, name in enumerate(self.names) if name not in names]
        parts: Any = {part: [getattr(self, part)[at] for at in kept] for part in ("names", "headings", "cells")}
        return replace(self, **parts)


def is_list_of_numbers(dtype: Any) -> bool:
    """Tell whether a Polars type is that of lists of numbers."""
    return dtype in (pl.List, pl.Array) and bool(dtype.inner.is_numeric())


def written_lists(cells: pl.Series) -> pl.Series:
    """Write lists of numbers as JSON does."""
    numbers = cells.cast(pl.List(pl.String)).list.eval(pl.element().fill_null("null"))
    return ("[" + numbers.list.join(", ") + "]").fill_null("")


def check_size(path: Path, n_bytes: int = 0, n_rows: int = 0, n_columns: int = 1) -> None:
    """Refuse a table that is past the limit on bytes or on cells."""
    if n_bytes > MAX_BYTES or max(n_rows, _LEAST_ROWS) * n_columns > MAX_CELLS:
        limits = f"{MAX_BYTES // 2**30} GiB and {MAX_CELLS:,} cells, counting at least {_LEAST_ROWS:,} for a column"
        raise ValueError(f"{path} is past the limits for a table ({limits}). A .npy file can be of any size.")
