"""Scaling each column by its range or its standard deviation."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin

from gpuclust._backend.arrays import Array, to_host, to_input_type
from gpuclust._backend.backend import Backend
from gpuclust._backend.parameters import check_number
from gpuclust._base.blockwise import blockwise
from gpuclust._base.estimator import Estimator, Transformer
from gpuclust._base.validation import Matrix, as_rows, as_weights
from gpuclust._data.block import Block
from gpuclust._data.streamed import source_of
from gpuclust._primitives.columns import ColumnMap, Ranges, Spreads, column_ranges, column_spreads, map_columns

_AS_STORED = partial(as_rows, any_order=True)
_ROUNDING = 4 * np.finfo(np.float64).eps  # a spread below this share of the values is only their rounding


class Affine(NamedTuple):
    """x becomes `(x - origin) / unit * stretch + start`. The subtraction comes first, so an offset costs no digits."""

    origins: Array
    units: Array
    stretch: float = 1.0
    start: float = 0.0
    limits: tuple[float, float] | None = None


class _Scaler(OneToOneFeatureMixin, Transformer, Estimator):  # type: ignore[misc]
    scale_: Array
    kernels_: str

    @blockwise
    def transform(self, X: Any, copy: bool | None = None) -> Array:
        """Scale X into a new array: float32 if that holds the dtype of X exactly, else float64."""
        with self._applying(X, _AS_STORED) as (backend, matrix):
            affine = self._affine()
            half, limits = _headroom(matrix, affine.origins), affine.limits or (-math.inf, math.inf)
            terms = _terms(affine.origins * half, affine.units * half, affine.stretch, affine.start)
            return to_input_type(_mapped(backend, matrix, ColumnMap(terms, before=half, limits=limits)), X)

    @blockwise
    def inverse_transform(self, X: Any, copy: bool | None = None) -> Array:
        """Undo `transform`."""
        with self._applying(X, _AS_STORED, names_optional=True) as (backend, matrix):
            affine = self._affine()

            reach = (matrix.magnitude + abs(affine.start)) / affine.stretch * float(abs(affine.units).max())
            half = 1.0 if reach < 1e300 else 0.5
            terms = _terms(affine.start, affine.stretch, affine.units * half, affine.origins * half)
            return to_input_type(_mapped(backend, matrix, ColumnMap(terms, after=1 / half)), X)

    def _affine(self) -> Affine:
        """From the public attributes, which a user may have set by hand."""
        raise NotImplementedError

    def _n_columns(self) -> int:
        return self.n_features_in_ if hasattr(self, "n_features_in_") else len(self._affine().origins)

    def _updating(self, X: Any, fresh: bool) -> Any:
        return self._fitting(X, _AS_STORED) if fresh else self._applying(X, _AS_STORED)


def _units(spreads: Array, values: Array) -> Array:
    """What to divide by. A spread that is only rounding is measured against the values, so that it stays negligible."""
    return np.where(spreads == 0, 1.0, np.where(spreads > _ROUNDING * np.abs(values), spreads, np.abs(values)))


def _per_column(*attributes: Any) -> list[Array]:
    arrays = [np.array(attribute, np.float64, ndmin=1) for attribute in attributes]
    return arrays if len({array.shape for array in arrays}) == 1 else list(np.broadcast_arrays(*arrays))


def _headroom(X: Matrix, origins: Array) -> float:
    """Halving first keeps differences of the very largest numbers finite."""
    return 0.5 if max(X.magnitude, abs(origins).max()) > 2.0**1022 else 1.0


def _terms(*terms: Any) -> Array:
    out = np.empty((4, max(map(np.size, terms))))
    out[0], out[1], out[2], out[3] = terms
    return out


def _mapped(backend: Backend, X: Matrix, formula: ColumnMap) -> Array:
    if formula.terms.shape[1] != X.values.shape[1]:
        raise ValueError(
            f"X has {X.values.shape[1]} features, but the fitted attributes have {formula.terms.shape[1]}."
        )
    return map_columns(Block(backend, X.values, X.magnitude), formula)


class MinMaxScaler(_Scaler):
    """Scale each column to a range, in any units. A constant column goes to the lower end.

    Each method is one pass over X, with fixed scratch memory.

    Parameters
    ----------
    feature_range : (float, float), default=(0, 1)
    copy : bool, default=True
        Accepted for compatibility with scikit-learn. X is never modified.
    clip : bool, default=False
        Hold new data to `feature_range`.
    backend : {"numpy", "cupy", "auto"} or None, default=None

    Attributes
    ----------
    data_min_, data_max_, data_range_ : ndarray of shape (n_features,), float64
    scale_, min_ : ndarray of shape (n_features,)
        The transform is ``X * scale_ + min_``, up to rounding.
    n_samples_seen_ : int
    n_features_in_, feature_names_in_, backend_, kernels_
        As for `KMeans`.

    Examples
    --------
    >>> MinMaxScaler().fit_transform([[10, 7], [20, 7], [50, 7]]).tolist()
    [[0.0, 0.0], [0.25, 0.0], [1.0, 0.0]]
    """

    def __init__(
        self,
        feature_range: tuple[float, float] = (0, 1),
        *,
        copy: bool = True,
        clip: bool = False,
        backend: str | None = None,
    ) -> None:
        self.feature_range = feature_range
        self.copy = copy
        self.clip = clip
        self.backend = backend

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the range of each column of X, of shape (n_samples, n_features)."""
        return self._update(X, fresh=True)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Take in more rows."""
        return self._update(X, fresh=not hasattr(self, "scale_"))

    def _affine(self) -> Affine:
        limits = self.feature_range if self.clip else None
        slopes, intercepts = _per_column(self.scale_, self.min_)
        if hasattr(self, "_fitted") and [slopes.tobytes(), intercepts.tobytes()] == [
            each.tobytes() for each in _slope_and_intercept(self._fitted)
        ]:
            return self._fitted._replace(limits=limits)
        return Affine(-intercepts / slopes, 1 / slopes, limits=limits)

    def _update(self, X: Any, fresh: bool) -> Self:
        if np.shape(self.feature_range) != (2,):
            raise ValueError(f"feature_range must be a pair (low, high), got {self.feature_range!r}.")
        low, high = (check_number("feature_range", end, -np.finfo(float).max) for end in self.feature_range)
        if low >= high:
            raise ValueError(f"feature_range must go from low to high, got {self.feature_range!r}.")
        with self._updating(X, fresh) as (backend, matrix):
            found = source_of(Block(backend, matrix.values, matrix.magnitude)).reduce(column_ranges)
            ranges = Ranges(np, to_host(found.lows), to_host(found.highs))
            if not fresh:
                ranges += Ranges(np, self.data_min_, self.data_max_)
            if (too_wide := ranges.highs / 2 - ranges.lows / 2 > np.finfo(float).max / 2).any():
                raise ValueError(f"The range of column {too_wide.argmax()} is too large for float64. Rescale X.")
            self.data_min_: Array = ranges.lows
            self.data_max_: Array = ranges.highs
            self.data_range_ = ranges.highs - ranges.lows
            self.n_samples_seen_: int = matrix.values.shape[0] + (0 if fresh else self.n_samples_seen_)
            # Rounding must not carry the largest value past the top of the range.
            stretch = high - low if low + (high - low) <= high else math.nextafter(high - low, 0)
            self._fitted = Affine(ranges.lows, _units(self.data_range_, ranges.lows), stretch, low)
            self.scale_, self.min_ = _slope_and_intercept(self._fitted)
        return self


def _slope_and_intercept(affine: Affine) -> tuple[Array, Array]:
    with np.errstate(over="ignore", invalid="ignore"):
        slopes = affine.stretch / affine.units
        return slopes, affine.start - affine.origins * slopes


class StandardScaler(_Scaler):
    """Centre each column and scale it to unit variance, in any units. A constant column becomes zeros.

    Each method is one pass over X, with fixed scratch memory.

    Parameters
    ----------
    copy : bool, default=True
        Accepted for compatibility with scikit-learn. X is never modified.
    with_mean, with_std : bool, default=True
    backend : {"numpy", "cupy", "auto"} or None, default=None

    Attributes
    ----------
    mean_, var_, scale_ : ndarray of shape (n_features,), float64
        The variance divides by the total weight. The last two are None without `with_std`, and all three if
        `with_mean` is off too.
    n_samples_seen_ : int or float
        The total weight.
    n_features_in_, feature_names_in_, backend_, kernels_
        As for `KMeans`.

    References
    ----------
    Chan, Golub and LeVeque (1979), Updating formulae and a pairwise algorithm for computing sample variances.

    Examples
    --------
    >>> StandardScaler().fit_transform([[1, 0.1], [5, 0.1]]).tolist()
    [[-1.0, 0.0], [1.0, 0.0]]
    """

    var_: Array

    def __init__(
        self, *, copy: bool = True, with_mean: bool = True, with_std: bool = True, backend: str | None = None
    ) -> None:
        self.copy = copy
        self.with_mean = with_mean
        self.with_std = with_std
        self.backend = backend

    def _affine(self) -> Affine:
        origins, units = self.mean_ if self.with_mean else 0, self.scale_ if self.with_std else 1
        if origins is None or units is None:
            raise ValueError("with_mean or with_std was switched on after the fit. Fit again.")
        origins, units, _ = _per_column(origins, units, np.zeros(getattr(self, "n_features_in_", 1)))
        return Affine(origins, units)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the weighted mean and variance of each column of X, of shape (n_samples, n_features)."""
        return self._update(X, sample_weight, fresh=True)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in more rows."""
        return self._update(X, sample_weight, fresh=not hasattr(self, "scale_"))

    def _update(self, X: Any, sample_weight: Any, fresh: bool) -> Self:
        with self._updating(X, fresh) as (backend, matrix):
            weights = as_weights(sample_weight, matrix.values.shape[0], backend, may_be_zero=not fresh)
            found = source_of(Block(backend, matrix.values, matrix.magnitude, weights.values)).reduce(column_spreads)
            spreads = Spreads(np, found.weight * weights.unit, to_host(found.means), to_host(found.deviations))
            if not fresh:
                spreads += replace(self._spreads, xp=np)
            self._spreads: Spreads = replace(spreads, xp=None)
            means, deviations = spreads.means, spreads.deviations
            self.mean_ = means if self.with_mean or self.with_std else None
            with np.errstate(over="ignore"):
                self.var_, self.scale_ = (deviations**2, _units(deviations, means)) if self.with_std else (None, None)
            self.n_samples_seen_ = int(spreads.weight) if spreads.weight.is_integer() else spreads.weight
        return self
