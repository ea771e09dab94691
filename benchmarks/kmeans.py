"""k-means: 20 Lloyd iterations from one start, and `predict`."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans as ScikitKMeans

from benchmarks import datasets
from benchmarks.harness import OURS, Case, Contest, Targets, on_both_builds, once_per_result
from gpuclust import KMeans
from gpuclust._backend.arrays import to_host

ITERATIONS = 20
Fit = tuple[np.ndarray, np.ndarray | None]
"""Centres and labels. faiss and SuperKMeans give no labels when they train, and are not timed finding them."""


def estimator_classes() -> dict[str, Any]:
    classes = {"scikit-learn": ScikitKMeans}
    if find_spec("sklearnex"):
        from sklearnex.cluster import KMeans as IntelKMeans

        classes["intelex"] = IntelKMeans
    return classes


def fit(model: Any, X: Any) -> Fit:
    model.fit(X)
    return model.cluster_centers_, model.labels_


def _faiss(faiss: Any, X: np.ndarray, start: np.ndarray) -> Fit:
    X = np.asarray(X, np.float32)
    model = faiss.Kmeans(X.shape[1], len(start), niter=ITERATIONS, max_points_per_centroid=len(X))
    model.train(X, init_centroids=start.astype(np.float32))
    return model.centroids, None


def _superkmeans(make: Any, X: np.ndarray, n_clusters: int) -> Fit:
    """It takes no starting centres, so it starts from its own random rows."""
    X = np.asarray(X, np.float32)
    options = {"sampling_fraction": 1.0, "max_points_per_cluster": len(X), "early_termination": False}
    model = make(n_clusters, X.shape[1], hierarchical=False, iters=ITERATIONS, **options)
    return model.train(X), None


def inertia(X: np.ndarray, found: Fit) -> float:
    """Sum the squared distances in float64. Missing labels are found in X's type, where near ties barely matter."""
    centers, mean = found[0].astype(np.float64), found[0].mean(axis=0).astype(X.dtype)
    given, centred = None if found[1] is None else np.ravel(to_host(found[1])), (centers - mean).astype(X.dtype)
    half_norms, total = (centred**2).sum(axis=1) / 2, 0.0
    for at in range(0, len(X), 1024):
        rows = X[at : at + 1024]
        labels = (half_norms - (rows - mean) @ centred.T).argmin(axis=1) if given is None else given[at : at + 1024]
        gaps = rows - centers[labels]
        total += float(np.einsum("ij,ij->", gaps, gaps))
    return total


def mislabelled(X: np.ndarray, found: Fit) -> str | None:
    rows = np.random.default_rng(0).choice(len(X), min(len(X), 500), replace=False)
    wrong = rows[to_host(found[1])[rows] != cdist(X[rows], found[0], "sqeuclidean").argmin(axis=1)]
    return f"row {wrong[0]} is not labelled with its nearest centre" if len(wrong) else None


def contest_of(
    X: np.ndarray, contenders: dict[str, Any], tolerance: float, floor: Any = None, in_float64: Any = None
) -> Contest:
    """Demand the nearest centres as labels, and an inertia within `tolerance` of scikit-learn's."""
    inertia_of = once_per_result(partial(inertia, X))
    reference = cache(lambda: inertia(X, fit(in_float64, X.astype(np.float64))))

    def fault(results: dict[str, Fit]) -> str | None:
        excess = inertia_of(results[OURS]) / inertia_of(results["scikit-learn"]) - 1
        if excess > tolerance and in_float64:
            # In float32 scikit-learn can mislabel enough rows to leave Lloyd's path, for better or worse.
            excess = inertia_of(results[OURS]) / reference() - 1
        return f"inertia is {excess:.2%} above scikit-learn's" if excess > tolerance else mislabelled(X, results[OURS])

    return Contest(contenders, inertia_of, fault, floor)


def _random_rows(X: np.ndarray, count: int) -> np.ndarray:
    """Draw distinct rows, since equal centres leave empty clusters, which each library refills in its own way."""
    drawn = X[np.random.default_rng(0).permutation(len(X))[: 8 * count]]
    return np.stack(list({row.tobytes(): row for row in drawn}.values())[:count])


def _floor(X: np.ndarray, n_clusters: int, passes: int) -> Callable[[Any], float]:
    return lambda rates: passes * max(2 * X.size * n_clusters / rates.flops, X.nbytes / rates.bytes_per_second)


def lloyd(kind: str, n_rows: int, n_features: int, k: int, put: Callable[[Any], Any]) -> Contest:
    X = datasets.named(kind, n_rows, n_features, max(1, k // 4))
    start = _random_rows(X, k)
    options = {"init": start, "n_init": 1, "max_iter": ITERATIONS, "tol": 0, "algorithm": "lloyd"}
    contenders = {OURS: partial(fit, KMeans(k, **options), put(X))}
    contenders |= {name: partial(fit, make(k, **options), X) for name, make in estimator_classes().items()}
    if find_spec("faiss"):
        contenders["faiss"] = partial(_faiss, import_module("faiss"), X, start)
    if find_spec("superkmeans"):
        contenders["SuperKMeans"] = partial(_superkmeans, import_module("superkmeans").SuperKMeans, X, k)
    return contest_of(X, contenders, 1e-3, _floor(X, k, ITERATIONS + 1), ScikitKMeans(k, **options))


def predict(kind: str, n_rows: int, n_features: int, k: int, put: Callable[[Any], Any]) -> Contest:
    X = datasets.named(kind, n_rows, n_features, max(1, k // 4))
    centers = KMeans(k, init=X[:k], max_iter=3).fit(X).cluster_centers_.astype(X.dtype)

    def labeller(make: Any, rows: Any) -> Callable[[], Fit]:
        model = make(k, init=centers, n_init=1, max_iter=1).fit(np.repeat(centers, 2, axis=0))
        return lambda: (model.cluster_centers_, model.predict(rows))

    contenders = {OURS: labeller(KMeans, put(X))}
    contenders |= {name: labeller(make, X) for name, make in estimator_classes().items()}
    if find_spec("faiss"):
        import faiss

        contenders["faiss"] = lambda: (centers, faiss.knn(X, centers, 1)[1])
    return contest_of(X, contenders, 1e-6, _floor(X, k, 1))


def _case(group: str, build: Any, kind: str, n: int, d: int, k: int, targets: Targets | None = None) -> Case:
    return Case(f"{group}/{kind}-{datasets.label(n)}x{d}-k{k}", partial(build, kind, n, d, k), targets or {})


def _mixture_case(n: int, d: int, k: int, target: float) -> Case:
    targets = {"native": target, "laptop": target if d <= 16 else 1.5, "portable": 1 / 3}
    return _case("lloyd", lloyd, "mixture", n, d, k, targets)


_NARROW = {
    ("patches", 500_000, 16, 32): 4, ("letter", 20_000, 16, 32): 4, ("blobs", 10**6, 4, 64): 6,
    ("blobs", 400_000, 19, 48): 4,
}  # fmt: skip
_SHAPES = {(10**6, 3, 64): 6, (500_000, 16, 32): 4, (200_000, 128, 256): 3, (50_000, 768, 1024): 2}
_ODD_SHAPES = [
    (10**6, 1, 3), (300_000, 1, 1001), (700_001, 5, 50), (200_000, 2, 1001), (400_000, 17, 1), (400_000, 17, 37),
    (10**6, 8, 10), (300_000, 32, 100), (150_000, 50, 500), (200_000, 100, 3), (100_000, 100, 1001),
    (100_000, 300, 20), (10_000, 2000, 100),
]  # fmt: skip

CASES = [
    *(
        _case("lloyd", lloyd, kind, n, d, k, on_both_builds(2, 3) | {"portable": 1 / 3})
        for kind, (n, d) in datasets.WIDE.items()
        for k in (256, 1024)
        if n > 10 * k
    ),
    *(_case("lloyd", lloyd, *shape, on_both_builds(target)) for shape, target in _NARROW.items()),
    *(_mixture_case(*shape, target) for shape, target in _SHAPES.items()),
    *(_case("lloyd", lloyd, kind, *shape, {"native": 1.5}) for kind in ("float64", "uniform") for shape in _SHAPES),
    *(_case("shapes", lloyd, "mixture", *shape) for shape in _ODD_SHAPES),
    *(_case("predict", predict, "mixture", *shape) for shape in _SHAPES),
]
