"""This module splits any table into columns on the host, for the metrics that take more than numbers."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._base.validation import check_shape, refuse_sparse_or_masked


class TableColumn(NamedTuple):
    """This holds one column's values, and what a data frame declares about them."""

    cells: Array
    categorical: bool = False
    order: list[Any] | None = None
    """This lists the categories from lowest to highest, if they are ordered."""


def table_columns(X: Any, name: str) -> list[TableColumn]:
    """Split X into columns. Each keeps its own dtype, since a common one would round a large integer beside a float."""
    refuse_sparse_or_masked(X, name)
    if hasattr(X, "iloc") and X.ndim == 2:
        check_shape(X, name)
        dtypes = set(X.dtypes)
        if len(dtypes) > 1 or not isinstance(dtypes.pop(), np.dtype):
            return [_from_pandas(series) for _, series in X.items()]
    elif hasattr(X, "get_columns") and all(X.shape):
        return [_from_polars(series) for series in X.get_columns()]
    array = to_host(X) if hasattr(X, "dtype") or hasattr(X, "dtypes") else np.asarray(X, dtype=object)
    if array.ndim == 1 and array.size and all(isinstance(cell, str) for cell in array):
        array = _characters(array, name)
    check_shape(array, name)
    return [TableColumn(cells) for cells in array.T]


def _from_pandas(series: Any) -> TableColumn:
    dtype = series.dtype
    cells = series.to_numpy(None if isinstance(dtype, np.dtype) else object)
    order = list(dtype.categories) if getattr(dtype, "ordered", False) else None
    return TableColumn(cells, hasattr(dtype, "categories"), order)


def _from_polars(series: Any) -> TableColumn:
    kind = type(series.dtype).__name__
    # Polars would turn integers beside a null into floats, and nested values into a second dimension.
    as_objects = series.dtype.is_nested() or (series.dtype.is_integer() and series.null_count())
    cells = np.fromiter(series.to_list(), object) if as_objects else series.to_numpy()
    order = series.dtype.categories.to_list() if kind == "Enum" else None
    return TableColumn(cells, kind in ("Enum", "Categorical"), order)


def _characters(strings: Array, name: str) -> Array:
    """Split strings of one length into a column for each character."""
    if len(lengths := set(map(len, strings))) > 1:
        raise ValueError(
            f"The strings in {name} must all have one length, but range from {min(lengths)} to {max(lengths)}."
        )
    return np.array([list(string) for string in strings])
