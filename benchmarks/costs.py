"""What needs no peer: the first result after installing, and growth at ten times the rows.

Run `python -m benchmarks.costs`. It prints a Markdown table, and exits with 1 if a limit is passed.
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from benchmarks import datasets
from gpuclust import GaussianMixture, KMeans, NearestNeighbors

Figure = tuple[str, float, str, float | None]
"""What was measured, its value, its unit and its limit."""

_ROWS = "import numpy; X = numpy.random.default_rng(0).random(({}, 16), 'float32'); "
_FIRST_RESULTS = [
    ("`import gpuclust`", "import gpuclust", 0.3),
    ("First `KMeans(8).fit`, 1,000 x 16", _ROWS.format(1000) + "import gpuclust; gpuclust.KMeans(8).fit(X)", 3),
    ("First `KMeans(8).fit`, 1M x 16", _ROWS.format(10**6) + "import gpuclust; gpuclust.KMeans(8).fit(X)", 15),
]
_TREE = """
import pathlib, time, gpuclust, benchmarks.datasets
X = benchmarks.datasets.mixture(*{shape}, 16)
gpuclust.{model}.fit(X[: len(X) // 5])
start = time.perf_counter()
gpuclust.{model}.fit(X)
peak = pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
print(time.perf_counter() - start, int(peak) * 1024 / 1e9)
"""


def first_results() -> Iterator[Figure]:
    """Whole processes, with no kernel compiled yet; then the last one again, with its kernels cached."""
    with tempfile.TemporaryDirectory() as cache:
        for name, code, limit in [*_FIRST_RESULTS, ("The same in the next process", _FIRST_RESULTS[-1][1], None)]:
            start = time.perf_counter()
            subprocess.run([sys.executable, "-c", code], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True)
            yield name, time.perf_counter() - start, "s", limit


def _lloyd(k: int, X: np.ndarray) -> None:
    KMeans(k, init=X[:k], max_iter=20, tol=0, algorithm="lloyd").fit(X)


def _search(X: np.ndarray) -> None:
    NearestNeighbors(n_neighbors=10).fit(X).kneighbors(X[:2000] + 0.1)


def _em(X: np.ndarray) -> None:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        GaussianMixture(16, means_init=X[:16], max_iter=10, tol=0).fit(X)


def _seconds_and_bytes(work: Callable[[np.ndarray], None], X: np.ndarray) -> tuple[float, int]:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work(X)
        times.append(time.perf_counter() - start)
    tracemalloc.start()
    work(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak


def growth() -> Iterator[Figure]:
    works = [
        ("k-means, k=32", partial(_lloyd, 32), 500_000, 16),
        ("k-means, k=256", partial(_lloyd, 256), 100_000, 128),
        ("10-NN of 2,000 queries", _search, 100_000, 128),
        ("Full EM, k=16", _em, 200_000, 8),
    ]
    for name, work, n_rows, n_features in works:
        X = datasets.mixture(10 * n_rows, n_features, 16)
        (seconds, peak), (more_seconds, higher_peak) = (_seconds_and_bytes(work, rows) for rows in (X[:n_rows], X))
        shape = f"{name}, {datasets.label(n_rows)} to {datasets.label(10 * n_rows)} x {n_features}"
        yield f"{shape}: time", more_seconds / seconds, "x", 13
        yield f"{shape}: extra memory", higher_peak / peak, "x", 11
        yield (
            f"{shape}: extra memory at the larger size",
            higher_peak / X.nbytes,
            "copies of X",
            2 if work is _search else 1.5,
        )


def trees() -> Iterator[Figure]:
    """Each fit in a process of its own, whose whole memory counts."""

    def fit(model: str, n_rows: int, n_features: int) -> list[float]:
        code = _TREE.format(model=model, shape=(n_rows, n_features))
        done = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
        return [float(figure) for figure in done.stdout.split()]

    for linkage in ("ward", "single"):
        model = f"AgglomerativeClustering(linkage={linkage!r})"
        (seconds, _), (more_seconds, peak) = (fit(model, n_rows, 2) for n_rows in (100_000, 10**6))
        yield (
            f"{linkage.title()} linkage, 100k to 1M x 2: time, to {more_seconds:.1f} s",
            more_seconds / seconds,
            "x",
            15,
        )
        yield f"{linkage.title()} linkage, 1M x 2: the process's peak", peak, "GB", 1
    seconds, peak = fit("DivisiveClustering()", 50_000, 8)
    yield f"DIANA, whole tree, 50k x 8 in {seconds:.1f} s: the process's peak", peak, "GB", 1
    seconds, peak = fit("HDBSCAN(min_cluster_size=15, min_samples=10)", 5 * 10**6, 2)
    yield f"HDBSCAN, 5M x 2 in {seconds:.1f} s: the process's peak", peak, "GB", 2


def main() -> int:
    print("| Measure | Result | Limit |\n|---|---|---|")
    passed_a_limit = False
    for figures in (first_results(), growth(), trees()):
        for name, value, unit, limit in figures:
            print(f"| {name} | {value:.2f} {unit} | {limit or ''} |", flush=True)
            passed_a_limit |= limit is not None and value > limit
    return int(passed_a_limit)


if __name__ == "__main__":
    raise SystemExit(main())
