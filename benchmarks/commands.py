"""The command from start to finish, in a new process, beside a script of pandas and scikit-learn.

`python -m benchmarks.commands [frames] [topics]` checks the limits on time and memory that have no peer.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import datasets
from benchmarks.harness import OURS, Case, Contest, Unavailable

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


def _check_large_frames() -> int:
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


def _check_topics() -> int:
    """Take Debian's descriptions to 40 named topics, with an empty kernel cache and with the usual one."""
    try:
        descriptions, n_missed = datasets.debian_descriptions(), 0
    except Unavailable as reason:
        print(f"topics: left out; {reason}")
        return 0
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "debian.csv")).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([each] for each in ("description", *descriptions))
        command = [
            sys.executable,
            "-m",
            "gpuclust",
            "cluster",
            str(path),
            "--text",
            "description",
            "-k",
            "40",
            "--json",
        ]
        for cache, variables in (("an empty", {"NUMBA_CACHE_DIR": folder}), ("the usual", {})):
            start, before = time.perf_counter(), os.times()
            output = subprocess.run(command, check=True, capture_output=True, env=os.environ | variables).stdout
            seconds, cpu_seconds = time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])
            topics = [each for each in json.loads(output)["segments"] if each["words"]]
            n_names, shares = len({each["name"] for each in topics}), [each["share"] for each in topics]
            print(
                f"topics of {len(descriptions):,} descriptions, with {cache} kernel cache: {n_names} of 40 named, with "
                f"{min(shares):.1%} to {max(shares):.1%} of rows, {seconds:.1f} s of 20 ({cpu_seconds:.1f} s of CPU)"
            )
            n_missed += n_names != 40 or seconds > 20
    return n_missed


def main() -> int:
    """Run the checks that are named on the command line, or both, and return the number of limits missed."""
    checks = {"frames": _check_large_frames, "topics": _check_topics}
    return sum(checks[name]() for name in sys.argv[1:] or checks)


if __name__ == "__main__":
    sys.exit(main())
