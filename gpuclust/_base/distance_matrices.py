"""This module checks a matrix of precomputed distances, and warns of one that was passed as coordinates."""

import inspect
import math
import warnings

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import Backend, spans
from gpuclust._backend.memory import checked_matrix
from gpuclust._base.validation import Matrix
from gpuclust._data.block import Block
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._data.stores import Store
from gpuclust._data.streamed import source_of

# Errors up to these shares of the largest distance are rounding. Both allow for distances computed in float32.
_FLOAT32_ROUNDING, _FLOAT64_ROUNDING = 1e-5, 1e-6
_SAMPLED_ROWS = 32


def without_negative_rounding(backend: Backend, matrix: Matrix, name: str) -> Matrix:
    """Refuse negative distances. If they are only rounding errors, return a copy in which they are zero instead."""
    xp, values, tolerance = backend.xp, matrix.values, _tolerance(backend, matrix)
    if (least := float(xp.min(values))) >= 0:
        return matrix
    if least < -tolerance:
        row, column = (int(axis[0]) for axis in xp.nonzero(values < -tolerance))
        raise ValueError(f"Negative values in data passed as distances: {name} has one at row {row}, column {column}.")
    advice = f"Set the tiny negative values of {name} to zero, so that no copy is needed."
    out = checked_matrix(backend, values.shape, values.dtype, "distances", advice)
    backend.fill_tiles(out, lambda rows: xp.maximum(values[rows, :], 0.0), backend.tile_rows(values.shape[1]))
    return matrix._replace(values=out)


def check_dissimilarities(backend: Backend, matrix: Matrix) -> None:
    """Refuse a square matrix that is not symmetric with a zero diagonal, up to rounding."""
    tolerance = _tolerance(backend, matrix)
    if not _has_zero_diagonal(backend, matrix.values, tolerance):
        raise ValueError("A precomputed matrix of distances must have zeros on its diagonal.")
    if place := _asymmetric_entry(backend, matrix.values, tolerance):
        row, column = place
        raise ValueError(f"A precomputed matrix must be symmetric, but [{row}, {column}] and [{column}, {row}] differ.")


def warn_if_distances(backend: Backend, matrix: Matrix) -> None:
    """Warn, as SciPy does, if rows that will be taken as coordinates look like a matrix of distances."""
    values, (n_rows, n_columns), xp = matrix.values, matrix.values.shape, backend.xp
    if n_rows != n_columns or n_rows < 3 or isinstance(values, SparseRows):
        return
    if isinstance(values, Store):  # A sample of the rows saves a pass over the data.
        rows = np.arange(0, n_rows, -(-n_rows // _SAMPLED_ROWS))
        sample = source_of(Block(backend, values, matrix.magnitude)).take(rows)
        values = xp.take(sample, backend.asarray(rows), axis=1)
    tolerance = _tolerance(backend, matrix)
    if (
        _has_zero_diagonal(backend, values, tolerance)
        and xp.min(values) >= -tolerance
        and xp.max(values) > tolerance
        and not _asymmetric_entry(backend, values, tolerance)
    ):
        from scipy.cluster.hierarchy import ClusterWarning

        message = (
            "X looks like a matrix of distances: it is square and symmetric, with a zero diagonal. Its rows are being "
            'taken as coordinates. If it holds distances, pass metric="precomputed" to a method that takes it, such as '
            "KMedoids, AgglomerativeClustering or silhouette_score."
        )
        warnings.warn(message, ClusterWarning, stacklevel=_level_of_caller())


def _tolerance(backend: Backend, matrix: Matrix) -> float:
    return matrix.magnitude * (_FLOAT32_ROUNDING if matrix.values.dtype == backend.xp.float32 else _FLOAT64_ROUNDING)


def _has_zero_diagonal(backend: Backend, values: Array, tolerance: float) -> bool:
    xp = backend.xp
    return float(xp.max(xp.abs(xp.linalg.diagonal(values)))) <= tolerance


def _asymmetric_entry(backend: Backend, values: Array, tolerance: float) -> tuple[int, int] | None:
    """Find an entry that differs from its mirror image, if there is one."""
    xp, side = backend.xp, math.isqrt(backend.tile_rows(4))

    def search(rows: slice) -> tuple[int, int] | None:
        for columns in spans(rows.stop, side):
            if xp.any(unequal := xp.abs(values[rows, columns] - values[columns, rows].T) > tolerance):
                row, column = xp.nonzero(unequal)
                return rows.start + int(row[0]), columns.start + int(column[0])
        return None

    return next(filter(None, list(backend.map_tiles(search, values.shape[0], side))), None)


def _level_of_caller() -> int:
    """Count the frames up to the user's code, so that a warning points there."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("gpuclust", "contextlib"):
        frame, level = frame.f_back, level + 1
    return level
