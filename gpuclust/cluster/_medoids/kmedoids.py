"""The k-medoids estimator."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.exceptions import ConvergenceWarning

from gpuclust._backend.arrays import Array, to_host, to_input_type
from gpuclust._backend.draws import Draws
from gpuclust._backend.parameters import check_choice, check_integer
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.blockwise import blockwise
from gpuclust._base.capabilities import check_holdable
from gpuclust._base.estimator import Transformer, fitted
from gpuclust._base.validation import Matrix, as_weights
from gpuclust._primitives.distances import all_distances
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._distance_base import DistanceClusterer, DistanceData
from gpuclust.cluster._medoids.clara import clara, sample_size_for
from gpuclust.cluster._medoids.nearest_medoid import NearestMedoid
from gpuclust.cluster._medoids.pam import Medoids, faster_pam, pam
from gpuclust.neighbors._index import NeighborIndex
from gpuclust.neighbors._queries import Query, k_nearest

_PAM_WORK = 2**27  # rows squared times clusters: a few tenths of a second
_MATRIX_ROWS = 16_384  # 1 GiB of float32 distances


class KMedoids(ClassNamePrefixFeaturesOutMixin, Transformer, DistanceClusterer):  # type: ignore[misc]
    """Clustering round rows of the data that minimise the sum of distances, in any metric.

    Parameters
    ----------
    n_clusters : int, default=8
    metric : str, default="euclidean"
        Any that `gpuclust.metrics.pairwise_distances` takes, with `p` for "minkowski".
    method : {"auto", "pam", "fasterpam", "clara"}, default="auto"
        "pam" is the classic BUILD and SWAP, as in R, and takes O(n_samples^2) time for each medoid and each swap.
        "fasterpam" reaches as good an optimum in a few such passes. Both hold the n_samples^2 distances. "clara" runs
        FasterPAM on samples, in linear time and memory. "auto" is "pam" while that is quick, then "fasterpam" up to
        16,384 rows, then "clara".
    init : array of n_clusters row numbers, optional
        The starting medoids.
    max_iter : int, default=300
        Swaps for "pam", and passes otherwise.
    sample_size : int, optional
        Rows in each of the `n_draws` samples of "clara". The default is 40 for each cluster, from 3,000 to 16,384.
    n_draws : int, default=5
    random_state : int, RandomState, Generator or None, default=None
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where distances are computed. Swaps are made on the CPU.

    Attributes
    ----------
    medoid_indices_ : ndarray of shape (n_clusters,)
        Ascending row numbers.
    cluster_centers_ : ndarray of shape (n_clusters, n_features), or None
        Those rows; None if the metric is precomputed or takes categories.
    labels_ : ndarray of shape (n_samples,), int32
        Each row's nearest medoid, the lower index on a tie. Equal to ``predict(X)``.
    inertia_ : float
        The weighted sum of the distances to the medoids.
    method_ : str
    n_iter_, n_features_in_, feature_names_in_, backend_, kernels_

    References
    ----------
    Kaufman and Rousseeuw (1990), Finding groups in data. Schubert and Rousseeuw (2021), Fast and eager k-medoids.

    Examples
    --------
    >>> model = KMedoids(2).fit([[0], [1], [2], [10], [11], [12]])
    >>> model.cluster_centers_.ravel().tolist(), model.inertia_
    ([1.0, 11.0], 4.0)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "euclidean",
        p: float = 2,
        method: str = "auto",
        init: Any = None,
        max_iter: int = 300,
        sample_size: int | None = None,
        n_draws: int = 5,
        random_state: Any = None,
        backend: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.p = p
        self.method = method
        self.init = init
        self.max_iter = max_iter
        self.sample_size = sample_size
        self.n_draws = n_draws
        self.random_state = random_state
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X, of shape (n_samples, n_features). A row of weight 2 counts as two rows; `y` is ignored."""
        k, max_iter = check_integer("n_clusters", self.n_clusters), check_integer("max_iter", self.max_iter, 0)
        method = check_choice("method", self.method, ("auto", "pam", "fasterpam", "clara"))
        size = sample_size_for(k) if self.sample_size is None else check_integer("sample_size", self.sample_size, 2 * k)
        n_draws, draws = check_integer("n_draws", self.n_draws), Draws(self.random_state)
        with self._fitting_distances(X, k, sample_weight) as rows:
            n, resident = rows.pairs.n_rows, rows.pairs.source.resident
            weights = as_weights(sample_weight, n, rows.pairs.block.backend)
            rows = rows._replace(pairs=Pairs(replace(rows.pairs.block, weights=weights.values), rows.pairs.metric))
            on_host = None if weights.values is None else to_host(weights.values)
            if on_host is not None and (n_weighted := np.count_nonzero(on_host)) < k:
                raise ValueError(f"Only {n_weighted} rows have any weight, which is fewer than n_clusters={k}.")
            if method == "auto":
                quick = n * n * k <= _PAM_WORK and n <= _MATRIX_ROWS // 2
                method = "clara" if n > _MATRIX_ROWS else "pam" if quick else "fasterpam"
            if method == "clara":
                found = clara(rows.pairs, k, self._start(n, k), max_iter, draws, size, n_draws)
            else:
                held = rows.pairs if resident else rows.pairs.subset(np.arange(n))
                job = held, np.ones(n) if on_host is None else on_host, k, self._start(n, k), max_iter
                found = pam(*job) if method == "pam" else faster_pam(*job, draws)
            n_filled = self._store(rows, found, weights.unit, method)
        if n_filled < k:
            message = f"Only {n_filled} of the {k} clusters have rows: X has too few distinct rows."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    @blockwise
    def predict(self, X: Any) -> Array:
        """Each row's nearest medoid, as int32. If precomputed, X holds distances to all the training rows."""
        with self._querying(X) as query:
            xp = query.data.backend.xp
            return to_input_type(xp.astype(xp.concat([found.rows[:, 0] for found in k_nearest(query, 1)]), xp.int32), X)

    @blockwise
    def transform(self, X: Any) -> Array:
        """Each row's distance to every medoid, of shape (n_samples, n_clusters)."""
        with self._querying(X) as query:
            block, metric, xp = query.points, query.search.metric, query.data.backend.xp
            if metric.precomputed:
                return to_input_type(block.values, X)
            dtype = xp.float64 if metric.on_categories else block.values.dtype
            return to_input_type(all_distances(block, metric, query.data.whole().points(), query.scale, dtype), X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of the distances to the nearest medoids, so that higher is better."""
        with self._querying(X) as query:
            backend = query.data.backend
            weights = as_weights(sample_weight, query.points.n_rows, backend)
            distances = backend.xp.concat([found.distances[:, 0] for found in k_nearest(query, 1)])
            return (
                -float(backend.xp.sum(distances if weights.values is None else distances * weights.values))
                * weights.unit
            )

    def _start(self, n_rows: int, k: int) -> list[int] | None:
        if self.init is None:
            return None
        rows = to_host(self.init)
        if (
            rows.shape != (k,)
            or rows.dtype.kind not in "iu"
            or len(set(rows.tolist())) < k
            or not 0 <= rows.min() <= rows.max() < n_rows
        ):
            raise ValueError(f"init must be {k} different row numbers from 0 to {n_rows - 1}, got {self.init!r}.")
        return list(rows.tolist())

    def _set_fit(self, X: Any, found: Medoids) -> Self:
        """Become the fit to X that has these medoids."""
        with self._fitting_distances(X, len(found.rows)) as rows:
            self._store(rows, found, 1.0, "fasterpam")
        return self

    def _store(self, rows: DistanceData, found: Medoids, weight_unit: float, method: str) -> int:
        """Returns how many clusters hold some weight."""
        data, metric, medoids = rows.pairs.source, rows.pairs.metric, sorted(found.rows)
        nearest = NearestMedoid(rows.pairs, medoids)
        found_by_row = data.map(nearest.labels_and_distances)
        fit, labels = data.reduce(nearest.assignment, found_by_row), data.map(lambda block, own: own[0], found_by_row)
        self.medoid_indices_, self.labels_ = np.array(medoids), fitted(data.collect(labels))
        self.inertia_ = float(rows.in_user_units(fit.cost)) * weight_unit
        self.n_iter_, self.method_ = found.n_iter, method
        own = Matrix(data.subset(self.medoid_indices_).whole().values, rows.matrix.magnitude)
        self._references = NeighborIndex(data.backend, metric, self._medoid_columns(own, data.backend), "auto")
        self.cluster_centers_ = to_host(own.values).astype(np.float64) if rows.pairs.has_coordinates else None
        return int(np.count_nonzero(fit.sizes))

    def _streams(self, X: Any) -> bool:
        if self.method in ("pam", "fasterpam"):
            check_holdable(X, resolve_backend(self.backend, X), f'KMedoids with method="{self.method}"')
        return self.method not in ("pam", "fasterpam")

    def _medoid_columns(self, matrix: Matrix, backend: Any) -> Matrix:
        if self.metric != "precomputed":
            return matrix
        return matrix._replace(values=backend.xp.take(matrix.values, backend.asarray(self.medoid_indices_), axis=1))

    @contextmanager
    def _querying(self, X: Any) -> Iterator[Query]:
        with self._applying(X, lambda rows, backend: self._reader.later(rows, backend)) as (backend, matrix):
            yield self._references.query(backend, self._medoid_columns(matrix, backend))

    @property
    def _n_features_out(self) -> int:
        return len(self.medoid_indices_)
