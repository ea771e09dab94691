"""Scaling each column by its mean and standard deviation."""

from typing import Any, ClassVar, Self

import numpy as np

from gpuclust._backend.arrays import Array, is_sparse, to_host
from gpuclust._backend.backend import Backend
from gpuclust._base.capabilities import supports
from gpuclust._base.estimator import Converter, Fields
from gpuclust._base.fields import Floats
from gpuclust._base.validation import Matrix, as_weights
from gpuclust._data.block import Block
from gpuclust._data.streamed import source_of
from gpuclust._primitives.columns import SpreadsWithGaps, column_spreads, column_spreads_with_gaps
from gpuclust._primitives.sparse_columns import sparse_column_spreads
from gpuclust.preprocessing._scaler import Affine, Scaler, divisors, per_column


@supports(streams=True, sparse=True, note="sparse input needs with_mean=False")
class StandardScaler(Scaler):
    """Centre each column and scale it to unit variance, in any units. A constant column becomes zeros.

    NaN is ignored in `fit` and kept in `transform`. Each method is one pass over X, with fixed scratch memory. For
    sparse X, time and memory are linear in its non-zeros and columns.

    Parameters
    ----------
    copy : bool, default=True
        Accepted for compatibility with scikit-learn. X is never modified.
    with_mean : bool, default=True
        Whether to subtract each column's mean. It must be False for sparse X, which then stays sparse.
    with_std : bool, default=True
        Whether to divide by each column's standard deviation.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where to compute. None follows `use_backend`, then ``GPUCLUST_BACKEND``, then the input.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,), float64
        Each column's mean, or NaN if it has no values. It is None if `with_mean` and `with_std` are both off.
    var_, scale_ : ndarray of shape (n_features,), float64
        Each column's variance, which divides by the total weight, and its divisor. They are None without `with_std`.
    n_samples_seen_ : int, float or ndarray of shape (n_features,)
        The total weight of the rows seen so far. It is given for each column if NaN makes the columns differ.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if X had columns named by strings.
    backend_, kernels_ : str
        What ran the fit: "numpy" or "cupy", and "portable" or "fused".

    References
    ----------
    Chan, Golub and LeVeque (1979), Updating formulae and a pairwise algorithm for computing sample variances.

    Examples
    --------
    >>> StandardScaler().fit_transform([[1, 0.1], [5, 0.1]]).tolist()
    [[-1.0, 0.0], [1.0, 0.0]]
    """

    var_: Array
    _weights: Array
    _means: Array
    _deviations: Array
    _saved_fields: ClassVar[Fields] = {
        **Scaler._saved_fields,
        "mean_": Floats(("n_features",), nullable=True, missing=True),
        "var_": Floats(("n_features",), nullable=True, least=0, missing=True, infinite=True),
        "scale_": Floats(("n_features",), nullable=True, positive=True, missing=True),
        # `partial_fit` continues from these.
        "running_weights": Floats(("n_features",), least=0, infinite=True, attribute="_weights"),
        "running_means": Floats(("n_features",), attribute="_means"),
        "running_deviations": Floats(("n_features",), least=0, attribute="_deviations"),
    }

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
        origins, units, _ = per_column(origins, units, np.zeros(getattr(self, "n_features_in_", 1)))
        return Affine(origins, units)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the weighted mean and variance of each column, in one pass that ignores NaN.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A row of weight 2 counts as two rows.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._update(X, sample_weight, fresh=True)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Update the means and variances with more rows, in one pass that ignores NaN.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The next batch of rows.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A row of weight 2 counts as two rows.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._update(X, sample_weight, fresh=not hasattr(self, "scale_"))

    def _convert_input(self, X: Any, backend: Backend, convert: Converter | None) -> Matrix:
        if self.with_mean and is_sparse(X):
            raise ValueError(
                "StandardScaler cannot centre sparse input, because that would make it dense. Pass with_mean=False."
            )
        return super()._convert_input(X, backend, convert)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self.with_mean
        return tags

    def _update(self, X: Any, sample_weight: Any, fresh: bool) -> Self:
        with self._updating(X, fresh) as (backend, matrix):
            weights = as_weights(sample_weight, matrix.values.shape[0], backend, may_be_zero=not fresh)
            data = source_of(block := Block(backend, matrix.values, matrix.magnitude, weights.values))
            if matrix.has_nan or block.is_sparse:
                gapped = data.reduce(sparse_column_spreads if block.is_sparse else column_spreads_with_gaps)
                totals, means, deviations = map(to_host, (gapped.weights, gapped.means, gapped.deviations))
            else:
                found = data.reduce(column_spreads)
                totals, means, deviations = (
                    np.full(data.n_features, found.weight),
                    to_host(found.means),
                    to_host(found.deviations),
                )
            with np.errstate(over="ignore"):
                spreads = SpreadsWithGaps(np, totals * weights.unit, means, deviations)
                if not fresh:
                    spreads += SpreadsWithGaps(np, self._weights, self._means, self._deviations)
                self._store(spreads)
        return self

    def _store(self, spreads: SpreadsWithGaps) -> None:
        self._weights, self._means, self._deviations = spreads.weights, spreads.means, spreads.deviations
        means, deviations = np.where(spreads.weights > 0, (spreads.means, spreads.deviations), np.nan)
        self.mean_ = means if self.with_mean or self.with_std else None
        self.var_, self.scale_ = (deviations**2, divisors(deviations, means)) if self.with_std else (None, None)
        self.n_samples_seen_ = _as_counts(spreads.weights)

    def _from_fields(self, fields: dict[str, Any]) -> None:
        super()._from_fields(fields)
        self.n_samples_seen_ = _as_counts(self._weights)


def _as_counts(weights: Array) -> Any:
    """Report the columns' weights as scikit-learn does: as one number if they agree, and as integers if whole."""
    each = weights.tolist()
    if each.count(each[0]) == len(each):
        return int(each[0]) if each[0].is_integer() else each[0]
    return weights.astype(np.int64) if all(one.is_integer() and one < 2**63 for one in each) else weights.copy()
