"""Exact 10-NN with the index build included, single queries, the sweep over K, and distance matrices."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from sklearn import neighbors as scikit
from sklearn.metrics import pairwise_distances as scikit_distances
from sklearn.model_selection import GridSearchCV, StratifiedKFold

from benchmarks import datasets
from benchmarks.harness import OURS, Case, Contest, Targets, on_both_builds
from gpuclust import NearestNeighbors, sweep_neighbors
from gpuclust._backend.arrays import to_host
from gpuclust._backend.threads import default_threads
from gpuclust.metrics import pairwise_distances

K = 10
P = 3
"""For "minkowski"."""
_TREE_FEATURES = 12  # past this, trees are far behind brute force and would only make the run long
_BRUTE_PAIRS = 2e10  # past this, so is brute force where trees apply
_SCIPY_NAMES = {"manhattan": "cityblock"}
_ORDERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf, "minkowski": P}

Index = Callable[[np.ndarray], Callable[[np.ndarray], Any]]
"""Builds on the rows, and returns a function from queries to the numbers of their nearest rows."""


def _estimator_index(make: Any, metric: str, **options: Any) -> Index:
    def build(X: Any) -> Callable[[Any], Any]:
        model = make(n_neighbors=K, metric=metric, p=P if metric == "minkowski" else 2, **options).fit(X)
        return lambda queries: model.kneighbors(queries)[1]

    return build


def _faiss_index(faiss: Any, metric: str, X: np.ndarray) -> Callable[[np.ndarray], Any]:
    def prepared(points: np.ndarray) -> np.ndarray:
        if metric == "cosine":
            points = points.copy()
            faiss.normalize_L2(points)
        return points

    kinds = {"euclidean": "L2", "manhattan": "L1", "chebyshev": "Linf", "minkowski": "Lp", "cosine": "INNER_PRODUCT"}
    index = faiss.IndexFlat(X.shape[1], getattr(faiss, f"METRIC_{kinds[metric]}"))
    index.metric_arg = P
    index.add(prepared(X))
    return lambda queries: index.search(prepared(queries), K)[1]


def _scipy_index(metric: str, X: np.ndarray) -> Callable[[np.ndarray], Any]:
    tree = KDTree(X, balanced_tree=False)  # the quicker build
    return lambda queries: tree.query(queries, K, p=_ORDERS[metric], workers=default_threads())[1]


def _pykdtree_index(X: np.ndarray) -> Callable[[np.ndarray], Any]:
    from pykdtree.kdtree import KDTree as PyKDTree

    tree = PyKDTree(X)
    return lambda queries: tree.query(queries, K)[1]


def _peers(metric: str, n_features: int, n_pairs: float) -> dict[str, Index]:
    peers = {"scikit-learn": _estimator_index(scikit.NearestNeighbors, metric, n_jobs=default_threads())}
    trees = n_features <= _TREE_FEATURES and metric in _ORDERS
    if find_spec("sklearnex") and metric != "hamming":
        from sklearnex.neighbors import NearestNeighbors as IntelNeighbors

        peers["intelex"] = _estimator_index(IntelNeighbors, metric)
    if find_spec("faiss") and metric != "hamming" and not (trees and n_pairs > _BRUTE_PAIRS):
        peers["faiss"] = partial(_faiss_index, import_module("faiss"), metric)
    if trees:
        peers["SciPy"] = partial(_scipy_index, metric)
    if trees and metric == "euclidean" and find_spec("pykdtree"):
        peers["pykdtree"] = _pykdtree_index
    return peers


def _data(kind: str, metric: str, n_rows: int, n_features: int, n_queries: int) -> tuple[np.ndarray, np.ndarray]:
    points = datasets.shuffled(kind, n_rows + n_queries, n_features, 64)
    points = points.round() if metric == "hamming" else points
    return points[:n_rows], points[n_rows:]


def _oracle(queries: np.ndarray, X: np.ndarray, metric: str) -> np.ndarray:
    return cdist(queries, X, _SCIPY_NAMES.get(metric, metric), **({"p": P} if metric == "minkowski" else {}))


def search(kind: str, metric: str, n_rows: int, n_features: int, n_queries: int, put: Callable[[Any], Any]) -> Contest:
    """With one query, the index is built beforehand. Quality is the share of sampled queries answered exactly."""
    X, queries = _data(kind, metric, n_rows, n_features, n_queries)
    step = -(-n_queries // 50)
    truth = cache(lambda: np.argsort(_oracle(queries[::step], X, metric), axis=1, kind="stable")[:, :K].copy())

    def contender(index: Index, rows: Any, points: Any) -> Callable[[], Any]:
        return partial(index(rows), points) if n_queries == 1 else lambda: index(rows)(points)

    def exact_share(found: Any) -> float:
        return float((to_host(found)[::step] == truth()).all(axis=1).mean())

    contenders = {OURS: contender(_estimator_index(NearestNeighbors, metric), put(X), put(queries))}
    contenders |= {
        name: contender(index, X, queries) for name, index in _peers(metric, n_features, n_rows * n_queries).items()
    }
    return Contest(
        contenders,
        exact_share,
        lambda results: None if exact_share(results[OURS]) == 1 else "the neighbours are not the oracle's",
        lambda rates: max(2 * X.size * n_queries / rates.flops, X.nbytes / rates.bytes_per_second),
    )


def sweep(n_rows: int, n_features: int, put: Callable[[Any], Any]) -> Contest:
    X, ks, folds = datasets.mixture(n_rows, n_features, 16), range(1, 51), StratifiedKFold(5)
    y = (X[:, :3] + np.random.default_rng(1).normal(size=(n_rows, 3))).argmax(axis=1)
    grid, on_device = GridSearchCV(scikit.KNeighborsClassifier(), {"n_neighbors": ks}, cv=folds, refit=False), put(X)

    def fault(results: dict[str, np.ndarray]) -> str | None:
        return (
            None
            if np.allclose(results[OURS], results["scikit-learn"], rtol=0, atol=3 / n_rows)
            else "the accuracies differ"
        )

    contenders = {
        OURS: lambda: sweep_neighbors(on_device, y, ks, cv=folds).accuracy,
        "scikit-learn": lambda: grid.fit(X, y).cv_results_["mean_test_score"],
    }
    return Contest(contenders, lambda accuracy: float(accuracy.max()), fault)


def matrix(metric: str, n_rows: int, n_features: int, put: Callable[[Any], Any]) -> Contest:
    """Quality is the largest relative error."""
    X, Y = _data("float64", metric, n_rows, n_features, n_rows)
    truth, options = _oracle(X[:20], Y, metric), {"p": P} if metric == "minkowski" else {}

    def error(found: Any) -> float:
        return float(np.abs(to_host(found)[:20] / truth - 1).max())

    contenders = {
        OURS: partial(pairwise_distances, put(X), put(Y), metric, **options),
        "scikit-learn": partial(scikit_distances, X, Y, metric, **options),
        "SciPy": partial(_oracle, X, Y, metric),
    }
    return Contest(
        contenders, error, lambda results: None if error(results[OURS]) < 1e-12 else "the distances are wrong"
    )


def _search_case(group: str, kind: str, metric: str, n: int, d: int, m: int, targets: Targets | None = None) -> Case:
    name = f"{group}/{metric}-{kind}-{datasets.label(n)}x{d}-q{datasets.label(m)}"
    peer_targets = {"faiss": on_both_builds(1)} if m == 1 else {}
    if m == 1 and d <= _TREE_FEATURES:
        peer_targets["pykdtree"] = on_both_builds(1 / 2)
    return Case(name, partial(search, kind, metric, n, d, m), targets or {}, peer_targets)


_SHAPES = [(10**6, 3, 200_000), (200_000, 32, 5000), (100_000, 128, 5000), (50_000, 768, 2000)]
_OTHER_METRICS = ["manhattan", "chebyshev", "hamming", "cosine"]
_ODD_SHAPES = [
    ("mixture", 10**6, 1, 200_000), ("mixture", 1000, 5, 10**6), ("mixture", 300_000, 8, 20_000),
    ("mixture", 100_000, 17, 10_000), ("uniform", 100_000, 100, 3000), ("float64", 100_000, 50, 3000),
]  # fmt: skip

CASES = [
    *(
        _search_case("knn", kind, "euclidean", n - 2000, d, 2000, on_both_builds(2, 3.5))
        for kind, (n, d) in datasets.WIDE.items()
    ),
    _search_case("knn", "blobs", "euclidean", 100_000, 40, 2000, on_both_builds(2)),
    *(_search_case("knn", "mixture", "euclidean", *shape, {"native": 2}) for shape in _SHAPES),
    _search_case("knn", "fashion", "euclidean", 60_000, 784, 10_000, {"native": 2}),
    *(_search_case("knn", "mixture", metric, 100_000, 32, 2000, {"native": 2}) for metric in _OTHER_METRICS),
    _search_case("knn-shapes", "mixture", "minkowski", 100_000, 32, 100),
    *(_search_case("knn-shapes", kind, "euclidean", n, d, m) for kind, n, d, m in _ODD_SHAPES),
    _search_case("knn-single", "minilm", "euclidean", 30_000, 384, 1),
    *(_search_case("knn-single", "mixture", "euclidean", n, d, 1) for n, d, _ in _SHAPES),
    Case("knn-sweep/mixture-20kx32", partial(sweep, 20_000, 32), {"native": 30}),
    *(
        Case(f"distances/{metric}-3kx64", partial(matrix, metric, 3000, 64))
        for metric in ["euclidean", "minkowski", *_OTHER_METRICS]
    ),
]
