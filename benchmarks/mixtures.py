"""Ten EM iterations from one start."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture as ScikitMixture

from benchmarks import datasets
from benchmarks.harness import OURS, Case, Contest, Targets, on_both_builds
from gpuclust import GaussianMixture

ITERATIONS = 10


def _lower_bound(model: Any, X: Any) -> float:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return float(model.fit(X).lower_bound_)


def em(kind: str, covariance: str, n_rows: int, d: int, k: int, put: Callable[[Any], Any]) -> Contest:
    X = datasets.named(kind, n_rows, d, max(1, k // 4))
    precisions = {
        "full": np.stack([np.eye(d)] * k),
        "tied": np.eye(d),
        "diag": np.ones((k, d)),
        "spherical": np.ones(k),
    }
    options = {
        "covariance_type": covariance,
        "weights_init": np.full(k, 1 / k),
        "means_init": X[:k],
        "precisions_init": precisions[covariance].astype(X.dtype),
        "reg_covar": 1e-6,
        "max_iter": ITERATIONS,
        "tol": 0,
    }

    def fault(results: dict[str, float]) -> str | None:
        return None if abs(results[OURS] - results["scikit-learn"]) < 1e-3 else "the log-likelihoods differ"

    contenders = {
        OURS: partial(_lower_bound, GaussianMixture(k, **options), put(X)),
        "scikit-learn": partial(_lower_bound, ScikitMixture(k, **options), X),
    }
    products_per_value = (d + 1) if covariance in ("full", "tied") else 4
    return Contest(
        contenders, float, fault, lambda rates: ITERATIONS * 2 * X.size * k * products_per_value / rates.flops
    )


def _case(group: str, kind: str, covariance: str, n: int, d: int, k: int, targets: Targets | None = None) -> Case:
    name = f"{group}/{covariance}-{kind}-{datasets.label(n)}x{d}-k{k}"
    return Case(name, partial(em, kind, covariance, n, d, k), targets or {})


CASES = [
    _case("em", "mixture", "full", 200_000, 8, 16, {"native": 20}),
    _case("em", "mixture", "full", 50_000, 64, 16, {"native": 8}),
    _case("em", "mixture", "diag", 100_000, 64, 64, on_both_builds(8)),
    _case("em", "blobs", "diag", 100_000, 40, 32, on_both_builds(8)),
    _case("em-shapes", "float64", "full", 50_000, 64, 16),
    _case("em-shapes", "float64", "diag", 100_000, 64, 64),
    _case("em-shapes", "uniform", "diag", 100_000, 33, 20),
    _case("em-shapes", "mixture", "full", 500_000, 1, 3),
    _case("em-shapes", "mixture", "full", 20_000, 200, 5),
    _case("em-shapes", "mixture", "tied", 100_000, 17, 10),
    _case("em-shapes", "mixture", "spherical", 100_000, 5, 101),
]
