"""This module gives each category a plain key, so that equal values match whatever their type and can be saved."""

from collections.abc import Hashable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array

_SECOND = 10**18  # Times are counted in attoseconds, the finest unit that NumPy has.
_UNITS = {"W": 604_800 * _SECOND, "D": 86_400 * _SECOND, "h": 3600 * _SECOND, "m": 60 * _SECOND, "s": _SECOND}
_UNITS |= {"ms": 10**15, "us": 10**12, "ns": 10**9, "ps": 10**6, "fs": 10**3, "as": 1}
_NAT = -(2**63)
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


def is_missing(value: Any) -> bool:
    """Say whether a value is None, or is NaN, NaT or pandas' NA, none of which equals itself."""
    same = value == value
    return value is None or (same is not True and same is not np.True_ and isinstance(value, Hashable))


def category_key(value: Any) -> Any:
    """Convert a value to None if it is missing, and otherwise to a string, a number, or a tuple of those.

    A date without a time zone counts as UTC. A value of any other type is its own key, and cannot be saved.
    """
    if type(value) in (str, int, bool):
        return value
    if is_missing(value):
        return None
    if type(value) is float:
        return value
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _numpy_time_keys(np.array([value]))[0]
    if isinstance(value, date | timedelta):
        return _time_key(value)
    if isinstance(value, np.generic) and not isinstance(plain := value.item(), np.generic):
        return category_key(plain)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, tuple):
        return tuple(map(category_key, value))
    if isinstance(value, bytes):
        return "bytes", value.hex()
    if isinstance(value, time):
        return "time", value.isoformat()
    if isinstance(value, Decimal):
        numerator, denominator = value.as_integer_ratio() if value.is_finite() else (float(value), 1)
        return (
            numerator
            if denominator == 1
            else float(value)
            if float(value) == value
            else ("ratio", numerator, denominator)
        )
    if hasattr(value, "freqstr") and hasattr(value, "ordinal"):
        return "period", value.freqstr, value.ordinal
    if hasattr(value, "closed_left"):
        return "interval", category_key(value.left), category_key(value.right), value.closed
    return value


def _time_key(value: Any) -> tuple[str, int]:
    if hasattr(value, "asm8"):  # These are pandas' types, which hold nanoseconds that Python's do not.
        kind = "timedelta" if isinstance(value, timedelta) else "datetime"
        return kind, int(value.asm8.view(np.int64)) * _UNITS[value.unit]
    if isinstance(value, timedelta):
        return "timedelta", value // _MICROSECOND * _UNITS["us"]
    moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
    since = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH
    return "datetime", since // _MICROSECOND * _UNITS["us"]


def _numpy_time_keys(times: Array) -> list[Any]:
    kind = "datetime" if times.dtype.kind == "M" else "timedelta"
    if kind == "datetime" and np.datetime_data(times.dtype)[0] not in _UNITS:
        times = times.astype("M8[D]")
    unit, step = np.datetime_data(times.dtype)
    # A span of months or years has no fixed length.
    kind, size = (kind, step * _UNITS[unit]) if unit in _UNITS else ("months", step * (12 if unit == "Y" else 1))
    return [None if count == _NAT else (kind, count * size) for count in times.astype(np.int64).tolist()]


def category_keys(cells: Array, where: str) -> list[Any]:
    """List the key of each cell. A message names the column as `where`."""
    if cells.dtype.kind in "mM":
        return _numpy_time_keys(cells)
    keys = list(map(category_key, cells.tolist()))
    try:
        hash(tuple(keys))
    except TypeError as error:
        raise ValueError(f"{where} holds a value that cannot be a category: {error}") from None
    return keys
