"""This module defines the field of a model file that holds training rows, which may be sparse."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.fields import Count, Floats, Sizes, require
from gpuclust._data.sparse_rows import SparseRows

_ARRAYS = ("starts", "columns", "values")


@dataclass(frozen=True)
class Rows(Floats):
    """This field holds a matrix as `Floats` does, or sparse rows as a dict of their three arrays and `n_columns`."""

    def prepare(self, value: Any) -> Any:
        if not isinstance(value, SparseRows):
            return super().prepare(value)
        return {name: to_host(getattr(value, name)) for name in _ARRAYS} | {"n_columns": value.n_columns}

    def check(self, value: Any, sizes: Sizes) -> None:
        if type(value) is not dict:
            super().check(value, sizes)
            return
        require(value.keys() == {*_ARRAYS, "n_columns"}, f"must have the keys {_ARRAYS} and 'n_columns'")
        starts, columns, values = (value[name] for name in _ARRAYS)
        Floats(None, single=True).check(values, sizes)
        are_vectors = all(isinstance(own, np.ndarray) and own.ndim == 1 for own in (starts, columns, values))
        require(are_vectors and starts.dtype == columns.dtype == np.int64, "must have vectors of int64 places")
        for size, dimension in zip((len(starts) - 1, value["n_columns"]), self.shape or (), strict=True):
            Count(str(dimension), least=1).check(size, sizes)
        ascend = starts[0] == 0 and starts[-1] == len(columns) == len(values) and (starts[1:] >= starts[:-1]).all()
        require(ascend, "must have starts that ascend from 0 to the number of entries")
        rows = restored_rows(value).rows
        in_order = ((columns[1:] > columns[:-1]) | (rows[1:] > rows[:-1])).all()
        inside = ((columns >= 0) & (columns < value["n_columns"])).all()
        require(in_order and inside, "must have columns that ascend in each row, and are below n_columns")


def restored_rows(value: Any) -> Array:
    """Rebuild the rows that a `Rows` field held."""
    return SparseRows(resolve_backend("numpy", None), **value) if type(value) is dict else value
