"""The GPU on data that defeats a low-precision screen. Answers must stay exact, within 3x of the ordinary time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks import datasets, kmeans
from benchmarks.gpu_timing import GpuCase, Race
from benchmarks.harness import OURS
from gpuclust import KMeans, NearestNeighbors
from gpuclust._backend.arrays import to_host

ORDINARY = "ordinary data"
_N_FEATURES = 32

KINDS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "offset": lambda X: X + 1e4,
    "column-x100": lambda X: X * np.r_[100, np.ones(_N_FEATURES - 1)],
    "column-x1000": lambda X: X * np.r_[1000, np.ones(_N_FEATURES - 1)],
    "far-groups": lambda X: X + 1e5 * (np.arange(len(X)) % 4)[:, None],
    "binary": lambda X: X > 0,
    "sorted": lambda X: X[X[:, 0].argsort()],
}
"""Each makes hard rows of ordinary ones."""


def _race(kind: str, n_rows: int, put: Any, prepare: Callable[[Any], Any], fault: Callable[..., str | None]) -> Race:
    ordinary = datasets.mixture(n_rows, _N_FEATURES, 16)
    hard = KINDS[kind](ordinary).astype(np.float32)
    entrants = {OURS: lambda: prepare(put(hard)), ORDINARY: lambda: prepare(put(ordinary))}
    return Race(entrants, lambda results: fault(hard, results[OURS]))


def lloyd(kind: str, put: Any, size: Callable[[int], int]) -> Race:
    def fit(X: Any) -> Any:
        start = X[:: X.shape[0] // 16 + 1]
        model = KMeans(start.shape[0], init=start, max_iter=10, tol=0, algorithm="lloyd").fit(X)
        return model.cluster_centers_, model.labels_

    return _race(kind, size(2 * 10**6), put, lambda X: partial(fit, X), kmeans.mislabelled)


def search(kind: str, put: Any, size: Callable[[int], int]) -> Race:
    def prepare(X: Any) -> Callable[[], Any]:
        return partial(NearestNeighbors(n_neighbors=10).fit(X).kneighbors, X[::20], return_distance=False)

    def fault(X: np.ndarray, found: Any) -> str | None:
        found = to_host(found)
        for query in range(0, len(found), len(found) // 20 + 1):
            squares = ((X - X[20 * query].astype(float)) ** 2).sum(axis=1)
            if (found[query] != squares.argsort(kind="stable")[:10]).any():
                return f"query {query} has the wrong neighbours"
        return None

    return _race(kind, size(200_000), put, prepare, fault)


CASES = [
    GpuCase("hard-data", f"{name}-{kind}", partial(build, kind), {ORDINARY: 1 / 3})
    for name, build in {"lloyd-2Mx32": lloyd, "10nn-200kx32": search}.items()
    for kind in KINDS
]
