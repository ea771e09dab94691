"""The k-means estimator."""

import warnings
from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from gpuclust._algorithms.lloyd import Stopping, lloyd
from gpuclust._algorithms.seeding import kmeans_plus_plus, random_rows
from gpuclust._backend.arrays import Array, like, to_host
from gpuclust._backend.backend import Backend, spans
from gpuclust._backend.draws import Draws
from gpuclust._backend.parameters import check_choice, check_integer, check_number
from gpuclust._data.source import Source
from gpuclust._estimators.arrays import Matrix, as_matrix, as_weights, check_same_columns
from gpuclust._estimators.base import Estimator, progress
from gpuclust._estimators.geometry import Placed, place, unit_factors
from gpuclust._primitives.distances import all_distances, inertia
from gpuclust._primitives.metrics import Metric, metric_named
from gpuclust._primitives.nearest import nearest_centers
from gpuclust._primitives.routing import is_fused

_SEEDINGS = {"k-means++": kmeans_plus_plus, "random": random_rows}


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):  # type: ignore[misc]
    """k-means clustering whose labels equal those of a float64 brute force, on the CPU or a GPU.

    An iteration takes O(n_samples * n_clusters * n_features) time at most. Extra memory is O(n_samples), several
    copies of the centres and at most 0.4 copies of X, plus one if X is not already C-ordered float32 or float64.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable, default="k-means++"
        "k-means++" is the greedy form; on large data it picks from a shortlist drawn in a few passes.
        "random" draws rows by weight. A callable is called as ``init(X, n_clusters, random_state=...)``.
    n_init : int or "auto", default="auto"
        Runs from different starts; the lowest inertia wins. "auto" is 1 for "k-means++", and 10 for "random"
        or a callable. Given centres run once.
    max_iter : int, default=300
    tol : float, default=1e-4
        Stop when the centres' squared moves add up to at most this share of the mean weighted column variance.
    verbose : int or bool, default=0
        Show a progress bar on standard error.
    random_state : int, RandomState, Generator or None, default=None
        One seed gives one result, whatever the number of threads.
    copy_x : bool, default=True
        Accepted for compatibility with scikit-learn. X is never modified.
    algorithm : {"auto", "lloyd", "elkan"}, default="auto"
        "lloyd" and "elkan" give the textbook iteration, step for step. "auto" leaves the search to the library,
        which at present runs that same iteration.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" is spherical k-means: only a row's direction counts, and centres have unit length.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where to compute. None follows `use_backend`, then ``GPUCLUST_BACKEND``, then the input.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features), float64
    labels_ : ndarray of shape (n_samples,), int32
        Each row's nearest centre, the lower index on a tie. Equal to ``predict(X)``.
    inertia_ : float
        The weighted sum of squared distances to the centres; for "cosine", of cosine distances.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had columns named by strings.
    backend_, kernels_ : str
        What ran the fit: "numpy" or "cupy", and "portable" or "fused".

    References
    ----------
    Lloyd (1982), Least squares quantization in PCM. Arthur and Vassilvitskii (2007), k-means++.
    Bahmani et al. (2012), Scalable k-means++. Dhillon and Modha (2001), Concept decompositions.

    Examples
    --------
    >>> model = KMeans(2, init=[[0.0], [5.0]]).fit([[0.0], [1.0], [10.0], [11.0]])
    >>> model.cluster_centers_.ravel().tolist(), model.inertia_
    ([0.5, 10.5], 1.0)
    >>> model.predict([[3.0], [8.0]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "auto",
        metric: str = "euclidean",
        backend: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X, of shape (n_samples, n_features). A row of weight 2 counts as two rows; `y` is ignored."""
        n_clusters = check_integer("n_clusters", self.n_clusters)
        stop = Stopping(check_integer("max_iter", self.max_iter), check_number("tol", self.tol))
        check_choice("algorithm", self.algorithm, ("auto", "lloyd", "elkan"))
        cosine = self._metric.on_directions
        n_runs, draws = self._n_runs(), Draws(self.random_state)

        with self._fitting(X) as (backend, matrix), progress(self.verbose, "k-means") as advance:
            n_rows, n_features = matrix.values.shape
            if n_rows < n_clusters:
                raise ValueError(f"n_samples={n_rows} is fewer than n_clusters={n_clusters}.")
            weights = as_weights(sample_weight, n_rows, backend)
            check_same_columns(X, self.init, "init")
            given = self._given_centers(backend, matrix, draws, n_runs)
            placed = place(backend, matrix, weights.values, given, cosine)
            data, found = Source([placed.block]), None
            for span in spans(n_runs * n_clusters, n_clusters):
                start = (
                    _SEEDINGS[self.init](data, n_clusters, draws) if placed.others is None else placed.others[span, :]
                )
                run = lloyd(data, start, stop, cosine, advance)
                # Runs that find the same clusters differ by rounding alone, which must not choose between them.
                if found is None or run.inertia < found.inertia * (1 - 1e-12):
                    found = run
            assert found is not None

            self.cluster_centers_ = to_host(found.centers / placed.scale)
            self.labels_ = to_host(data.collect(found.labels))
            self.inertia_ = self._in_user_units(found.inertia, placed, weights.unit)
            self.n_iter_ = found.n_iter
            self.kernels_ = "fused" if is_fused(backend, n_rows, n_clusters, n_features) else "portable"
        if found.n_filled < n_clusters:
            cause = "X has too few distinct rows" if found.converged else "max_iter was reached first"
            message = f"Only {found.n_filled} of the {n_clusters} clusters have rows: {cause}."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return `labels_` with the array type and device of X."""
        return like(self.fit(X, sample_weight=sample_weight).labels_, X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return ``transform(X)``."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> Array:
        """Each row's nearest centre, as int32 of shape (n_samples,)."""
        with self._applying(X) as (backend, matrix):
            block, centers, _ = self._place(backend, matrix)
            return like(nearest_centers(block, centers), X)

    def transform(self, X: Any) -> Array:
        """Each row's distance to every centre, of shape (n_samples, n_clusters).

        The result is float32 if that holds the dtype of X exactly, and float64 otherwise.
        """
        with self._applying(X) as (backend, matrix):
            block, centers, scale = self._place(backend, matrix)
            return like(all_distances(block, self._metric, centers, scale, block.values.dtype), X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X about the fitted centres, so that higher is better."""
        with self._applying(X) as (backend, matrix):
            weights = as_weights(sample_weight, matrix.values.shape[0], backend)
            placed = self._place(backend, matrix, weights.values)
            labels = nearest_centers(placed.block, placed.others)
            return -self._in_user_units(inertia(placed.block, placed.others, labels), placed, weights.unit)

    def _n_runs(self) -> int:
        automatic = isinstance(self.n_init, str) and check_choice("n_init", self.n_init, ("auto",))
        asked = 10 if automatic else check_integer("n_init", self.n_init)
        if isinstance(self.init, str):
            return 1 if check_choice("init", self.init, _SEEDINGS) == "k-means++" and automatic else asked
        return asked if callable(self.init) else 1

    def _given_centers(self, backend: Backend, X: Matrix, draws: Draws, n_runs: int) -> Matrix | None:
        """Every run's starting centres, one below the other; None if they are to be seeded."""
        if isinstance(self.init, str):
            return None
        xp, expected, starts = backend.xp, (self.n_clusters, X.values.shape[1]), []
        for _ in range(n_runs):
            init = self.init
            if callable(init):
                init = init(xp.asarray(X.values, copy=True), self.n_clusters, random_state=draws.legacy_state())
            start = as_matrix(init, backend, "init").values
            if start.shape != expected:
                raise ValueError(f"init must have shape (n_clusters, n_features) = {expected}, got {start.shape}.")
            starts.append(
                start * unit_factors(backend, start, "init")[:, None] if self._metric.on_directions else start
            )
        return as_matrix(xp.concat(starts), backend)

    def _place(self, backend: Backend, X: Matrix, weights: Array | None = None) -> Placed:
        return place(
            backend,
            X,
            weights,
            as_matrix(self.cluster_centers_, backend, "cluster_centers_"),
            self._metric.on_directions,
        )

    def _in_user_units(self, inertia: float, placed: Placed, weight_unit: float) -> float:
        """Between unit vectors, the cosine distance is half the squared distance."""
        return inertia / placed.scale * weight_unit / placed.scale / (2 if self._metric.on_directions else 1)

    @property
    def _metric(self) -> Metric:
        return metric_named(check_choice("metric", self.metric, ("euclidean", "cosine")))

    def _n_columns(self) -> int:
        return len(self.cluster_centers_[0])

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
