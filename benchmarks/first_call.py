"""Time whole processes that start with no compiled kernels, beside the same script on scikit-learn.

Run `python -m benchmarks.first_call [NAME ...]`. It exits with 1 if a target is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

REPEATS = 3
MOST_RATIO = 1.5
DATA = """
import numpy as np
rng = np.random.default_rng(0)
y = rng.integers(8, size={rows})
X = rng.standard_normal(({rows}, {columns}), "{dtype}") + rng.standard_normal((8, {columns}), "{dtype}")[y]
"""


class Script(NamedTuple):
    name: str
    code: str
    """`LIBRARY` stands for the name of the package."""
    rows: int = 20_000
    columns: int = 30
    theirs: str | None = None
    """This is scikit-learn's script, where that differs."""
    most_seconds: float | None = None


def estimator(module: str, call: str, label: str = "", **shape: object) -> Script:
    name = call.split("(")[0]
    return Script(f"{name} {label}".strip(), f"from LIBRARY.{module} import {name}\n{call}", **shape)


SWEEP_BY_HAND = """
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
for k in range(2, 11):
    silhouette_score(X, KMeans(k).fit(X).labels_, sample_size=min(len(X), 4096))
"""
WARD = "from sklearn.cluster import AgglomerativeClustering\nAgglomerativeClustering(8).fit(X)"
SCRIPTS = [
    estimator("cluster", "KMeans(8, random_state=0).fit(X)", "small", rows=5_000, columns=8),
    estimator("cluster", "KMeans(8, random_state=0).fit(X)"),
    estimator("cluster", "KMeans(100, random_state=0).fit(X)", "k=100"),
    estimator("cluster", "KMeans(8, random_state=0).fit(X)", "large", rows=10**6, columns=16, most_seconds=6),
    estimator("cluster", "MiniBatchKMeans(8, random_state=0).fit(X)"),
    estimator("mixture", "GaussianMixture(8, random_state=0).fit(X)"),
    estimator("mixture", "GaussianMixture(8, covariance_type='diag', random_state=0).fit(X)", "diag"),
    estimator("neighbors", "KNeighborsClassifier().fit(X, y).predict(X[:2000])"),
    estimator("neighbors", "NearestNeighbors().fit(X).kneighbors()", "graph"),
    estimator("neighbors", "NearestNeighbors().fit(X).kneighbors()", "graph, d=3", columns=3),
    estimator("neighbors", "NearestNeighbors(metric='manhattan').fit(X).kneighbors(X[:2000])", "manhattan"),
    estimator("neighbors", "NearestNeighbors(metric='cosine').fit(X).kneighbors(X[:2000])", "cosine"),
    estimator("decomposition", "PCA(5).fit_transform(X)"),
    estimator("preprocessing", "StandardScaler().fit_transform(X)"),
    estimator("ensemble", "AdaBoostClassifier().fit(X, y)", rows=5_000),
    estimator("cluster", "AgglomerativeClustering(8).fit(X)", "ward", rows=2_000),
    estimator("cluster", "AgglomerativeClustering(8, linkage='average').fit(X)", "average", rows=2_000),
    estimator("cluster", "AgglomerativeClustering(8, linkage='single').fit(X)", "single", rows=2_000),
    estimator("cluster", "DBSCAN(6.0).fit(X)"),
    estimator("cluster", "DBSCAN(0.1).fit(X)", "d=2", columns=2),
    estimator("cluster", "HDBSCAN(15).fit(X)", "d=2", columns=2),
    estimator("cluster", "DivisiveClustering(8).fit(X)", rows=2_000, theirs=WARD),
    estimator("cluster", "KMedoids(8, random_state=0).fit(X)", rows=2_000, theirs=WARD),
    Script("sweep_k", "from gpuclust import sweep_k\nsweep_k(X, range(2, 11), random_state=0)", theirs=SWEEP_BY_HAND),
]
LOOP = """
import time
from gpuclust import KMeans
start, times = time.perf_counter(), []
while (began := time.perf_counter()) < start + 14:
    KMeans(16, random_state=0).fit(X)
    times.append((began - start, time.perf_counter() - began))
warm = np.median([seconds for _, seconds in times[-10:]])
reached = next(times[at][0] for at in range(len(times)) if np.median([s for _, s in times[at : at + 3]]) < 1.25 * warm)
print(reached, times[0][1], warm)
"""
MOST_LOOP_SECONDS = 10
COMMAND_TARGETS = 8, 4


def run(arguments: list[str], cache: str | None = None) -> tuple[float, str]:
    """Time one process, whose kernel cache is empty unless a folder is given, and return its output too."""
    with tempfile.TemporaryDirectory() as empty:
        start, variables = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache or empty}
        done = subprocess.run(
            [sys.executable, *arguments], env=variables, check=True, stdout=subprocess.PIPE, text=True
        )
        return time.perf_counter() - start, done.stdout


def race(script: Script, dtype: str) -> bool:
    data = DATA.format(rows=script.rows, columns=script.columns, dtype=dtype)
    codes = script.code.replace("LIBRARY", "gpuclust"), script.theirs or script.code.replace("LIBRARY", "sklearn")
    times = [[run(["-c", data + code])[0] for code in codes] for _ in range(REPEATS)]
    ours, theirs = (median(side) for side in zip(*times, strict=True))
    met = ours <= (script.most_seconds or MOST_RATIO * theirs)
    shape = f"{script.rows:,} x {script.columns}"
    print(f"| {script.name} | {shape} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |{'' if met else ' missed'}")
    return met


def loop() -> bool:
    _, printed = run(["-c", DATA.format(rows=50_000, columns=16, dtype="float64") + LOOP])
    reached, first, warm = map(float, printed.split())
    print(f"A loop of fits on 50,000 x 16 goes from {first:.3f} s to {warm:.3f} s each after {reached:.1f} s.")
    return reached <= MOST_LOOP_SECONDS


def command() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        table = Path(os.environ["GPUCLUST_DATA"], "tables", "wa_churn.csv")
        arguments = ["-m", "gpuclust", "cluster", str(table), "--report", str(Path(folder, "report.html"))]
        cold, warm = run(arguments, folder)[0], run(arguments, folder)[0]
    print(f"`gpuclust cluster wa_churn.csv --report` takes {cold:.1f} s at first, and then {warm:.1f} s.")
    return cold <= COMMAND_TARGETS[0] and warm <= COMMAND_TARGETS[1]


def main(names: list[str]) -> int:
    def wanted(name: str) -> bool:
        return not names or any(part in name for part in names)

    print("| Script | Shape | gpuclust (s) | scikit-learn (s) | Ratio |\n|---|---|---|---|---|")
    met = [race(script, ("float64", "float32")[at % 2]) for at, script in enumerate(SCRIPTS) if wanted(script.name)]
    met += [check() for check in (loop, command) if wanted(check.__name__)]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
