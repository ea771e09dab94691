"""This module reads a column that has a vector in each cell, such as an embedding."""

from __future__ import annotations

import re

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._optional import pl
from gpuclust.segmentation._tables.numbers import MISSING
from gpuclust.segmentation._tables.table import Table, is_list_of_numbers

_NUMBER = r"[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"
_WRITTEN = re.compile(rf"\s*\[\s*(?:{_NUMBER}[\s,]+){{7}}[-+\d\s,.eE]+\]\s*")  # A shorter list may be a set of answers.
_LOOKED_AT = 1000


def holds_vectors(cells: pl.Series) -> bool:
    """Tell whether a column's cells are lists of numbers of one length, or such lists written out, as in a CSV file.

    Lists of fractions count even if a few have another length, since those are then faults to report.
    """
    if cells.dtype == pl.String:
        top = cells.head(_LOOKED_AT).drop_nulls()
        first = next((cell for cell in top if cell.strip().lower() not in MISSING), "")
        return "." in first and bool(_WRITTEN.fullmatch(first))
    if not is_list_of_numbers(cells.dtype):
        return False
    lengths = _lengths(cells)
    counts = np.bincount(lengths[lengths > 0], minlength=1)
    share = counts.max() / max(counts.sum(), 1)
    return bool(counts.argmax() > 1 and (share == 1 or (share > 0.5 and cells.explode().dtype.is_float())))


def read_vectors(table: Table, name: str) -> tuple[Array, Array]:
    """Return a column's vectors as a matrix, and tell for each row whether it has one. The other rows hold zeros."""
    if (cells := table.cells[table.require(name)]).dtype == pl.String:
        cells = _parse(cells, name)
    if not is_list_of_numbers(cells.dtype) or not (lengths := _lengths(cells)).any():
        raise ValueError(f"Column {name!r} has no vectors, which are lists of numbers.")
    width, is_present = int(np.bincount(lengths[lengths > 0]).argmax()), lengths > 0
    if (is_odd := is_present & (lengths != width)).any():
        found = f"row {is_odd.argmax() + 1:,} has {lengths[is_odd.argmax()]:,} numbers where most have {width:,}"
        raise ValueError(f"The vectors in column {name!r} differ in length: {found}. Correct it, or pass --ignore.")
    values = cells.filter(is_present).explode()
    matrix = np.zeros((len(cells), width), np.float32 if values.dtype == pl.Float32 else np.float64)
    matrix[is_present] = (values if values.dtype == pl.Float32 else values.cast(float)).to_numpy().reshape(-1, width)
    is_present &= ~np.isnan(matrix).all(axis=1)
    matrix[~is_present] = 0
    if not (is_finite := np.isfinite(matrix).all(axis=1)).all():
        raise ValueError(f"The vector in row {is_finite.argmin() + 1:,} of {name!r} has a missing or infinite number.")
    return matrix, is_present


def _lengths(cells: pl.Series) -> Array:
    lengths = cells.list.len() if cells.dtype == pl.List else cells.is_not_null() * cells.arr.len()
    return lengths.fill_null(0).to_numpy().astype(np.int64)


def _parse(cells: pl.Series, name: str) -> pl.Series:
    """Read lists that are written as in JSON, or as NumPy prints them."""
    cells = cells.fill_null("").str.strip_chars()
    is_gap = cells.str.head(20).str.to_lowercase().is_in(list(MISSING))
    if (is_cut := cells.str.contains("...", literal=True) | ~(is_gap | cells.str.ends_with("]"))).any():
        raise ValueError(
            f"The vector in row {is_cut.arg_true()[0] + 1:,} of {name!r} is not written out in full. "
            "Save the table as Parquet, or pass --ignore."
        )
    numbers = (cells.set(is_gap, "")).str.extract_all(r"[^\s,\[\]]+")
    return numbers.cast(pl.List(pl.Float64), strict=False)
