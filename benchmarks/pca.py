"""These cases time one PCA fit. Quality is the largest relative error in the variances."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn import decomposition

from benchmarks import datasets
from benchmarks.harness import OURS, Case, Contest, Targets, on_both_builds
from gpuclust import PCA


def pca(kind: str, n_rows: int, n_features: int, k: int | None, put: Callable[[Any], Any]) -> Contest:
    X = datasets.named(kind, n_rows, n_features, 16)

    @cache
    def truth() -> np.ndarray:
        centred = X - X.mean(axis=0, dtype=float)
        products = centred.T @ centred if n_rows > n_features else centred @ centred.T
        return np.linalg.eigvalsh(products)[::-1] / (n_rows - 1)

    def variances(make: Any, rows: Any) -> np.ndarray:
        return make(k).fit(rows).explained_variance_

    def error(found: np.ndarray) -> float:
        return float(np.abs(found / truth()[: len(found)] - 1).max())

    contenders = {OURS: partial(variances, PCA, put(X)), "scikit-learn": partial(variances, decomposition.PCA, X)}
    if find_spec("sklearnex"):
        contenders["intelex"] = partial(variances, import_module("sklearnex.decomposition").PCA, X)
    return Contest(contenders, error, lambda found: None if error(found[OURS]) < 1e-4 else "the variances are wrong")


def _case(kind: str, n: int, d: int, k: int | None, targets: Targets | None = None) -> Case:
    name = f"pca/{kind}-{datasets.label(n)}x{d}" + (f"-{k}" if k else "")
    return Case(name, partial(pca, kind, n, d, k), targets or {})


CASES = [
    *(_case(kind, n, d, 50, on_both_builds(1)) for kind, (n, d) in datasets.WIDE.items()),
    _case("blobs", 500_000, 110, None, on_both_builds(1.5)),
    _case("mixture", 500_000, 128, None, {"native": 1.5}),
    _case("float64", 2 * 10**6, 10, 2),
    _case("strips", 10_000, 3136, 20),
    _case("mixture", 500, 20_000, 10),
]
