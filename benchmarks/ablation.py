"""What each stage of the default k-means is worth on real data: `python -m benchmarks.ablation`.

Each row leaves one stage out, and gives the change in inertia and the time as a multiple of the whole schedule's.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np

from benchmarks import datasets
from benchmarks.default_kmeans import FRANTI, finds_every_cluster
from gpuclust import KMeans
from gpuclust.cluster._kmeans import annealing, kmeans_auto

_SAMPLES = kmeans_auto._samples


def _first_sample_only(*args: object) -> Iterator[object]:
    return iter([next(_SAMPLES(*args))] * len(kmeans_auto._SAMPLE_SIZES))


WITHOUT: dict[str, dict[str, object]] = {
    "fresh, growing samples": {"_samples": _first_sample_only},
    "relocation": {"relocate": lambda *args: None, "_RELOCATIONS": ()},
    "doubtful moves": {"_FAILED_TRIALS": 0},
    "restarts": {"restart": lambda *args: False},
    "averaging over batches": {"average_over_batches": lambda data, means, *_: means.layout.unstack(means.centers)},
    "annealing": {"LEAST_ROWS_PER_CENTER": 2**40},
    "shrinking": {"_PRIOR_ROWS": 0.0},
    "the check for tiny clusters": {"_FULL_ROUNDS": 0},
    "the check for far rows": {"missed_far_rows": lambda *args: False},
    "stretched steps": {"STRETCH": 1.0},
}
CASES: dict[str, tuple[Callable[[], np.ndarray], int, int]] = {
    "MiniLM tokens, k=256": (lambda: datasets.tokens("minilm"), 256, 3),
    "GPT-2 tokens, k=512": (lambda: datasets.tokens("gpt2"), 512, 1),
    "Fashion, k=256": (lambda: datasets.named("fashion", 70_000, 784, 0), 256, 2),
    "Fashion patches, k=64": (lambda: datasets.fashion_patches(2 * 10**6), 64, 3),
    "heavy tails (generated), k=100": (lambda: datasets.heavy_tailed(500_000, 20), 100, 2),
    "letter, k=26": (lambda: datasets.vectors("letter"), 26, 10),
    "yeast, k=2": (lambda: datasets.public("yeast")[0], 2, 20),
    "statlog, k=4": (lambda: datasets.public("statlog")[0], 4, 20),
}
"""For each case: its rows, its k and the number of seeds."""


def _measure(X: np.ndarray, k: int, n_seeds: int) -> tuple[float, float]:
    start = time.perf_counter()
    inertia = np.mean([KMeans(k, random_state=seed).fit(X).inertia_ for seed in range(n_seeds)])
    return float(inertia), time.perf_counter() - start


def main() -> None:
    data = [(load(), k, n_seeds) for load, k, n_seeds in CASES.values()]
    franti = [(*datasets.public(name), seed) for name in FRANTI for seed in range(5)]
    whole = [[_measure(*case) for case in data] for _ in range(2)][-1]  # The first round loads the kernels.
    print(f"| Without | {' | '.join(CASES)} | Fränti runs that find every cluster |\n{'|---' * (len(CASES) + 2)}|")
    for stage, patches in {"nothing": {}, **WITHOUT}.items():
        with ExitStack() as stack:
            for name, value in patches.items():
                stack.enter_context(patch.object(kmeans_auto if hasattr(kmeans_auto, name) else annealing, name, value))
            ratios = [np.divide(_measure(*case), own) for case, own in zip(data, whole, strict=True)]
            fits = ((X, y, KMeans(int(y.max()) + 1, random_state=seed).fit(X)) for X, y, seed in franti)
            n_right = sum(finds_every_cluster(X, y, fit.cluster_centers_) for X, y, fit in fits)
        cells = (f"{inertia - 1:+.2%}, {seconds:.1f}x" for inertia, seconds in ratios)
        print(f"| {stage} | {' | '.join(cells)} | {n_right} of {len(franti)} |", flush=True)


if __name__ == "__main__":
    main()
