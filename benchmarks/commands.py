"""The command from start to finish, in a new process, beside a script of pandas and scikit-learn.

`python -m benchmarks.commands` checks the limits on time and memory that have no peer.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import datasets
from benchmarks.harness import OURS, Case, Contest

_READ = """
import pandas as pd
from sklearn import cluster, metrics, model_selection, neighbors, preprocessing
table = pd.read_csv("in.csv")
X = preprocessing.scale(table.iloc[:, 1:])
"""
_WORK = {
    "cluster-k7": (
        "cluster in.csv -k 7 --out out.csv",
        'table.assign(cluster=cluster.KMeans(7).fit_predict(X)).to_csv("out.csv")',
    ),
    "sweep-and-report": (
        "cluster in.csv --report out.html",
        "[metrics.silhouette_score(X, cluster.KMeans(k).fit_predict(X), sample_size=10_000) for k in range(2, 13)]",
    ),
    "classify": (
        "classify in.csv --target c0",
        "model = neighbors.KNeighborsClassifier()\n"
        'model_selection.GridSearchCV(model, {"n_neighbors": range(1, 31)}).fit(X, table.c0)',
    ),
}


def _contest(work: str, n_rows: int, put: Callable[[Any], Any]) -> Contest:
    folder, X = tempfile.TemporaryDirectory(), datasets.mixture(n_rows, 20, 7)
    X[:, 0], header = X[:, 0] > 0, ",".join(f"c{at}" for at in range(20))
    np.savetxt(Path(folder.name, "in.csv"), X, "%.5g", ",", header=header, comments="")

    def run(*args: str) -> None:
        subprocess.run([sys.executable, *args], cwd=folder.name, check=True, capture_output=True)

    command, script = _WORK[work]
    contenders = {OURS: partial(run, "-m", "gpuclust", *command.split()), "script": partial(run, "-c", _READ + script)}
    return Contest(contenders, None, None, brief=True)


CASES = [
    Case(f"commands/{work}-{datasets.label(n_rows)}x20", partial(_contest, work, n_rows))
    for work in _WORK
    for n_rows in (2000, 20_000 if work == "classify" else 10**6)
]


_LARGE_FRAME = """
import resource, sys, time
import numpy as np, pandas as pd
from gpuclust import segment
rng, n_categories = np.random.default_rng(0), int(sys.argv[1])
group = rng.integers(6, size=10**6)
frame = pd.DataFrame({f"x{at}": rng.normal(rng.normal(0, 2, 6)[group]) for at in range(20 - n_categories)})
for at in range(n_categories):
    levels = np.where(rng.random(len(group)) < 0.6, (group + at) % 8, rng.integers(8, size=len(group)))
    frame[f"c{at}"] = np.array(list("abcdefgh"), object)[levels]
start, cpu = time.perf_counter(), time.process_time()
k = segment(frame).k
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(k, time.perf_counter() - start, time.process_time() - cpu, peak / 1e9)
"""


def main() -> int:
    """Print each figure beside its limit, from the second of two runs, and return the number of limits missed."""
    n_missed = 0
    for n_categories in (0, 8):
        command = [sys.executable, "-c", _LARGE_FRAME, str(n_categories)]
        output = [subprocess.run(command, check=True, capture_output=True).stdout for _ in range(2)][-1]
        k, seconds, cpu_seconds, gigabytes = map(float, output.split())
        figures = f"k={k:.0f} of 6, {seconds:.1f} s of 10 ({cpu_seconds:.1f} s of CPU), {gigabytes:.2f} GB of 2"
        print(f"segment, 1M x 20 with {n_categories} categories: {figures}")
        n_missed += k != 6 or seconds > 10 or gigabytes > 2
    return n_missed


if __name__ == "__main__":
    sys.exit(main())
