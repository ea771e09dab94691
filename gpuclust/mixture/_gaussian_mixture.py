"""The Gaussian mixture estimator."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from gpuclust._backend.arrays import Array, to_host, to_input_type
from gpuclust._backend.backend import Backend, spans
from gpuclust._backend.draws import Draws
from gpuclust._backend.memory import require_memory
from gpuclust._backend.parameters import check_choice, check_integer, check_number
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.blockwise import blockwise
from gpuclust._base.capabilities import supports
from gpuclust._base.distance_matrices import warn_if_distances
from gpuclust._base.estimator import Estimator, Fields, progress
from gpuclust._base.fields import Count, Flag, Floats, ListOf, Number, all_optional, require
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

_LARGEST = 1e130  # Past this size of value, covariances or their inverses could overflow.


@supports(streams=True)
class GaussianMixture(DensityMixin, Estimator):  # type: ignore[misc]
    """A mixture of Gaussians fitted by EM, whose result does not depend on the data's units or origin.

    An iteration takes O(n_samples * n_components * n_features) time for "diag" and "spherical", and n_features
    times that otherwise. Extra memory is O(n_samples) plus a few copies of the covariances for each thread.

    A covariance that becomes singular is widened by the default ridge, and a component that loses all its weight
    restarts at the least likely row.

    Parameters
    ----------
    n_components : int, default=1
        The number of Gaussians.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        Whether each component has its own covariance matrix, all share one, each has a variance for every column, or
        each has a single variance.
    tol : float, default=1e-3
        Stop when the mean log-likelihood changes by less than this. Large, well-conditioned float32 data is
        fitted in float32 within each tile of rows, unless `tol` is positive and below 1e-5.
    reg_covar : float or "auto", default="auto"
        Added to each variance. "auto" is a millionth of that column's variance, or less if outliers or far-apart
        groups make the variance much larger than the column's dense parts suggest.
    max_iter : int, default=100
        The most iterations of EM in one run.
    n_init : int, default=1
        Runs from different starts; the highest likelihood wins.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        How centres are chosen, on standardised columns; both random forms draw rows. A component starts as the rows
        nearest its centre. "kmeans" makes a second start, from whitened data for "full" and "tied" and from plainly
        standardised columns for "diag", and keeps the likelier fit.
        On large data the starts first converge on a sample, which `n_iter_` does not count.
    weights_init, means_init, precisions_init : array, optional
        Starting values, shaped like `weights_`, `means_` and `precisions_`. Given means are also the centres.
    random_state : int, RandomState, Generator or None, default=None
        The seed of the random draws. One seed gives one result.
    warm_start : bool, default=False
        Continue from the last fit.
    verbose : int or bool, default=0
        Show a progress bar on standard error.
    verbose_interval : int, default=10
        Accepted for compatibility with scikit-learn.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where to compute. None follows `use_backend`, then ``GPUCLUST_BACKEND``, then the input.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        Each component's share of the mixture. All the fitted arrays are float64.
    means_ : ndarray of shape (n_components, n_features)
        The components' means.
    covariances_, precisions_, precisions_cholesky_ : ndarray
        The covariances, their inverses, and the Cholesky factors of those. With k components and d columns, the shape
        is (k, d, d) for "full", (d, d) for "tied", (k, d) for "diag" and (k,) for "spherical".
    converged_ : bool
        Whether the best run met `tol`.
    n_iter_ : int
        The number of iterations of the best run.
    lower_bound_ : float
        The mean log-likelihood before the last M-step.
    lower_bounds_ : list of float
        That log-likelihood for each iteration.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if X had columns named by strings.
    backend_, kernels_ : str
        What ran the fit: "numpy" or "cupy", and "portable" or "fused".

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

    _saved_fields: ClassVar[Fields] = {
        **all_optional(Estimator._saved_fields),
        "weights_": Floats(("n_components",), least=0),
        "means_": Floats(("n_components", "n_features")),
        "covariances_": Floats(None),
        "precisions_cholesky_": Floats(None),
        "precisions_": Floats(None, infinite=True, optional=True),
        "converged_": Flag(optional=True),
        "n_iter_": Count(optional=True),
        "lower_bound_": Number(infinite=True, optional=True),
        "lower_bounds_": ListOf(Number(infinite=True), optional=True),
    }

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
        """Fit the mixture to X by EM.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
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
        ridge, draws = self._check_parameters(), Draws(self.random_state)
        k, n_init, max_iter, tol = int(self.n_components), int(self.n_init), int(self.max_iter), float(self.tol)
        kind, seeding = self._kind, SEEDINGS[self.init_params]

        with self._fitting(X) as (backend, matrix), progress(self.verbose, "EM") as advance:
            check_same_columns(X, self.means_init, "means_init")
            warn_if_distances(backend, matrix)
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
        """Fit the mixture, and return each row's likeliest component.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A row of weight 2 counts as two rows.

        Returns
        -------
        array of shape (n_samples,), int32
            The same as ``predict(X)``.
        """
        return self.fit(X, sample_weight=sample_weight).predict(X)

    @blockwise
    def predict(self, X: Any) -> Array:
        """Find each row's likeliest component, at less than the cost of one iteration of EM.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.

        Returns
        -------
        array of shape (n_samples,), int32
            The number of each row's component.
        """
        with self._evaluating(X) as (block, components):
            return to_input_type(likeliest_components(block, components), X)

    @blockwise
    def predict_proba(self, X: Any) -> Array:
        """Compute each component's posterior probability for each row, at the cost of `predict`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.

        Returns
        -------
        array of shape (n_samples, n_components)
            The probabilities. They are float32 if that holds the dtype of X exactly, and otherwise float64.
        """
        with self._evaluating(X) as (block, components):
            return to_input_type(responsibility_matrix(block, components), X)

    @blockwise
    def score_samples(self, X: Any) -> Array:
        """Compute each row's log density, at the cost of `predict`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.

        Returns
        -------
        array of shape (n_samples,), float64
            The log densities.
        """
        with self._evaluating(X) as (block, components):
            return to_input_type(log_densities(block, components), X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the mean log density of the rows, at the cost of `predict`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A row of weight 2 counts as two rows.

        Returns
        -------
        float
            The weighted mean of `score_samples`, for which higher is better.
        """
        return self._mean_and_count(X, sample_weight)[0]

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Compute the Bayesian information criterion on X, at the cost of `predict`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A row of weight 2 counts as two rows.

        Returns
        -------
        float
            The criterion, for which lower is better.
        """
        mean, count = self._mean_and_count(X, sample_weight)
        return -2 * mean * count + self._n_parameters() * math.log(count)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Compute Akaike's information criterion on X, at the cost of `predict`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A row of weight 2 counts as two rows.

        Returns
        -------
        float
            The criterion, for which lower is better.
        """
        mean, count = self._mean_and_count(X, sample_weight)
        return -2 * mean * count + 2 * self._n_parameters()

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Draw random rows from the fitted mixture, on the CPU.

        It takes O(n_samples * n_features^2) time at most. A result that would not fit in memory is refused.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows to draw.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The rows, grouped by component.
        labels : ndarray of shape (n_samples,)
            The component that each row was drawn from.
        """
        check_is_fitted(self)
        n_samples, host, (k, d) = (
            check_integer("n_samples", n_samples),
            resolve_backend("numpy", None),
            self.means_.shape,
        )
        require_memory(host, 8 * n_samples * (d + 1), f"{n_samples:,} samples", "Draw fewer at a time.")
        draws, out = Draws(self.random_state), np.empty((n_samples, d))
        ends = np.cumsum(counts := draws.counts(n_samples, self.weights_))
        factors = self._kind.expand(np, self.precisions_cholesky_, k, d)
        for end, count, mean, factor in zip(ends, counts, self.means_, factors, strict=True):
            for rows in spans(end, host.tile_rows(d, at_least=8 * d), end - count):
                noise = draws.normal((rows.stop - rows.start, d))
                out[rows] = mean + (np.linalg.solve(factor.T, noise.T).T if self._kind.full else noise / factor)
        return out, np.repeat(np.arange(k), counts)

    def _check_parameters(self) -> float | None:
        """Check the parameters, and return the ridge that `reg_covar` asks for, which is None for "auto"."""
        check_integer("n_components", self.n_components)
        check_integer("n_init", self.n_init)
        check_integer("max_iter", self.max_iter, 0)
        check_number("tol", self.tol)
        check_choice("covariance_type", self.covariance_type, COVARIANCE_TYPES)
        check_choice("init_params", self.init_params, SEEDINGS)
        for name in ("weights_init", "means_init", "precisions_init"):
            if np.isscalar(given := getattr(self, name)):
                raise ValueError(f"{name} must be an array or None, got {given!r}.")
        automatic = isinstance(self.reg_covar, str) and check_choice("reg_covar", self.reg_covar, ("auto",))
        return None if automatic else check_number("reg_covar", self.reg_covar)

    def _from_fields(self, fields: dict[str, Any]) -> None:
        super()._from_fields(fields)
        require(abs(np.minimum(self.weights_, 2).sum() - 1) < 1e-4, "weights_ must add up to 1")
        shape = self._kind.shape(*self.means_.shape)
        for name in fields.keys() & {"covariances_", "precisions_cholesky_", "precisions_"}:
            require(fields[name].shape == shape, f"{name} must have the shape {shape}")
            diagonals = np.diagonal(fields[name], 0, -2, -1) if self._kind.full else fields[name]
            require((diagonals > 0).all(), f"{name} must have a positive diagonal")

    def _given_start(self, backend: Backend, X: Matrix, kind: CovarianceType) -> tuple[GivenStart, float]:
        """Return what is fixed of the start, and the log-likelihood that it continues from."""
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
        """Set the fitted attributes for X from a fit that was made elsewhere."""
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
        """Yield the checked rows of X, and the fitted components on the same device."""
        with self._applying(X) as (backend, matrix):
            weights, means, *compact = (
                backend.asarray(np.asarray(array, np.float64))
                for array in (self.weights_, self.means_, self.covariances_, self.precisions_cholesky_)
            )
            covariances, factors = (self._kind.expand(backend.xp, array, *means.shape) for array in compact)
            components = Components(backend.xp, weights, means, covariances, factors)
            yield _block(backend, matrix, self.means_, None), components

    def _mean_and_count(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        """Compute the weighted mean log density, and the total weight."""
        with self._evaluating(X) as (block, components):
            weights = as_weights(sample_weight, block.n_rows, block.backend)
            total = block.n_rows if weights.values is None else float(block.backend.xp.sum(weights.values))
            data = source_of(replace(block, weights=weights.values))
            return data.reduce(log_likelihood, components, total), total * weights.unit

    def _n_parameters(self) -> int:
        return self._kind.n_mixture_parameters(*self.means_.shape)


def check_mixture_fits(backend: Backend, X: Matrix, k: int, kind: CovarianceType) -> None:
    """Refuse data that has too few rows, too extreme values or too many columns for `k` components."""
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
