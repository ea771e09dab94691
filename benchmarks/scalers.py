"""`fit_transform` of both scalers. Quality is the largest error in the first rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import preprocessing

import gpuclust
from benchmarks import datasets
from benchmarks.harness import OURS, Case, Contest
from gpuclust._backend.arrays import to_host


def scale(name: str, n_rows: int, n_features: int, put: Callable[[Any], Any]) -> Contest:
    X = datasets.mixture(n_rows, n_features, 8)
    truth = getattr(preprocessing, name)().fit(X.astype(np.float64)).transform(X[:1000].astype(np.float64))

    def error(result: Any) -> float:
        return float(np.abs(to_host(result)[:1000] - truth).max())

    contenders = {
        OURS: partial(getattr(gpuclust, name)().fit_transform, put(X)),
        "scikit-learn": partial(getattr(preprocessing, name)().fit_transform, X),
    }
    return Contest(
        contenders,
        error,
        lambda results: None if error(results[OURS]) < 1e-6 else "the scaled values are wrong",
        lambda rates: 3 * X.nbytes / rates.bytes_per_second,
    )


CASES = [
    Case(f"scalers/{name}-{datasets.label(n)}x{d}", partial(scale, name, n, d))
    for name in ("MinMaxScaler", "StandardScaler")
    for n, d in [(2 * 10**6, 5), (100_000, 300)]
]
