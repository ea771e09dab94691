"""Decide whether each column holds measurements, categories, or something to leave out such as IDs and dates."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._optional import pl
from gpuclust.segmentation._tables.amounts import NumberReader, check_blanks, without_codes
from gpuclust.segmentation._tables.columns import Column, as_categories, read_categories
from gpuclust.segmentation._tables.dates import read_dates
from gpuclust.segmentation._tables.numbers import is_number
from gpuclust.segmentation._tables.table import Table

FREE_TEXT = "free text or names"
_MAX_LEVELS, _MAX_LEVELS_IF_ASKED = 50, 1000
_ROWS_PER_LEVEL = 5  # Text with more levels than _MAX_LEVELS is a category only if its values recur this often.
_CLOCK = re.compile(r"\d\d?:")
_MONTH = r"(jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])(r?uary?|ch|il|[eyit]|ust|t?ember|ober)?\.?"
_DATE = re.compile(
    rf"(?!\d{{1,3}}(\.\d{{3}})+(,\d+)?$)(\w+,? )?(\d{{1,4}}([-/.])\d{{1,2}}\5\d{{1,4}}|\d{{4}}[-/]\d\d|"
    rf"\d\d?:[\d:]+ ?[ap]m|(\d\d?\w*[-. ]+)?{_MONTH}[-, ]+\d+)([T :,-].*)?",
    re.IGNORECASE,
)
# A name only supports what the values already suggest.
_ID_NAME = re.compile(r"(.* )?(id|uuid|guid|rownames|index level|zip|zipcode|postcode|plz|(zip|postal|post) code)")
_COUNTER_WORD = r"key|code|row|ref|sku|number|num[eé]ro|\w*(nr|nbr|(?<!an)num|nummer|(?<![aeiou])no)|\w{3,}[^aulc]id"
_HOLDERS = "account|client|customer|member|patient|user"
_AMOUNT_NAME = re.compile(r"\b(amount|balance|budget|cost|income|population|price|revenue|salary|sales|total|value)")
_COUNTER_NAME = re.compile(rf"(.* )?({_COUNTER_WORD})|(id|no|nr|num[eé]ro) (?!of |de ).*|index|unnamed||{_HOLDERS}")
_DATE_NAME = re.compile(r"\b(date|dt|datum|fecha|dob)\b|\b(joined|created|updated|since|at|on)$")
_KINDS = "category|channel|class|cluster|code|country|gender|group|label|region|segment|state|status|store|type"
_CATEGORY_NAME = re.compile(rf"(?!per |by |in )(\w+ )?({_KINDS})")
_SEVERAL_NUMBERS = re.compile(r"\d{1,3}(\s?['\u2019\u2032,]\s?| )\d\d?(,\d\d?)*\W*")
_PHONE = re.compile(r"0[\d /-]{7,}|\+[\d -]{9,}")
_OTHER_ROLES = " Or pass --ignore or --categorical for the column."
_OWN_COLUMNS = {"cluster", "distance", "unusual"}


@dataclass(frozen=True)
class Roles:
    """These are the columns whose roles the user has given, and the user's answers about codes and distances."""

    chosen: Collection[str]
    ignored: Collection[str]
    categorical: Collection[str]
    numeric: Collection[str]
    codes: bool | None
    coordinates: bool
    outcomes: Collection[str] = ()
    only_describe: bool = False
    """No column is clustered on, because the rows have vectors or text for that."""


def read_columns(reader: NumberReader, roles: Roles) -> list[Column]:
    """Read every column. A fault in one that could only describe the segments just leaves it out."""
    columns = {}
    if not roles.coordinates:
        _check_is_not_distances(reader.table)
    for at, name in enumerate(reader.table.names):
        try:
            columns[name] = Column(name, left_out="ignored") if name in roles.ignored else _read(reader, at, roles)
        except ValueError as error:
            if name in roles.chosen or name in roles.outcomes or not (roles.chosen or roles.only_describe):
                raise ValueError(f"{error}{_OTHER_ROLES * (name not in roles.categorical)}") from None
            columns[name] = Column(name, left_out=str(error).removesuffix(".") if roles.only_describe else "not chosen")
    numbers = [each for each in columns.values() if each.values is not None and each.levels is None]
    wanted = {*(() if roles.only_describe else roles.chosen or columns), *roles.outcomes}
    numbers = [each for each in numbers if each.is_present().any() and each.name in wanted]
    if not reader.table.options.blank:
        check_blanks(numbers)
    if roles.codes is not False:
        columns |= {column.name: column for column in without_codes(numbers, bool(roles.codes), reader.table)}
    return [column if name in roles.outcomes else _simplify(column, roles) for name, column in columns.items()]


def _check_is_not_distances(table: Table) -> None:
    """Refuse a square table whose diagonal is 0 or empty, and whose other cells are mostly numbers above 0."""
    n = len(table.cells[0])
    if not 3 < n <= len(table.cells) <= n + 2 or any(column.dtype.is_nested() for column in table.cells):
        return
    cells = [table.text(at) for at in range(len(table.cells))]
    for square in (cells[-n:], cells[:n]):
        has_zero_diagonal = not any(re.search(r"[^\W0]", column[at]) for at, column in enumerate(square))
        if has_zero_diagonal and sum(each.str.contains("^[^a-zA-Z-]*[2-9]").sum() for each in square) > n * n / 3:
            return table.doubt(
                "This square table has a zero diagonal, so it seems to hold distances between its rows. Cluster "
                'those in Python, with KMedoids(metric="precomputed"), or pass --coordinates to use it as it is.'
            )


def _read(reader: NumberReader, at: int, roles: Roles) -> Column:
    table, sample, name, cells = reader.table, reader.samples[at], reader.table.names[at], reader.table.cells[at]
    is_asked = any(name in names for names in (roles.chosen, roles.categorical, roles.numeric, roles.outcomes))
    is_declared = cells.dtype in (pl.Categorical, pl.Enum, pl.Boolean)
    words = " ".join(re.findall(r"[^\W\d_]+|^\d+$", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", table.headings[at]).lower()))
    if not is_asked and name in _OWN_COLUMNS and set(table.names) >= _OWN_COLUMNS:
        return Column(name, left_out="from an earlier run")
    if cells.dtype.is_nested() and not (table.typed or is_asked):
        return Column(name, left_out="lists of numbers")
    if cells.dtype.is_nested():
        table.text(at)  # This refuses a frame's column.
    if is_asked and name not in roles.categorical and not is_declared and _are_dates(sample):
        return read_dates(table, at)
    if not is_asked and not is_declared and sample and (reason := _text_role(sample, words)):
        return Column(name, left_out=reason)
    is_tick_box = len(set(sample)) == 1 and not table.options.blank and (table.text(at) == "").sum() > 1
    is_category = name in roles.categorical or is_tick_box or not reader.holds_numbers(at)
    column = None if is_category and name not in roles.numeric else reader.read(at)
    if column and (is_asked or not column.is_present().any()):
        return column
    if column and not _are_codes(present := column.values[column.is_present()], words):
        reason = "" if column.unit else _number_role(present, name, words, table)  # IDs have no currency or unit.
        return Column(name, left_out=reason) if reason else column
    limit = _MAX_LEVELS_IF_ASKED if is_asked else min(_MAX_LEVELS, max(len(cells) // 2, 2))
    described = min(_MAX_LEVELS_IF_ASKED, len(cells) if is_declared else len(cells) // _ROWS_PER_LEVEL)
    column = read_categories(table, at) if cells.n_unique() <= 4 * max(limit, described) + 20 else None
    if column and len(column.levels or ()) <= limit:
        return column
    if is_asked:
        raise ValueError(f"Column {name!r} has over {limit:,} different values, too many to be categories.")
    if 2 * sum(bool(_SEVERAL_NUMBERS.fullmatch(cell)) for cell in sample) > len(sample):
        raise ValueError(f"Column {name!r} has several numbers in a cell, as in {sample[0]!r}. Write each as one.")
    if table.typed and not is_declared and 2 * sum(map(is_number, sample)) > len(sample):
        return Column(name, left_out="numbers stored as text")
    if column and len(column.levels or ()) <= described:
        return replace(column, describes_only=True)
    return Column(name, left_out=FREE_TEXT)


def _are_dates(sample: list[str]) -> bool:
    dates = [cell for cell in sample if len(cell) < 80 and _DATE.fullmatch(cell) and not _CLOCK.match(cell)]
    return len(dates) > 0.8 * len(sample)


def _text_role(sample: list[str], words: str) -> str:
    """Name the reason to leave a column out that shows in how its cells are written, if there is one."""
    hours = sorted(int(cell[:2]) for cell in sample if re.fullmatch(r"[0-9]{2}:\d\d(:[\d.]+)?", cell))
    is_clock = len(hours) == len(sample) and hours[len(hours) // 2] >= 6 and 12 <= hours[-1] < 24
    if is_clock or sum(len(cell) < 80 and bool(_DATE.fullmatch(cell)) for cell in sample) > 0.8 * len(sample):
        return "dates or times"
    is_padded = all(cell.isdigit() and len(cell) == len(sample[0]) > 2 for cell in sample) and min(sample)[0] == "0"
    is_named = _ID_NAME.fullmatch(words) and not any(re.fullmatch(r"-?\d+[.,]\d*[1-9]\d*", cell) for cell in sample)
    return "an ID" if is_padded or is_named or all(map(_PHONE.fullmatch, sample)) else ""


def _are_codes(values: Array, words: str) -> bool:
    """Tell whether the values count a few categories from 0 or 1 without a gap, under a name such as Region."""
    if not _CATEGORY_NAME.fullmatch(words) or 2 * len(distinct := np.unique(values)) > len(values):
        return False
    return distinct[0] in (0, 1) and len(distinct) <= _MAX_LEVELS and bool((np.diff(distinct) == 1).all())


def _number_role(values: Array, name: str, words: str, table: Table) -> str:
    """Name the reason why whole numbers are no measurement, if there is one."""
    n, low, high = len(values), values.min(), values.max()
    if n < 3 or low < 0 or low == high or high > 1e20 or (values != np.floor(values)).any():
        return ""
    is_compact = 19000101 <= low <= high <= 21001231 and (values % 10_000 <= 1231).all()
    is_day = _DATE_NAME.search(words) and 18_264 < low <= high < 51_136  # Excel counts 1950 to 2039 so.
    if is_compact or is_day or (words in ("year", "yr") and 1800 < low <= high < 2200):
        return "dates or times"
    n_distinct = len(np.unique(values))
    if n < 20:
        return "row numbers or an ID" if low in (0, 1) and (np.diff(values) == 1).all() else ""
    # Serial numbers are not rounded and spread evenly. The bound is that of the Kolmogorov-Smirnov test at 1%.
    is_even = np.abs((np.sort(values) - low) / (high - low) - np.linspace(0, 1, n)).max() < 0.02 + 1.63 / n**0.5
    is_long = len(f"{low:.0f}") == len(f"{high:.0f}") > 5 and np.mean(values % 10 == 0) < 0.5 and n_distinct >= 20
    is_dense = high - low < (2 if is_long else 1.1) * n_distinct and (n_distinct > 0.98 * n or (is_long and is_even))
    is_distinct, is_narrow = n_distinct > 0.9 * n, high < 1.5 * low and low >= (1e8 if is_even else 1e9)
    is_serial = (is_even and (is_distinct or low >= 1000)) or (is_distinct and low > 1e4)
    is_long, steps = is_long and not _AMOUNT_NAME.search(words), np.diff(values)
    is_counter = is_dense or (is_long and (is_narrow or low >= 1e13 or (steps == steps[0]).all()))
    if is_counter or (is_serial and _COUNTER_NAME.fullmatch(words)):
        return "row numbers or an ID"
    # Random IDs cover nearly all the numbers of their length, and issued ones are in order. Few amounts do either.
    if is_long and is_even and n >= 100 and (high > 8 * low or low >= 1e7 or (steps > 0).all()):
        table.doubt(f"Column {name!r} may hold IDs or amounts. Pass --numeric for it if they are amounts.")
    return ""


def _simplify(column: Column, roles: Roles) -> Column:
    """Leave out a column that is mostly empty or constant, and make one of just two numbers a category."""
    if column.values is None:
        return column
    present, is_numeric = column.values[column.is_present()], column.name in roles.numeric
    if not len(present) or (2 * len(present) < len(column.values) and not (column.name in roles.chosen or is_numeric)):
        return Column(column.name, left_out=f"{1 - len(present) / len(column.values):.0%} empty")
    if (low := present.min()) == (high := present.max()):
        return Column(column.name, left_out="constant")
    is_two_valued = column.levels is None and len(present) > 4 and ((present == low) | (present == high)).all()
    return as_categories(column) if is_two_valued and not is_numeric else column
