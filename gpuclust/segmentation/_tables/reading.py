"""This module reads a text file, a workbook, or a Parquet or JSON Lines file as a table of text."""

from __future__ import annotations

import codecs
import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from gpuclust.segmentation._optional import charset_normalizer, openpyxl, pl
from gpuclust.segmentation._tables.layout import build_table
from gpuclust.segmentation._tables.numbers import is_number
from gpuclust.segmentation._tables.table import MAX_BYTES, Options, Table, check_size, is_list_of_numbers

LINES_COLUMN = "text"
_PARQUET, _JSON_LINES, _WORKBOOKS = (".parquet", ".pq"), (".jsonl", ".ndjson"), (".xlsx", ".xlsm")
# Tables hold too little prose to tell code pages apart, so only the commonest one is a candidate.
_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_WIDE_GAP = "  "  # This separator stands for two or more spaces, so that a cell may hold single ones.
_NO_SEPARATOR = "\x1f"  # No text has this control character.
_PROSE = re.compile(r"[^\W\d]{2} [^\W\d]{2}")
_UNLIKE_PROSE = re.compile(r"^.*(\t|  |[;|,]\S| \d+$)")
_CURRENCY_FORMAT = re.compile(r'(?<=\[\$)[^-\]]+|(?<!\[)[$£¥\u20a0-\u20bf]|(?<=")[A-Z]{3}')


def read_table(path: Path, options: Options) -> Table:
    """Read a text file, a workbook, or a Parquet or JSON Lines file. Only lists of numbers do not become text."""
    check_size(path, path.stat().st_size)
    if (suffix := path.suffix.lower()) in (".xls", ".ods", ".numbers", ".json", ".zip", ".gz", ".gpuclust"):
        raise ValueError(f"{suffix} files cannot be read. Save the table in {path} as CSV, .xlsx, Parquet or .jsonl.")
    if suffix not in (*_PARQUET, *_JSON_LINES, *_WORKBOOKS):
        return (_read_lines if options.lines else _read_text)(path, options)
    if options.lines:
        raise ValueError(f"--lines is for a text file, and {path} is a table. Name its column with --text.")
    try:
        return (_read_workbook if suffix in _WORKBOOKS else _read_records)(path, options)
    except (Exception, pl.exceptions.PanicException) as error:  # Damage can surface as almost anything.
        if isinstance(error, MemoryError | ImportError) or (isinstance(error, ValueError) and str(path) in str(error)):
            raise
        raise ValueError(f"{path} is not a whole {suffix} file: {error}") from None


def _decode(path: Path, options: Options) -> tuple[Any, str, list[str]]:
    """Return the match of a file's encoding, its text, and a note if the encoding is a guess."""
    # Valid UTF-8 is taken as such, because the detector scores symbols such as "✓" as noise.
    match = charset_normalizer.from_path(path, cp_isolation=[options.encoding or "utf_8"], threshold=np.inf).best()
    if not options.encoding and (match is None or b"\0" in match.raw):
        match = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=0.5).best()
    if match is None or "\0" in (text := str(match)):
        raise ValueError(f"{path} is not a text file in Unicode or cp1252, or has NUL bytes. Name its --encoding.")
    notes = ["read as cp1252; pass --encoding if that is wrong"] * (match.encoding == "cp1252" and not options.encoding)
    return match, text, notes


def _read_lines(path: Path, options: Options) -> Table:
    """Read each line as a document. Empty lines are kept, so that a row's number is its line's."""
    _, text, notes = _decode(path, options)
    check_size(path, n_rows=text.count("\n"))
    lines = [line.removesuffix("\n") for line in io.StringIO(text.removeprefix("\ufeff"), None)][options.skip :]
    if not lines:
        raise ValueError(f"{path} is empty.")
    return Table([LINES_COLUMN], [LINES_COLUMN], [pl.Series(lines, dtype=pl.String)], None, notes, options)


def _read_text(path: Path, options: Options) -> Table:
    match, text, notes = _decode(path, options)
    csv.field_size_limit(MAX_BYTES - 1)
    lines = io.TextIOWrapper(io.BytesIO(match.raw), match.encoding)
    top = [lines.readline().removeprefix("\ufeff"), *lines.readlines(2**18), *islice(lines, 3)]
    declared = top.pop(0)[4] if re.fullmatch("sep=.\n", top[0]) else None
    sample = [line[: 2**18] for line in top if line.strip() and line[0] != "#"][:200]
    separator = options.separator or declared or _find_separator(sample, options.quoted)
    check_size(path, n_rows=text.count(separator) * (separator[0] != " ") + text.count("\n"))
    is_padded = any(f'{separator} "' in line for line in sample)

    def rows() -> Iterator[list[str]]:
        for row in _parse(chain(top, lines, ["\0"]), separator, options.quoted, is_padded):
            if row == ["\0"]:  # This added line ends the text, unless an open quote has taken it in.
                return
            yield row
        raise ValueError(f"{path} is cut short or broken: a quote is not closed (--no-quotes reads it as text).")

    if separator == _NO_SEPARATOR:  # An empty line is then an empty cell.
        options = replace(options, keep_empty_rows=True)
    return build_table(path, options, rows(), separator, notes)


def _parse(lines: Iterable[str], separator: str, quoted: bool, is_padded: bool) -> Iterator[list[str]]:
    delimiter = "\t" if separator == _WIDE_GAP else separator
    if separator[0] == " ":
        lines = (re.sub("  +", delimiter, line.strip(" \n")) + "\n" for line in lines)
    elif quoted:  # A cell such as "x" y only starts with a quotation, which the csv module would strip.
        mark = re.escape(separator)
        partly = re.compile(rf'"(?<![^{mark}]")[^"{mark}]+" *[^"{mark}\s][^"{mark}\n]*(?![^{mark}\n])')
        lines = (partly.sub(lambda cell: '"' + cell[0].replace('"', '""') + '"', line) for line in lines)
    return csv.reader(lines, delimiter=delimiter, quotechar='"' if quoted else None, skipinitialspace=is_padded)


def _find_separator(lines: list[str], quoted: bool) -> str:
    """Choose the separator that gives the most rows of one length. Text is full of spaces, so they must do better."""
    n_alike, are_numbers = {}, {}
    if _is_one_column_of_prose(lines, quoted):
        return _NO_SEPARATOR
    for separator in (*"\t;|, ", _WIDE_GAP):
        rows = list(_parse(lines, separator, quoted, is_padded=True))
        width, count = (Counter(len(row) for row in rows if len(row) > 1).most_common(1) or [(0, 0)])[0]
        n_alike[separator] = 0 if separator[0] == " " and width == 2 and len(rows[0]) == 1 else count
        if 2 < len(rows) < len(lines) and all(len(row) == width for row in rows[:-1]) and separator[0] != " ":
            n_alike[separator] = len(lines)  # Quoted cells span lines, and the other separators count each line.
        are_numbers[separator] = all(is_number(cell.strip()) for row in rows[-3:] for cell in row[:50])
    mark = max("\t;|,", key=lambda each: (are_numbers[each] and 2 * n_alike[each] > len(lines), n_alike[each]))
    gap = max(" ", _WIDE_GAP, key=n_alike.__getitem__)
    is_decimal_comma = mark == "," and are_numbers[gap] and not are_numbers[mark]
    is_aligned = n_alike[gap] > max(len(lines) / 2, 0 if is_decimal_comma else 2 * n_alike[mark])
    return gap if is_aligned else mark if n_alike[mark] else ","


def _is_one_column_of_prose(lines: list[str], quoted: bool) -> bool:
    """Tell whether a heading with no separator stands above phrases, whose commas and semicolons are punctuation."""
    cells = [row[0] for row in _parse(lines, _NO_SEPARATOR, quoted, is_padded=False) if row]
    for separator in (*"\t;|,", _WIDE_GAP) if cells else ():
        first, *widths = map(len, _parse(lines, separator, quoted, is_padded=True))
        if first > 1 or max(Counter(width for width in widths if width > 1).values(), default=0) > 0.8 * len(widths):
            return False  # The second kind is a table below a title.
    return 2 * sum(bool(_PROSE.search(cell)) and not _UNLIKE_PROSE.search(cell) for cell in cells[1:]) >= len(cells) > 1


def _read_records(path: Path, options: Options) -> Table:
    if path.suffix.lower() in _PARQUET:
        scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
    else:
        scan = pl.read_ndjson(path.read_bytes().removeprefix(codecs.BOM_UTF8), infer_schema_length=None).lazy()
    if not (n_rows := scan.select(pl.len()).collect().item()):
        raise ValueError(f"{path} has no rows.")
    check_size(path, 0, n_rows, len(names := scan.collect_schema().names()))
    cells = []
    for column in scan.collect():
        if is_list_of_numbers(column.dtype):
            cells.append(column)
            continue
        if column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Binary):
            column = pl.Series(list(map(_as_text, column.to_list())))
        cells.append(column.cast(pl.String).fill_null(""))
    return Table(names, names, cells, None, [], options)


def _read_workbook(path: Path, options: Options) -> Table:
    """Read the named sheet, or the only visible sheet that has a table."""
    with path.open("rb") as file:
        check_size(path, sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
        book, name = openpyxl.load_workbook(file, read_only=True, data_only=True), options.sheet
        sheets = [each for each in book.worksheets if (each.title == name if name else each.sheet_state == "visible")]
        tops = {sheet.title: list(islice(filter(any, _read_sheet(sheet)), 50)) for sheet in sheets}
        # A sheet of notes has no numbers and only one column, so it counts only if there is nothing else.
        titles = [title for title, rows in tops.items() if any(any(row[1:]) or is_number(row[0]) for row in rows[1:])]
        titles = titles or [title for title, rows in tops.items() if rows[1:]]
        if len(titles) > 1:
            raise ValueError(f"{path} has tables on the sheets {titles}. Name one with --sheet, or --predict-sheet.")
        if not titles:
            raise ValueError(f"{path} has no table{f' on a sheet named {name!r}' if name else ''}.")
        return build_table(path, options, _read_sheet(book[titles[0]]), None, [])


def _read_sheet(sheet: Any) -> Iterator[list[str]]:
    """Yield a sheet's rows. The first amount formatted in a second currency of its column is written with both."""
    sheet.reset_dimensions()  # Files often misstate them.
    currencies: dict[int, list[str]] = {}
    for row in sheet.iter_rows():
        texts = [_as_text(cell.value) for cell in row]
        for at, cell in enumerate(row):
            found = texts[at] and cell.data_type == "n" and _CURRENCY_FORMAT.search(cell.number_format)
            if found and found[0] not in (seen := currencies.setdefault(at, [found[0]])):
                texts[at] += f" {found[0]} (not {seen[0]})"
                seen.append(found[0])
        yield texts


def _as_text(cell: Any) -> str:
    return "" if cell is None else cell if isinstance(cell, str) else str(cell).removesuffix(" 00:00:00")
