"""Checking the arrays that users pass, wherever they lie, and bringing them into working form."""

import math
import reprlib
import sys
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array, is_lazy, library_of, native, to_host
from gpuclust._backend.backend import Backend
from gpuclust._backend.convert import in_working_form
from gpuclust._data.stores import store_for


class Matrix(NamedTuple):
    values: Array
    """Two-dimensional, finite, C-ordered, float32 or float64, on the backend's device; or a store of such rows."""
    magnitude: float
    """The largest absolute value."""


def as_matrix(X: Any, backend: Backend, name: str = "X", any_order: bool = False) -> Matrix:
    """`X` in working form, copied only if its dtype, layout or device requires it."""
    array = _as_real(X, name)
    check_shape(array, name)
    values = in_working_form(array, backend, any_order)
    return Matrix(values, magnitude_of(values, backend, name, getattr(X, "columns", None)))


def as_rows(X: Any, backend: Backend, name: str = "X", any_order: bool = False) -> Matrix:
    """`as_matrix`, except that data too large to hold, or spread over a cluster, is checked and left where it is."""
    if (store := store_for(X, backend, keep=True)) is None:
        return as_matrix(X, backend, name, any_order)
    found = store.reduce(partial(_checked_block, name, column_labels(X)))
    if found.fault:
        raise ValueError(found.fault)
    return Matrix(store, found.magnitude)


@dataclass(frozen=True)
class _Checked:
    """Merges with `+`, so that the first fault is the one reported, whichever worker ends first."""

    magnitude: float
    fault: str = ""

    def __add__(self, later: "_Checked") -> "_Checked":
        return _Checked(max(self.magnitude, later.magnitude), self.fault or later.fault)


def _checked_block(name: str, columns: Any, backend: Backend, values: Array, rows: slice, weights: None) -> _Checked:
    try:
        return _Checked(magnitude_of(values, backend, name, columns, rows.start))
    except ValueError as error:
        return _Checked(0.0, str(error))


def check_shape(array: Array, name: str) -> None:
    if array.ndim != 2:
        raise ValueError(
            f"{name} must be 2-dimensional (n_samples, n_features), got shape {array.shape}."
            + (" Reshape your data: (-1, 1) if it is one feature, (1, -1) if one sample." if array.ndim < 2 else "")
        )
    for count, what in zip(array.shape, ("sample(s)", "feature(s)"), strict=True):
        if count == 0:
            raise ValueError(f"{name} has 0 {what} (shape={array.shape}) while a minimum of 1 is required.")


def column_labels(X: Any) -> list[str] | None:
    """A frame's labels as text, so that those of any type compare."""
    return list(map(str, X.columns)) if hasattr(X, "columns") else None


def check_same_columns(X: Any, other: Any, name: str) -> None:
    labels = column_labels(X), column_labels(other)
    if None not in labels and labels[0] != labels[1]:
        raise ValueError(f"X and {name} must have the same columns in the same order.")


class Weights(NamedTuple):
    values: Array | None
    """(n_rows,) float64, rescaled so that no weighted sum overflows; None if none were given."""
    unit: float
    """The power of two that gives back the user's weights."""


def as_weights(sample_weight: Any, n_rows: int, backend: Backend, may_be_zero: bool = False) -> Weights:
    if sample_weight is None:
        return Weights(None, 1.0)
    xp, array = backend.xp, _as_real(sample_weight, "sample_weight")
    if array.shape not in ((), (n_rows,)):
        raise ValueError(f"sample_weight must have one value for each row, shape ({n_rows},), got {array.shape}.")
    weights = xp.broadcast_to(xp.astype(in_working_form(array, backend), xp.float64, copy=False), (n_rows,))
    least, greatest = float(xp.min(weights)), float(xp.max(weights))
    if not (least >= 0 and greatest < math.inf):
        row = int(xp.nonzero(~((weights >= 0) & xp.isfinite(weights)))[0][0])
        raise ValueError(f"sample_weight must be finite and non-negative, but row {row} has {float(weights[row])}.")
    if greatest == 0 and not may_be_zero:
        raise ValueError("sample_weight is zero for every row; at least one weight must be non-zero.")
    unit = 2.0 ** (math.frexp(greatest)[1] - 1)
    return Weights(weights / unit, unit)


def refuse_sparse_or_masked(data: Any, name: str) -> None:
    for sparse in ("scipy.sparse", "cupyx.scipy.sparse"):
        if sparse in sys.modules and sys.modules[sparse].issparse(data):
            raise TypeError(f"{name} is sparse, and sparse input is not supported. Pass {name}.toarray().")
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise ValueError(f"{name} has masked (missing) values. Fill them in or drop their rows.")


def _as_real(data: Any, name: str) -> Array:
    """An array of real numbers, in the library that `data` belongs to."""
    if type(data) is np.ndarray and data.dtype.kind in "biuf":
        return data
    refuse_sparse_or_masked(data, name)
    data = to_host(data) if is_lazy(data) else native(data)
    if library_of(data) == "numpy":
        try:
            array = np.asarray(data)
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
        if array.dtype.kind in "OUST":
            array = _parse_objects(array, name, getattr(data, "columns", None))
    else:
        array = data
    if "complex" in str(array.dtype):
        raise ValueError(f"Complex data not supported: {name} has dtype {array.dtype}.")
    if getattr(array.dtype, "kind", "f") not in "biuf":
        raise ValueError(f"{name} must hold real numbers, got dtype {array.dtype}.")
    return array


def _parse_objects(array: Array, name: str, columns: Any) -> Array:
    try:
        return array.astype(np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        cause = error
    for position, value in np.ndenumerate(array):
        try:
            np.float64(value)
        except (TypeError, ValueError, OverflowError):
            kind = TypeError if isinstance(value, dict | set) else ValueError
            shown = value.item() if isinstance(value, np.generic) else value
            raise kind(
                f"{name} must hold numbers, but has {reprlib.repr(shown)} at {_place(position, columns)}: {cause}"
            ) from None
    raise ValueError(f"{name} must be a rectangular array of numbers: {cause}")


def magnitude_of(values: Array, backend: Backend, name: str, columns: Any, start: int = 0) -> float:
    """The largest absolute value of the rows from global number `start`, which must be finite."""
    xp = backend.xp

    def extreme(rows: slice) -> float:
        tile = values[rows, :]
        largest = float(
            max(tile.max(), -tile.min()) if backend.name == "numpy" else xp.maximum(xp.max(tile), -xp.min(tile))
        )
        if not math.isfinite(largest):
            row, column = (int(axis[0]) for axis in xp.nonzero(~xp.isfinite(tile)))
            found = "NaN" if math.isnan(float(tile[row, column])) else "infinity"
            raise ValueError(
                f"{name} contains {found} at {_place((start + rows.start + row, column), columns)}. "
                "Fill in or drop missing and infinite values first."
            )
        return largest

    return max(backend.map_tiles(extreme, values.shape[0], 4 * backend.tile_rows(values.shape[1])))


def _place(position: tuple[int, ...], columns: Any) -> str:
    if len(position) != 2:
        return f"position {list(position)}"
    row, column = position
    return f"row {row}, column {column}" + ("" if columns is None else f" ({columns[column]!r})")
