"""Reading a CSV file as cells of text, or a .npy file as an array."""

import csv
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError

import numpy as np

from gpuclust._backend.arrays import Array


@dataclass(frozen=True)
class Table:
    names: list[str]
    rows: list[list[str]]
    lines: list[int]
    """Where each row ends in the file, for messages."""
    n_empty: int
    """Rows below the header that had commas but no values."""


def read_array(path: Path) -> Array:
    """A .npy file's rows, memory-mapped. A single vector is one column."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, SyntaxError, TokenError) as error:
        raise ValueError(f"{path} is not a whole .npy file of numbers: {error}") from None
    return array[:, None] if array.ndim == 1 else array


def read_table(path: Path) -> Table:
    """A UTF-8, comma-separated file with a header. Empty rows are passed over."""
    rows: list[list[str]] = []
    lines, n_empty = [], 0
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            reader = csv.reader(file, strict=True)
            for row in reader:
                if any(cell.strip() for cell in row):
                    rows.append(row)
                    lines.append(reader.line_num)
                elif rows and len(row) > 1:
                    n_empty += 1
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f"{path} is not a UTF-8, comma-separated file ({error}). Save it as CSV UTF-8.") from None
    if len(rows) < 2:
        raise ValueError(f"{path} needs a header and at least one row below it.")
    names = [name.strip() for name in rows[0]]
    if any(all(separator in "".join(row) for row in rows) for separator in ";\t|"):
        raise ValueError(f"The columns of {path} are not separated by commas. Save it as comma-separated CSV.")
    for row, line in zip(rows, lines, strict=True):
        if len(row) != len(names):
            raise ValueError(
                f"Line {line} of {path} has {len(row)} cells, but its header (line {lines[0]}) has {len(names)}."
            )
    return Table(names, rows[1:], lines[1:], n_empty)
