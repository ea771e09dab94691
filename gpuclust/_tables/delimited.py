"""Split a text file into rows of cells. Python's `csv` module is the only parser."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import charset_normalizer

from gpuclust._tables.numbers import is_number
from gpuclust._tables.table import MAX_BYTES, FileOptions, check_size

# Tables hold too little prose to tell code pages apart (a pound sign passes for Polish or Japanese), so only the
# commonest one is a candidate.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_WIDE_GAP = "  "  # This separator stands for two or more spaces, so that a cell may hold single ones.


def read_rows(path: Path, options: FileOptions) -> tuple[Iterator[list[str]], str, list[str]]:
    """Return the rows of a text file, its separator, and notes for the user."""
    encodings, threshold = ([options.encoding], math.inf) if options.encoding else (_ENCODINGS, 0.5)
    match = charset_normalizer.from_path(path, cp_isolation=encodings, threshold=threshold).best()
    if match is None or "\0" in (text := str(match)):
        raise ValueError(f"{path} is not a text file in Unicode or cp1252. If it is text, name its --encoding.")
    if not text.strip():
        raise ValueError(f"{path} is empty.")
    csv.field_size_limit(MAX_BYTES - 1)
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8-sig")
    top = lines.readlines(2**18) + list(islice(lines, 3))
    declared = top.pop(0)[4] if re.fullmatch("sep=.\n", top[0]) else None
    sample = [line for line in top if line.strip() and line[0] != "#"][:200]
    separator = options.separator or declared or _find_separator([line[: 2**18] for line in sample], options.quoted)
    check_size(path, n_columns=max(map(len, _parse(sample, separator, options.quoted)), default=0))
    check_size(path, n_rows=text.count(separator) * (separator[0] != " ") + text.count("\n"), n_columns=1)
    notes = ["read as cp1252; pass --encoding if that is wrong"] * (match.encoding == "cp1252" and not options.encoding)
    padded = any(f'{separator} "' in line for line in sample)
    rows = _parse(chain(top, lines, ["\0"]), separator, options.quoted, padded)
    return _until_end(path, rows), separator, notes


def _parse(lines: Iterable[str], separator: str, quoted: bool, padded: bool = False) -> Iterator[list[str]]:
    if separator[0] == " ":
        lines = (re.sub("  +", " " if separator == " " else "\t", line.strip(" \n")) + "\n" for line in lines)
    delimiter = "\t" if separator == _WIDE_GAP else separator
    return csv.reader(lines, delimiter=delimiter, quotechar='"' if quoted else None, skipinitialspace=padded)


def _until_end(path: Path, rows: Iterator[list[str]]) -> Iterator[list[str]]:
    """Yield rows up to the NUL line that was put after the text. It never comes if an open quote has taken it in."""
    for row in rows:
        if row == ["\0"]:
            return
        yield row
    raise ValueError(f"{path} is cut short or broken: a quote is not closed (--no-quotes reads it as text).")


def _find_separator(lines: list[str], quoted: bool) -> str:
    """Choose the separator that gives the most rows of one length. Text is full of spaces, so they must do better."""
    n_alike, are_numbers = {}, {}
    for separator in (*"\t;|,", " ", _WIDE_GAP):
        rows = list(_parse(lines, separator, quoted, padded=True))
        width, count = (Counter(len(row) for row in rows if len(row) > 1).most_common(1) or [(0, 0)])[0]
        is_one_column = separator[0] == " " and width == 2 and len(rows[0]) == 1
        n_alike[separator] = 0 if is_one_column else count
        are_numbers[separator] = all(is_number(cell.strip()) for row in rows[-3:] for cell in row[:50])
    mark, gap = max("\t;|,", key=n_alike.__getitem__), max(" ", _WIDE_GAP, key=n_alike.__getitem__)
    if n_alike[gap] > max(len(lines) / 2, 0 if mark == "," and are_numbers[gap] > are_numbers[mark] else 2 * n_alike[mark]):
        return gap
    return mark if n_alike[mark] else ","
