"""The base of the scalers, which apply an affine map to each column."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import OneToOneFeatureMixin

from gpuclust._backend.arrays import Array, to_input_type
from gpuclust._backend.backend import Backend
from gpuclust._backend.memory import require_memory
from gpuclust._base.blockwise import blockwise
from gpuclust._base.capabilities import supports
from gpuclust._base.estimator import Converter, Estimator, Transformer
from gpuclust._base.sparse_input import to_sparse_input_type
from gpuclust._base.validation import Matrix, as_rows
from gpuclust._data.block import Block
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._primitives.columns import ColumnMap, map_columns

AS_STORED = partial(as_rows, any_order=True, allow_nan=True)
_ROUNDING = 4 * np.finfo(np.float64).eps  # A spread below this share of the values is only their rounding.


class Affine(NamedTuple):
    """The map `(x - origin) / unit * stretch + start`. The subtraction comes first, so an offset costs no digits."""

    origins: Array
    units: Array
    stretch: float = 1.0
    start: float = 0.0
    limits: tuple[float, float] | None = None


@supports(streams=True)
class Scaler(OneToOneFeatureMixin, Transformer, Estimator):  # type: ignore[misc]
    """A transformer that maps each column by what its subclass has measured. NaN is ignored and kept."""

    scale_: Array
    _allows_nan = True

    @blockwise
    def transform(self, X: Any, copy: bool | None = None) -> Array:
        """Scale X into a new array, in one pass. NaN stays NaN.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`. Only ``StandardScaler(with_mean=False)`` takes sparse rows,
            and it returns them in CSR form.
        copy : bool, optional
            Accepted for compatibility with scikit-learn. X is never modified.

        Returns
        -------
        array of shape (n_samples, n_features)
            The scaled rows. They are float32 if that holds the dtype of X exactly, and otherwise float64.
        """
        with self._applying(X, AS_STORED) as (backend, matrix):
            affine = self._affine()
            if isinstance(matrix.values, SparseRows):
                return to_sparse_input_type(_by_column(matrix.values, operator.truediv, affine.units), X)
            half, limits = _headroom(matrix, affine.origins), affine.limits or (-math.inf, math.inf)
            terms = _terms(affine.origins * half, affine.units * half, affine.stretch, affine.start)
            return to_input_type(_apply(backend, matrix, ColumnMap(terms, before=half, limits=limits)), X)

    @blockwise
    def inverse_transform(self, X: Any, copy: bool | None = None) -> Array:
        """Undo `transform`, in one pass. NaN stays NaN.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Scaled rows. They may be sparse where `transform` allows that, and the result is then sparse too.
        copy : bool, optional
            Accepted for compatibility with scikit-learn. X is never modified.

        Returns
        -------
        array of shape (n_samples, n_features)
            The rows in their original units, with the dtype that `transform` would give.
        """
        with self._applying(X, AS_STORED, names_optional=True) as (backend, matrix):
            affine = self._affine()
            if isinstance(matrix.values, SparseRows):
                return to_sparse_input_type(_by_column(matrix.values, operator.mul, affine.units), X)
            reach = (matrix.magnitude + abs(affine.start)) / affine.stretch * float(np.fmax.reduce(abs(affine.units)))
            half = 1.0 if reach < 1e300 else 0.5
            terms = _terms(affine.start, affine.stretch, affine.units * half, affine.origins * half)
            return to_input_type(_apply(backend, matrix, ColumnMap(terms, after=1 / half)), X)

    def _affine(self) -> Affine:
        """Work out the map from the public attributes, which a user may have set by hand."""
        raise NotImplementedError

    def _n_columns(self) -> int:
        return self.n_features_in_ if hasattr(self, "n_features_in_") else len(self._affine().origins)

    def _updating(self, X: Any, fresh: bool, convert: Converter = AS_STORED) -> Any:
        """Open a first fit if `fresh`, and otherwise a later batch, which must have the same columns."""
        return self._fitting(X, convert) if fresh else self._applying(X, convert)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def divisors(spreads: Array, values: Array) -> Array:
    """Choose what to divide by. A spread that is only rounding is replaced by the values' size, so it stays small."""
    return np.where(spreads == 0, 1.0, np.where(spreads > _ROUNDING * np.abs(values), spreads, np.abs(values)))


def per_column(*attributes: Any) -> list[Array]:
    """Convert attributes, which may be single numbers, to float64 arrays of one length."""
    arrays = [np.array(attribute, np.float64, ndmin=1) for attribute in attributes]
    return arrays if len({array.shape for array in arrays}) == 1 else list(np.broadcast_arrays(*arrays))


def _headroom(X: Matrix, origins: Array) -> float:
    """Return a factor that keeps differences finite: a half for the very largest numbers, and otherwise 1."""
    return 0.5 if max(X.magnitude, np.fmax.reduce(abs(origins))) > 2.0**1022 else 1.0


def _terms(*terms: Any) -> Array:
    out = np.empty((4, max(map(np.size, terms))))
    out[0], out[1], out[2], out[3] = terms
    return out


def _by_column(rows: SparseRows, operation: Callable[[Array, Array], Array], units: Array) -> SparseRows:
    """Multiply or divide each entry by its column's unit, in float64."""
    xp = rows.backend.xp
    scaled = operation(
        xp.astype(rows.values, xp.float64, copy=False), xp.take(rows.backend.asarray(units), rows.columns)
    )
    return rows.with_values(xp.astype(scaled, rows.dtype, copy=False))


def _apply(backend: Backend, X: Matrix, formula: ColumnMap) -> Array:
    if formula.terms.shape[1] != X.values.shape[1]:
        raise ValueError(
            f"X has {X.values.shape[1]} features, but the fitted attributes have {formula.terms.shape[1]}."
        )
    (n_rows, n_columns), n_bytes = X.values.shape, 4 if X.values.dtype == backend.xp.float32 else 8
    require_memory(backend, n_rows * n_columns * n_bytes, "The scaled rows", "Pass fewer rows at a time.")
    return map_columns(Block(backend, X.values, X.magnitude), formula)
