"""These cases time k-means and nearest neighbours on sparse matrices, on the CPU and on a GPU."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn import cluster, neighbors

from benchmarks import kmeans
from benchmarks.gpu_timing import GpuCase, Race
from benchmarks.harness import OURS, Case, Contest, on_both_builds, once_per_result
from benchmarks.sparse_svd import DATA, OUR_CPU, PEER, Put, documents, put_sparse
from gpuclust import KMeans, NearestNeighbors
from gpuclust._backend.arrays import to_host
from gpuclust._backend.threads import default_threads

N_NEIGHBORS = 10


def _squared_distances(X: Any, centers: np.ndarray) -> np.ndarray:
    return np.asarray(X.multiply(X).sum(axis=1)).reshape(-1, 1) - 2 * (X @ centers.T) + (centers**2).sum(axis=1)


def inertia(X: Any, found: kmeans.Fit) -> float:
    return float(_squared_distances(X, found[0].astype(np.float64)).min(axis=1).sum())


def _kmeans_contest(X: Any, contenders: dict[str, Any], tolerance: float) -> Contest:
    inertia_of = once_per_result(partial(inertia, X))

    def fault(results: dict[str, kmeans.Fit]) -> str | None:
        if (excess := inertia_of(results[OURS]) / inertia_of(results[PEER]) - 1) > tolerance:
            return f"inertia is {excess:.2%} above scikit-learn's"
        squares = _squared_distances(X, results[OURS][0])
        wrong = squares[np.arange(len(squares)), results[OURS][1]] > squares.min(axis=1) + 1e-10
        return f"row {wrong.argmax()} is not labelled with its nearest centre" if wrong.any() else None

    return Contest(contenders, inertia_of, fault)


def lloyd(data: str, k: int, put: Put) -> Contest:
    """At first most rows are equally far from every centre, and libraries break those ties by their own rounding."""
    X = DATA[data]()
    start = X[np.random.default_rng(0).choice(X.shape[0], k, replace=False)].toarray()
    options = {"init": start, "n_init": 1, "max_iter": kmeans.ITERATIONS, "tol": 0, "algorithm": "lloyd"}
    contenders = {name: partial(kmeans.fit, make(k, **options), X) for name, make in kmeans.estimator_classes().items()}
    return _kmeans_contest(X, {OURS: partial(kmeans.fit, KMeans(k, **options), put_sparse(X, put))} | contenders, 0.01)


def default_fit(data: str, k: int, put: Put) -> Contest:
    X = DATA[data]()
    contenders = {
        OURS: partial(kmeans.fit, KMeans(k, random_state=0), put_sparse(X, put)),
        PEER: partial(kmeans.fit, cluster.KMeans(k, random_state=0), X),
    }
    return _kmeans_contest(X, contenders, 0.0 if data == "debian" else 0.003)


def _nearest(make: Callable[..., Any], X: Any) -> np.ndarray:
    return to_host(make(n_neighbors=N_NEIGHBORS, metric="cosine").fit(X).kneighbors()[0])


def wrong_neighbors(X: Any, distances: np.ndarray) -> str | None:
    """Check some rows' cosine distances, given rows of unit or zero length."""
    rows = np.arange(0, X.shape[0], -(-X.shape[0] // 300))
    expected = 1 - (X[rows] @ X.T).toarray()
    expected[np.arange(len(rows)), rows] = np.inf
    close = np.abs(distances[rows] - np.sort(expected, axis=1)[:, :N_NEIGHBORS]).max(axis=1) < 1e-12
    return None if close.all() else f"row {rows[close.argmin()]} does not have its nearest neighbours"


def graph(data: str, n_rows: int | None, put: Put) -> Contest:
    """sparse_dot_topn is given rows of unit length, and is not timed dropping each row from its own list."""
    X = DATA[data]()[:n_rows]
    contenders = {OURS: partial(_nearest, NearestNeighbors, put_sparse(X, put))}
    if find_spec("sparse_dot_topn"):
        product = partial(import_module("sparse_dot_topn").sp_matmul_topn, n_threads=default_threads())
        contenders["sparse_dot_topn"] = lambda: product(X, X.T.tocsr(), N_NEIGHBORS + 1, sort=True)
    else:
        contenders[PEER] = partial(_nearest, neighbors.NearestNeighbors, X)
    return Contest(contenders, None, lambda found: wrong_neighbors(X, found[OURS]))


def lloyd_on_a_gpu(put: Put, size: Callable[[int], int]) -> Race:
    host = documents(size(10**6), size(200_000), 50)
    k = min(100, host.shape[0] // 16)
    make = partial(KMeans, k, init=host[:k], max_iter=kmeans.ITERATIONS, tol=0)
    entrants = {
        OURS: lambda: partial(make().fit, put_sparse(host, put)),
        OUR_CPU: lambda: partial(make(backend="numpy").fit, host),
    }

    def fault(models: dict[str, Any]) -> str | None:
        same = np.array_equal(models[OURS].labels_, models[OUR_CPU].labels_)
        return None if same else "the labels differ from the CPU's"

    return Race(entrants, fault, lambda model: model.inertia_)


def graph_on_a_gpu(put: Put, size: Callable[[int], int]) -> Race:
    host = documents(size(100_000), size(200_000), 100)
    entrants = {
        OURS: lambda: partial(_nearest, NearestNeighbors, put_sparse(host, put)),
        OUR_CPU: lambda: partial(_nearest, partial(NearestNeighbors, backend="numpy"), host),
    }
    return Race(entrants, lambda found: wrong_neighbors(host, found[OURS]))


CASES = [
    Case("sparse/lloyd-debian-k100", partial(lloyd, "debian", 100), on_both_builds(3)),
    Case("sparse/default-debian-k100", partial(default_fit, "debian", 100), on_both_builds(5)),
    Case("sparse/graph-debian", partial(graph, "debian", None), on_both_builds(2)),
    *(
        Case(f"sparse/{name}-{data}-k{k}", partial(build, data, k))
        for name, build in [("lloyd", lloyd), ("default", default_fit)]
        for data, k in [("debian", 8), ("long-documents", 20), ("one-hot", 12), ("small", 8)]
    ),
    Case("sparse/graph-long-documents", partial(graph, "long-documents", 5000)),
]
GPU_CASES = [
    GpuCase("kmeans", "sparse-lloyd-1Mx200k", lloyd_on_a_gpu, {OUR_CPU: 1}),
    GpuCase("neighbors", "sparse-graph-100kx200k", graph_on_a_gpu, {OUR_CPU: 1}),
]
