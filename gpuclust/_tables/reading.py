"""Open a file of any supported format, as a table of text or as an array of vectors."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import date, time
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gpuclust._backend.arrays import Array
from gpuclust._tables.delimited import read_rows
from gpuclust._tables.layout import build_table
from gpuclust._tables.table import FileOptions, Table, check_size

_CURRENCY_FORMAT = re.compile(r'(?<=\[\$)[^-\]]+|(?<!\[)[$£¥\u20a0-\u20bf]|(?<=")[A-Z]{3}')


def holds_vectors(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def read_array(path: Path, name: str | None = None, as_matrix: bool = True) -> Array:
    """Memory-map a .npy file, or load one array of a .npz file. As a matrix, a single vector is one column."""
    path.stat()
    try:
        array = np.lib.format.open_memmap(path, mode="r") if path.suffix.lower() == ".npy" else np.load(path)
        names = list(getattr(array, "files", ()))
        name = name or ("X" if "X" in names else names[0] if len(names) == 1 else None)
        if name in names:
            array = array[name]
    except Exception as error:  # damage can surface as almost anything
        raise ValueError(f"{path} is not a whole {path.suffix} file of numbers: {error}") from None
    if not isinstance(array, np.ndarray):
        raise ValueError(
            f"{path} holds the arrays {names}. Name one (--array; for classify also --target, --predict-array)."
        )
    return array[:, None] if array.ndim == 1 and as_matrix else array


def read_table(path: Path, options: FileOptions) -> Table:
    check_size(path, path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".json", ".zip", ".gz", ".gpuclust"):
        raise ValueError(f"{suffix} files cannot be read. Save the table in {path} as CSV, .xlsx or Parquet.")
    if suffix not in (".parquet", ".pq", ".xlsx", ".xlsm"):
        return build_table(path, options, *read_rows(path, options))
    try:
        if suffix in (".parquet", ".pq"):
            return _read_parquet(path)
        return build_table(path, options, _read_workbook(path, options.sheet), None, [])
    except (Exception, pl.exceptions.PanicException) as error:  # Damage can surface as almost anything.
        if isinstance(error, MemoryError) or (isinstance(error, ValueError) and str(path) in str(error)):
            raise
        raise ValueError(f"{path} is not a whole {suffix} file: {error}") from None


def _read_parquet(path: Path) -> Table:
    scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
    n_rows, names = scan.select(pl.len()).collect().item(), scan.collect_schema().names()
    check_size(path, 0, n_rows, len(names))
    if not n_rows:
        raise ValueError(f"{path} has no rows.")
    cells = []
    for column in scan.collect():
        if column.dtype.is_nested():
            warnings.warn(f"Column {column.name!r} holds lists. To cluster vectors, save them as .npy.", stacklevel=2)
        if column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Binary):
            column = pl.Series(list(map(_as_text, column.to_list())))
        cells.append(column.cast(pl.String).fill_null(""))
    return Table(names, names, cells, None, [], names)


def _read_workbook(path: Path, name: str | None) -> Iterator[list[str]]:
    """Yield the rows of the named sheet, or of the only visible sheet that has a table."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))
    with path.open("rb") as file:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = [each for each in book.worksheets if (each.title == name if name else each.sheet_state == "visible")]
        sheets = [sheet for sheet in sheets if list(islice(filter(any, _read_sheet(sheet)), 1, 2))]
        if len(sheets) > 1:
            titles = [sheet.title for sheet in sheets]
            raise ValueError(f"{path} has tables on the sheets {titles}. Name one with --sheet, or --predict-sheet.")
        if not sheets:
            raise ValueError(f"{path} has no table{f' on a sheet named {name!r}' if name else ''}.")
        yield from _read_sheet(sheets[0])


def _read_sheet(sheet: Any) -> Iterator[list[str]]:
    """Yield a sheet's rows. An amount formatted in another currency than its column's first is written with both."""
    sheet.reset_dimensions()  # Files often misstate them.
    currencies: dict[int, str] = {}
    for row in sheet.iter_rows():
        texts = [_as_text(cell.value) for cell in row]
        for at, cell in enumerate(row):
            if texts[at] and cell.data_type == "n" and (found := _CURRENCY_FORMAT.search(cell.number_format)):
                first = currencies.setdefault(at, found[0])
                texts[at] += f" {found[0]} (not {first})" * (found[0] != first)
        yield texts


def _as_text(cell: Any) -> str:
    return "" if cell is None else str(cell).removesuffix(" 00:00:00" if isinstance(cell, date | time) else "")
