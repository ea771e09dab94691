"""The PCA estimator."""

import math
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust._backend.arrays import Array, to_host, to_input_type
from gpuclust._backend.backend import Backend
from gpuclust._backend.memory import checked_matrix, require_memory
from gpuclust._backend.parameters import check_choice
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.blockwise import blockwise
from gpuclust._base.capabilities import supports
from gpuclust._base.estimator import Estimator, Fields
from gpuclust._base.fields import Count, Floats, Number, require
from gpuclust._base.scaled_data import in_safe_units
from gpuclust._base.validation import Matrix
from gpuclust._data.block import Block
from gpuclust._data.streamed import source_of
from gpuclust.decomposition._mahalanobis import Precision, squared_distances
from gpuclust.decomposition._principal_axes import principal_axes, scree_elbow
from gpuclust.decomposition._projection import project_rows
from gpuclust.decomposition._projector import IN_ANY_ORDER, Projector
from gpuclust.decomposition._singular_axes import sparse_principal_axes

_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")


@supports(streams=True, sparse=True)
class PCA(Projector):
    """Principal component analysis that centres the data first, and so is accurate at any offset.

    With m the smaller of n_samples and n_features, a fit takes O(n_samples * n_features * m) time, and memory for a few
    m x m matrices. Data with more columns than rows is also held whole, as float64.

    Sparse X stays sparse, and is centred as it is multiplied. A count or a share for `n_components` then costs what it
    does in `TruncatedSVD` with algorithm="arpack". None and "elbow" need every variance, and so the m x m matrices.

    Parameters
    ----------
    n_components : int, float or "elbow", optional
        How many components to keep: a count, a share of the variance to explain between 0 and 1, or "elbow" for those
        before the scree curve flattens. The default keeps all.
    copy : bool, default=True
        Accepted for compatibility with scikit-learn. X is never modified.
    whiten : bool, default=False
        Whether to scale each component to unit variance. One whose variance is only rounding gives zeros.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}, default="auto"
        Accepted for compatibility with scikit-learn. The solver is always exact.
    tol : float, default=0.0
        Accepted for compatibility with scikit-learn. It has no effect.
    iterated_power : int or "auto", default="auto"
        Accepted for compatibility with scikit-learn. It has no effect.
    n_oversamples : int, default=10
        Accepted for compatibility with scikit-learn. It has no effect.
    power_iteration_normalizer : str, default="auto"
        Accepted for compatibility with scikit-learn. It has no effect.
    random_state : int, RandomState, Generator or None, default=None
        Accepted for compatibility with scikit-learn. The result is not random.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where to compute. None follows `use_backend`, then ``GPUCLUST_BACKEND``, then the input.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The principal axes, which are orthonormal. The largest entry of each is positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray of shape (n_components,)
        The variance along each axis, its share of the total, and the singular values of the centred data.
    spectrum_ : ndarray of shape (min(n_samples, n_features),)
        Every component's share of the variance, kept or not, for a scree plot. With a small count for `n_components`
        and at least 256 rows and columns, or for large sparse X, it may hold only the first few.
    mean_ : ndarray of shape (n_features,)
        The mean of each column.
    noise_variance_ : float
        The mean variance of the components that were left out.
    n_components_, n_samples_ : int
        The number of components kept, and the number of training rows.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if X had columns named by strings.
    backend_, kernels_ : str
        What ran the fit: "numpy" or "cupy", and "portable" or "fused".

    References
    ----------
    Pearson (1901), On lines and planes of closest fit. Tipping and Bishop (1999), Probabilistic PCA.

    Examples
    --------
    >>> model = PCA(1).fit([[0.0, 0.0], [3.0, 4.0], [6.0, 8.0]])
    >>> model.components_.round(6).tolist(), model.explained_variance_.round(6).tolist()
    ([[0.6, 0.8]], [25.0])
    """

    _saved_fields: ClassVar[Fields] = {
        **Estimator._saved_fields,
        "n_samples_": Count(least=2),
        "n_components_": Count("n_components", at_most="n_features"),
        "components_": Floats(("n_components", "n_features")),
        "mean_": Floats(("n_features",)),
        "explained_variance_": Floats(("n_components",), least=0, infinite=True),
        "explained_variance_ratio_": Floats(("n_components",), least=0),
        "singular_values_": Floats(("n_components",), least=0, infinite=True),
        "spectrum_": Floats(("n_resolved",), least=0),
        "noise_variance_": Number(least=0, infinite=True),
    }

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        backend: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.backend = backend

    def get_covariance(self) -> Array:
        """Compute the covariance of the probabilistic PCA model.

        It has the components' variances, and `noise_variance_` in every other direction. It takes
        O(n_features^2 * n_components) time, and is refused if it would not fit in memory.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            The covariance matrix.
        """
        check_is_fitted(self)
        return self._with_spectrum(self.explained_variance_, self.noise_variance_)

    def get_precision(self) -> Array:
        """Compute the inverse of `get_covariance`, at the same cost.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            The precision matrix.
        """
        variances, noise = self._model_variances()
        return self._with_spectrum(1 / variances, 1 / noise if noise else 0.0)

    @blockwise
    def score_samples(self, X: Any) -> Array:
        """Compute each row's log density under the probabilistic PCA model, at about the cost of `transform`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.

        Returns
        -------
        array of shape (n_samples,), float64
            The log densities.
        """
        with self._applying(X, IN_ANY_ORDER) as (backend, matrix):
            (variances, noise), (k, d) = self._model_variances(), self.components_.shape
            constant = float(np.log(variances).sum()) + (d - k) * math.log(noise or 1) + d * math.log(2 * math.pi)
            mean, components, along = map(backend.asarray, (self.mean_, self.components_, 1 / variances))
            model = Precision(mean, components, along, 1 / noise if noise else 0.0)
            densities = squared_distances(Block(backend, matrix.values, matrix.magnitude), model)
            densities += constant
            densities *= -0.5
            return to_input_type(densities, X)

    def score(self, X: Any, y: Any = None) -> float:
        """Compute the mean log density of the rows under the probabilistic PCA model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.

        Returns
        -------
        float
            The mean of `score_samples`, for which higher is better.
        """
        return float(to_host(self.score_samples(X)).mean())

    def _check_parameters(self, most: int = 2**62) -> Callable[[list[float]], int]:
        """Check the parameters, and return the rule that picks how many of `most` components to keep."""
        check_choice("svd_solver", self.svd_solver, _SOLVERS)
        return self._selection_rule(most)

    def _from_fields(self, fields: dict[str, Any]) -> None:
        super()._from_fields(fields)
        require(len(self.spectrum_) >= self.n_components_, "spectrum_ must cover every component")

    def _fit(self, backend: Backend, matrix: Matrix) -> None:
        n, d = matrix.values.shape
        if n < 2:
            raise ValueError("n_samples=1 is too few: a variance needs at least 2 rows.")
        how_many = self._check_parameters(min(n, d))
        block, scale = in_safe_units(backend, matrix.values, matrix.magnitude)
        count = int(self.n_components) if isinstance(self.n_components, Integral) else None
        if block.is_sparse:
            axes = sparse_principal_axes(source_of(block), how_many, count if self.n_components else min(n, d))
            self.components_ = to_host(axes.directions)  # Products with sparse rows need them column by column.
        else:
            n_bytes = 48 * min(n, d) * d
            require_memory(backend, n_bytes, f"The components of {n:,} x {d:,} data", "Use fewer rows or columns.")
            axes = principal_axes(source_of(block), how_many, count)
            self.components_ = np.ascontiguousarray(to_host(axes.directions))
        squares, k = np.array(axes.squares[:n]), axes.directions.shape[0]
        self.mean_: Array = to_host(axes.mean) / scale
        self.spectrum_ = squares[: axes.n_resolved] / (squares.sum() or 1)
        self.explained_variance_ratio_ = self.spectrum_[:k].copy()
        self.singular_values_: Array = np.sqrt(squares[:k]) / scale
        with np.errstate(over="ignore"):  # The variance of huge values may overflow, though its root does not.
            self.explained_variance_: Array = squares[:k] / (n - 1) / scale / scale
            self.noise_variance_ = float(squares[k:].mean() / (n - 1) / scale / scale) if k < len(squares) else 0.0
        self.n_components_, self.n_samples_ = k, n

    def _selection_rule(self, most: int) -> Callable[[list[float]], int]:
        wanted: Any = most if self.n_components is None else self.n_components
        if isinstance(wanted, Integral) and not isinstance(wanted, bool) and 1 <= int(wanted) <= most:
            return lambda squares: int(wanted)
        if isinstance(wanted, Real) and 0 < float(wanted) < 1:
            return lambda squares: min(most, bisect_right(list(accumulate(squares)), float(wanted) * sum(squares)) + 1)
        if isinstance(wanted, str) and wanted == "elbow":
            return scree_elbow
        raise ValueError(
            f"n_components must be an integer from 1 to min(n_samples, n_features)={most}, a share between 0 and 1, "
            f'"elbow" or None, got {wanted!r}.'
        )

    def _transform(self, backend: Backend, matrix: Matrix) -> Array:
        basis, deviations = self.components_.T, self._deviations()
        if self.whiten:
            basis = basis / np.where(deviations > 0, deviations, np.inf)
        return project_rows(backend, matrix.values, self.mean_, basis, None, self._may_round(deviations, matrix))

    def _inverse(self) -> tuple[Array, Array | None]:
        return self.components_ * self._deviations()[:, None] if self.whiten else self.components_, self.mean_

    def _deviations(self) -> Array:
        return self.singular_values_ / math.sqrt(self.n_samples_ - 1)

    def _model_variances(self) -> tuple[Array, float]:
        """Return the variances along and across the components, if they define a density."""
        check_is_fitted(self)
        k, d = self.components_.shape
        if self.singular_values_[0] and not 1e-140 < self.singular_values_[0] < 1e140:
            raise ValueError("The variances of this data are too large or too small for float64. Rescale X.")
        if not (self.explained_variance_[-1] > 0 and (k == d or self.noise_variance_ > 0)):
            raise ValueError("The data has no variance in some direction, so it has no density. Keep fewer components.")
        return self.explained_variance_, self.noise_variance_

    def _with_spectrum(self, along: Array, across: float) -> Array:
        """Build the symmetric matrix with these eigenvalues `along` the components, and `across` them."""
        d, advice = self._n_columns(), "Work from components_, explained_variance_ and noise_variance_ instead."
        out = checked_matrix(resolve_backend("numpy", None), (d, d), np.float64, "entries", advice)
        np.matmul(self.components_.T * (along - across), self.components_, out=out)
        out.reshape(-1)[:: d + 1] += across
        return out
