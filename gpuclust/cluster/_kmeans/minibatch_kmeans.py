"""The mini-batch k-means estimator."""

import math
from typing import Any, ClassVar, Self

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import spans
from gpuclust._backend.draws import Draws
from gpuclust._backend.parameters import check_integer, check_number
from gpuclust._base.estimator import Fields, progress
from gpuclust._base.fields import Count, Floats, Number
from gpuclust._base.scaled_data import ScaledData
from gpuclust._base.validation import as_weights
from gpuclust._data.empty_rows import without_empty_rows
from gpuclust._data.streamed import source_of
from gpuclust._primitives.sampling import even_sample
from gpuclust.cluster._kmeans.center_model import CenterModel
from gpuclust.cluster._kmeans.kmeans_auto import improve
from gpuclust.cluster._kmeans.lloyd import Lloyd
from gpuclust.cluster._kmeans.minibatch import RunningMeans, Schedule, mini_batches, take_batch
from gpuclust.cluster._kmeans.seeding import random_rows, spread_out


class MiniBatchKMeans(CenterModel):
    """Mini-batch k-means, which learns from small batches of rows. `partial_fit` takes them one at a time.

    A step takes O(batch_size * n_clusters * n_features) time. For data that is all at hand, `KMeans` uses mini-batches
    by itself and ends at a lower inertia.

    Sparse X stays sparse. In the times given here, n_features is then about the mean number of non-zeros in a row. Each
    step also reads the centres' non-zeros, and each call reads the fitted centres, which are dense.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters, and so of centres.
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable, default="k-means++"
        The starting centres, as for `KMeans`. Seeded centres are improved on `init_size` rows before the batches begin.
    max_iter : int, default=100
        The most batches that `fit` takes, counted in passes over the data.
    batch_size : int, default=1024
        The number of rows in each batch of `fit`.
    verbose : int or bool, default=0
        Whether to show a progress bar on standard error.
    compute_labels : bool, default=True
        Whether to set `labels_` and `inertia_`, exactly, for the rows of the last call.
    random_state : int, RandomState, Generator or None, default=None
        The seed of the random draws. One seed gives one result.
    tol : float, default=0
        If positive, stop when a step's squared moves add up to at most this share of the mean column variance.
    max_no_improvement : int or None, default=10
        Stop when this many batches in a row have not lowered the smoothed inertia. If a batch holds every row, one is
        enough.
    init_size : int, optional
        The number of rows to seed from. The default is three batches, or 16 rows for each cluster if that is more.
    n_init : int or "auto", default="auto"
        The number of starts to choose from. "auto" is 1 for "k-means++", and 3 for "random" or a callable.
    reassignment_ratio : float, default=0.01
        A centre with less than this share of the largest one's rows moves to a far row, if that lowers the inertia.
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
        The nearest centre of each row of the last call. It is set only with `compute_labels`.
    inertia_ : float
        The weighted sum of those rows' squared distances to their centres, or of their cosine distances.
    n_steps_, n_iter_ : int
        The number of batches taken, and the number of passes that they amount to in `fit`.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if X had columns named by strings.
    backend_, kernels_ : str
        What ran the fit: "numpy" or "cupy", and "portable" or "fused".

    References
    ----------
    Sculley (2010), Web-scale k-means clustering.

    Examples
    --------
    >>> model = MiniBatchKMeans(2, init=[[0.0], [5.0]])
    >>> model.partial_fit([[0.0], [10.0]]).partial_fit([[1.0], [11.0]]).cluster_centers_.ravel().tolist()
    [0.5, 10.5]
    """

    _saved_fields: ClassVar[Fields] = {
        **CenterModel._saved_fields,
        # `partial_fit` continues from these.
        "n_steps_": Count(),
        "center_weights": Floats(("n_clusters",), least=0, attribute="_masses"),
        "weight_unit": Number(positive=True, attribute="_mass_unit"),
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
        backend: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres of X from a fresh start, by drawing batches until they settle.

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
        plan, n_runs, draws = self._check_parameters(), self._n_runs(if_random=3), Draws(self.random_state)
        with self._fitting(X) as (backend, matrix), progress(self.verbose, "mini-batch k-means") as advance:
            scaled, weight_unit = self._scale_for_fit(backend, X, matrix, sample_weight, draws, n_runs)
            data, start = self._rows_to_fit(scaled.block), self._start(scaled, n_runs, draws)
            means, self.n_steps_ = mini_batches(data, start, plan, self._metric.on_directions, draws, advance)
            self.n_iter_ = math.ceil(self.n_steps_ * min(plan.batch_size, data.n_rows) / data.n_rows)
            self._store(scaled, means, weight_unit)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Update the centres with one more batch, in O(n_samples * n_clusters * n_features) time.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The batch. The first one also seeds the centres, so it needs at least `n_clusters` rows.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A row of weight 2 counts as two rows.

        Returns
        -------
        self
            The fitted estimator.
        """
        if not hasattr(self, "_masses"):
            self._check_parameters()
            n_runs, draws = self._n_runs(if_random=3), Draws(self.random_state)
            with self._fitting(X) as (backend, matrix):
                scaled, weight_unit = self._scale_for_fit(backend, X, matrix, sample_weight, draws, n_runs)
                start = self._start(scaled, n_runs, draws)
                self._step(scaled, RunningMeans(start.centers, 0 * start.masses), weight_unit, 1)
            return self
        with self._applying(X) as (backend, matrix):
            weights = as_weights(sample_weight, matrix.values.shape[0], backend, may_be_zero=True)
            scaled = self._scale(backend, matrix, weights.values)
            means = RunningMeans(scaled.others, backend.asarray(self._masses * (self._mass_unit / weights.unit)))
            self._step(scaled, means, weights.unit, self.n_steps_ + 1)
            self.backend_, self.kernels_ = backend.name, backend.record.kernels
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit the model, and return each row's cluster, even without `compute_labels`.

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
        array of shape (n_samples,), int32
            Each row's nearest centre, with the array type and device of X.
        """
        if self.compute_labels:
            return super().fit_predict(X, sample_weight=sample_weight)
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def _check_parameters(self) -> Schedule:
        """Check the parameters, and return the schedule of the batches."""
        super()._check_parameters()
        if self.init_size is not None:
            check_integer("init_size", self.init_size)
        return self._schedule()

    def _schedule(self) -> Schedule:
        patience = self.max_no_improvement
        return Schedule(
            check_integer("batch_size", self.batch_size),
            check_integer("max_iter", self.max_iter),
            check_number("tol", self.tol),
            None if patience is None else check_integer("max_no_improvement", patience, 0),
            check_number("reassignment_ratio", self.reassignment_ratio),
        )

    def _start(self, scaled: ScaledData, n_runs: int, draws: Draws) -> RunningMeans:
        """Choose the first centres. Seeded ones keep their sample's weight, so one small batch cannot undo them."""
        k, cosine, batch_size = int(self.n_clusters), self._metric.on_directions, self._schedule().batch_size
        size = max(3 * batch_size, 16 * k) if self.init_size is None else int(self.init_size)
        if scaled.others is not None and n_runs == 1:
            return RunningMeans(scaled.others, scaled.block.backend.full(k, 0.0))
        sample = even_sample(self._rows_to_fit(scaled.block), max(size, 3 * k), draws)
        if scaled.others is None:
            seeding = random_rows if self.init == "random" else spread_out
            lloyd = Lloyd(sample, [seeding(sample, k, draws) for _ in range(n_runs)], cosine)
            improve(lloyd, self.max_iter * 12, draws, thorough=False)
        else:
            lloyd = Lloyd(sample, [scaled.others[span, :] for span in spans(n_runs * k, k)], cosine)
        best = lloyd.result(lloyd.best())
        return RunningMeans(best.centers, best.totals.weights * float(scaled.others is None))

    def _step(self, scaled: ScaledData, means: RunningMeans, weight_unit: float, n_steps: int) -> None:
        batch, least_share = without_empty_rows(scaled.block), self._schedule().least_share
        if batch:
            means, _ = take_batch(means, source_of(batch), self._metric.on_directions, least_share, n_steps)
        self.n_steps_ = n_steps
        self._store(scaled, means, weight_unit)

    def _store(self, scaled: ScaledData, means: RunningMeans, weight_unit: float) -> None:
        self._store_centers(scaled, means.centers)
        self._masses, self._mass_unit = to_host(means.masses), weight_unit
        if self.compute_labels:
            self._store_labels(scaled, means.centers, weight_unit)
        else:
            self.__dict__.pop("labels_", None)
            self.__dict__.pop("inertia_", None)
