"""Default k-means fits, judged on the clusters that they find as well as on time."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import cluster as scikit

from benchmarks import datasets, kmeans
from benchmarks.harness import OURS, Case, Contest, Targets, Unavailable, on_both_builds, once_per_result
from benchmarks.timing import Timing
from gpuclust import KMeans, MiniBatchKMeans

FRANTI = ["s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance", "birch1", "birch2", "d31", "r15"]
_SEEDS = 10


def finds_every_cluster(X: np.ndarray, y: np.ndarray, centers: np.ndarray) -> bool:
    """Whether the centroid index (Fränti, Rezaei and Zhao, 2014) is zero."""
    between = cdist([X[y == label].mean(axis=0) for label in range(len(centers))], centers)
    return all(len(set(between.argmin(axis))) == len(centers) for axis in (0, 1))


def franti(put: Callable[[Any], Any]) -> Contest:
    """Quality is the number of runs, of 120, that found every cluster."""
    if not find_spec("bkmeans"):
        raise Unavailable("install bkmeans")
    from bkmeans import BKMeans

    runs = [(*datasets.public(name), seed) for name in FRANTI for seed in range(_SEEDS)]

    def fit(make: Any, place: Callable[[Any], Any]) -> list[np.ndarray]:
        return [
            make(n_clusters=int(y.max()) + 1, random_state=seed).fit(place(X)).cluster_centers_ for X, y, seed in runs
        ]

    def n_right(found: list[np.ndarray]) -> float:
        return sum(finds_every_cluster(X, y, centers) for (X, y, _), centers in zip(runs, found, strict=True))

    contenders = {OURS: partial(fit, KMeans, put), "bkmeans": partial(fit, BKMeans, np.asarray)}
    return Contest(
        contenders,
        n_right,
        lambda found: None if n_right(found[OURS]) == len(runs) else "missed a cluster",
        remark=lambda timings: f"every cluster found in {timings[OURS].quality:.0f} of {len(runs)} runs",
    )


def large(kind: str, n_rows: int, n_features: int, k: int, put: Callable[[Any], Any]) -> Contest:
    """On the largest real sets scikit-learn is left out if e-means is there, since it takes tens of times as long."""
    X = datasets.named(kind, n_rows, n_features, max(1, k // 4))
    contenders = {OURS: partial(kmeans.fit, KMeans(k, random_state=0), put(X))}
    if not (kind in datasets.WIDE and X.size > 10**7 and find_spec("faiss")):
        contenders["scikit-learn"] = partial(kmeans.fit, scikit.KMeans(k, random_state=0), X)
    if find_spec("faiss"):
        from faiss.contrib.e_means import NumpyEmeans

        contenders["e-means"] = lambda: (NumpyEmeans(n_features, k).train(X)[0], None)
    inertia_of = once_per_result(partial(kmeans.inertia, X))

    def fault(results: dict[str, kmeans.Fit]) -> str | None:
        too_high = inertia_of(results[OURS]) > 1.003 * min(map(inertia_of, results.values()))
        return "inertia is over 0.3% above the best peer's" if too_high else kmeans.mislabelled(X, results[OURS])

    def counts(qualities: dict[str, float], peer: str) -> bool:
        """On generated data, e-means is the one to beat only where it is within 0.3% of scikit-learn's inertia."""
        return kind in datasets.WIDE or qualities[peer] <= 1.003 * qualities["scikit-learn"]

    def remark(timings: dict[str, Timing]) -> str:
        best = min((name for name in timings if name != OURS), key=lambda name: timings[name].quality)
        return f"inertia {timings[OURS].quality / timings[best].quality - 1:+.2%} against {best}"

    return Contest(contenders, inertia_of, fault, counts=counts, remark=remark)


def small(n_rows: int, n_features: int, k: int, put: Callable[[Any], Any]) -> Contest:
    """Against ten starts, which is what it takes for a peer to find as good an optimum."""
    X = datasets.mixture(n_rows, n_features, max(1, k // 4))
    contenders = {OURS: partial(kmeans.fit, KMeans(k, random_state=0), put(X))}
    for name, make in kmeans.estimator_classes().items():
        contenders[name] = partial(kmeans.fit, make(k, n_init=10, random_state=0), X)
    return kmeans.contest_of(X, contenders, 0.01)


def mini_batch(n_rows: int, n_features: int, k: int, put: Callable[[Any], Any]) -> Contest:
    X = datasets.mixture(n_rows, n_features, k // 4)
    contenders = {
        OURS: partial(kmeans.fit, MiniBatchKMeans(k, random_state=0), put(X)),
        "scikit-learn": partial(kmeans.fit, scikit.MiniBatchKMeans(k, random_state=0), X),
    }
    return kmeans.contest_of(X, contenders, 0.003)


def _large_case(kind: str, n: int, d: int, k: int, targets: Targets) -> Case:
    name = f"default/{kind}-{datasets.label(n)}x{d}-k{k}"
    return Case(name, partial(large, kind, n, d, k), targets, {"scikit-learn": {"native": 3}})


_GENERATED = [("heavy", 500_000, 20, 100), ("mixture", 10**6, 32, 64), ("mixture", 300_000, 4, 500)]
CASES = [
    *(_large_case(kind, n, d, 256, on_both_builds(2, 2.5)) for kind, (n, d) in datasets.WIDE.items()),
    Case("default/franti-12-sets-10-seeds", franti, {"native": 5}),
    *(_large_case(*shape, {"native": 2}) for shape in _GENERATED),
    *(
        Case(f"small/mixture-{datasets.label(n)}x{d}-k{k}", partial(small, n, d, k))
        for n, d, k in [(150, 4, 3), (2000, 16, 8), (10_000, 16, 20)]
    ),
    *(
        Case(f"minibatch/mixture-{datasets.label(n)}x{d}-k{k}", partial(mini_batch, n, d, k))
        for n, d, k in [(500_000, 16, 32), (100_000, 128, 256)]
    ),
]
