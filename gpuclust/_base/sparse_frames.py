"""This module converts a pandas frame of sparse columns, as `get_dummies(sparse=True)` makes, to a sparse matrix."""

import sys
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.convert import working_dtype


def is_sparse_frame(X: Any) -> bool:
    """Say whether X is a pandas frame of real numbers, of which at least half the columns leave out their zeros."""
    if (pandas := sys.modules.get("pandas")) is None or not isinstance(X, pandas.DataFrame):
        return False
    dtypes = X.dtypes.tolist()
    n_sparse = sum(map(_leaves_out_zeros, dtypes))
    are_real = (isinstance(dtype, np.dtype | pandas.SparseDtype) and dtype.kind in "biuf" for dtype in dtypes)
    return 0 < len(dtypes) <= 2 * n_sparse and all(are_real)


def sparse_if_frame(X: Any) -> Any:
    """Convert a frame that `is_sparse_frame` accepts to a SciPy array. Anything else is returned as it is."""
    if not is_sparse_frame(X):
        return X
    from scipy.sparse import csc_array

    rows, values = zip(*(_entries_of(column.array) for _, column in X.items()), strict=True)
    joined, starts = np.concatenate(values), np.cumsum([0, *map(len, rows)])
    return csc_array((joined.astype(working_dtype(joined.dtype), copy=False), np.concatenate(rows), starts), X.shape)


def _leaves_out_zeros(dtype: Any) -> bool:
    """A sparse column may instead leave out NaN, or any other value."""
    fill = getattr(dtype, "fill_value", None)
    return isinstance(fill, int | float | np.generic) and bool(fill == 0)


def _entries_of(cells: Any) -> tuple[Array, Array]:
    if _leaves_out_zeros(cells.dtype):
        return cells.sp_index.to_int_index().indices, cells.sp_values
    values = np.asarray(cells)
    return np.flatnonzero(values), values[values != 0]
