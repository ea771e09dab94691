"""This module formats text and numbers for people to read."""

import math
from collections.abc import Sequence

_JOINERS = "\u200c\u200d"  # Persian, Indic scripts and emoji are spelt with these.


def printable(text: object, longest: int = 60) -> str:
    """Replace control characters, and shorten the text to `longest` characters."""
    letters = str(text)[: longest + 1]
    shown = "".join(c if c.isprintable() or c in _JOINERS else " " if c.isspace() else "?" for c in letters)
    return shown if len(shown) <= longest else shown[: longest - 3] + "..."


def format_alike(values: Sequence[float], more: Sequence[float] = ()) -> list[str]:
    """Write numbers that are to be compared with one count of decimals, enough to show how they differ.

    Any `more` are written after them in the same way.
    """
    finite = [value for value in values if math.isfinite(value)]
    largest = max(map(abs, finite), default=0)
    if largest and not 1e-4 <= largest < 1e12:
        return [f"{value:.3g}" if math.isfinite(value) else "-" for value in (*values, *more)]
    spread = max(finite) - min(finite) if finite else 0
    decimals = max(2 - math.floor(math.log10(largest or 1)), 1 - math.floor(math.log10(spread)) if spread else 0, 0)
    decimals = 0 if all(float(value).is_integer() for value in finite) else min(decimals, 8)
    may_be_years = all(1900 <= value <= 2100 for value in finite)
    style = f"z{'' if may_be_years else ','}.{decimals}f"
    return [format(value, style) if math.isfinite(value) else "-" for value in (*values, *more)]


def format_rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


def format_share(share: float) -> str:
    """Write a share as a whole per cent, which is 0% or 100% only if that is exact."""
    if math.isnan(share):
        return "-"
    return "<1%" if 0 < share <= 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"
