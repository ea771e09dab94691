"""These cases time whole fits of DBSCAN and HDBSCAN. `python -m benchmarks.density` scores `HDBSCAN.cut` instead."""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score

from benchmarks import datasets
from benchmarks.harness import OURS, Case, Contest, Unavailable, on_both_builds
from gpuclust import DBSCAN, HDBSCAN, NearestNeighbors

MIN_CLUSTER_SIZE, MIN_SAMPLES = 15, 10
"""`min_samples` counts the row itself, except in fast_hdbscan."""
_N_CHECKED = 200


def eps_for(X: np.ndarray) -> float:
    """Choose the radius that makes about four rows in five core rows."""
    kth = NearestNeighbors(n_neighbors=MIN_SAMPLES).fit(X).kneighbors(X[:: len(X) // 1000 + 1])[0][:, -1]
    return 1.0001 * float(np.quantile(kth, 0.8))


def _sampled_distances(X: np.ndarray) -> Any:
    """Yield a few rows, each with its float64 distances to all the rows."""
    points = X.astype(np.float64)
    for row in range(0, len(X), len(X) // _N_CHECKED + 1):
        yield row, np.sqrt(np.square(points - points[row]).sum(axis=1))


def dbscan_fault(X: np.ndarray, model: DBSCAN) -> str | None:
    """Check a sample of the rows by brute force."""
    labels, is_core = model.labels_, np.isin(np.arange(len(X)), model.core_sample_indices_)
    for row, distances in _sampled_distances(X):
        cores = np.flatnonzero(is_core & (distances <= model.eps))
        if is_core[row] != (np.count_nonzero(distances <= model.eps) >= model.min_samples):
            return f"row {row} is wrongly taken for a core row, or not"
        deciding = cores if is_core[row] else cores[distances[cores].argsort(kind="stable")[:1]]
        if set(labels[deciding] if len(cores) else [-1]) != {labels[row]}:
            return f"row {row} has the wrong label"
    return None


def hdbscan_fault(X: np.ndarray, model: HDBSCAN) -> str | None:
    """Check by brute force a sample's core distances, and the heights at which those rows first merge."""
    cores, firsts = model._core_distances, np.empty(2 * len(X) - 2)
    firsts[model.linkage_[:, :2].astype(int)] = model.linkage_[:, 2:3]
    for row, distances in _sampled_distances(X):
        core = np.partition(distances, MIN_SAMPLES - 1)[MIN_SAMPLES - 1]
        first = max(core, np.delete(np.maximum(distances, cores), row).min())
        if not np.allclose([cores[row], firsts[row]], [core, first], rtol=1e-9, atol=0):
            return f"row {row} has the wrong core distance or first merge"
    return None


def _noise_share(result: Any) -> float:
    return float(np.mean(np.asarray(getattr(result, "labels_", result)) < 0))


def dbscan(data: str, n_rows: int, n_features: int, put: Callable[[Any], Any]) -> Contest:
    """The quality is the share of noise. scikit-learn races only if no quicker peer is installed."""
    X = datasets.named(data, n_rows, n_features, 16)
    rows, eps = put(X), eps_for(X)
    contenders = {OURS: lambda: DBSCAN(eps, min_samples=MIN_SAMPLES).fit(rows)}
    if n_features <= 20 and find_spec("dbscan"):
        contenders["dbscan"] = partial(lambda X: import_module("dbscan").DBSCAN(X, eps, MIN_SAMPLES)[0], X.astype("f8"))
    if n_features > 20 and find_spec("sklearnex"):
        intelex = import_module("sklearnex.cluster").DBSCAN
        contenders["intelex"] = lambda: intelex(eps, min_samples=MIN_SAMPLES).fit_predict(X)
    if len(contenders) == 1:
        contenders["scikit-learn"] = lambda: cluster.DBSCAN(eps, min_samples=MIN_SAMPLES, n_jobs=-1).fit_predict(X)

    def fault(results: dict[str, Any]) -> str | None:
        """The `dbscan` package misses some core rows from 5 columns on, so its clusters are not compared."""
        ours, exact = results[OURS].labels_, results.keys() - {OURS, "dbscan"}
        agrees = all(adjusted_rand_score(ours, results[peer]) > 0.95 for peer in exact)
        return dbscan_fault(X, results[OURS]) or (None if agrees else "a peer's clusters differ")

    return Contest(contenders, _noise_share, fault)


def hdbscan(data: str, n_rows: int, n_features: int, peers: tuple[str, ...], put: Callable[[Any], Any]) -> Contest:
    """The quality is the share of noise. Above 30 columns, fast_hdbscan builds an approximate tree by pynndescent."""
    X = datasets.named(data, n_rows, n_features, 16)
    rows, wide = put(X), X.astype(np.float64)

    def fit(package: str, points: np.ndarray) -> Any:
        min_samples = MIN_SAMPLES - (package == "fast_hdbscan")
        model = import_module(package).HDBSCAN(min_cluster_size=MIN_CLUSTER_SIZE, min_samples=min_samples)
        return model.fit_predict(points)

    inputs = {package: X if package == "fast_hdbscan" else wide for package in peers if find_spec(package)}
    if not inputs:
        raise Unavailable(f"install {' or '.join(peers)}")
    return Contest(
        {OURS: lambda: HDBSCAN(MIN_CLUSTER_SIZE, MIN_SAMPLES).fit(rows)}
        | {package: partial(fit, package, points) for package, points in inputs.items()},
        _noise_share,
        lambda results: hdbscan_fault(X, results[OURS]),
        warm_up=lambda: [fit(package, points[:5000]) for package, points in inputs.items()],
    )


_RUST, _BOTH = ("hdbscan_rs",), ("hdbscan_rs", "fast_hdbscan")
_SETS = [  # Each has its data and shape, HDBSCAN's peers, and the targets of HDBSCAN and DBSCAN.
    ("mixture", 500_000, 2, _BOTH, 2, 2),
    ("mixture", 200_000, 5, _BOTH, 2, 2),
    ("mixture", 50_000, 32, _BOTH, 5, 3),
    ("minilm", 20_000, 384, _RUST, 25, 3),
    ("uniform", 100_000, 3, _BOTH, None, None),
    ("letter", 20_000, 16, _BOTH, None, None),
]
CASES = [
    Case(f"{method}/{data}-{datasets.label(n)}x{d}", build, on_both_builds(target) if target else {})
    for data, n, d, peers, *targets in _SETS
    for method, build, target in [
        ("hdbscan", partial(hdbscan, data, n, d, peers), targets[0]),
        ("dbscan", partial(dbscan, data, n, d), targets[1]),
    ]
]


def cut_scores(folder: Path) -> dict[str, float]:
    """Score `cut` on each shape set: the adjusted Rand index on the rows that are not noise, at its best labelling."""
    scores = {}
    for path in sorted(folder.glob("*.npz")):
        if not path.name.startswith("uci"):
            with np.load(path) as arrays:
                model, labellings = HDBSCAN().fit(arrays["X"]), arrays["Y"]
            scores[path.stem] = max(adjusted_rand_score(y[y >= 0], model.cut(y.max() + 1)[y >= 0]) for y in labellings)
    return scores


if __name__ == "__main__":
    found = cut_scores(Path(os.environ["GPUCLUST_DATA"], "shapes"))
    print(*(f"{name}: {score:.3f}" for name, score in found.items()), sep="\n")
    every = list(found.values())
    print(f"mean: {np.mean(every):.3f}; developed on: {np.mean(every[::2]):.3f}; held out: {np.mean(every[1::2]):.3f}")
