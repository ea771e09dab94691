"""How well `sweep_k` chooses k and a method: `python -m benchmarks.choosing_k [PART ...] [--runs N]`.

The named sets are also reported in two halves, alternating in order of name. The rule has been adjusted on both, so
only generated data, which is drawn afresh from `--seed`, gives blind figures.
The exit status is 1 if a figure misses its target.
"""

import argparse
import contextlib
import csv
import io
import json
import os
import secrets
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks import datasets, shapes
from benchmarks.default_kmeans import FRANTI
from gpuclust import KSweep, _cli, sweep_k

PUBLIC = [*FRANTI, "hepta", "tetra", "twodiamonds", "wingnut", "mall", "engytime", "penguins"]
_COLUMNS = {"mall": ("Mall_Customers.csv", slice(3, 5), 5), "penguins": ("penguins.csv", slice(2, 6), 3)}
_WHOLESALE = "Wholesale customers data.csv"
_FLAGS = {_WHOLESALE: ["--ignore", "Channel", "Region"], "house-votes-84.data": ["--no-header"]}
_SEEDS = 10


class Figure(NamedTuple):
    """A measured value, which should lie between `least` and `most`."""

    name: str
    value: float
    least: float = -np.inf
    most: float = np.inf


def public(name: str) -> tuple[np.ndarray, int, str]:
    """The rows, their k, and the method to find it with."""
    method = "gmm" if name in ("engytime", "penguins") else "kmeans"
    if name not in _COLUMNS:
        X, y = datasets.public(name)
        return X, int(y.max()) + 1, method
    file, columns, k = _COLUMNS[name]
    with (_folder("tables") / file).open(newline="") as lines:
        rows = [row[columns] for row in list(csv.reader(lines))[1:] if "NA" not in row[columns]]
    return np.array(rows, float), k, method


def _folder(name: str) -> Path:
    return Path(os.environ["GPUCLUST_DATA"], name)


def _sweep(X: np.ndarray, ks: range | None = None, method: str = "auto", seed: int = 0) -> KSweep:
    return sweep_k(X, ks, method=method, silhouette=None, random_state=seed)


def _agreement(result: KSweep, labellings: np.ndarray) -> float:
    """The adjusted Rand index on the rows that are not noise, for the labelling that agrees best."""
    labels = result.labels()
    return max(adjusted_rand_score(y[y >= 0], labels[y >= 0]) for y in labellings)


def labelled(args: argparse.Namespace) -> Iterator[Figure]:
    """Agreement with the labels of the 33 shapes and the 8 UCI tables, with k unknown."""
    for battery, pattern, target in (("shapes", "[!u]*.npz", 0.92), ("uci", "uci-*.npz", 0.42)):
        scores = []
        for path in sorted(_folder("shapes").glob(pattern)):
            with np.load(path) as arrays:
                result = _sweep(arrays["X"])
                scores.append(_agreement(result, arrays["Y"]))
            yield Figure(f"  {path.stem}: {result.method}, k={result.best_k}, {result.evidence}", scores[-1])
        yield Figure(f"{battery}, first half", np.mean(scores[::2]))
        yield Figure(f"{battery}, second half", np.mean(scores[1::2]))
        yield Figure(f"{battery}, all {len(scores)}", np.mean(scores), target)


def harder(args: argparse.Namespace) -> Iterator[Figure]:
    """Agreement with the labels of generated shapes, with k unknown."""
    rng, means = np.random.default_rng(args.seed), []
    for kind in shapes.SHAPES:
        sets = [shapes.shaped(kind, rng) for _ in range(max(1, args.runs // 10))]
        means.append(np.mean([_agreement(_sweep(X), y[None]) for X, y in sets]))
        yield Figure(f"  {kind}, {len(sets)} sets", means[-1])
    yield Figure("generated shapes", np.mean(means), 0.8)


def noise(args: argparse.Namespace) -> Iterator[Figure]:
    """The share of runs on noise that give k=1. Every tenth run searches the default range, and the rest 2 to 12."""
    rng = np.random.default_rng(args.seed)
    for kind in shapes.NOISE:
        # "auto" gives 1 only if k-means, HDBSCAN and the mixture all do.
        right = 0
        for run in range(1, args.runs + 1):
            X = shapes.noise(kind, rng)
            result = _sweep(X, range(2, 13) if run % 10 else None, seed=run)
            right += result.best_k == 1
            if result.best_k > 1:
                yield Figure(f"  run {run}, {X.shape}: {result.method}, {result.evidence}, k", result.best_k)
        yield Figure(f"{kind} noise, {args.runs} runs", right / args.runs, 0.95)


def _command_k(path: Path, seed: int) -> int:
    arguments = ["cluster", str(path), "--json", "--seed", str(seed), *_FLAGS.get(path.name, [])]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = _cli.main(arguments)
    if status:
        raise RuntimeError(f"The command refused {path.name}.")
    return json.loads(output.getvalue())["k"]


def tables(args: argparse.Namespace) -> Iterator[Figure]:
    """How many of ten seeds give the commonest k, through the command, for each real table and for `--vectors`."""
    for path in [*sorted(_folder("tables").iterdir()), *args.vectors]:
        ((k, count),) = Counter(_command_k(path, seed) for seed in range(_SEEDS)).most_common(1)
        yield Figure(f"{path.name}: seeds that give k={k}", count, _SEEDS - 1)
        if path.name == _WHOLESALE:
            yield Figure("Wholesale's k", k, 2, 2)


def known(args: argparse.Namespace) -> Iterator[Figure]:
    """The share of sweeps that give the known k, over four ranges for each public set and over fresh mixtures."""
    right = []
    for name in PUBLIC:
        X, k, method = public(name)
        for seed, ks in enumerate([None, range(2, k + 1), range(2, k + 2), range(2, 2 * k + 6)]):
            right.append((found := _sweep(X, ks, method, seed).best_k) == k)
            if found != k:
                yield Figure(f"  {name} with ks={ks} should give {k}", found)
    yield Figure(f"{len(right)} public cases", np.mean(right), 1)
    rng = np.random.default_rng(args.seed)
    right = []
    for run in range(args.runs):
        X, k = datasets.separated(rng)
        right.append((found := _sweep(X, range(2, 45) if run % 2 else None, "kmeans", run).best_k) == k)
        if found != k:
            yield Figure(f"  run {run}, {X.shape}, should give {k}", found)
    yield Figure(f"{len(right)} fresh mixtures", np.mean(right), 1)


def cost(args: argparse.Namespace) -> Iterator[Figure]:
    """The CPU time of method="auto" over that of k-means, with every score."""
    rng = np.random.default_rng(args.seed)

    def seconds(X: np.ndarray, **options: Any) -> float:
        start = time.process_time()
        sweep_k(X, range(2, 21), random_state=0, **options)
        return time.process_time() - start

    for n_rows in (500, 10_000, 200_000):
        turns, sides = rng.uniform(0, 2 * np.pi, n_rows), rng.integers(2, size=(n_rows, 1))
        sets = {
            "blobs": datasets.mixture(n_rows, 32, 8),
            "noise": rng.normal(size=(n_rows, 8)),
            "rings": (1 + sides) * np.c_[np.cos(turns), np.sin(turns)] + rng.normal(0, 0.07, (n_rows, 2)),
            "slabs": rng.normal(size=(n_rows, 12)) * np.r_[1, np.full(11, 6)] + 5 * sides * (np.arange(12) == 0),
        }
        for name, X in sets.items():
            chosen = sweep_k(X, range(2, 21), method="auto", random_state=0).method  # This also loads the kernels.
            yield Figure(
                f"{name}, {X.shape}, {chosen}: auto over k-means", seconds(X, method="auto") / seconds(X), most=3
            )


def main() -> int:
    parts = {part.__name__: part for part in (labelled, harder, noise, tables, known, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; default: all")
    parser.add_argument("--runs", type=int, default=100, help="for each kind of noise, and of fresh mixtures")
    parser.add_argument("--seed", type=int, help="for the generated data; default: a new one")
    parser.add_argument("--vectors", type=Path, nargs="*", default=[], help=".npy files, such as sentence embeddings")
    args, n_missed = parser.parse_args(), 0
    if args.seed is None:
        args.seed = secrets.randbits(32)
    print(f"Generated data is drawn with --seed {args.seed}.")
    for name in args.parts or parts:
        for figure in parts[name](args):
            missed = not figure.least <= figure.value <= figure.most
            n_missed += missed
            print(f"{figure.name}: {figure.value:.3g}{' MISSED' if missed else ''}", flush=True)
    return int(n_missed > 0)


if __name__ == "__main__":
    raise SystemExit(main())
