"""Decide what only the columns together can show: codes for missing values, and blanks that may mean 0."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._tables.amounts import MANY_GAPS
from gpuclust._tables.columns import Column

_FAR = 8  # A code lies about an order of magnitude away, as 99 does from a scale of 0 to 10.


def without_codes(columns: list[Column], confirmed: bool) -> list[Column]:
    """Read a negative code as missing if it is all nines, far out or in several columns, and ask about other codes."""
    suspects = [_suspect_code(column.values) for column in columns]
    n_columns, cleaned = Counter(code for code, _ in suspects), []
    shared = {code for code, count in n_columns.items() if code and code < 0 and count > 1}
    for column, (code, is_sure) in zip(columns, suspects, strict=True):
        negatives = column.values[column.values < 0] if shared else []
        if len(negatives) and negatives.min() == negatives.max() in shared:
            code = float(negatives[0])
        if code and not (is_sure or confirmed or code in shared):
            raise ValueError(
                f"In column {column.name!r}, {code:g} lies far from all other values. Pass --codes if it stands for a "
                "missing value, or --no-codes if it is real."
            )
        values = np.where(column.values == code, np.nan, column.values) if code else column.values
        cleaned.append(replace(column, values=values, code=code))
    return cleaned


def _suspect_code(values: Array) -> tuple[float | None, bool]:
    """Find a least or greatest value that may stand for missing, and tell whether it surely does."""
    for code in (float(np.nanmin(values)), float(np.nanmax(values))):
        is_nines = bool(re.fullmatch(r"-9[9.]*|99+", f"{code:.15g}"))
        if not (is_nines or (code < 0 and code.is_integer())):
            continue
        rest, is_repeated = values[np.abs(values - code) > 0], np.count_nonzero(values == code) > 1
        if len(distinct := np.unique(rest[:10_000])) < (2 if is_nines else 5) or rest.min() < code < 0:
            continue
        if code > 0 and is_repeated and code > _FAR * np.abs(rest).max() and (distinct % 10 < 9).any():
            return code, False
        gap, spread = rest.min() - code, np.ptp(rest)
        is_apart = gap > spread or (rest.min() >= 0 and gap >= 9 and gap > 20 * np.median(np.diff(distinct)))
        if code < 0 and is_apart and (is_repeated or is_nines):
            return code, is_nines or gap > _FAR * spread
    return None, False


def check_blanks(columns: list[Column]) -> None:
    """Ask about many blanks among positive amounts, if they divide the rows or if the file never writes a 0."""
    positive = [column for column in columns if np.nanmin(column.values) > 0]
    sparse = [column for column in positive if column.is_blank is not None and column.is_blank.mean() > MANY_GAPS]
    if not sparse:
        return
    blanks = np.array([column.is_blank for column in sparse[:100]])
    shares = blanks.mean(axis=1)
    are_alternatives = np.min(np.corrcoef(blanks)) < -max(0.25, 4 / blanks.shape[1] ** 0.5)
    is_pivot = (
        len(positive) == len(columns) and shares.max() >= 2 * MANY_GAPS and (len(sparse) > 1 or shares[0] < 2 / 3)
    )
    if are_alternatives or is_pivot:
        raise ValueError(
            f"Column {sparse[0].name!r} is {shares[0]:.0%} blank and never 0, so a blank may mean none or unknown. "
            "Pass --blank zero or --blank missing."
        )
