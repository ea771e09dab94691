"""The k-medoids estimator."""

import reprlib
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.exceptions import ConvergenceWarning

from gpuclust._backend.arrays import Array, to_host, to_input_type
from gpuclust._backend.draws import Draws
from gpuclust._backend.memory import require_memory
from gpuclust._backend.parameters import check_choice, check_integer
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.blockwise import blockwise
from gpuclust._base.capabilities import check_holdable, supports
from gpuclust._base.estimator import Fields, Transformer, fitted
from gpuclust._base.fields import Count, Floats, Indices, Number, Text, require
from gpuclust._base.metric_input import READER_FIELDS, MetricInput
from gpuclust._base.validation import Matrix, as_weights
from gpuclust._data.block import Block
from gpuclust._data.streamed import source_of
from gpuclust._primitives.distances import all_distances
from gpuclust._primitives.metrics import Metric, metric_named
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._distance_base import DistanceClusterer, DistanceData
from gpuclust.cluster._medoids.clara import clara, sample_size_for
from gpuclust.cluster._medoids.nearest_medoid import NearestMedoid
from gpuclust.cluster._medoids.pam import Medoids, faster_pam, pam
from gpuclust.neighbors._index import NeighborIndex
from gpuclust.neighbors._queries import Query, k_nearest

_PAM_WORK = 2**27  # PAM takes a few tenths of a second when the rows squared times the clusters come to this.
_MATRIX_ROWS = 16_384  # The float32 distances of this many rows take 1 GiB.
_METHODS = ("pam", "fasterpam", "clara")


@supports(
    streams=True,
    note="held whole up to 16,384 rows, then by CLARA",
    downloads="always the distances, among a sample for CLARA",
)
class KMedoids(ClassNamePrefixFeaturesOutMixin, Transformer, DistanceClusterer):  # type: ignore[misc]
    """Clustering around the rows of the data that minimise the sum of distances, in any metric.

    "pam" takes O(n_samples^2) time for each medoid and each swap, and "fasterpam" takes a few such passes in all. Both
    hold the n_samples^2 distances. "clara" takes linear time and memory.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters, and so of medoids.
    metric : str, default="euclidean"
        Any metric of `pairwise_distances`. With "precomputed", X is a square matrix of distances.
    p : float, default=2
        The power for "minkowski". It is at least 1, and may be infinite.
    method : {"auto", "pam", "fasterpam", "clara"}, default="auto"
        "pam" is the classic BUILD and SWAP, as in R. "fasterpam" reaches as good an optimum sooner. "clara" runs
        FasterPAM on samples. "auto" is "pam" while that is quick, then "fasterpam" up to 16,384 rows, and then "clara",
        whether the rows are in memory, streamed or in Dask.
    init : array-like of shape (n_clusters,), optional
        The row numbers of the starting medoids.
    max_iter : int, default=300
        The most swaps for "pam", and the most passes for the other methods.
    sample_size : int, optional
        The rows in each sample of "clara". The default is 40 for each cluster, but from 3,000 to 16,384.
    n_draws : int, default=5
        The number of samples that "clara" tries.
    random_state : int, RandomState, Generator or None, default=None
        The seed of the random draws. One seed gives one result.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where distances are computed, as for `KMeans`. Swaps are always made on the CPU.

    Attributes
    ----------
    medoid_indices_ : ndarray of shape (n_clusters,)
        The row numbers of the medoids, in ascending order.
    cluster_centers_ : ndarray of shape (n_clusters, n_features), or None
        The medoids' rows. It is None if the metric is precomputed or takes categories.
    labels_ : ndarray of shape (n_samples,), int32
        Each row's nearest medoid, the lower index on a tie. It equals ``predict(X)``.
    inertia_ : float
        The weighted sum of the distances to the nearest medoids.
    method_ : str
        The method that ran.
    n_iter_ : int
        The number of swaps for "pam", and of passes for the other methods.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if X had columns named by strings.
    backend_, kernels_ : str
        What ran the fit: "numpy" or "cupy", and "portable" or "fused".

    References
    ----------
    Kaufman and Rousseeuw (1990), Finding groups in data. Schubert and Rousseeuw (2021), Fast and eager k-medoids.

    Examples
    --------
    >>> model = KMedoids(2).fit([[0], [1], [2], [10], [11], [12]])
    >>> model.cluster_centers_.ravel().tolist(), model.inertia_
    ([1.0, 11.0], 4.0)
    """

    _saved_fields: ClassVar[Fields] = {
        **DistanceClusterer._saved_fields,
        **READER_FIELDS,
        "medoid_rows": Floats(("n_clusters", "n_columns"), single=True, missing=True),
        "cluster_centers_": Floats(("n_clusters", "n_features"), nullable=True),
        "n_samples": Count("n_samples", attribute="_n_samples"),
        "medoid_indices_": Indices(("n_clusters",), below="n_samples", dtype="int64"),
        "labels_": Indices(("n_samples",), below="n_clusters", optional=True),
        "inertia_": Number(least=0, infinite=True),
        "n_iter_": Count(),
        "method_": Text(_METHODS),
    }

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
        """Choose the medoids of X, and label its rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows. With ``metric="precomputed"``, it is the square matrix of their distances.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A row of weight 2 counts as two rows.

        Returns
        -------
        self
            The fitted estimator.
        """
        reader, k, max_iter = self._new_reader(X), int(self.n_clusters), int(self.max_iter)
        size = sample_size_for(k) if self.sample_size is None else int(self.sample_size)
        n_draws, draws = int(self.n_draws), Draws(self.random_state)
        with self._fitting_distances(X, reader, k, sample_weight) as rows:
            n = rows.pairs.n_rows
            weights = as_weights(sample_weight, n, rows.pairs.block.backend)
            rows = rows._replace(pairs=Pairs(replace(rows.pairs.block, weights=weights.values), rows.pairs.metric))
            on_host = None if weights.values is None else to_host(weights.values)
            if on_host is not None and (n_weighted := np.count_nonzero(on_host)) < k:
                raise ValueError(f"Only {n_weighted} rows have any weight, which is fewer than n_clusters={k}.")
            method = _method_for(n, k) if self.method == "auto" else self.method
            if method == "clara":
                found = clara(rows.pairs, k, self._start(n, k), max_iter, draws, size, n_draws)
            else:
                job = _in_memory(rows.pairs), np.ones(n) if on_host is None else on_host, k, self._start(n, k), max_iter
                found = pam(*job) if method == "pam" else faster_pam(*job, draws)
            n_filled = self._store(reader, rows, found, weights.unit, method)
        if n_filled < k:
            message = f"Only {n_filled} of the {k} clusters have rows: X has too few distinct rows."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    @blockwise
    def predict(self, X: Any) -> Array:
        """Find each row's nearest medoid, in O(n_queries * n_clusters * n_features) time.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            New rows. With ``metric="precomputed"``, it holds their distances to all the training rows.

        Returns
        -------
        array of shape (n_queries,), int32
            Each row's cluster, the lower index on a tie.
        """
        with self._querying(X) as query:
            xp = query.data.backend.xp
            return to_input_type(xp.astype(xp.concat([found.rows[:, 0] for found in k_nearest(query, 1)]), xp.int32), X)

    @blockwise
    def transform(self, X: Any) -> Array:
        """Measure each row's distance to every medoid, in O(n_queries * n_clusters * n_features) time.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            New rows. With ``metric="precomputed"``, it holds their distances to all the training rows.

        Returns
        -------
        array of shape (n_queries, n_clusters)
            The distances. They are float32 if X holds numbers that float32 holds exactly, and otherwise float64.
        """
        with self._querying(X) as query:
            block, metric, xp = query.points, query.search.metric, query.data.backend.xp
            if metric.precomputed:
                return to_input_type(block.values, X)
            dtype, medoids = self._reader.distance_dtype(xp, block.values), query.data.whole()
            return to_input_type(all_distances(block, metric, medoids.points(), query.scale, dtype, medoids), X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Score the medoids on X, at the cost of `predict`.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            New rows. With ``metric="precomputed"``, it holds their distances to all the training rows.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.
        sample_weight : array-like of shape (n_queries,), optional
            The non-negative weight of each row.

        Returns
        -------
        float
            Minus the weighted sum of the distances to the nearest medoids, so that higher is better.
        """
        with self._querying(X) as query:
            backend = query.data.backend
            weights = as_weights(sample_weight, query.points.n_rows, backend)
            distances = backend.xp.concat([found.distances[:, 0] for found in k_nearest(query, 1)])
            return (
                -float(backend.xp.sum(distances if weights.values is None else distances * weights.values))
                * weights.unit
            )

    def _check_parameters(self) -> Metric:
        """Check the parameters, and return the metric that they name."""
        k = check_integer("n_clusters", self.n_clusters)
        check_integer("max_iter", self.max_iter, 0)
        check_integer("n_draws", self.n_draws)
        check_choice("method", self.method, ("auto", *_METHODS))
        if self.sample_size is not None:
            check_integer("sample_size", self.sample_size, 2 * k)
        self._start(2**62, k)
        return metric_named(self.metric, self.p)

    def _new_reader(self, X: Any) -> MetricInput:
        metric, needs_matrix = self._check_parameters(), self.method in ("pam", "fasterpam")
        if needs_matrix:
            check_holdable(X, resolve_backend(self.backend, X), f'KMedoids with method="{self.method}"')
        return MetricInput(metric, streams=not needs_matrix)

    def _start(self, n_rows: int, k: int) -> list[int] | None:
        """Check `init`, and return it as a list of row numbers."""
        if self.init is None:
            return None
        given = to_host(self.init).tolist() if hasattr(self.init, "shape") else self.init
        rows = list(given) if isinstance(given, Sequence) and len(given) == k else []
        if not all(isinstance(row, Integral) and not isinstance(row, bool) for row in rows) or len(set(rows)) < k:
            raise ValueError(f"init must be {k} different row numbers, got {reprlib.repr(self.init)}.")
        if not 0 <= min(rows) <= max(rows) < n_rows:
            raise ValueError(f"init must be row numbers from 0 to n_samples - 1, got {reprlib.repr(self.init)}.")
        return list(map(int, rows))

    def _set_fit(self, X: Any, found: Medoids) -> Self:
        """Set the fitted attributes for X from medoids that were found elsewhere."""
        reader = self._new_reader(X)
        with self._fitting_distances(X, reader, len(found.rows)) as rows:
            self._store(reader, rows, found, 1.0, "fasterpam")
        return self

    def _store(self, reader: MetricInput, rows: DistanceData, found: Medoids, weight_unit: float, method: str) -> int:
        """Set the fitted attributes, and return how many clusters have any weight."""
        data, metric, medoids = rows.pairs.source, rows.pairs.metric, sorted(found.rows)
        nearest = NearestMedoid(rows.pairs, medoids)
        found_by_row = data.map(nearest.labels_and_distances)
        fit, labels = data.reduce(nearest.assignment, found_by_row), data.map(lambda block, own: own[0], found_by_row)
        self.medoid_indices_, self.labels_ = np.array(medoids), fitted(data.collect(labels))
        self.inertia_ = float(rows.in_user_units(fit.cost)) * weight_unit
        self.n_iter_, self.method_ = found.n_iter, method
        given = source_of(Block(data.backend, rows.matrix.values, 1.0)) if metric.input == "locations" else data
        own = Matrix(given.subset(self.medoid_indices_).whole().values, rows.matrix.magnitude)
        self._reader, self._n_samples = reader, data.n_rows
        self._index = NeighborIndex(
            data.backend, metric, reader.against(data.backend, own, self.medoid_indices_), "auto"
        )
        self.cluster_centers_ = to_host(own.values).astype(np.float64) if metric.takes_numbers else None
        return int(np.count_nonzero(fit.sizes))

    def _to_fields(self) -> dict[str, Any]:
        return super()._to_fields() | self._reader.to_fields() | {"medoid_rows": self._index.host_rows()}

    def _from_fields(self, fields: dict[str, Any]) -> None:
        super()._from_fields(fields)
        self._reader = MetricInput.from_fields(fields, rows := fields["medoid_rows"])
        metric = self._reader.metric
        require((np.diff(self.medoid_indices_) > 0).all(), "medoid_indices_ must be ascending")
        require(not metric.precomputed or self.n_features_in_ == self._n_samples, "the distances must be square")
        self._index = NeighborIndex.restore(metric, rows, "auto")

    @contextmanager
    def _querying(self, X: Any) -> Iterator[Query]:
        with self._applying(X, lambda rows, backend: self._reader.later(rows, backend)) as (backend, matrix):
            yield self._index.query(backend, self._reader.against(backend, matrix, self.medoid_indices_))

    @property
    def _n_features_out(self) -> int:
        return len(self.medoid_indices_)


def _method_for(n_rows: int, k: int) -> str:
    """Choose the method by the shape alone, so that the result does not depend on where the rows are kept."""
    if n_rows > _MATRIX_ROWS:
        return "clara"
    return "pam" if n_rows * n_rows * k <= _PAM_WORK and n_rows <= _MATRIX_ROWS // 2 else "fasterpam"


def _in_memory(pairs: Pairs) -> Pairs:
    """Read in rows that are streamed, for a method that needs all their distances."""
    if pairs.source.resident:
        return pairs
    block, what = pairs.block, f"Holding all {pairs.n_rows:,} rows"
    n_bytes = 2 * block.n_rows * block.n_features * block.values.dtype.itemsize
    require_memory(block.backend, n_bytes, what, 'Use method="clara".')
    return Pairs(pairs.source.whole(), pairs.metric)
