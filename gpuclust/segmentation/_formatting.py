"""This module formats text and numbers for people to read."""

import math


def printable(text: object, longest: int = 60) -> str:
    """Replace control characters, and shorten the text to `longest` characters."""
    shown = "".join(letter if letter.isprintable() else " " if letter.isspace() else "?" for letter in str(text))
    return shown if len(shown) <= longest else shown[: longest - 3] + "..."


def format_number(value: float | None) -> str:
    """Write a number to about four digits, or a dash if it is missing."""
    if value is None or math.isnan(value):
        return "-"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
