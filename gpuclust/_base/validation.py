"""This module checks users' arrays on any device, and converts them to the form that is computed with."""

import math
import reprlib
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array, is_lazy, is_sparse, library_of, native, to_host
from gpuclust._backend.backend import Backend, spans
from gpuclust._backend.convert import in_working_form
from gpuclust._base.sparse_input import sparse_rows_from
from gpuclust._data.choose_store import store_for
from gpuclust._data.sparse_namespace import takes_sparse_rows
from gpuclust._data.sparse_rows import SparseRows


class Matrix(NamedTuple):
    """A matrix holds rows that have been checked."""

    values: Array
    """The rows are a C-ordered float32 or float64 array on the backend's device, a store of such, or `SparseRows`."""
    magnitude: float
    """This is the largest absolute value."""
    has_nan: bool = False
    """This says whether NaN was allowed and found. All other values are finite."""


def as_matrix(X: Any, backend: Backend, name: str = "X", any_order: bool = False, allow_nan: bool = False) -> Matrix:
    """Check `X` and convert it to working form. It is copied only if its dtype, layout or device requires that.

    A sparse X is taken only if the backend has been prepared for it, by `capabilities.backend_for`.
    """
    if is_sparse(X) and takes_sparse_rows(backend):
        return _as_sparse_matrix(X, backend, name, allow_nan)
    values = in_working_form(_as_real_matrix(X, name), backend, any_order)
    return check_values(values, backend, name, getattr(X, "columns", None), 0, allow_nan)


def _as_sparse_matrix(X: Any, backend: Backend, name: str, allow_nan: bool) -> Matrix:
    check_shape(X, name)
    _check_real(X.dtype, name)
    xp, rows = backend.xp, sparse_rows_from(X, backend, name)
    if not rows.n_entries:
        return Matrix(rows, 0.0)
    if math.isfinite(largest := float(xp.maximum(xp.max(rows.values), -xp.min(rows.values)))):
        return Matrix(rows, largest)
    values = xp.where(xp.isnan(rows.values), 0.0, rows.values) if allow_nan else rows.values
    if xp.any(faulty := ~xp.isfinite(values)):
        entry = int(xp.nonzero(faulty)[0][0])
        raise _not_finite(name, float(values[entry]), (int(rows.rows[entry]), int(rows.columns[entry])), None)
    return Matrix(rows, float(xp.max(xp.abs(values))), has_nan=True)


def in_form_of(model: Array, matrix: Matrix, backend: Backend) -> Matrix:
    """Make a matrix sparse if `model` is, so that the two can be compared."""
    if isinstance(model, SparseRows) and not isinstance(matrix.values, SparseRows):
        return matrix._replace(values=SparseRows.from_dense(backend, matrix.values))
    return matrix


def as_unchecked_rows(X: Any, backend: Backend) -> Matrix:
    """Do as `as_rows` does in any order, but read no values, for a caller whose own pass checks them."""
    store = store_for(X, backend, keep=True)
    values = in_working_form(_as_real_matrix(X, "X"), backend, any_order=True) if store is None else store
    return Matrix(values, math.inf)


def as_stored_rows(X: Any, backend: Backend, find_zero_rows: bool = False) -> Matrix:
    """Do as `as_rows` does, but on the CPU leave bytes and short integers as they are, for a caller that keeps them."""
    narrow = type(X) is np.ndarray and X.dtype in (np.uint8, np.int8, np.uint16, np.int16)
    if narrow and backend.on_host and store_for(X, backend, keep=True) is None:
        return check_values(_as_real_matrix(X, "X"), backend, "X", None, 0, allow_nan=False)
    return as_rows(X, backend, find_zero_rows=find_zero_rows)


def as_rows(
    X: Any,
    backend: Backend,
    name: str = "X",
    any_order: bool = False,
    allow_nan: bool = False,
    find_zero_rows: bool = False,
) -> Matrix:
    """Do as `as_matrix` does, but leave a Dask array, or data that is too large to hold, where it is.

    With `find_zero_rows`, the pass that checks such data also sets its store's `has_zero_rows`.
    """
    if (store := store_for(X, backend, keep=True)) is None:
        return as_matrix(X, backend, name, any_order, allow_nan)
    found = store.reduce(partial(_check_block, name, column_labels(X), allow_nan, find_zero_rows))
    if found.fault:
        raise ValueError(found.fault)
    store.has_zero_rows = found.has_zero_rows
    return Matrix(store, found.magnitude, found.has_nan)


@dataclass(frozen=True)
class _BlockCheck:
    """This is the result of checking some blocks. `+` keeps the earliest fault, whichever worker finishes first."""

    magnitude: float
    has_nan: bool
    has_zero_rows: bool
    fault: str = ""

    def __add__(self, later: "_BlockCheck") -> "_BlockCheck":
        magnitude, has_zero_rows = max(self.magnitude, later.magnitude), self.has_zero_rows or later.has_zero_rows
        return _BlockCheck(magnitude, self.has_nan or later.has_nan, has_zero_rows, self.fault or later.fault)


def _check_block(
    name: str,
    columns: Any,
    allow_nan: bool,
    find_zero_rows: bool,
    backend: Backend,
    values: Array,
    rows: slice,
    weights: None,
) -> _BlockCheck:
    try:
        checked = check_values(values, backend, name, columns, rows.start, allow_nan)
    except ValueError as error:
        return _BlockCheck(0.0, False, True, str(error))
    return _BlockCheck(checked.magnitude, checked.has_nan, not find_zero_rows or _has_zero_rows(backend, values))


def _has_zero_rows(backend: Backend, values: Array) -> bool:
    """Look for a row of zeros, or of values too small to give it a length. One column mostly rules that out."""
    xp, least = backend.xp, 2.0**-999 if values.dtype == backend.xp.float64 else 0.0
    if not xp.any(xp.abs(values[:, 0]) <= least):
        return False
    tiles = spans(values.shape[0], backend.tile_rows(values.shape[1]))
    return any(xp.any(xp.all(xp.abs(values[rows, :]) <= least, axis=1)) for rows in tiles)


def check_shape(array: Array, name: str) -> None:
    """Refuse an array that is not two-dimensional, or is empty."""
    if array.ndim != 2:
        raise ValueError(
            f"{name} must be 2-dimensional (n_samples, n_features), got shape {array.shape}."
            + (" Reshape your data: (-1, 1) if it is one feature, (1, -1) if one sample." if array.ndim < 2 else "")
        )
    for count, what in zip(array.shape, ("sample(s)", "feature(s)"), strict=True):
        if count == 0:
            raise ValueError(f"{name} has 0 {what} (shape={array.shape}) while a minimum of 1 is required.")


def column_labels(X: Any) -> list[str] | None:
    """List a frame's column labels as text, so that labels of any type can be compared."""
    if (columns := getattr(X, "columns", None)) is None:
        return None
    return list(map(str, columns.tolist() if hasattr(columns, "tolist") else columns))


def check_same_columns(X: Any, other: Any, name: str) -> None:
    """Refuse two frames whose columns differ."""
    labels = column_labels(X), column_labels(other)
    if None not in labels and labels[0] != labels[1]:
        raise ValueError(f"X and {name} must have the same columns in the same order.")


class Weights(NamedTuple):
    """These sample weights have been checked."""

    values: Array | None
    """Each row's float64 weight is rescaled so that no weighted sum overflows. None means that none were given."""
    unit: float
    """Multiplying by this power of two gives back the user's weights."""


def as_weights(sample_weight: Any, n_rows: int, backend: Backend, may_be_zero: bool = False) -> Weights:
    """Check sample weights, and copy them to the backend's device. With `may_be_zero`, all of them may be zero."""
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
    if is_sparse(data):
        raise TypeError(f"{name} is sparse, and must be dense here. Pass {name}.toarray().")
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise ValueError(f"{name} has masked (missing) values. Fill them in or drop their rows.")


def _as_real_matrix(data: Any, name: str) -> Array:
    check_shape(array := _as_real(data, name), name)
    return array


def _as_real(data: Any, name: str) -> Array:
    """Convert `data` to an array of real numbers, in the library that it belongs to."""
    if type(data) is np.ndarray and data.dtype.kind in "biuf":
        return data
    refuse_sparse_or_masked(data, name)
    data = to_host(data) if is_lazy(data) else native(data)
    if library_of(data) == "numpy":
        try:
            array = np.asarray(data)
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
        if array.dtype == object and hasattr(data, "iloc"):  # pandas' NA is a missing value, as NaN is.
            array = np.where(data.isna(), np.nan, array)
        if array.dtype.kind in "OUST":
            array = _parse_objects(array, name, getattr(data, "columns", None))
    else:
        array = data
    _check_real(array.dtype, name)
    return array


def _check_real(dtype: Any, name: str) -> None:
    if getattr(dtype, "kind", "c") == "c" and "complex" in str(dtype):
        raise ValueError(f"Complex data not supported: {name} has dtype {dtype}.")
    if getattr(dtype, "kind", "f") not in "biuf":
        raise ValueError(f"{name} must hold real numbers, got dtype {dtype}.")


def _parse_objects(array: Array, name: str, columns: Any) -> Array:
    """Convert objects or text to float64, or name the first value that is not a number."""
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


def check_values(values: Array, backend: Backend, name: str, columns: Any, start: int, allow_nan: bool) -> Matrix:
    """Check that the values are finite, and find their magnitude. A message counts the rows from `start`."""
    xp, (n_rows, n_columns) = backend.xp, values.shape
    unsigned = getattr(values.dtype, "kind", "f") == "u"

    def largest_in(tile: Array) -> float:
        if not backend.on_host:
            return float(xp.maximum(xp.max(tile), -xp.min(tile)))
        return max(float(xp.max(tile)), 0.0 if unsigned else -float(xp.min(tile)))

    def check(rows: slice) -> float:
        tile = values[rows, :]
        if allow_nan:
            tile = xp.where(xp.isnan(tile), 0.0, tile)
        if not math.isfinite(largest := largest_in(tile)):
            row, column = (int(axis[0]) for axis in xp.nonzero(~xp.isfinite(tile)))
            raise _not_finite(name, float(tile[row, column]), (start + rows.start + row, column), columns)
        return largest

    # The values are first read in the order in which they are stored. Only a gap or a fault needs a second look.
    stored = values.T.reshape(-1, 1) if backend.on_host and values.flags.f_contiguous else values
    tile_rows = 4 * backend.tile_rows(stored.shape[1])
    peaks = list(backend.map_tiles(lambda rows: largest_in(stored[rows, :]), stored.shape[0], tile_rows))
    if all(map(math.isfinite, peaks)):
        return Matrix(values, max(peaks))
    return Matrix(values, max(backend.map_tiles(check, n_rows, 4 * backend.tile_rows(n_columns))), has_nan=True)


def _not_finite(name: str, value: float, position: tuple[int, int], columns: Any) -> ValueError:
    return ValueError(
        f"{name} contains {'NaN' if math.isnan(value) else 'infinity'} at {_place(position, columns)}. "
        "Fill in or drop missing and infinite values first."
    )


def _place(position: tuple[int, ...], columns: Any) -> str:
    if len(position) != 2:
        return f"position {list(position)}"
    row, column = position
    return f"row {row}, column {column}" + ("" if columns is None else f" ({columns[column]!r})")
