"""DBSCAN and HDBSCAN on a GPU, beside our CPU path and cuML. Their answers must equal the CPU's."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import gpuclust
from benchmarks import datasets
from benchmarks.density import MIN_CLUSTER_SIZE, MIN_SAMPLES, eps_for
from benchmarks.gpu_timing import GpuCase, Race
from benchmarks.harness import OURS

OUR_CPU = "our CPU path"


def fit(name: str, n_rows: int, n_features: int, put: Any, size: Callable[[int], int]) -> Race:
    host = datasets.mixture(size(n_rows), n_features, 16)
    with gpuclust.use_backend("numpy"):
        options = {"eps": eps_for(host)} if name == "DBSCAN" else {"min_cluster_size": MIN_CLUSTER_SIZE}
    X, options = put(host), options | {"min_samples": MIN_SAMPLES}
    entrants = {
        OURS: lambda: partial(getattr(gpuclust, name)(**options).fit, X),
        OUR_CPU: lambda: partial(getattr(gpuclust, name)(backend="numpy", **options).fit, host),
        "cuML": lambda: partial(getattr(import_module("cuml.cluster"), name)(**options).fit, X),
    }

    def fault(models: dict[str, Any]) -> str | None:
        for attribute in ("labels_", "core_sample_indices_" if name == "DBSCAN" else "linkage_"):
            if not np.array_equal(getattr(models[OURS], attribute), getattr(models[OUR_CPU], attribute)):
                return f"{attribute} differs from the CPU's"
        return None

    return Race(entrants, fault)


CASES = [
    GpuCase("density", f"{name.lower()}-{datasets.label(n)}x{d}", partial(fit, name, n, d), targets)
    for name in ("DBSCAN", "HDBSCAN")
    for n, d, targets in [(100_000, 128, {OUR_CPU: 1}), (200_000, 32, {OUR_CPU: 1}), (10**6, 2, {})]
]
"""In few columns both paths search the CPU's k-d tree, so there is no speed-up to ask for."""
