"""Read text as numbers, however its writer marks decimals, thousands, signs and units."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._optional import pl

DASHES = {dash * count for dash in "-\u2010\u2011\u2012\u2013\u2014\u2015\u2212\uff0d" for count in (1, 2, 3)}
_EXCEL_ERRORS = {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
MISSING = {"", "na", "n/a", "n.a.", "nan", "null", "<na>", "?", ".", "..", "\\n", *DASHES, *_EXCEL_ERRORS}
_TO_ASCII = {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)} | {"\u2019": "'"}
_TO_ASCII |= {dash[0]: "-" for dash in DASHES} | dict.fromkeys("\xa0\u2009\u202f", " ")
_TRANSLATION = str.maketrans(_TO_ASCII)
_WHOLE = r"(?:[1-9]\d{0,2}(?:(G|[ '])\d{3}(?:\1\d{3})*|(?:G\d\d)+G\d{3})|\d+)"  # G stands for the mark of thousands.
_DIGITS = {mark: re.compile(rf"{_WHOLE.replace('G', f'[{g}]')}([{mark}]\d*)?|[{mark}]\d+") for mark, g in (".,", ",.")}
_PARTS = re.compile(r"(\D*?(?:[^\W\d]{2}\.)?)([.,]?\d(?:[\d.,' ]*\d)?\.?)([eE][+-]?\d+)?(.*)", re.ASCII)
_CURRENCY_CODE = re.compile(
    r"EUR|USD|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|RON|RUB|TRY|BRL|MXN|ZAR|KRW|HKD|SGD|AED|"
    r"IDR|THB|NGN|KES|RM|(Rs|Rp|kr|Fr|zł|Kč|Ft|S/)\.?"
)
_UNIT = re.compile(r"[%‰]|(?:[^\W\d_]|[°/]){1,9}[.²³]?")
_LABEL = re.compile(r"\s*[-=:(](?![A-Z]{3}\)|\w\w?\))\s*[^\W\d][^\d]*|\s+[^\W\d]+ [^\W\d][^\d]*")
LABEL_THEN_NUMBER = re.compile(r"[^\W\d][a-z]{2}\D* \([0-9]{1,2}\)")
_NO_CENTS = re.compile(r"(?<=\d[.,])-+(?![\d-])")  # The dash in "CHF 12.-" or "12,-" is no minus sign.
_DASH = f"(?:{'|'.join(sorted(DASHES))})"
DASH_CELL = re.compile(rf"\s*(?:\w{{0,3}}[^\w\s<>]|\w{{2,3}} )?\s*{_DASH}\s*(?:[^\w\s]| \w{{2,3}})?\s*$")
_DURATION = r"^(?:(\d+) days?,? )?(?:(\d+):)??(\d+):([0-5]\d(?:\.\d+)?)$"


class NumberParts(NamedTuple):
    """A cell has its digits at `start`, and can be read with any of the decimal `marks`."""

    start: int
    length: int
    sign: int
    unit: str
    marks: str


def is_currency(text: str) -> bool:
    """Tell whether text is a currency's symbol or code."""
    return (len(text) < 5 and "Sc" in map(unicodedata.category, text)) or bool(_CURRENCY_CODE.fullmatch(text))


def is_gap(cell: str) -> bool:
    """Tell whether a cell stands for no number, as "NA" and "$ -" do."""
    return cell.lower() in MISSING or cell.lower() == "none" or bool(DASH_CELL.match(cell))


def is_number(cell: str, bare: bool = False) -> bool:
    """Tell whether a cell is a number or a duration. A `bare` number has no letters but a currency's."""
    if number := describe(cell):
        return not bare or is_currency(number.unit) or not re.search(r"[^\W\deE]", cell)
    return bool(re.match(_DURATION, cell))


@lru_cache(2**16)
def describe(cell: str) -> NumberParts | None:
    """Split a cell such as "(US$1,200.50)" or "7 - Very much" into its parts, or return None if it is no number."""
    cell = _NO_CENTS.sub(lambda dashes: "0" * len(dashes[0]), cell.translate(_TRANSLATION))
    if len(cell) > 80 or not (parts := _PARTS.fullmatch(cell)):
        return None
    before, digits, exponent, after = parts.groups("")
    if LABEL_THEN_NUMBER.fullmatch(cell):
        return NumberParts(len(before), len(digits), 1, "", ".,")
    after = "" if len(digits) < 4 and _LABEL.fullmatch(after) else after
    signs = re.sub(r"[^-+()]", "", before) + "0" + re.sub(r"[^-+()]", "", after)
    prefix, suffix = before.strip("-+() "), after.strip("-+() ")
    is_money = is_currency(prefix) or (re.fullmatch(r"[A-Z]{3}|R", prefix) and before[-1] == " ")
    marks = "".join(mark for mark, pattern in _DIGITS.items() if pattern.fullmatch(digits))
    if not marks or signs not in ("0", "+0", "-0", "(0)", "0-") or (prefix and not is_money):
        return None
    if (suffix and not (is_currency(suffix) or _UNIT.fullmatch(suffix))) or (after[:1] == "-" and suffix.isalpha()):
        return None
    sign = 1 if signs in ("0", "+0") else -1
    return NumberParts(len(before), len(digits + exponent), sign, f"{prefix} {suffix}".strip(), marks)


def parse_numbers(text: pl.Series, mark: str) -> tuple[Array, set[str]]:
    """Return the cells as numbers with this decimal mark, with NaN where they are not, and the units that they have."""
    if mark == "." and not (plain := text.cast(pl.Float64, strict=False)).null_count():
        return np.where(plain.is_finite().to_numpy(), plain.to_numpy(), np.nan), {""}
    # Cells that differ only in their digits have the same parts, so each such pattern is described once.
    text = text.str.replace_many(_TO_ASCII).str.strip_chars() if text.str.contains(r"[^!-~]").any() else text
    patterns = text.str.replace_many(list("23456789"), ["1"] * 8)
    distinct = patterns.unique()
    found = [number if number and mark in number.marks else None for number in map(describe, distinct)]
    places = patterns.cast(pl.Enum(distinct)).to_physical().to_numpy()
    start, length, sign = np.array([number[:3] if number else (0, 0, 0) for number in found])[places].T
    digits = text.to_frame("x").select(pl.col("x").str.slice(pl.Series(start), pl.Series(length))).to_series()
    digits = digits.str.replace_many([" ", "'", ".,".replace(mark, ""), mark], ["", "", "", "."]).str.strip_chars_end(
        "-"
    )
    values = sign * digits.cast(pl.Float64, strict=False).to_numpy()
    values[np.isinf(values)] = np.nan
    return values, {number.unit for place in np.unique(places[np.abs(values) > 0]) if (number := found[place])}


def parse_durations(text: pl.Series) -> Array:
    """Return cells such as "1:05:30" or "5:30" as seconds, with NaN where they are not durations."""
    parts = text.str.extract_groups(_DURATION).struct.unnest().cast(pl.Float64, strict=False).to_numpy()
    return np.nan_to_num(parts[:, :3]) @ [86400, 3600, 60] + parts[:, 3]
