"""Find the table among a file's rows, leaving out titles, footnotes, totals, and empty rows and columns."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, product
from pathlib import Path

import numpy as np
import polars as pl

from gpuclust._backend.arrays import Array
from gpuclust._tables.headers import find_header, name_columns
from gpuclust._tables.numbers import parse_numbers
from gpuclust._tables.table import FileOptions, Table, check_size

_FOOTNOTE = re.compile(r"[#*(]|[^\W\d][\w ]*:|\S+ \S+ \S")
_TOTAL = re.compile(r"(grand )?totale?s?:?|summe?:?|gesamt:?|all", re.IGNORECASE)


def build_table(
    path: Path, options: FileOptions, rows: Iterator[list[str]], separator: str | None, notes: list[str]
) -> Table:
    """Make a table of a text file's rows, or of a sheet's if there is no `separator`."""
    filled = ((line, row) for line, row in enumerate(rows) if "".join(row).strip())
    top = list(islice(filled, options.skip, options.skip + 200))
    first, stop = find_header(path, top, options) if top else (0, 0)
    if stop >= len(top):
        raise ValueError(f"{path} needs a header and at least one row below it.")
    notes += [f"{first + options.skip} lines above the table left out"] * (first + options.skip > 0)
    header, body = [row for _, row in top[first:stop]], [row for _, row in top[stop:]]
    cells, lengths = _flatten(path, chain(body, (row for _, row in filled)))
    starts, width = np.cumsum(lengths) - lengths, int(np.bincount(lengths[:1000]).argmax())
    if separator == " " and header and header[0][0] == "#" and len(header[0]) > width:
        del header[0][0]  # NumPy writes its header as a comment.
    if separator and header and len(header[0]) == width - 1 and any(row[width - 1 :] > [""] for row in body):
        if width < 3 or len({row[0] for row in body}) < len(body):
            raise ValueError(f"The header of {path} is one cell short. If commas are its decimal marks, pass --sep ';'")
        header[0].insert(0, "")  # R writes no heading above its row names.
    n_rows = len(lengths)
    while n_rows > 2 and _is_footnote(row := cells.slice(starts[n_rows - 1], lengths[n_rows - 1]).to_list(), width):
        notes.append(f"the closing line {row[0][:40]!r} left out")
        n_rows -= 1
    width = max(width, *map(len, header), 0) if separator else max(int(lengths.max()), *map(len, header), 0)
    check_size(path, 0, n_rows, width)
    starts, lengths = starts[:n_rows], lengths[:n_rows]
    columns = [cells.gather(np.where(at < lengths, starts + at, len(cells) - 1)) for at in range(width)]
    names, headings, short_names = name_columns(header, [(column != "").any() for column in columns])
    if separator:
        _check_rows(path, cells, starts, lengths, max(names) + 1, width, separator)
    columns = [columns[at] for at in names]
    if n_rows > 3 and _ends_with_totals(columns):
        notes.append("the closing line of totals left out")
        columns = [column.head(-1) for column in columns]
    return Table(_make_distinct(list(names.values())), headings, columns, separator, notes, short_names)


def _flatten(path: Path, rows: Iterator[list[str]]) -> tuple[pl.Series, Array]:
    """Return all the cells in one series, which ends with an extra empty cell, and the length of each row."""
    batches, lengths, n_cells = [], [], 0
    while batch := list(islice(rows, 500)):
        lengths.append(np.fromiter(map(len, batch), np.int32))
        check_size(path, 0, n_cells := n_cells + int(lengths[-1].sum()), 1)
        batches.append(pl.Series(list(chain.from_iterable(batch)), dtype=pl.String))
    return pl.concat([*batches, pl.Series([""])], rechunk=True), np.concatenate(lengths)


def _check_rows(path: Path, cells: pl.Series, starts: Array, lengths: Array, least: int, most: int, mark: str) -> None:
    """Check that rows have `least` to `most` cells, empty ones at the end aside, and that none swallows others."""
    for at in np.flatnonzero((lengths < least) | (lengths > most)):
        row = cells.slice(starts[at], lengths[at]).to_list()
        if len(row) < least or "".join(row[most:]).strip():
            raise ValueError(
                f"{path} is cut short or broken: row {at + 1:,}, which starts {row[0][:20]!r}, has {len(row)} cell(s) "
                f"where the table has {least}. If {mark!r} is not its separator, pass --sep."
            )
    if most > 2 and mark not in ", ":
        for cell in cells.filter(cells.str.contains("\n", literal=True)):
            if cell.count(mark) >= least - 1:
                raise ValueError(f"A quote before {cell[:20]!r} in {path} takes in the rows below. Pass --no-quotes.")


def _is_footnote(row: list[str], width: int) -> bool:
    is_alone = not "".join(row[1:]).strip() and (width > 2 or len(row) < width)
    return is_alone and bool(_FOOTNOTE.match(row[0]))


def _ends_with_totals(columns: list[pl.Series]) -> bool:
    """Tell whether the last row holds the sums of the rows above: in two columns, or in one beside a word for total."""
    is_labelled, sums = any(_TOTAL.fullmatch(column[-1].strip()) for column in columns), set()
    for at, mark in product(range(min(len(columns), 30)), ".,"):
        *above, last = np.nan_to_num(parse_numbers(columns[at].tail(100), mark)[0])
        if last and (is_labelled or last > max(above)):
            values = parse_numbers(columns[at], mark)[0][:-1] / last
            sums |= {at} if abs(np.nansum(values) - 1) < 1e-3 else set()
    return len(sums) + is_labelled > 1


def _make_distinct(names: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    taken, distinct = set(names), []
    for name in names:
        seen[name] += 1
        while seen[name] > 1 and f"{name} ({seen[name]})" in taken:
            seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return distinct
