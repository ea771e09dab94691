"""Values that are only compared for equality, as small whole numbers."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._base.validation import Matrix, check_shape, refuse_sparse_or_masked


class Categories:
    """The values seen in each column. All kinds of missing value are one more category."""

    def __init__(self) -> None:
        self._codes: list[dict[Hashable, int] | Array] = []  # or for numbers, the sorted values

    def learn(self, X: Any, backend: Backend, name: str = "X") -> Matrix:
        """The codes of `X`, whose values become the categories."""
        array = as_cells(X, name)
        self._codes = [{} for _ in range(array.shape[1])]
        return self._encode(array, backend, name, learning=True)

    def encode(self, X: Any, backend: Backend, name: str = "X") -> Matrix:
        """The codes of `X`. A value not seen before matches nothing."""
        return self._encode(as_cells(X, name), backend, name, learning=False)

    def _encode(self, array: Array, backend: Backend, name: str, learning: bool) -> Matrix:
        n_codes = len(array) if learning else max(map(len, self._codes))
        out = np.full(array.shape, -1, np.float32 if n_codes <= 2**24 else np.float64)
        # A wrong number of columns is for the caller to report.
        for column, (cells, codes) in enumerate(zip(array.T, self._codes, strict=False)):
            cells = np.ascontiguousarray(cells)
            if learning and cells.dtype.kind in "biuf":
                self._codes[column], out[:, column] = distinct_codes(cells)
                continue
            if not isinstance(codes, dict) and codes.dtype == cells.dtype:
                values, places = distinct_codes(cells)
                found_at = np.minimum(codes.searchsorted(values), len(codes) - 1)
                same = (codes[found_at] == values) | ((values != values) & (codes[-1] != codes[-1]))
                out[:, column] = np.where(same, found_at, -1)[places]
                continue
            if not isinstance(codes, dict):
                codes = {category(value): code for code, value in enumerate(codes.tolist())}
            values = cells if cells.dtype == object else np.unique(cells)
            keys = map(category, values if cells.dtype.kind in "mM" else values.tolist())
            try:
                found = [codes.setdefault(key, len(codes)) if learning else codes.get(key, -1) for key in keys]
            except TypeError as error:
                raise ValueError(
                    f"Column {column} of {name} holds a value that cannot be a category: {error}"
                ) from None
            out[:, column] = found if values is cells else np.array(found, out.dtype)[np.searchsorted(values, cells)]
        return Matrix(backend.asarray(out), float(n_codes))


def distinct_codes(values: Array) -> tuple[Array, Array]:
    """The sorted distinct values, and each one's place among them. Small whole numbers are counted, not sorted."""
    if values.dtype.kind in "iu" and values.min() >= 0 and values.max() < min(4 * len(values), 2**24):
        present = np.bincount(whole := values.astype(np.intp, copy=False)) > 0
        return np.flatnonzero(present).astype(values.dtype), whole if present.all() else (np.cumsum(present) - 1)[whole]
    return np.unique(values, return_inverse=True)


def category(value: Any) -> Any:
    """None for NaN, NaT and pandas' NA, none of which equals itself."""
    same = value == value
    return value if same is True or same is np.True_ else None if isinstance(value, Hashable) else value


def as_cells(X: Any, name: str) -> Array:
    """A two-dimensional host array. Strings of one length are split into their characters."""
    refuse_sparse_or_masked(X, name)
    # One common dtype would turn the number 1 beside a string into "1", and round a large integer beside a float.
    one_dtype = hasattr(X, "dtype") or len(set(getattr(X, "dtypes", ()))) == 1
    array = to_host(X) if one_dtype else np.asarray(X.astype(object) if hasattr(X, "astype") else X, dtype=object)
    if array.ndim == 1 and array.size and all(isinstance(cell, str) for cell in array):
        if len(lengths := set(map(len, array))) > 1:
            raise ValueError(
                f"The strings in {name} must all have one length, but range from {min(lengths)} to {max(lengths)}."
            )
        array = np.array([list(cell) for cell in array])
    check_shape(array, name)
    return array
