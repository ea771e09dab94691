"""Compare the time on awkwardly spread data with the time on ordinary data of the same shape.

Run `python -m benchmarks.cliffs`, optionally with "portable" after it. It prints a Markdown table of the ratios of CPU
time on one thread, and exits with 1 if any is above the limit.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from gpuclust import KMeans, NearestNeighbors, use_backend

LIMIT = 3
Layout = Callable[[np.random.Generator, int, int], np.ndarray]


def _groups(n_groups: int, apart: float, rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    centers = apart * rng.normal(size=(n_groups, d))
    return rng.normal(size=(n, d)) + (centers - centers[0])[rng.integers(n_groups, size=n)]


def _sizes(decades: int, rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    return rng.normal(size=(n, d)) * 10 ** rng.uniform(-decades / 2, decades / 2, (n, 1))


def _series(decades: int, rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    return np.geomspace(1, 10.0**decades, n)[:, None] * rng.uniform(1, 2, d)


def _placeholder(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    X = rng.normal(size=(n, d))
    X[n // 3, 0] = 1e30
    return X


LAYOUTS: dict[str, Layout] = {
    "two groups 1e7 apart": partial(_groups, 2, 1e7),
    "eight groups 1e5 apart": partial(_groups, 8, 1e5),
    "sizes over 15 decades": partial(_sizes, 15),
    "sizes over 60 decades": partial(_sizes, 60),
    "geometric series to 1e8": partial(_series, 8),
    "geometric series to 1e30": partial(_series, 30),
    "one value of 1e30": _placeholder,
}


def _search(X: np.ndarray) -> Callable[[], object]:
    queries = X[:: len(X) // 1000].copy()
    return lambda: NearestNeighbors(n_neighbors=10).fit(X).kneighbors(queries)


def _label(X: np.ndarray) -> Callable[[], object]:
    centers = X[:: len(X) // 128][:128]
    return partial(KMeans(128, init=centers, max_iter=1).fit(X[::20]).predict, X)


CASES = [
    *(("10-NN of 1,000 queries", _search, 30_000, d) for d in (2, 5, 16, 128)),
    *(("Nearest of 128 centres", _label, n, d) for n, d in ((200_000, 2), (100_000, 16), (50_000, 128))),
]


def _seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def main(kernels: str = "fused") -> int:
    print(f"| Case | Ordinary data | {' | '.join(LAYOUTS)} |\n{'|---' * (len(LAYOUTS) + 2)}|")
    worst = 0.0
    with use_backend(kernels=kernels, threads=1):
        for name, prepare, n, d in CASES:
            for dtype in ("float32", "float64"):
                usual, *awkward = (
                    _seconds(prepare(layout(np.random.default_rng(0), n, d).astype(dtype)))
                    for layout in (partial(_groups, 1, 0), *LAYOUTS.values())
                )
                ratios = " | ".join(f"{seconds / usual:.1f}x" for seconds in awkward)
                print(f"| {name}, {n:,} x {d}, {dtype} | {1000 * usual:.1f} ms | {ratios} |", flush=True)
                worst = max(worst, max(awkward) / usual)
    return int(worst > LIMIT)


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
