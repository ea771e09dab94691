"""These cases find every row's ten nearest other rows, with the build. Quality is the recall on sampled rows."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import neighbors as scikit

from benchmarks import datasets
from benchmarks.harness import OURS, Case, Contest, on_both_builds
from benchmarks.neighbors import K
from benchmarks.timing import Timing
from gpuclust import NearestNeighbors
from gpuclust._backend.arrays import to_host
from gpuclust._backend.threads import default_threads

APPROXIMATE = "pynndescent"


def _estimator_graph(make: Any, X: Any, **options: Any) -> Any:
    return make(n_neighbors=K, **options).fit(X).kneighbors()[1]


def _faiss_graph(faiss: Any, X: np.ndarray) -> np.ndarray:
    """Ask for one more neighbour, since faiss and pynndescent count the row itself."""
    return faiss.knn(X, X, K + 1)[1]


def _approximate_graph(X: np.ndarray) -> np.ndarray:
    from pynndescent import NNDescent

    return NNDescent(X, n_neighbors=K + 1, n_jobs=default_threads()).neighbor_graph[0]


def _remark(timings: dict[str, Timing]) -> str | None:
    if APPROXIMATE not in timings:
        return None
    peer = timings[APPROXIMATE]
    return f"{peer.seconds / timings[OURS].seconds:.2f}x {APPROXIMATE}, whose recall is {peer.quality:.2f}"


def graph(kind: str, n_rows: int, n_features: int, put: Callable[[Any], Any]) -> Contest:
    X, sampled = datasets.shuffled(kind, n_rows, n_features, 64), np.arange(0, n_rows, -(-n_rows // 100))

    @cache
    def truth() -> np.ndarray:
        distances = cdist(X[sampled], X)
        distances[np.arange(len(sampled)), sampled] = np.inf
        return np.argsort(distances, axis=1, kind="stable")[:, :K]

    def recall(found: Any) -> float:
        return float((truth()[:, :, None] == to_host(found)[sampled][:, None]).any(axis=2).mean())

    def fault(results: dict[str, Any]) -> str | None:
        return None if (to_host(results[OURS])[sampled] == truth()).all() else "the neighbours are not the oracle's"

    contenders = {
        OURS: partial(_estimator_graph, NearestNeighbors, put(X)),
        "scikit-learn": partial(_estimator_graph, scikit.NearestNeighbors, X, n_jobs=default_threads()),
    }
    if find_spec("sklearnex"):
        contenders["intelex"] = partial(_estimator_graph, import_module("sklearnex.neighbors").NearestNeighbors, X)
    if find_spec("faiss"):
        contenders["faiss"] = partial(_faiss_graph, import_module("faiss"), X)
    if find_spec(APPROXIMATE):
        contenders[APPROXIMATE] = partial(_approximate_graph, X)
    return Contest(
        contenders,
        recall,
        fault,
        lambda rates: X.size * n_rows / rates.flops,
        counts=lambda qualities, peer: peer != APPROXIMATE,
        warm_up=lambda: APPROXIMATE in contenders and _approximate_graph(X),
        remark=_remark,
    )


def _case(kind: str, n: int, d: int) -> Case:
    peer_targets = {APPROXIMATE: on_both_builds(1)}
    return Case(f"graph/{kind}-{datasets.label(n)}x{d}", partial(graph, kind, n, d), on_both_builds(4, 6), peer_targets)


CASES = [_case(kind, min(n, 20_000), d) for kind, (n, d) in datasets.WIDE.items()]
