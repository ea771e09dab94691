"""The TruncatedSVD estimator."""

from typing import Any, ClassVar

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._backend.memory import require_memory
from gpuclust._backend.parameters import check_choice, check_integer, check_number
from gpuclust._base.capabilities import supports
from gpuclust._base.estimator import Estimator, Fields
from gpuclust._base.fields import Floats
from gpuclust._base.scaled_data import in_safe_units
from gpuclust._base.validation import Matrix
from gpuclust._data.streamed import source_of
from gpuclust.decomposition._gram_spectrum import Accuracy
from gpuclust.decomposition._projection import project_rows
from gpuclust.decomposition._projector import Projector
from gpuclust.decomposition._singular_axes import singular_axes


@supports(streams=True, sparse=True)
class TruncatedSVD(Projector):
    """The leading singular vectors of X, which is not centred. On TF-IDF this is latent semantic analysis.

    A fit multiplies X by about 3 * n_components + 50 vectors, and by more if the singular values lie close together. It
    holds about 4 * n_components + 100 vectors of length min(n_samples, n_features). Sparse X stays sparse. Dense X with
    more columns than rows is held whole, as float64.

    Parameters
    ----------
    n_components : int, default=2
        How many components to keep, up to n_features. No more than n_samples are found.
    algorithm : {"randomized", "arpack"}, default="randomized"
        How accurate to be. The solver is always block Lanczos. With "randomized", it stops once each component is well
        within the error that `n_iter` power iterations would leave. With "arpack", it goes on until `tol` is met.
    n_iter : int, default=5
        The number of power iterations whose accuracy "randomized" must beat.
    n_oversamples : int, default=10
        The number of extra vectors that those iterations would have.
    power_iteration_normalizer : str, default="auto"
        Accepted for compatibility with scikit-learn. It has no effect.
    random_state : int, RandomState, Generator or None, default=None
        Accepted for compatibility with scikit-learn. The result is not random.
    tol : float, default=0.0
        The relative residual at which "arpack" stops. Zero means 1e-11, or 1e-7 for float32.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where to compute. None follows `use_backend`, then ``GPUCLUST_BACKEND``, then the input.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The right singular vectors, which are orthonormal. The largest entry of each is positive.
    singular_values_ : ndarray of shape (n_components,)
        The singular values, in descending order.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components,)
        The variance of the training rows along each component, which divides by n_samples, and its share of the total.
        These need not descend, since the first component usually follows the mean.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if X had columns named by strings.
    backend_, kernels_ : str
        What ran the fit: "numpy" or "cupy", and "portable" or "fused".

    References
    ----------
    Deerwester and others (1990), Indexing by latent semantic analysis. Golub and Underwood (1977), The block Lanczos
    method for computing eigenvalues.

    Examples
    --------
    >>> from scipy.sparse import csr_array
    >>> model = TruncatedSVD(1).fit(csr_array([[3.0, 4.0, 0.0], [0.0, 0.0, 2.0]]))
    >>> abs(model.components_).round(6).tolist(), model.singular_values_.round(6).tolist()
    ([[0.6, 0.8, 0.0]], [5.0])
    """

    _saved_fields: ClassVar[Fields] = {
        **Estimator._saved_fields,
        "components_": Floats(("n_components", "n_features")),
        "explained_variance_": Floats(("n_components",), least=0, infinite=True),
        "explained_variance_ratio_": Floats(("n_components",), least=0),
        "singular_values_": Floats(("n_components",), least=0, infinite=True),
    }

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        tol: float = 0.0,
        backend: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.tol = tol
        self.backend = backend

    def _check_parameters(self) -> tuple[int, Accuracy]:
        """Check the parameters, and return the number of components and the accuracy that they ask for."""
        count, tolerance = check_integer("n_components", self.n_components), check_number("tol", self.tol)
        iterations = check_integer("n_iter", self.n_iter, 0), check_integer("n_oversamples", self.n_oversamples)
        is_exact = check_choice("algorithm", self.algorithm, ("randomized", "arpack")) == "arpack"
        return count, Accuracy(tolerance) if is_exact else Accuracy(0.0, *iterations)

    def _fit(self, backend: Backend, matrix: Matrix) -> None:
        (n, d), (count, accuracy) = matrix.values.shape, self._check_parameters()
        if count > d:
            raise ValueError(f"n_components={count} must be at most n_features={d}.")
        block, scale = in_safe_units(backend, matrix.values, matrix.magnitude)
        if d > n and not block.is_sparse:
            require_memory(backend, 16 * n * d, f"Holding {n:,} x {d:,} values", "Pass a sparse matrix, or fewer rows.")
        axes = singular_axes(source_of(block), min(count, n), accuracy)
        self.components_ = to_host(axes.directions)
        variances = to_host(axes.variances)
        self.explained_variance_ratio_: Array = variances / (axes.total_variance or np.inf)
        with np.errstate(over="ignore"):
            self.singular_values_: Array = np.sqrt(axes.squares) / scale
            self.explained_variance_: Array = variances / scale / scale

    def _transform(self, backend: Backend, matrix: Matrix) -> Array:
        rounded = self._may_round(self.singular_values_, matrix)
        return project_rows(backend, matrix.values, None, self.components_.T, None, rounded)

    def _inverse(self) -> tuple[Array, Array | None]:
        return self.components_, None
