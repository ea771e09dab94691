"""Scaling each column by its range."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._backend.parameters import check_number
from gpuclust._base.estimator import Fields
from gpuclust._base.fields import Count, Floats, Number
from gpuclust._base.validation import Matrix, as_unchecked_rows
from gpuclust._data.block import Block
from gpuclust._data.streamed import source_of
from gpuclust._primitives.columns import Ranges, column_ranges, column_ranges_with_gaps
from gpuclust.preprocessing._scaler import AS_STORED, Affine, Scaler, divisors, per_column


class MinMaxScaler(Scaler):
    """Scale each column to a range, in any units. A constant column goes to the lower end.

    NaN is ignored in `fit` and kept in `transform`. Each method is one pass over X, with fixed scratch memory.

    Parameters
    ----------
    feature_range : (float, float), default=(0, 1)
        The values that each column's least and greatest values become.
    copy : bool, default=True
        Accepted for compatibility with scikit-learn. X is never modified.
    clip : bool, default=False
        Whether to hold new data to `feature_range`.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where to compute. None follows `use_backend`, then ``GPUCLUST_BACKEND``, then the input.

    Attributes
    ----------
    data_min_, data_max_, data_range_ : ndarray of shape (n_features,), float64
        Each column's least value, its greatest value and their difference. They are NaN for a column with no values.
    scale_, min_ : ndarray of shape (n_features,)
        The transform is ``X * scale_ + min_``, up to rounding.
    n_samples_seen_ : int
        The number of rows seen so far.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if X had columns named by strings.
    backend_, kernels_ : str
        What ran the fit: "numpy" or "cupy", and "portable" or "fused".

    Examples
    --------
    >>> MinMaxScaler().fit_transform([[10, 7], [20, 7], [50, 7]]).tolist()
    [[0.0, 0.0], [0.25, 0.0], [1.0, 0.0]]
    """

    _saved_fields: ClassVar[Fields] = {
        **Scaler._saved_fields,
        "n_samples_seen_": Count(least=1),
        "data_min_": Floats(("n_features",), missing=True),
        "data_max_": Floats(("n_features",), missing=True),
        "data_range_": Floats(("n_features",), least=0, missing=True),
        "scale_": Floats(("n_features",), missing=True, infinite=True),
        "min_": Floats(("n_features",), missing=True, infinite=True),
        # These hold the same map as the last two, in a form that loses no digits.
        "origins": Floats(("n_features",), missing=True),
        "units": Floats(("n_features",), positive=True, missing=True),
        "stretch": Number(positive=True),
        "start": Number(),
    }

    _fitted: Affine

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
        """Find the range of each column, in one pass that ignores NaN.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._update(X, fresh=True)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Widen the ranges to cover more rows, in one pass that ignores NaN.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The next batch of rows.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._update(X, fresh=not hasattr(self, "scale_"))

    def _affine(self) -> Affine:
        limits = self.feature_range if self.clip else None
        slopes, intercepts = per_column(self.scale_, self.min_)
        if hasattr(self, "_fitted") and [slopes.tobytes(), intercepts.tobytes()] == [
            each.tobytes() for each in _slope_and_intercept(self._fitted)
        ]:
            return self._fitted._replace(limits=limits)
        return Affine(-intercepts / slopes, 1 / slopes, limits=limits)

    def _to_fields(self) -> dict[str, Any]:
        origins, units, stretch, start, _ = self._fitted
        return super()._to_fields() | {"origins": origins, "units": units, "stretch": stretch, "start": start}

    def _from_fields(self, fields: dict[str, Any]) -> None:
        super()._from_fields(fields)
        self._fitted = Affine(fields["origins"], fields["units"], fields["stretch"], fields["start"])

    def _check_parameters(self) -> tuple[float, float]:
        """Check `feature_range`, and return its ends."""
        if not hasattr(self.feature_range, "__len__") or len(self.feature_range) != 2:
            raise ValueError(f"feature_range must be a pair (low, high), got {self.feature_range!r}.")
        low, high = (check_number("feature_range", end, -np.finfo(float).max) for end in self.feature_range)
        if low >= high:
            raise ValueError(f"feature_range must go from low to high, got {self.feature_range!r}.")
        return low, high

    def _update(self, X: Any, fresh: bool) -> Self:
        low, high = self._check_parameters()
        with self._updating(X, fresh, as_unchecked_rows) as (backend, matrix):
            lows, highs = _ranges(backend, matrix, column_ranges)
            if not np.isfinite([lows, highs]).all():
                lows, highs = _ranges(backend, AS_STORED(X, backend), column_ranges_with_gaps)
                lows, highs = np.where(lows <= highs, [lows, highs], np.nan)
            if not fresh:
                lows, highs = np.fmin(lows, self.data_min_), np.fmax(highs, self.data_max_)
            if (too_wide := highs / 2 - lows / 2 > np.finfo(float).max / 2).any():
                raise ValueError(f"The range of column {too_wide.argmax()} is too large for float64. Rescale X.")
            self.data_min_: Array = lows
            self.data_max_: Array = highs
            self.data_range_ = highs - lows
            self.n_samples_seen_: int = matrix.values.shape[0] + (0 if fresh else self.n_samples_seen_)
            # Rounding must not carry the largest value past the top of the range.
            stretch = high - low if low + (high - low) <= high else math.nextafter(high - low, 0)
            self._fitted = Affine(lows, divisors(self.data_range_, lows), stretch, low)
            self.scale_, self.min_ = _slope_and_intercept(self._fitted)
        return self


def _ranges(backend: Backend, matrix: Matrix, step: Callable[[Block], Ranges]) -> tuple[Array, Array]:
    found = source_of(Block(backend, matrix.values, matrix.magnitude)).reduce(step)
    return to_host(found.lows), to_host(found.highs)


def _slope_and_intercept(affine: Affine) -> tuple[Array, Array]:
    with np.errstate(over="ignore", invalid="ignore"):
        slopes = affine.stretch / affine.units
        return slopes, affine.start - affine.origins * slopes
