"""These cases time sweeps over k, beside a loop over scikit-learn, and the scores that the sweeps use."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import cluster
from sklearn import metrics as scikit_metrics

from benchmarks import datasets
from benchmarks.harness import BASELINE, OURS, Case, Contest
from gpuclust import metrics, sweep_k


def sweep(n_rows: int, n_features: int, ks: range, exact: bool, step: int, put: Callable[[Any], Any]) -> Contest:
    """scikit-learn fits the middle k of each `step`, and scores its fits only if `exact`.

    Quality is the geometric mean of the inertias at those k.
    """
    X, sampled = datasets.mixture(n_rows, n_features, 16), slice(step // 2, None, step)
    rows, fitted = put(X), ks[sampled]

    def loop() -> np.ndarray:
        inertias = []
        for k in fitted:
            model = cluster.KMeans(k, random_state=0).fit(X)
            inertias.append(model.inertia_)
            if exact:
                scikit_metrics.silhouette_score(X, model.labels_)
        return np.array(inertias)

    def fault(results: dict[str, np.ndarray]) -> str | None:
        excess = results[OURS] / results["scikit-learn"] - 1
        return f"inertia is {excess.max():.2%} higher at k={fitted[excess.argmax()]}" if excess.max() > 5e-3 else None

    def ours() -> np.ndarray:
        return sweep_k(rows, ks, silhouette="exact" if exact else "auto", random_state=0).scores["inertia"][sampled]

    remark = f"scikit-learn's time is estimated from {len(fitted)} of the {len(ks)} fits" if step > 1 else None
    return Contest(
        {OURS: ours, "scikit-learn": loop},
        lambda found: float(np.exp(np.log(found).mean())),
        fault,
        remark=lambda timings: remark,
        time_factors={"scikit-learn": len(ks) / len(fitted)},
    )


def score(name: str, n_rows: int, n_features: int, k: int, put: Callable[[Any], Any]) -> Contest:
    X = datasets.mixture(n_rows, n_features, k)
    labels = scikit_metrics.pairwise_distances_argmin(X, X[:k])
    contenders = {
        OURS: partial(getattr(metrics, f"{name}_score"), put(X), labels),
        "scikit-learn": partial(getattr(scikit_metrics, f"{name}_score"), X, labels),
    }
    return Contest(contenders, float, lambda found: None if np.isclose(*found.values(), 1e-3) else "the scores differ")


def _large_sweep(name: str, step: int) -> Case:
    build = partial(sweep, 10**6, 32, range(2, 65), False, step)
    return Case(f"sweep/{name}-1Mx32-k2..64", build, {"native": 10}, {BASELINE: {"native": 3}})


# The targets against the baseline are against commit 180e4f8.
CASES = [
    Case("sweep/exact-2kx32-k2..30", partial(sweep, 2000, 32, range(2, 31), True, 1), {}, {BASELINE: {"native": 2}}),
    Case("sweep/exact-20kx32-k2..30", partial(sweep, 20_000, 32, range(2, 31), True, 1), {"native": 100}),
    _large_sweep("estimated", 9),
    _large_sweep("default", 1),
    Case("scores/silhouette-20kx32", partial(score, "silhouette", 20_000, 32, 10)),
    Case("scores/silhouette-10kx768", partial(score, "silhouette", 10_000, 768, 10)),
    Case("scores/calinski-harabasz-1Mx16", partial(score, "calinski_harabasz", 10**6, 16, 20)),
    Case("scores/davies-bouldin-1Mx16", partial(score, "davies_bouldin", 10**6, 16, 20)),
]
