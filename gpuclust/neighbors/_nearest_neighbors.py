"""The `NearestNeighbors` estimator, and the queries that it shares with the classifier and the regressor."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np

from gpuclust._backend.arrays import Array, to_host, to_input_type
from gpuclust._backend.memory import require_memory
from gpuclust._backend.parameters import check_choice, check_integer, check_number
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.blockwise import blockwise
from gpuclust._base.capabilities import supports
from gpuclust._base.estimator import Estimator, Fields
from gpuclust._base.fields import Text
from gpuclust._base.metric_input import READER_FIELDS, MetricInput, with_input_tags
from gpuclust._base.rows_field import Rows, restored_rows
from gpuclust._primitives.metrics import Metric, metric_named
from gpuclust.neighbors._index import NeighborIndex
from gpuclust.neighbors._queries import Neighborhoods, Query, in_radius, k_nearest

_ALGORITHMS = {"auto": "auto", "brute": "brute", "kd_tree": "tree", "ball_tree": "tree"}
_BYTES_PER_NEIGHBOR, _BYTES_PER_EDGE = 16, 12


@supports(
    streams=True,
    sparse=True,
    note="queries, training rows or both",
    downloads='X for "kd_tree" and "ball_tree", and from 524,288 rows of up to 4 features',
)
class NeighborsBase(Estimator):
    """The base of the estimators that keep their training rows and search among them."""

    n_neighbors: int
    algorithm: str
    metric: str
    p: float
    metric_params: dict[str, Any] | None
    _saved_fields: ClassVar[Fields] = {
        **Estimator._saved_fields,
        **READER_FIELDS,
        "training_rows": Rows(("n_samples", "n_features"), single=True, missing=True),
        "search": Text(("auto", "brute", "tree")),
    }

    def _check_parameters(self) -> Metric:
        """Check the parameters, and return the metric that they name."""
        if self.n_neighbors is not None:
            check_integer("n_neighbors", self.n_neighbors)
        check_choice("algorithm", self.algorithm, _ALGORITHMS)
        params = {} if self.metric_params is None else self.metric_params
        if not isinstance(params, Mapping) or params.keys() - {"p"}:
            raise ValueError(f"metric_params may hold only 'p', got {params!r}.")
        return metric_named(self.metric, params.get("p", self.p))

    @contextmanager
    def _fitting_index(self, X: Any) -> Iterator[int]:
        """Yield the number of training rows, and keep those rows if the rest of the fit succeeds."""
        reader = MetricInput(self._check_parameters(), streams=True)
        with self._fitting(X, reader.to_keep) as (backend, matrix):
            index = NeighborIndex(backend, reader.metric, matrix, _ALGORITHMS[self.algorithm], shared_with=X)
            yield index.n_rows
            self._keep(reader, index)

    def _keep(self, reader: MetricInput, index: NeighborIndex) -> None:
        self._reader, self._index, self.n_samples_fit_ = reader, index, index.n_rows
        self.effective_metric_ = reader.metric.name
        self.effective_metric_params_ = {"p": reader.metric.p} if reader.metric.name == "minkowski" else {}

    def _to_fields(self) -> dict[str, Any]:
        own = {"training_rows": self._index.host_rows(), "search": self._index.algorithm}
        return super()._to_fields() | self._reader.to_fields() | own

    def _from_fields(self, fields: dict[str, Any]) -> None:
        super()._from_fields(fields)
        reader = MetricInput.from_fields(fields, rows := restored_rows(fields["training_rows"]))
        self._keep(reader, NeighborIndex.restore(reader.metric, rows, fields["search"]))

    @contextmanager
    def _querying(self, X: Any) -> Iterator[Query]:
        """Yield the search for the rows of X, or for the training rows themselves if X is None."""
        self._check_fitted()
        if X is None:
            backend = resolve_backend(self.backend, None, self._kept_rows())
            with backend.active():
                yield self._index.query(backend, None)
        else:
            with self._applying(X, self._reader.later) as (backend, matrix):
                yield self._index.query(backend, matrix)

    def _kept_rows(self) -> Any:
        return self._index.location

    def _like(self, X: Any) -> Any:
        """Return the input whose array type and device a result takes. Without X, that is the training input."""
        return self._index.input_like if X is None else X

    def _can_run_blockwise(self) -> bool:
        return not hasattr(self, "_index") or self._index.held

    def _checked_k(self, query: Query, n_neighbors: int | None = None) -> int:
        return check_k(query, self.n_neighbors if n_neighbors is None else n_neighbors)

    @blockwise
    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find each query's nearest training rows, ordered by distance and then by row number.

        A query takes O(n_samples_fit * n_features) time, or about O(log n_samples_fit) with few features. Among sparse
        rows it takes time linear in their number, and in their non-zeros in the columns that it uses.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features) or None
            The query rows, or with ``metric="precomputed"`` their distances to the training rows. If it is None, each
            training row is looked up among the others.
        n_neighbors : int, optional
            How many neighbours to find. The default is the estimator's.
        return_distance : bool, default=True
            Whether to return the distances as well as the row numbers.

        Returns
        -------
        distances : array of shape (n_queries, n_neighbors), float64
            The distance to each neighbour. It is returned only with `return_distance`.
        indices : array of shape (n_queries, n_neighbors), int64
            The row number of each neighbour.
        """
        k, has_names = self.n_neighbors if n_neighbors is None else n_neighbors, "feature_names_in_" in self.__dict__
        if "_index" in self.__dict__ and not has_names and (few := self._index.nearest_to_few(self.backend, X, k)):
            return few if return_distance else few[1]
        with self._querying(X) as query:
            backend, shape = query.data.backend, (query.points.n_rows, self._checked_k(query, n_neighbors))
            what = f"{shape[0]:,} x {shape[1]:,} neighbours"
            require_memory(backend, _BYTES_PER_NEIGHBOR * math.prod(shape), what, "Pass fewer queries at a time.")
            rows, distances = backend.empty(shape, backend.xp.int64), backend.empty(shape if return_distance else 0)
            for found in k_nearest(query, shape[1]):
                rows[found.span, :] = found.rows
                if return_distance:
                    distances[found.span, :] = found.distances
            rows = to_input_type(rows, self._like(X))
            return (to_input_type(distances, self._like(X)), rows) if return_distance else rows

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity") -> Any:
        """Build the sparse graph that joins each query to its nearest training rows.

        The cost is that of `kneighbors`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features) or None
            The query rows, or with ``metric="precomputed"`` their distances to the training rows. If it is None, each
            training row is looked up among the others.
        n_neighbors : int, optional
            How many neighbours to find. The default is the estimator's.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether an edge holds 1 or its distance.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit)
            The graph, on the host.
        """
        check_choice("mode", mode, ("connectivity", "distance"))
        distances, rows = map(to_host, self.kneighbors(X, n_neighbors))
        return self._graph(Neighborhoods(np.full(len(rows), rows.shape[1]), distances.ravel(), rows.ravel()), mode)

    def _graph(self, found: Neighborhoods, mode: str) -> Any:
        from scipy.sparse import csr_matrix

        what, alternative = f"A graph of {len(found.rows):,} edges", "Use fewer queries at a time."
        require_memory(resolve_backend("numpy", None), _BYTES_PER_EDGE * len(found.rows), what, alternative)
        entries = found.distances if mode == "distance" else np.ones(len(found.rows))
        starts = np.concatenate([[0], np.cumsum(found.counts)])
        return csr_matrix((entries, found.rows, starts), shape=(len(found.counts), self.n_samples_fit_))

    def __sklearn_tags__(self) -> Any:
        return with_input_tags(super().__sklearn_tags__(), self.metric)


def check_k(query: Query, k: Any) -> int:
    """Check that there are at least `k` rows for the query to choose from."""
    available = query.data.n_rows - query.leave_self_out
    if check_integer("n_neighbors", k) > available:
        raise ValueError(
            f"n_neighbors={k} is more than the {available:,} rows there are to choose from "
            f"(n_samples={query.data.n_rows}{', less the row itself' if query.leave_self_out else ''})."
        )
    return int(k)


class NearestNeighbors(NeighborsBase):
    """Exact nearest-neighbour search, whose answers are those of a float64 brute force.

    Equally distant rows are taken in row order. A query takes O(n_samples * n_features) time, or about
    O(log n_samples) with few features. The model keeps its own copy of the training rows, and only refers to a Dask
    array or to a file that is too large to hold. Its index takes at most one more copy and O(n_samples) memory.

    Sparse rows stay sparse, and are searched by an inverted index that takes a few copies of their non-zeros. A query
    then reads each row's length, and the non-zeros in the columns that it uses.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many neighbours `kneighbors` finds by default.
    radius : float, default=1.0
        How far `radius_neighbors` looks by default.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        A hint that never changes the answer. Both trees mean a k-d tree, which only the CPU's fused kernels use, and
        only for dense rows of at most 32 features.
    leaf_size : int, default=30
        Accepted for compatibility with scikit-learn. It has no effect.
    metric : str, default="minkowski"
        Any metric of `pairwise_distances`. With "precomputed", X holds distances to the training rows.
    p : float, default=2
        The power for "minkowski". It is at least 1, and may be infinite.
    metric_params : dict, optional
        It may hold "p", which then overrides the parameter `p`.
    n_jobs : int, optional
        Accepted for compatibility with scikit-learn. Threads are set by `use_backend`.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where to compute. None follows `use_backend`, then ``GPUCLUST_BACKEND``, then the input.

    Attributes
    ----------
    n_samples_fit_ : int
        The number of training rows.
    effective_metric_ : str
        The metric in use, such as "euclidean" for "minkowski" with ``p=2``.
    effective_metric_params_ : dict
        It holds "p" if the metric in use is "minkowski", and is otherwise empty.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if X had columns named by strings.
    backend_, kernels_ : str
        What ran the fit: "numpy" or "cupy", and "portable" or "fused".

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
        """Keep a copy of the training rows, in time and memory linear in the values that X stores.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. With ``metric="precomputed"``, it is the square matrix of their distances.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.

        Returns
        -------
        self
            The fitted estimator.
        """
        with self._fitting_index(X):
            return self

    def _check_parameters(self) -> Metric:
        if self.radius is not None:
            _check_radius(self.radius)
        return super()._check_parameters()

    def radius_neighbors(
        self, X: Any = None, radius: float | None = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """Find the training rows within a radius of each query, the edge included.

        The search costs about as much as `kneighbors`. A result that would not fit in memory is refused.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features) or None
            The query rows, or with ``metric="precomputed"`` their distances to the training rows. If it is None, each
            training row is looked up among the others.
        radius : float, optional
            The greatest distance. The default is the estimator's.
        return_distance : bool, default=True
            Whether to return the distances as well as the row numbers.
        sort_results : bool, default=False
            Accepted for compatibility with scikit-learn. Results are always ordered by distance and then by row.

        Returns
        -------
        distances : ndarray of shape (n_queries,), object
            An array of distances for each query. It is returned only with `return_distance`.
        indices : ndarray of shape (n_queries,), object
            An array of row numbers for each query.
        """
        found = self._in_radius(X, radius)
        ends = np.cumsum(to_host(found.counts)).tolist()

        def split(flat: Array) -> Array:
            flat, pieces = to_input_type(flat, self._like(X)), np.empty(len(ends), object)
            for query, (start, stop) in enumerate(zip([0, *ends], ends, strict=False)):
                pieces[query] = flat[start:stop] if stop > start else flat[:0]
            return pieces

        return (split(found.distances), split(found.rows)) if return_distance else split(found.rows)

    def radius_neighbors_graph(
        self, X: Any = None, radius: float | None = None, mode: str = "connectivity", sort_results: bool = False
    ) -> Any:
        """Build the sparse graph that joins each query to the training rows within a radius.

        The cost is that of `radius_neighbors`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features) or None
            The query rows, or with ``metric="precomputed"`` their distances to the training rows. If it is None, each
            training row is looked up among the others.
        radius : float, optional
            The greatest distance. The default is the estimator's.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether an edge holds 1 or its distance.
        sort_results : bool, default=False
            Accepted for compatibility with scikit-learn. Each row's edges are always ordered by distance.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit)
            The graph, on the host.
        """
        check_choice("mode", mode, ("connectivity", "distance"))
        return self._graph(Neighborhoods(*map(to_host, vars(self._in_radius(X, radius)).values())), mode)

    def _in_radius(self, X: Any, radius: float | None) -> Neighborhoods:
        radius = _check_radius(self.radius if radius is None else radius)
        with self._querying(X) as query:
            return in_radius(query, radius)


def _check_radius(radius: Any) -> float:
    return math.inf if np.isscalar(radius) and radius == math.inf else check_number("radius", radius)
