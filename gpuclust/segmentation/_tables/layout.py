"""Find the table among a file's rows: its header and its data, without titles, footnotes and totals."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, product, tee
from pathlib import Path

import numpy as np

from gpuclust.segmentation._optional import pl
from gpuclust.segmentation._tables.numbers import is_gap, is_number, parse_numbers
from gpuclust.segmentation._tables.table import Options, Table, check_size

_MAX_HEADER_ROWS, _LOOKED_AT = 4, 200  # The header is judged from this many rows and columns.
_FOOTNOTE = re.compile(r"[#*(]|[^\W\d][\w ]*:|\S+ \S+ \S")
_TOTAL = re.compile(r"(grand )?totale?s?:?|summe?:?|gesamt:?|all|average|mean", re.IGNORECASE)
Row = list[str]


def build_table(path: Path, options: Options, rows: Iterator[Row], separator: str | None, notes: list[str]) -> Table:
    """Make a table of a text file's rows, or of a sheet's if there is no `separator`."""
    rows, again = tee(rows) if options.keep_empty_rows else (rows, None)
    filled = ((line, row) for line, row in enumerate(rows) if any(map(str.strip, row)))
    top = list(islice(filled, options.skip, options.skip + _LOOKED_AT))
    first, stop = _find_header(path, top, options) if top and options.header_rows is None else (0, options.header_rows)
    header, body = [row for _, row in top[first:stop]], [row for _, row in top[stop:]]
    if not body:
        raise ValueError(f"{path} {'needs a header and at least one row below it' if top else 'is empty'}.")
    notes += [f"{first + options.skip} lines above the table left out"] * (first + options.skip > 0)
    notes += [f"{len(header)} rows read as the header"] * (len(header) > 1)
    usual = Counter(map(len, body)).most_common(1)[0][0]
    if separator == " " and header and header[0][0] == "#" and len(header[0]) > usual:
        del header[0][0]  # NumPy writes its header as a comment.
    if separator and header and len(header[0]) == usual - 1 and any("".join(row[usual - 1 :]).strip() for row in body):
        if usual < 3 or len({row[0] for row in body}) < len(body):
            raise ValueError(f"The header of {path} is one cell short. If commas are its decimal marks, pass --sep ';'")
        header[0].insert(0, "")  # R writes no heading above its row names.
    width = max(usual, *map(len, header if separator else header + body), 0)
    below: Iterator[Row] = chain(body, (row for _, row in filled))
    if again:
        start = top[first + len(header) - 1][0] + 1 if header else top[first][0] * (first + options.skip > 0)
        below = (row or [""] * width for row in islice(again, start, None))
    columns, odd = _transpose(path, below, width)
    while (n := len(columns[0])) > 2 and usual > 1 and _FOOTNOTE.match(columns[0][-1]):
        if any(column[-1].strip() for column in columns[1:]) or (usual == 2 and n - 1 not in odd):
            break
        notes.append(f"the closing line {columns[0][-1][:40]!r} left out")
        columns = [column.head(-1) for column in columns]
    header = [row + [""] * (width - len(row)) for row in header]
    n_filled = [int((column != "").sum()) for column in columns]
    names = _name_columns(header, n_filled)
    needed = max((at + 1 for at in names if 2 * n_filled[at] > n or any(row[at].strip() for row in header)), default=1)
    for at, (length, is_long) in odd.items():
        if at < n and (is_long or (separator and length < needed)):
            raise ValueError(
                f"{path} is cut short or broken: row {at + 1:,}, which starts {columns[0][at][:20]!r}, has {length} "
                f"cell(s) where the table has {needed}. If {separator!r} is not its separator, pass --sep."
            )
    columns = [columns[at] for at in names]
    multiline = (cell for column in columns for cell in column.filter(column.str.contains("\n", literal=True)))
    is_doubtful = separator and separator not in ", " and not options.separator
    if is_doubtful and any(_holds_rows(cell, str(separator), usual) for cell in multiline):
        remedy = "Pass --no-quotes if it is text, or name the separator with --sep if the quote is right."
        raise ValueError(f"A quote in {path} takes in the rows below it. {remedy}")
    if n > 3 and _ends_with_totals(columns):
        notes.append("the closing line of totals left out")
        columns = [column.head(-1) for column in columns]
    headings = [header[0][at] if len(header) == 1 else name for at, name in names.items()]
    return Table(list(names.values()), headings, columns, separator, notes, options)


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    """Tell whether a cell of several lines looks like rows of the table that a stray quote took in."""
    inner_lines = filter(str.strip, cell.split("\n")[1:-1])
    return cell.count(separator) >= max(2, width - 1) and all(separator in line for line in inner_lines)


def _transpose(path: Path, rows: Iterator[Row], width: int) -> tuple[list[pl.Series], dict[int, tuple[int, bool]]]:
    """Return `width` columns, and for each row of another length, that length and whether it has cells beyond them."""
    check_size(path, 0, 0, width)
    columns, odd, n_rows = [pl.Series(dtype=pl.String) for _ in range(width)], {}, 0
    while batch := list(islice(rows, 2000)):
        for at, row in enumerate(batch):
            if len(row) != width:
                odd[n_rows + at] = len(row), bool("".join(row[width:]).strip())
                batch[at] = row[:width] + [""] * (width - len(row))
        check_size(path, 0, n_rows := n_rows + len(batch), width)
        for column, cells in zip(columns, zip(*batch, strict=True), strict=True):
            column.append(pl.Series(cells, dtype=pl.String))
    return columns, odd


def _find_header(path: Path, top: list[tuple[int, Row]], options: Options) -> tuple[int, int]:
    """Return where the header starts and stops among `top`, the first rows that are not empty, with their lines."""
    width = min(max(len(row) for _, row in top), _LOOKED_AT)
    lines, rows = [line for line, _ in top], [[cell.strip() for cell in (row + [""] * width)[:width]] for _, row in top]
    first = next((at for at, row in enumerate(rows) if not row[0].startswith("#")), 0)
    if options.skip or any(row[0].startswith("#") for row in rows[first:-3]):
        first = 0  # Lines with "#" are not comments if rows of the table start with it too.
    if options.header is False:
        return first, first
    first += 0 if options.skip else _count_titles(rows[first:])
    below = list(zip(*rows[min(first + _MAX_HEADER_ROWS, (first + len(rows)) // 2 + 1, len(rows) - 1) :], strict=True))
    values = [[cell for cell in cells if not is_gap(cell)] for cells in below]
    if first and lines[first - 1] + 1 == lines[first] and not any(map(is_number, above := rows[first - 1])):
        # The sparse row above is a heading that spans columns if this row cannot name them alone.
        row, names = rows[first], [cell for cell, own in zip(rows[first], values, strict=True) if own]
        cannot_name = len(set(names) - {""}) < len(names) and (any(above[2:]) or all(names[:1]))
        is_needed = not (options.header or _are_years(row)) if _is_data(row, values) else cannot_name
        first -= is_needed and (any(above[1:]) or len(top[first - 1][1]) + 1 == len(top[first][1]) == 2)
    stop, named = first + 1, list(filter(None, rows[first]))
    if options.header is None and _is_data(rows[first], values) and named != [str(at) for at in range(len(named))]:
        raise ValueError(
            f"The first row of {path}, which starts {''.join(named[:1])[:20]!r}, looks like data. Pass --no-header if "
            "it is, --header if it names the columns, or --skip N if the table starts lower down."
        )
    for row in rows[stop : min(first + _MAX_HEADER_ROWS, len(rows) - 1)]:
        gaps = [[at for at, cells in enumerate(below) if all(cells) and not each[at]] for each in (rows[first], row)]
        is_index_name = stop > first + 1 and not rows[first][0] and not any(row[1:])  # pandas gives it its own row.
        is_rule = set(row) == {"", "-"} or all(re.fullmatch(r"(:?[-=]{3,}:?)?", cell) for cell in row)
        # A survey export names its tick boxes in the second row, and leaves the cells above most of them empty.
        boxes = [row[at] for at, own in enumerate(values) if at and not rows[first][at] and len(set(own)) == 1]
        names_choices = stop == first + 1 and boxes and all(boxes) and not any(is_number(c, bare=True) for c in row)
        is_heading = is_index_name or is_rule or names_choices or _is_heading(row, values, options)
        is_under_span = stop == first + 1 and any(gaps[0]) and (gaps[1] or _are_years(row))
        if is_heading is None or (is_under_span and not is_heading):
            remedy = f"Pass --header-rows {stop - first + 1} or {stop - first}{f', with --skip {first}' * (first > 0)}."
            raise ValueError(f"Line {lines[stop] + 1} of {path} may be headings or data. {remedy}")
        if not is_heading:
            break
        first, stop = stop if lines[stop] > lines[stop - 1] + 1 else first, stop + 1  # Notes end with an empty line.
    return first, stop


def _is_data(row: Row, values: list[Row]) -> bool:
    """Tell whether a row mostly repeats the `values` of its columns, or has numbers that are not years as headings."""
    numbers = [(cell, own) for cell, own in zip(row, values, strict=True) if is_number(cell, bare=True)]
    has_data = numbers and (not _are_years(row) or any(cell in own or _are_years(own) for cell, own in numbers))
    n_repeated = sum(own.count(cell) > 1 for cell, own in zip(row, values, strict=True))
    return bool(has_data) or 2 * n_repeated > sum(map(bool, row))


def _is_heading(row: Row, values: list[Row], options: Options) -> bool | None:
    """Tell whether a row has only words foreign to its columns' `values`, or return None if that is unclear."""
    cells = [(c, own) for c, own in zip(row, values, strict=True) if not (is_gap(c) or c in options.missing)]
    for cell, own in cells:
        if cell in own or is_number(cell, bare=True) or (is_number(cell) and not all(is_number(c, True) for c in own)):
            return False
    above_numbers = [cell for cell, own in cells if 2 * sum(map(is_number, own)) > len(own)]
    are_longer = [len(cell) > 8 + max(map(len, own)) for cell, own in cells if 0 < 4 * len(set(own)) <= len(own)]
    if len(set(above_numbers)) > 1 or len(above_numbers) == len(cells) or (len(are_longer) > 1 and any(are_longer)):
        return None if cells and len(set(row)) == 1 and len(row[0]) > 3 else bool(cells)  # "unknown" may be data.
    return None if max(len(above_numbers), len(are_longer)) > 1 else False


def _count_titles(rows: list[Row]) -> int:
    """Count the first rows that fill at most half of the usual cells, or that hold just a label and its value."""
    counts = [sum(map(bool, row)) for row in rows]
    usual = Counter(reversed(counts)).most_common(1)[0][0]
    for at, (row, count) in enumerate(zip(rows, counts, strict=True)):
        is_note = count < max(counts[at:]) and not any(row[2 if usual > 2 else 1 :])
        if not is_note and (2 * count > usual or (count == usual - 1 and not row[0])):
            return at
    return 0


def _are_years(row: Row) -> bool:
    numbers = set(filter(is_number, row))
    years = [int(cell) for cell in numbers if re.fullmatch(r"(19|20)\d\d", cell)]
    return len(years) == len(numbers) > 1 and max(years) - min(years) <= 10 * (len(years) - 1)


def _name_columns(header: list[Row], n_filled: list[int]) -> dict[int, str]:
    """Give a distinct name, by position, to each column that has a heading or a value.

    The first row gives the names if it can alone. Otherwise a heading also covers the empty cells to its right, and a
    name joins the headings above its column.
    """
    stacks = {at: [row[at].strip() for row in header] for at in range(len(n_filled))}
    stacks = {at: cells for at, cells in stacks.items() if n_filled[at] or any(cells)}
    tops = [cells[0] for cells in stacks.values() if cells]
    n_rows = 1 if all(tops) and len(set(tops)) == len(tops) else len(header)
    has_spans = n_rows > 1 or tops[1:].count("") > 1
    names, spans, seen = {}, list[str](), Counter[str]()
    for at, cells in stacks.items():
        level = next((level for level, cell in enumerate(cells[:n_rows]) if cell), n_rows)
        spans = (spans[:level] if has_spans and at - 1 in stacks else []) + cells[level:n_rows]
        names[at] = name = " ".join(" ".join(spans).split()) or f"{'column ' if header else ''}{at + 1}"
        while seen[names[at]]:
            seen[name] += 1
            names[at] = f"{name} ({seen[name]})"
        seen[names[at]] += 1
    return names


def _ends_with_totals(columns: list[pl.Series]) -> bool:
    """Tell whether the last row holds the sums above it in two columns, or a sum or mean beside a word for one."""
    is_labelled, sums = any(_TOTAL.fullmatch(column[-1].strip()) for column in columns), set()
    for at, mark in product(range(min(len(columns), 30)), ".,"):
        *above, last = np.nan_to_num(parse_numbers(columns[at].tail(100), mark)[0])
        if last and (is_labelled or (last > max(above) and np.count_nonzero(above) > 3)):
            ratios = parse_numbers(columns[at], mark)[0][:-1] / last
            is_mean = is_labelled and abs(np.nansum(ratios - 1)) < 1e-3 * np.count_nonzero(ratios > 0)
            sums |= {at} if is_mean or abs(np.nansum(ratios) - 1) < 1e-3 else set()
    return len(sums) + is_labelled > 1
