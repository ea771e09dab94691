"""Decide which of a file's first rows are its header, and name the columns from them."""

from collections import Counter
from pathlib import Path

from gpuclust._tables.numbers import MISSING, is_number
from gpuclust._tables.table import FileOptions

_MAX_HEADER_ROWS, _COLUMNS_LOOKED_AT = 4, 200


def find_header(path: Path, top: list[tuple[int, list[str]]], options: FileOptions) -> tuple[int, int]:
    """Return where the header starts and stops among `top`, the first rows that are not empty, with their lines."""
    if options.header_rows is not None:
        return 0, options.header_rows
    width = min(max(len(row) for _, row in top), _COLUMNS_LOOKED_AT)
    lines, rows = [line for line, _ in top], [[cell.strip() for cell in (row + [""] * width)[:width]] for _, row in top]
    first = next((at for at, row in enumerate(rows) if not row[0].startswith("#")), 0)
    if options.skip or any(row[0].startswith("#") for row in rows[first:-3]):
        first = 0  # These lines are no comments if rows of the table start with "#" too.
    if options.header is False:
        return first, first
    first += 0 if options.skip else _count_titles(rows[first:])
    columns = _Columns(rows[first:])
    if first and lines[first - 1] + 1 == lines[first] and _heads(rows[first - 1], rows[first], columns, options):
        first -= 1
    elif first == 1 and len(top[0][1]) == 1 and len(top[1][1]) == 2 and all(map(str.isdigit, rows[1][1:2])):
        first = 0  # This may be one column with decimal commas, which the caller asks about.
    stop = first + 1
    while stop < min(first + _MAX_HEADER_ROWS, len(rows) - 1) and columns.is_header(rows[stop]):
        if lines[stop] > lines[stop - 1] + 1 and all(rows[stop][: columns.width]):
            first = stop  # An empty line parts the header from notes above it.
        stop += 1
    if options.header is None and stop < len(rows):
        _check_header(path, rows[first], rows[stop], stop - first, columns)
    return first, stop


class _Columns:
    """This summary of what each column holds tells rows of data from rows of headings."""

    def __init__(self, rows: list[list[str]]) -> None:
        self.counts = [Counter(filter(None, cells)) for cells in zip(*rows, strict=True)]
        self.width = max(at + 1 for at, counts in enumerate(self.counts) if counts)
        below = list(zip(*rows[min(_MAX_HEADER_ROWS, len(rows) // 2) :], strict=True))
        present = [[cell for cell in cells if cell.lower() not in MISSING] for cells in below]
        self.are_full = list(map(all, below))
        self.are_numbers = [2 * sum(map(is_number, cells)) > len(cells) for cells in present]
        self.are_categories = [0 < 4 * len(set(cells)) <= len(cells) for cells in present]

    def count_values(self, row: list[str]) -> int:
        """Count the cells that are numbers, or that come again further down their columns."""
        return sum(is_number(cell) or counts[cell] > 1 for cell, counts in zip(row, self.counts, strict=True))

    def is_header(self, row: list[str]) -> bool:
        """Tell whether a row has no values, but has words where its columns hold numbers or other categories."""
        filled = [at for at, cell in enumerate(row) if cell.lower() not in MISSING]
        n_strange = sum(self.are_numbers[at] or self.are_categories[at] for at in filled)
        return not any(is_number(row[at]) or self.counts[at][row[at]] > 2 for at in filled) and (
            n_strange > 1 or n_strange == len(filled) > 0
        )


def _count_titles(rows: list[list[str]]) -> int:
    """Count the first rows that fill at most half of the usual cells, or that hold just a label and its value."""
    counts = [sum(map(bool, row)) for row in rows]
    usual = Counter(reversed(counts)).most_common(1)[0][0]
    for at, (row, count) in enumerate(zip(rows, counts, strict=True)):
        is_note = count < max(counts[at:]) and not any(row[2 if usual > 2 else 1 :])
        if not is_note and (2 * count > usual or (count == usual - 1 and not row[0])):
            return at
    return 0


def _heads(above: list[str], row: list[str], columns: _Columns, options: FileOptions) -> bool:
    """Tell whether a sparse row is a heading that spans columns, because the `row` below cannot name them alone."""
    if not any(above[1:]) or any(map(is_number, above)):
        return False
    if any(map(is_number, row)) or 2 * columns.count_values(row) > columns.width:
        return not (options.header or _are_years(row))
    names = [cell for cell, counts in zip(row, columns.counts, strict=True) if counts]
    return len(set(names)) < len(names) or any(high and not low for high, low in zip(above, row, strict=True))


def _are_years(row: list[str]) -> bool:
    numbers = list(filter(is_number, row))
    return len(set(numbers)) > 1 and all(len(cell) == 4 and cell[:2] in ("19", "20") for cell in numbers)


def _check_header(path: Path, first: list[str], below: list[str], n_rows: int, columns: _Columns) -> None:
    named = list(filter(None, first))
    numbers = [cell for cell in named if is_number(cell, bare=True)]
    is_numbered = named == [str(at) for at in range(len(named))]  # pandas writes this for unnamed columns.
    n_repeated = sum(counts[cell] > 2 for cell, counts in zip(first, columns.counts, strict=True))
    if not is_numbered and (numbers or 2 * n_repeated > len(named)):
        doubt = f"the number {numbers[0]}" if numbers else "the same values as the rows below it"
        raise ValueError(
            f"The first row of {path} holds {doubt}. Pass --no-header if it is data, --header if it names the "
            "columns, or --skip N if the table starts lower down."
        )
    spans = any(not cell and full for cell, full in zip(first[1:], columns.are_full[1:], strict=True))
    has_gap = any(not cell and full for cell, full in zip(below, columns.are_full, strict=True))
    if n_rows == 1 and spans and (has_gap or _are_years(below)):
        raise ValueError(f"The second row of {path} may be headings or data. Pass --header-rows 2 or --header-rows 1.")


def name_columns(header: list[list[str]], are_filled: list[bool]) -> tuple[dict[int, str], list[str], list[str]]:
    """Return the names by position, the headings and the short names of the columns that have a heading or a value.

    The first row gives the names if it can alone. Otherwise a heading also covers the empty cells to its right, and a
    name joins the headings above its column.
    """
    stacks = {at: [row[at] if at < len(row) else "" for row in header] for at in range(len(are_filled))}
    stacks = {at: cells for at, cells in stacks.items() if are_filled[at] or "".join(cells).strip()}
    tops = [cells[0].strip() for cells in stacks.values() if cells]
    n_rows = 1 if all(tops[1:]) and len(set(tops)) == len(tops) and any(tops[:1]) else len(header)
    names: dict[int, str] = {}
    spans: list[str] = []
    for at, cells in stacks.items():
        level = next((level for level, cell in enumerate(cells[:n_rows]) if cell.strip()), n_rows)
        spans = (spans[:level] if at - 1 in stacks else []) + cells[level:n_rows]
        names[at] = " ".join(" ".join(spans).split()) or f"column {at + 1}"
    headings = [cells[0] if len(header) == 1 else names[at] if header else str(at + 1) for at, cells in stacks.items()]
    short_names = ["".join(cells[-1:]).strip() or f"column {at + 1}" for at, cells in stacks.items()]
    return names if header else {at: str(at + 1) for at in names}, headings, short_names
