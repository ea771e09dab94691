"""Comparing the plain and compiled forms of the host routines."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import clone

from gpuclust import use_backend
from gpuclust._kernels.cpu import lazy_compiler
from gpuclust._primitives import host_routines

# Sums of tenths tie in exact arithmetic, so only the order of rounding tells them apart.
TABLES = {
    "untied": lambda rng, shape: rng.normal(size=shape) + 3 * rng.integers(0, 3, (shape[0], 1)),
    "float32": lambda rng, shape: (1000 + rng.standard_cauchy(shape)).astype(np.float32),
    "integers": lambda rng, shape: rng.integers(0, 4, shape),
    "tenths": lambda rng, shape: rng.integers(1, 7, shape) / 10,
}
METRICS = ["sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine", "hamming", "gower", "precomputed"]


def in_metric(X, metric, rng):
    """Make the metric's input from a table. Gower's has missing values."""
    if metric == "gower":
        X = np.where(rng.random(X.shape) < 0.2, np.nan, X)
        X[np.isnan(X).all(axis=1), 0] = 0.1
    return cdist(X, X) if metric == "precomputed" else X


def on_both_paths(model, X, **options):
    """Fit one copy of the model with nothing compiled, and another with everything compiled."""
    for kernels in ("portable", "fused"):
        with use_backend(kernels=kernels):
            fitted = clone(model).fit(X, **options)
        yield fitted


def withhold_kernel(monkeypatch, kernel):
    """Make this kernel fail to compile, and have each job try its compiled form first. List the jobs that restart."""
    restarted = []

    def refuse(*args):
        raise NotImplementedError

    def try_both(backend, work, seconds, run):
        try:
            return run(True)
        except NotImplementedError:
            restarted.append(work)
        return run(False)

    monkeypatch.setitem(lazy_compiler._loaders, kernel, lambda: refuse)
    monkeypatch.setattr(host_routines, "compiled_or_plain", try_both)
    return restarted
