"""This module converts a pandas, Polars or Arrow frame to a table whose columns keep their types."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from datetime import date, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._optional import pl
from gpuclust.segmentation._tables.table import Options, Table, is_list_of_numbers


def is_frame(data: Any) -> bool:
    """Tell whether the data has named columns, as frames, dictionaries, records and structured arrays have."""
    has_fields = isinstance(data, np.ndarray) and bool(data.dtype.names)
    return has_fields or isinstance(data, Mapping) or _are_records(data) or hasattr(data, "to_frame") or _is_table(data)


def _are_records(data: Any) -> bool:
    return isinstance(data, list) and bool(data) and all(isinstance(row, Mapping) for row in data)


def _is_table(data: Any) -> bool:
    return hasattr(data, "iloc") or hasattr(data, "collect_schema") or hasattr(data, "__arrow_c_stream__")


def table_of_frame(frame: Any, options: Options) -> Table:
    """Convert a frame, or a matrix whose columns are then named x0, x1 and so on. The frame is only read."""
    labels, cells = _columns_of(frame)
    names = [" ".join(map(str, label)).strip() if isinstance(label, tuple) else str(label) for label in labels]
    _check_names(names)
    if not cells or not len(cells[0]):
        raise ValueError(f"The frame is empty: it has no {'rows' if cells else 'columns'}.")
    if len(lengths := sorted(set(map(len, cells)))) > 1:
        raise ValueError(f"The columns must have one length, but range from {lengths[0]:,} to {lengths[-1]:,}.")
    return Table(names, names, list(map(_with_plain_type, cells)), None, [], options, typed=True)


def _check_names(names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"The frame has more than one column named {repeated[0]!r}. Give each its own name.")


def _columns_of(frame: Any) -> tuple[list[Any], list[pl.Series]]:
    if hasattr(frame, "to_frame") and not hasattr(frame, "columns"):
        frame = frame.to_frame()
    if hasattr(frame, "iloc"):  # Polars' own conversion from pandas needs pyarrow.
        return list(frame.columns), [_from_pandas(series) for _, series in frame.items()]
    if _are_records(frame):
        frame = {key: [row.get(key) for row in frame] for key in dict.fromkeys(key for row in frame for key in row)}
    if isinstance(frame, Mapping):
        if any(isinstance(own, str | Mapping) or not hasattr(own, "__len__") for own in frame.values()):
            raise ValueError("Each value of a dictionary must be a column. For one row, put the dictionary in a list.")
        return list(frame), [_from_array(own if isinstance(own, np.ndarray) else list(own)) for own in frame.values()]
    if _is_table(frame):
        _check_names(getattr(frame, "column_names", []))
        frame = frame.collect() if isinstance(frame, pl.LazyFrame) else pl.DataFrame(frame)
        return frame.columns, frame.get_columns()
    array = np.asarray(frame) if hasattr(frame, "dtype") else np.array(frame, object)
    if array.dtype.names:
        return list(array.dtype.names), [_from_array(array[name]) for name in array.dtype.names]
    if array.ndim != 2:
        raise ValueError(f"Expected a frame or a 2-D array, got shape {array.shape}. Reshape your data into columns.")
    if not array.shape[1]:
        raise ValueError(f"The array has 0 feature(s) (shape={array.shape}) while a minimum of 1 is required.")
    return [f"x{at}" for at in range(array.shape[1])], list(map(_from_array, array.T))


def _from_pandas(series: Any) -> pl.Series:
    dtype = series.dtype
    if hasattr(dtype, "categories"):
        levels = pl.Series(list(map(str, dtype.categories)), dtype=pl.String)
        return _gather(levels.cast(pl.Enum(levels.unique(maintain_order=True))), series.cat.codes.to_numpy())
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_array(series.to_numpy())
    if dtype.kind in "iuf":
        return pl.Series(series.to_numpy(np.float64, na_value=np.nan))
    if dtype.kind == "M" and getattr(dtype, "tz", None):
        return _from_array(series.dt.tz_convert(None).to_numpy())
    try:
        codes, distinct = series.factorize()
    except (TypeError, NotImplementedError):  # Lists and dictionaries cannot be hashed.
        return _from_objects([None if is_gap else cell for cell, is_gap in zip(series, series.isna(), strict=True)])
    return _gather(_from_objects(distinct.tolist()), codes)


def _gather(distinct: pl.Series, codes: Array) -> pl.Series:
    """Look up each code, where -1 is a missing value."""
    return distinct.extend_constant(None, 1).gather(np.where(codes < 0, len(distinct), codes.astype(np.int64)))


def _from_array(values: Array | list[Any]) -> pl.Series:
    if isinstance(values, list) or values.dtype.kind not in "biufmM" or values.ndim > 1:
        return _from_objects(list(values))
    if values.dtype.kind in "mM":
        return pl.Series(values.astype(f"{values.dtype.kind}8[us]"))
    return pl.Series(np.ascontiguousarray(values, float if values.dtype.kind == "f" else values.dtype.name))


def _from_objects(values: list[Any]) -> pl.Series:
    """Give Python objects the type that they all have, or else write them as text."""
    kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, Collection) and not issubclass(kind, str | bytes) for kind in kinds):
        return _from_lists(values)
    if any(issubclass(kind, complex | np.complexfloating) for kind in kinds):
        raise ValueError("Complex data not supported. Split it into its real and imaginary parts.")
    values = [None if _is_missing(value) else value for value in values]
    kinds = set(map(type, values)) - {type(None)}
    conversions: list[tuple[Any, Any]] = [(bool | np.bool_, bool), (Real | Decimal, float)]
    conversions.append((timedelta, timedelta.total_seconds))
    convert = next((own for base, own in conversions if all(issubclass(kind, base) for kind in kinds)), str)
    if len(kinds) == 1 and issubclass(kinds.pop(), date):
        return pl.Series(values)
    values = [None if value is None else convert(value) for value in values]
    try:
        return pl.Series(values)
    except UnicodeEncodeError:  # A text that was cut short can end in half of an emoji.
        return pl.Series([value and value.encode(errors="replace").decode() for value in values])


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and value != value)


def _from_lists(values: list[Any]) -> pl.Series:
    """Convert cells that each hold a list of numbers or nothing. Any other nested cells get a stand-in."""
    try:
        arrays = [np.asarray(() if _is_missing(each) else each) for each in values]
        arrays = [each.astype(float) if each.dtype.kind == "O" and each.ndim else each for each in arrays]
    except (TypeError, ValueError):
        return _nested(len(values))
    types = {each.dtype for each in arrays if each.size}
    if not types or any(each.kind not in "iuf" for each in types) or any(each.ndim != 1 for each in arrays):
        return _nested(len(values))
    dtype = np.result_type(*types, np.float32) if any(each.kind == "f" for each in types) else np.int64
    return pl.Series([each.astype(dtype, copy=False) for each in arrays])


def _nested(length: int) -> pl.Series:
    """Make a stand-in for a column of lists or records, which is refused only if it is to be read."""
    return pl.repeat(None, length, dtype=pl.List(pl.Boolean), eager=True)


def _with_plain_type(cells: pl.Series) -> pl.Series:
    """Convert a column to numbers, lists of them, truth values, declared categories, dates or text. NaN is null."""
    dtype = cells.dtype
    if dtype == pl.Object:
        return _with_plain_type(_from_objects(cells.to_list()))
    if dtype.is_nested():
        return cells if is_list_of_numbers(dtype) else _nested(len(cells))
    if dtype == pl.Duration:
        return cells.dt.total_microseconds() / 1e6
    if dtype.is_float() or dtype.is_decimal():
        return cells.cast(pl.Float64).fill_nan(None)
    if dtype == pl.Binary:
        return cells.bin.encode("hex")
    return cells.cast(pl.String) if dtype in (pl.Time, pl.Null) else cells
