"""The mini-batch k-means estimator."""

import math
from typing import Any, Self

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import spans
from gpuclust._backend.draws import Draws
from gpuclust._backend.parameters import check_integer, check_number
from gpuclust._base.estimator import progress
from gpuclust._base.scaled_data import ScaledData
from gpuclust._base.validation import as_weights
from gpuclust._data.streamed import source_of
from gpuclust._primitives.sampling import even_sample
from gpuclust.cluster._kmeans.center_model import CenterModel
from gpuclust.cluster._kmeans.kmeans_auto import improve
from gpuclust.cluster._kmeans.lloyd import Lloyd
from gpuclust.cluster._kmeans.minibatch import RunningMeans, Schedule, is_due, mini_batches, reassign_underused
from gpuclust.cluster._kmeans.seeding import random_rows, spread_out


class MiniBatchKMeans(CenterModel):
    """k-means from small batches of rows, which can also be fed one at a time with `partial_fit`.

    A step takes O(batch_size * n_clusters * n_features) time. For data that is all at hand, `KMeans` uses
    mini-batches by itself and ends at a lower inertia.

    Parameters
    ----------
    n_clusters, init, verbose, random_state, metric, backend
        As for `KMeans`. Seeded centres are improved on the `init_size` rows before the batches begin.
    max_iter : int, default=100
        Passes' worth of batches, at most.
    batch_size : int, default=1024
    compute_labels : bool, default=True
        Set `labels_` and `inertia_`, exactly, for the rows of the last call.
    tol : float, default=0
        If positive, stop when a step's squared moves add up to at most this share of the mean column variance.
    max_no_improvement : int or None, default=10
        Stop when this many batches in a row have not lowered the smoothed inertia; or one, if it holds every row.
    init_size : int, optional
        Rows to seed from. The default is three batches, or 16 rows for each cluster if that is more.
    n_init : int or "auto", default="auto"
        Starts to choose from. "auto" is 1 for "k-means++", and 3 for "random" or a callable.
    reassignment_ratio : float, default=0.01
        A centre with less than this share of the largest one's rows moves to a far row, if that lowers the inertia.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_features_in_, feature_names_in_, backend_, kernels_
        As for `KMeans`.
    n_steps_, n_iter_ : int
        Batches taken, and the passes that they amount to in `fit`.

    References
    ----------
    Sculley (2010), Web-scale k-means clustering.

    Examples
    --------
    >>> model = MiniBatchKMeans(2, init=[[0.0], [5.0]])
    >>> model.partial_fit([[0.0], [10.0]]).partial_fit([[1.0], [11.0]]).cluster_centers_.ravel().tolist()
    [0.5, 10.5]
    """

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
        """Cluster X, of shape (n_samples, n_features), from a fresh start. `y` is ignored."""
        plan, n_runs, draws = self._schedule(), self._n_runs(if_random=3), Draws(self.random_state)
        with self._fitting(X) as (backend, matrix), progress(self.verbose, "mini-batch k-means") as advance:
            scaled, weight_unit = self._scale_for_fit(backend, X, matrix, sample_weight, draws, n_runs)
            data, start = source_of(scaled.block), self._start(scaled, n_runs, draws)
            means, self.n_steps_ = mini_batches(data, start, plan, self._metric.on_directions, draws, advance)
            self.n_iter_ = math.ceil(self.n_steps_ * min(plan.batch_size, data.n_rows) / data.n_rows)
            self._store(scaled, means, weight_unit)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take X as one more batch. The first batch also seeds the centres, so it needs at least `n_clusters` rows."""
        if not hasattr(self, "_masses"):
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
        """Fit, and return each row's nearest centre."""
        if self.compute_labels:
            return super().fit_predict(X, sample_weight=sample_weight)
        return self.fit(X, sample_weight=sample_weight).predict(X)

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
        """Centres fitted to a sample remember it, lest a first batch with few rows for each should undo that."""
        k, cosine, batch_size = int(self.n_clusters), self._metric.on_directions, self._schedule().batch_size
        size = max(3 * batch_size, 16 * k) if self.init_size is None else check_integer("init_size", self.init_size)
        if scaled.others is not None and n_runs == 1:
            return RunningMeans(scaled.others, scaled.block.backend.full(k, 0.0))
        sample = even_sample(source_of(scaled.block), max(size, 3 * k), draws)
        if scaled.others is None:
            seeding = random_rows if self.init == "random" else spread_out
            lloyd = Lloyd(sample, [seeding(sample, k, draws) for _ in range(n_runs)], cosine)
            improve(lloyd, self.max_iter * 12, draws, thorough=False)
        else:
            lloyd = Lloyd(sample, [scaled.others[span, :] for span in spans(n_runs * k, k)], cosine)
        best = lloyd.result(lloyd.best())
        return RunningMeans(best.centers, best.totals.weights * float(scaled.others is None))

    def _step(self, scaled: ScaledData, means: RunningMeans, weight_unit: float, n_steps: int) -> None:
        batch, least_share = source_of(scaled.block), self._schedule().least_share
        means, _ = means.after(batch, self._metric.on_directions)
        if is_due(n_steps, batch.n_rows, means.centers.shape[0]):
            means = reassign_underused(means, batch, least_share)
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
