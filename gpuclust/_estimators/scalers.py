"""Scaling each column by its range or its standard deviation."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from gpuclust._backend.arrays import Array, like, to_host
from gpuclust._backend.backend import Backend
from gpuclust._backend.parameters import check_number
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._estimators.arrays import Matrix, as_weights
from gpuclust._estimators.base import Estimator
from gpuclust._primitives.columns import Ranges, Spreads, column_ranges, column_spreads, map_columns

_ROUNDING = 4 * np.finfo(np.float64).eps  # a spread below this share of the values is only their rounding


class _Scaler(OneToOneFeatureMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """x becomes `(x - origin) / unit * stretch + start`. The subtraction comes first, so an offset costs no digits."""

    _origins: Array
    _units: Array
    _stretch, _start = 1.0, 0.0
    _limits: tuple[float, float] | None = None
    scale_: Array
    var_: Array
    kernels_: str

    def transform(self, X: Any, copy: bool | None = None) -> Array:
        """Scale X into a new array: float32 if that holds the dtype of X exactly, else float64."""
        with self._applying(X) as (backend, matrix):
            half, limits = _headroom(matrix, self._origins), self._limits

            def scale(values: Array, origins: Array, units: Array) -> Array:
                if half != 1:
                    values *= half
                values -= origins
                values /= units
                if (self._stretch, self._start) != (1, 0):
                    values *= self._stretch
                    values += self._start
                return values if limits is None else backend.xp.clip(values, *limits)

            return like(_mapped(backend, matrix, scale, self._origins * half, self._units * half), X)

    def inverse_transform(self, X: Any, copy: bool | None = None) -> Array:
        """Undo `transform`."""
        with self._applying(X, names_optional=True) as (backend, matrix):

            def restore(values: Array, half_origins: Array, half_units: Array) -> Array:
                if (self._stretch, self._start) != (1, 0):
                    values -= self._start
                    values /= self._stretch
                values *= half_units
                values += half_origins
                values *= 2
                return values

            return like(_mapped(backend, matrix, restore, self._origins / 2, self._units / 2), X)

    def _updating(self, X: Any, fresh: bool) -> Any:
        return self._fitting(X) if fresh else self._applying(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _headroom(X: Matrix, origins: Array) -> float:
    """Halving first keeps differences of the very largest numbers finite."""
    return 0.5 if max(X.magnitude, np.abs(origins).max()) > 2.0**1022 else 1.0


def _mapped(backend: Backend, X: Matrix, formula: Callable[..., Array], *per_column: Array) -> Array:
    return map_columns(Block(backend, X.values, X.magnitude), formula, *per_column)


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

    def _update(self, X: Any, fresh: bool) -> Self:
        if np.shape(self.feature_range) != (2,):
            raise ValueError(f"feature_range must be a pair (low, high), got {self.feature_range!r}.")
        low, high = (check_number("feature_range", end, -np.finfo(float).max) for end in self.feature_range)
        if low >= high:
            raise ValueError(f"feature_range must go from low to high, got {self.feature_range!r}.")
        with self._updating(X, fresh) as (backend, matrix):
            found = Source([Block(backend, matrix.values, matrix.magnitude)]).reduce(column_ranges)
            ranges = Ranges(np, to_host(found.lows), to_host(found.highs))
            if not fresh:
                ranges += Ranges(np, self.data_min_, self.data_max_)
            if (too_wide := ranges.highs / 2 - ranges.lows / 2 > np.finfo(float).max / 2).any():
                raise ValueError(f"The range of column {too_wide.argmax()} is too large for float64. Rescale X.")
            self.data_min_: Array = ranges.lows
            self.data_max_: Array = ranges.highs
            self.data_range_ = ranges.highs - ranges.lows
            self.n_samples_seen_: int = matrix.values.shape[0] + (0 if fresh else self.n_samples_seen_)
            varies = self.data_range_ > _ROUNDING * np.abs(ranges.lows)
            self._origins, self._units = ranges.lows, np.where(varies, self.data_range_, 1.0)
            self._stretch, self._start, self._limits = high - low, low, (low, high) if self.clip else None
            with np.errstate(over="ignore", invalid="ignore"):
                self.scale_ = self._stretch / self._units
                self.min_ = low - ranges.lows * self.scale_
            self.kernels_ = "portable"
        return self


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

    def __init__(
        self, *, copy: bool = True, with_mean: bool = True, with_std: bool = True, backend: str | None = None
    ) -> None:
        self.copy = copy
        self.with_mean = with_mean
        self.with_std = with_std
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the weighted mean and variance of each column of X, of shape (n_samples, n_features)."""
        return self._update(X, sample_weight, fresh=True)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in more rows."""
        return self._update(X, sample_weight, fresh=not hasattr(self, "scale_"))

    def _update(self, X: Any, sample_weight: Any, fresh: bool) -> Self:
        with self._updating(X, fresh) as (backend, matrix):
            weights = as_weights(sample_weight, matrix.values.shape[0], backend)
            found = Source([Block(backend, matrix.values, matrix.magnitude, weights.values)]).reduce(column_spreads)
            spreads = Spreads(np, found.weight * weights.unit, to_host(found.means), to_host(found.deviations))
            if not fresh:
                spreads += replace(self._spreads, xp=np)
            self._spreads: Spreads = replace(spreads, xp=None)
            means, deviations = spreads.means, spreads.deviations
            units = np.where(deviations > _ROUNDING * np.abs(means), deviations, 1.0)
            self._origins = means if self.with_mean else np.zeros_like(means)
            self._units = units if self.with_std else np.ones_like(means)
            self.mean_ = means if self.with_mean or self.with_std else None
            with np.errstate(over="ignore"):
                self.var_, self.scale_ = (deviations**2, units) if self.with_std else (None, None)
            self.n_samples_seen_ = int(spreads.weight) if spreads.weight.is_integer() else spreads.weight
            self.kernels_ = "portable"
        return self
