"""The k-means estimator."""

import warnings
from collections.abc import Callable
from functools import reduce
from typing import Any, Self

from sklearn.exceptions import ConvergenceWarning

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._backend.draws import Draws
from gpuclust._backend.parameters import check_choice, check_integer, check_number
from gpuclust._base.estimator import fitted, progress
from gpuclust._base.scaled_data import scale_data
from gpuclust._base.validation import as_matrix
from gpuclust._data.source import Source
from gpuclust.cluster._kmeans.assignment import fits_with_kept_labels
from gpuclust.cluster._kmeans.center_model import CenterModel
from gpuclust.cluster._kmeans.kmeans_auto import kmeans_auto
from gpuclust.cluster._kmeans.lloyd import Lloyd, Partition, Stopping, first_lowest
from gpuclust.cluster._kmeans.seeding import kmeans_plus_plus, random_rows, spread_out


class KMeans(CenterModel):
    """K-means clustering whose labels equal those of a float64 brute force, on the CPU or a GPU.

    An iteration takes O(n_samples * n_clusters * n_features) time at most. Extra memory is O(n_samples), several
    copies of the centres and at most one copy of X, plus one if X is not already C-ordered float32 or float64.

    Sparse X stays sparse. In the times given here, n_features is then about the mean number of non-zeros in a row, and
    memory is linear in the non-zeros. The fitted centres are dense, and each later call reads them once.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters, and so of centres.
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable, default="k-means++"
        "k-means++" is the greedy form; on large data it picks from a shortlist drawn in a few passes.
        "random" draws rows by weight. A callable is called as ``init(X, n_clusters, random_state=...)``.
    n_init : int or "auto", default="auto"
        Runs from different starts; the lowest inertia wins. "auto" is 1 for "k-means++", and 10 for "random"
        or a callable. Given centres run once.
    max_iter : int, default=300
        The most iterations in one run.
    tol : float, default=1e-4
        Stop when the centres' squared moves add up to at most this share of the mean weighted column variance.
        On more than 4,096 rows, "auto" also stops once under about 20 * tol of the inertia is left to gain.
    verbose : int or bool, default=0
        Show a progress bar on standard error.
    random_state : int, RandomState, Generator or None, default=None
        One seed gives one result, whatever the number of threads.
    copy_x : bool, default=True
        Accepted for compatibility with scikit-learn. X is never modified.
    algorithm : {"auto", "lloyd", "elkan"}, default="auto"
        "lloyd" and "elkan" give the textbook iteration, step for step. So does "auto" from given centres. Otherwise
        it searches on samples, moving centres from where they do least to where they do most, averages over
        mini-batches, and finishes with a few iterations on all the rows.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" is spherical k-means: only a row's direction counts, and centres have unit length. A row of
        zeros is at distance 1 from every centre, so it moves none, has label 0, and is not shown to a callable `init`.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where to compute. None follows `use_backend`, then ``GPUCLUST_BACKEND``, then the input.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features), float64
        The centres.
    labels_ : ndarray of shape (n_samples,), int32
        Each row's nearest centre, the lower index on a tie. Equal to ``predict(X)``.
    inertia_ : float
        The weighted sum of squared distances to the centres; for "cosine", of cosine distances.
    n_iter_ : int
        The number of iterations. For "auto", it counts only the last ones, on all the rows.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if X had columns named by strings.
    backend_, kernels_ : str
        What ran the fit: "numpy" or "cupy", and "portable" or "fused".

    References
    ----------
    Lloyd (1982), Least squares quantization in PCM. Arthur and Vassilvitskii (2007), k-means++.
    Bahmani et al. (2012), Scalable k-means++. Dhillon and Modha (2001), Concept decompositions.
    Fritzke (2020), Breathing k-means. Sculley (2010), Web-scale k-means clustering.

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
        """Find the centres of X, and label its rows.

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
        stop, n_clusters = self._check_parameters(), int(self.n_clusters)
        n_runs, draws = self._n_runs(if_random=10), Draws(self.random_state)

        with self._fitting(X) as (backend, matrix), progress(self.verbose, "k-means") as advance:
            scaled, weight_unit = self._scale_for_fit(backend, X, matrix, sample_weight, draws, n_runs)
            data = self._rows_to_fit(scaled.block)
            # Runs advance together, in groups small enough for each run to keep its labels between iterations.
            groups = spans(n_runs, fits_with_kept_labels(data.n_rows))
            found = reduce(
                _better, (self._best_run(data, scaled.others, runs, stop, draws, advance) for runs in groups)
            )
            self._store_centers(scaled, found.centers)
            if data.n_rows < scaled.block.n_rows:
                self._store_labels(scaled, found.centers, weight_unit)
            else:
                self.labels_ = fitted(data.collect(found.labels))
                self.inertia_ = self._in_user_units(found.inertia, scaled, weight_unit)
            self.n_iter_ = found.n_iter
        if found.n_filled < n_clusters:
            cause = "X has too few distinct rows" if found.converged else "max_iter was reached first"
            message = f"Only {found.n_filled} of the {n_clusters} clusters have rows: {cause}."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _check_parameters(self) -> Stopping:
        """Check the parameters, and return the rule for when to stop."""
        super()._check_parameters()
        check_choice("algorithm", self.algorithm, ("auto", "lloyd", "elkan"))
        return Stopping(check_integer("max_iter", self.max_iter), check_number("tol", self.tol))

    def _set_fit(self, X: Any, centers: Array, n_iter: int) -> Self:
        """Set the fitted attributes for X from centres that were found elsewhere."""
        with self._fitting(X) as (backend, matrix):
            scaled = scale_data(backend, matrix, None, as_matrix(centers, backend), self._metric.on_directions)
            self._store_labels(scaled, scaled.others, 1.0)
            self._store_centers(scaled, backend.xp.asarray(scaled.others, copy=True))
            self.n_iter_ = n_iter
        return self

    def _best_run(
        self,
        data: Source,
        given: Array | None,
        runs: slice,
        stop: Stopping,
        draws: Draws,
        advance: Callable[[], object],
    ) -> Partition:
        """Advance these runs together, from their part of the `given` centres or else from seeds, and keep the best."""
        k, n_runs, cosine = int(self.n_clusters), runs.stop - runs.start, self._metric.on_directions
        if given is not None:
            starts = [given[span, :] for span in spans(runs.stop * k, k, runs.start * k)]
            lloyd = Lloyd(data, starts, cosine, advance).run(stop)
        elif self.algorithm == "auto":
            seeding = random_rows if self.init == "random" else spread_out
            lloyd = kmeans_auto(data, k, n_runs, seeding, stop, cosine, draws, advance)
        else:
            seeding = random_rows if self.init == "random" else kmeans_plus_plus
            lloyd = Lloyd(data, [seeding(data, k, draws) for _ in range(n_runs)], cosine, advance).run(stop)
        return lloyd.partition(lloyd.best())


def _better(earlier: Partition, later: Partition) -> Partition:
    return (earlier, later)[first_lowest([earlier.inertia, later.inertia])]
