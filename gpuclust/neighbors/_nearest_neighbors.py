"""Neighbour queries, shared by the three nearest-neighbour estimators."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from gpuclust._backend.arrays import Array, to_host, to_input_type
from gpuclust._backend.memory import require_memory
from gpuclust._backend.parameters import check_choice, check_integer, check_number
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.blockwise import blockwise
from gpuclust._base.estimator import Estimator
from gpuclust._base.metric_input import MetricInput, with_input_tags
from gpuclust._primitives.metrics import metric_named
from gpuclust.neighbors._index import NeighborIndex
from gpuclust.neighbors._queries import Neighborhoods, Query, in_radius, k_nearest

_ALGORITHMS = {"auto": "auto", "brute": "brute", "kd_tree": "tree", "ball_tree": "tree"}
_BYTES_PER_NEIGHBOR = 16


class NeighborsBase(Estimator):
    n_neighbors: int
    algorithm: str
    metric: str
    p: float
    metric_params: dict[str, Any] | None

    @contextmanager
    def _fitting_references(self, X: Any) -> Iterator[int]:
        """Gives the number of rows, and stores them if the block succeeds."""
        if self.n_neighbors is not None:
            check_integer("n_neighbors", self.n_neighbors)
        algorithm = _ALGORITHMS[check_choice("algorithm", self.algorithm, _ALGORITHMS)]
        params = dict(self.metric_params or {})
        metric = metric_named(self.metric, params.pop("p", self.p))
        if params:
            raise ValueError(f"metric_params may hold only 'p', got {sorted(params)}.")
        reader = MetricInput(metric, streams=True)
        with self._fitting(X, reader.first) as (backend, matrix):
            references = NeighborIndex(backend, metric, matrix, algorithm, shared_with=X)
            yield references.n_rows
            self._reader, self._references = reader, references
            self.n_samples_fit_ = references.n_rows
            self.effective_metric_ = metric.name
            self.effective_metric_params_ = {"p": metric.p} if metric.name == "minkowski" else {}

    @contextmanager
    def _querying(self, X: Any) -> Iterator[Query]:
        self._check_fitted()
        if X is None:
            backend = resolve_backend(self.backend, None)
            with backend.active():
                yield self._references.query(backend, None)
        else:
            with self._applying(X, self._reader.later) as (backend, matrix):
                yield self._references.query(backend, matrix)

    def _travels(self) -> bool:
        return not hasattr(self, "_references") or self._references.held

    def _checked_k(self, query: Query, n_neighbors: int | None = None) -> int:
        return check_k(query, self.n_neighbors if n_neighbors is None else n_neighbors)

    @blockwise
    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find each query's nearest training rows, ordered by distance and then by row number.

        Parameters
        ----------
        X : array of shape (n_queries, n_features), optional
            If None, each training row is queried among the others.
        n_neighbors : int, optional
            The default is the estimator's.
        return_distance : bool, default=True

        Returns
        -------
        distances : float64 array of shape (n_queries, n_neighbors)
            Only if `return_distance`.
        indices : int64 array of shape (n_queries, n_neighbors)
        """
        with self._querying(X) as query:
            backend, shape = query.data.backend, (query.points.n_rows, self._checked_k(query, n_neighbors))
            what = f"{shape[0]:,} x {shape[1]:,} neighbours"
            require_memory(backend, _BYTES_PER_NEIGHBOR * math.prod(shape), what, "Pass fewer queries at a time.")
            rows, distances = backend.empty(shape, backend.xp.int64), backend.empty(shape if return_distance else 0)
            for found in k_nearest(query, shape[1]):
                rows[found.span, :] = found.rows
                if return_distance:
                    distances[found.span, :] = found.distances
            return (to_input_type(distances, X), to_input_type(rows, X)) if return_distance else to_input_type(rows, X)

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity") -> Any:
        """`kneighbors` as a SciPy CSR matrix of shape (n_queries, n_samples_fit), of ones or distances."""
        check_choice("mode", mode, ("connectivity", "distance"))
        distances, rows = map(to_host, self.kneighbors(X, n_neighbors))
        return self._graph(Neighborhoods(np.full(len(rows), rows.shape[1]), distances.ravel(), rows.ravel()), mode)

    def _graph(self, found: Neighborhoods, mode: str) -> Any:
        from scipy.sparse import csr_matrix

        entries = found.distances if mode == "distance" else np.ones(len(found.rows))
        starts = np.concatenate([[0], np.cumsum(found.counts)])
        return csr_matrix((entries, found.rows, starts), shape=(len(found.counts), self.n_samples_fit_))

    def __sklearn_tags__(self) -> Any:
        return with_input_tags(super().__sklearn_tags__(), self.metric)


def check_k(query: Query, k: Any) -> int:
    available = query.data.n_rows - query.leave_self_out
    if check_integer("n_neighbors", k) > available:
        raise ValueError(
            f"n_neighbors={k} is more than the {available:,} rows there are to choose from "
            f"(n_samples={query.data.n_rows}{', less the row itself' if query.leave_self_out else ''})."
        )
    return int(k)


class NearestNeighbors(NeighborsBase):
    """Exact nearest-neighbour search: the answers of a float64 brute force, with ties to the lower row.

    A query takes O(n_samples * n_features) time, or about O(log n_samples) with few features. The model keeps a
    copy of the training rows; its index, built by the first query, takes at most one more and O(n_samples).

    Parameters
    ----------
    n_neighbors : int, default=5
    radius : float, default=1.0
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        A hint that never changes the answer. Both trees mean a k-d tree, which is used only by the CPU's fused
        kernels and for at most 32 features.
    leaf_size, n_jobs : optional
        Accepted for compatibility with scikit-learn. Threads are set by `use_backend`.
    metric : str, default="minkowski"
        Any that `gpuclust.metrics.pairwise_distances` takes. With "precomputed", X holds distances to the
        training rows.
    p : float, default=2
        For "minkowski": at least 1, and possibly infinite.
    metric_params : dict, optional
        May hold "p".
    backend : {"numpy", "cupy", "auto"} or None, default=None

    Attributes
    ----------
    n_samples_fit_, n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
    effective_metric_ : str
    effective_metric_params_ : dict
    backend_, kernels_ : str

    References
    ----------
    Friedman, Bentley and Finkel (1977), An algorithm for finding best matches in logarithmic expected time.

    Examples
    --------
    >>> model = NearestNeighbors(n_neighbors=2).fit([[0.0], [4.0], [5.0]])
    >>> [part.tolist() for part in model.kneighbors([[2.0]])]
    [[[2.0, 2.0]], [[0, 1]]]
    >>> model.kneighbors(n_neighbors=1, return_distance=False).tolist()
    [[1], [2], [1]]
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.backend = backend

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep a copy of X, of shape (n_samples, n_features). `y` is ignored."""
        with self._fitting_references(X):
            if self.radius is not None:
                _check_radius(self.radius)
        return self

    def radius_neighbors(
        self, X: Any = None, radius: float | None = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """Find the training rows within `radius` of each query, the edge included.

        Returns distances (if `return_distance`) and indices, each a NumPy object array that holds one array for
        each query. They are ordered by distance and then row, whatever `sort_results` is. If X is None, each
        training row is queried among the others.
        """
        found = self._in_radius(X, radius)
        ends = np.cumsum(to_host(found.counts)).tolist()

        def split(flat: Array) -> Array:
            flat, pieces = to_input_type(flat, X), np.empty(len(ends), object)
            for query, (start, stop) in enumerate(zip([0, *ends], ends, strict=False)):
                pieces[query] = flat[start:stop] if stop > start else flat[:0]
            return pieces

        return (split(found.distances), split(found.rows)) if return_distance else split(found.rows)

    def radius_neighbors_graph(
        self, X: Any = None, radius: float | None = None, mode: str = "connectivity", sort_results: bool = False
    ) -> Any:
        """`radius_neighbors` as a SciPy CSR matrix of shape (n_queries, n_samples_fit), of ones or distances."""
        check_choice("mode", mode, ("connectivity", "distance"))
        return self._graph(Neighborhoods(*map(to_host, vars(self._in_radius(X, radius)).values())), mode)

    def _in_radius(self, X: Any, radius: float | None) -> Neighborhoods:
        radius, n_found = _check_radius(self.radius if radius is None else radius), 0
        with self._querying(X) as query:

            def reserve(count: int) -> None:
                nonlocal n_found
                n_found += count
                what = f"The {n_found:,} or more neighbours within radius {radius:g}"
                # Putting the batches together takes up to three times the result.
                require_memory(
                    query.data.backend, 4 * _BYTES_PER_NEIGHBOR * n_found, what, "Use a smaller radius, or kneighbors."
                )

            return in_radius(query, radius, reserve)


def _check_radius(radius: Any) -> float:
    return math.inf if np.isscalar(radius) and radius == math.inf else check_number("radius", radius)
