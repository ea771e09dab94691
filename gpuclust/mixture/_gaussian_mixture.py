"""The Gaussian mixture estimator."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from gpuclust._backend.arrays import Array, to_host, to_input_type
from gpuclust._backend.backend import Backend
from gpuclust._backend.draws import Draws
from gpuclust._backend.memory import require_memory
from gpuclust._backend.parameters import check_choice, check_integer, check_number
from gpuclust._base.blockwise import blockwise
from gpuclust._base.estimator import Estimator, progress
from gpuclust._base.validation import Matrix, as_weights, check_same_columns
from gpuclust._data.block import Block
from gpuclust._data.streamed import source_of
from gpuclust._kernels.gaussians import Components
from gpuclust._primitives.mixture import (
    likeliest_components,
    log_densities,
    log_likelihood,
    responsibility_matrix,
)
from gpuclust.mixture._covariances import COVARIANCE_TYPES, CovarianceType
from gpuclust.mixture._em import MixtureFit, em, likeliest
from gpuclust.mixture._given_start import GivenStart
from gpuclust.mixture._m_step import MixtureModel
from gpuclust.mixture._starts import SEEDINGS, fit_from_seeds, start_at

_LARGEST = 1e130  # covariances are squares, and precisions their inverses


class GaussianMixture(DensityMixin, Estimator):  # type: ignore[misc]
    """A mixture of Gaussians fitted by EM, whose result does not depend on the data's units or origin.

    An iteration takes O(n_samples * n_components * n_features) time for "diag" and "spherical", and n_features
    times that otherwise. Extra memory is O(n_samples) plus a few copies of the covariances for each thread.

    A covariance that becomes singular is widened by the default ridge, and a component that loses all its weight
    restarts at the least likely row.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    tol : float, default=1e-3
        Stop when the mean log-likelihood changes by less than this. Large, well-conditioned float32 data is
        fitted in float32 within each tile of rows, unless `tol` is positive and below 1e-5.
    reg_covar : float or "auto", default="auto"
        Added to each variance. "auto" is a millionth of that column's variance, or less if outliers or far-apart
        groups make the variance much larger than the column's dense parts suggest.
    max_iter : int, default=100
    n_init : int, default=1
        Runs from different starts; the highest likelihood wins.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        How centres are chosen, on standardised columns; both random forms draw rows. A component starts as the rows
        nearest its centre. For "full" and "tied", "kmeans" also starts from whitened data, and keeps the likelier fit.
        On large data the starts first converge on a sample, which `n_iter_` does not count.
    weights_init, means_init, precisions_init : array, optional
        Shaped like `weights_`, `means_` and `precisions_`. Given means are also the centres.
    random_state : int, RandomState, Generator or None, default=None
    warm_start : bool, default=False
        Continue from the last fit.
    verbose : int or bool, default=0
        Show a progress bar on standard error.
    verbose_interval : int, default=10
        Accepted for compatibility with scikit-learn.
    backend : {"numpy", "cupy", "auto"} or None, default=None

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    means_ : ndarray of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : ndarray
        Of shape (k, d, d) for "full", (d, d) for "tied", (k, d) for "diag" and (k,) for "spherical". All
        parameters are float64.
    converged_ : bool
    n_iter_ : int
    lower_bound_ : float
        The mean log-likelihood before the last M-step. `lower_bounds_` lists it for each iteration.
    n_features_in_, feature_names_in_, backend_, kernels_
        As for `KMeans`.

    References
    ----------
    Dempster, Laird and Rubin (1977), Maximum likelihood from incomplete data via the EM algorithm.

    Examples
    --------
    >>> X = [[0.0], [2.0], [100.0], [106.0]]
    >>> model = GaussianMixture(2, means_init=[[0], [99]]).fit(X)
    >>> model.means_.ravel().tolist(), model.covariances_.ravel().round(1).tolist()
    ([1.0, 103.0], [1.0, 9.0])
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | str = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        backend: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit X, of shape (n_samples, n_features). A row of weight 2 counts as two rows; `y` is ignored."""
        k, n_init = check_integer("n_components", self.n_components), check_integer("n_init", self.n_init)
        max_iter, tol = check_integer("max_iter", self.max_iter, 0), check_number("tol", self.tol)
        kind = self._kind
        seeding = SEEDINGS[check_choice("init_params", self.init_params, SEEDINGS)]
        automatic = isinstance(self.reg_covar, str) and check_choice("reg_covar", self.reg_covar, ("auto",))
        ridge, draws = None if automatic else check_number("reg_covar", self.reg_covar), Draws(self.random_state)

        with self._fitting(X) as (backend, matrix), progress(self.verbose, "EM") as advance:
            check_same_columns(X, self.means_init, "means_init")
            given, previous = self._given_start(backend, matrix, kind)
            block = _block(
                backend, matrix, given.means, as_weights(sample_weight, matrix.values.shape[0], backend).values
            )
            data = source_of(block)
            model, adjust = MixtureModel(data, kind, ridge), partial(given.applied_to, backend=backend)
            if given.means is None:
                fits = fit_from_seeds(data, model, k, n_init, seeding, adjust, draws, max_iter, tol, advance)
            else:
                start = given.components(backend) or adjust(start_at(data, model, backend.asarray(given.means)))
                fits = em(data, model, [[start]], max_iter, tol, advance, previous)
            best = likeliest(fits)
            self._store(best, kind)
        if not best.converged and max_iter:
            message = f"EM did not converge in {max_iter} iterations. Raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        if (n_distinct := len(np.unique(self.means_[self.weights_ > 0], axis=0))) < k:
            message = (
                f"Only {n_distinct} of the {k} components have a mean of their own: X may have too few distinct rows."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return ``predict(X)``."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    @blockwise
    def predict(self, X: Any) -> Array:
        """Each row's likeliest component, as int32 of shape (n_samples,)."""
        with self._evaluating(X) as (block, components):
            return to_input_type(likeliest_components(block, components), X)

    @blockwise
    def predict_proba(self, X: Any) -> Array:
        """Each component's posterior probability, of shape (n_samples, n_components)."""
        with self._evaluating(X) as (block, components):
            return to_input_type(responsibility_matrix(block, components), X)

    @blockwise
    def score_samples(self, X: Any) -> Array:
        """Each row's log density, as float64 of shape (n_samples,)."""
        with self._evaluating(X) as (block, components):
            return to_input_type(log_densities(block, components), X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The weighted mean log density."""
        return self._mean_and_count(X, sample_weight)[0]

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion; lower is better. Weights count as repeated rows."""
        mean, count = self._mean_and_count(X, sample_weight)
        return -2 * mean * count + self._n_parameters() * math.log(count)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion; lower is better. Weights count as repeated rows."""
        mean, count = self._mean_and_count(X, sample_weight)
        return -2 * mean * count + 2 * self._n_parameters()

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Draw NumPy rows of shape (n_samples, n_features), grouped by component, and the component of each."""
        check_is_fitted(self)
        draws, (k, d) = Draws(self.random_state), self.means_.shape
        counts = draws.counts(check_integer("n_samples", n_samples), self.weights_)
        parts = []
        for count, mean, factor in zip(
            counts, self.means_, self._kind.expand(np, self.precisions_cholesky_, k, d), strict=True
        ):
            noise = draws.normal((count, d))
            parts.append(mean + (np.linalg.solve(factor.T, noise.T).T if self._kind.full else noise / factor))
        return np.concatenate(parts), np.repeat(np.arange(k), counts)

    def _given_start(self, backend: Backend, X: Matrix, kind: CovarianceType) -> tuple[GivenStart, float]:
        """What is fixed of the start, and the log-likelihood that it continues from."""
        k, d = self.n_components, X.values.shape[1]
        check_mixture_fits(backend, X, k, kind)
        if not (self.warm_start and hasattr(self, "means_")):
            return GivenStart(kind, k, d, self.weights_init, self.means_init, self.precisions_init), -math.inf
        if self.means_.shape != (k, d) or self.precisions_.shape != kind.shape(k, d):
            raise ValueError(
                "warm_start needs the n_components, covariance_type and number of columns of the last fit."
            )
        return GivenStart(kind, k, d, self.weights_, self.means_, self.precisions_), self.lower_bound_

    def _set_fit(self, X: Any, found: MixtureFit) -> Self:
        """Become this fit to X."""
        with self._fitting(X):
            self._store(found, self._kind)
        return self

    def _store(self, found: MixtureFit, kind: CovarianceType) -> None:
        components = found.components
        factors = to_host(components.factors)
        self.weights_: Array = to_host(components.weights).copy()
        self.means_: Array = to_host(components.means).copy()
        self.covariances_ = kind.compact(to_host(components.covariances)).copy()
        self.precisions_cholesky_ = kind.compact(factors).copy()
        self.precisions_: Array = kind.compact(factors @ factors.mT if kind.full else factors * factors).copy()
        self.converged_, self.n_iter_ = found.converged, len(found.log_likelihoods)
        self.lower_bounds_ = list(found.log_likelihoods)
        self.lower_bound_: float = found.log_likelihood

    @property
    def _kind(self) -> CovarianceType:
        return COVARIANCE_TYPES[check_choice("covariance_type", self.covariance_type, COVARIANCE_TYPES)]

    def _n_columns(self) -> int:
        k, d = self.means_.shape
        shapes = {np.shape(self.covariances_), np.shape(self.precisions_cholesky_)}
        if shapes != {self._kind.shape(k, d)} or np.shape(self.weights_) != (k,):
            raise ValueError(f"The fitted attributes do not fit {k} {self.covariance_type!r} components. Fit again.")
        return int(d)

    @contextmanager
    def _evaluating(self, X: Any) -> Iterator[tuple[Block, Components]]:
        with self._applying(X) as (backend, matrix):
            weights, means, *compact = (
                backend.asarray(np.asarray(array, np.float64))
                for array in (self.weights_, self.means_, self.covariances_, self.precisions_cholesky_)
            )
            covariances, factors = (self._kind.expand(backend.xp, array, *means.shape) for array in compact)
            components = Components(backend.xp, weights, means, covariances, factors)
            yield _block(backend, matrix, self.means_, None), components

    def _mean_and_count(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        with self._evaluating(X) as (block, components):
            weights = as_weights(sample_weight, block.n_rows, block.backend)
            total = block.n_rows if weights.values is None else float(block.backend.xp.sum(weights.values))
            data = source_of(replace(block, weights=weights.values))
            return data.reduce(log_likelihood, components, total), total * weights.unit

    def _n_parameters(self) -> int:
        return self._kind.n_mixture_parameters(*self.means_.shape)


def check_mixture_fits(backend: Backend, X: Matrix, k: int, kind: CovarianceType) -> None:
    n_rows, d = X.values.shape
    if n_rows < max(k, 2):
        raise ValueError(f"n_samples={n_rows} is too few: a fit needs at least 2, and at least n_components={k}.")
    if 0 < X.magnitude < 1 / _LARGEST:
        raise ValueError(f"The values of X are at most {X.magnitude:.3g}, too small for their covariances. Rescale X.")
    what = f"Fitting {k:,} covariances of {d:,} columns"
    require_memory(backend, 64 * k * d * (d if kind.full else 1), what, 'Use covariance_type="diag", or fewer columns.')
    _block(backend, X, None, None)


def _block(backend: Backend, X: Matrix, means: Array | None, weights: Array | None) -> Block:
    magnitude = max(X.magnitude, 0.0 if means is None else float(np.abs(means).max()))
    if magnitude > _LARGEST:
        raise ValueError(f"X or the means reach {magnitude:.3g}, too large for their covariances. Rescale X.")
    return Block(backend, X.values, max(magnitude, 1 / _LARGEST) if magnitude else 0.0, weights)
