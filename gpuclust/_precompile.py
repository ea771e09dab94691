"""This module fills the cache of CPU kernels, by running each kind of work once on small made-up data."""

import os
import subprocess
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array
from tqdm import tqdm

from gpuclust._backend.arrays import Array
from gpuclust._backend.selection import use_backend
from gpuclust._backend.threads import default_threads
from gpuclust.cluster import DBSCAN, HDBSCAN, AgglomerativeClustering, DivisiveClustering, KMeans, KMedoids
from gpuclust.decomposition import PCA, TruncatedSVD
from gpuclust.ensemble import AdaBoostClassifier
from gpuclust.metrics import pairwise_distances, silhouette_score
from gpuclust.mixture import GaussianMixture
from gpuclust.neighbors import NearestNeighbors
from gpuclust.preprocessing import StandardScaler

_GEOMETRIC = ("euclidean", "manhattan", "chebyshev")
_LINKAGES = ("ward", "single", "complete", "average", "centroid")
_LARGE = (40_000, 30)  # Kernels work in float32 only on data of this size.

Rows = Callable[[int, int], Array]
"""Such a function makes clustered rows of a given shape, in one dtype."""


def _searches(rows: Rows) -> None:
    for X in (rows(3000, 3), rows(3000, 30)):
        for metric in (*_GEOMETRIC, "minkowski", "hamming"):
            NearestNeighbors(metric=metric, p=3).fit(X).kneighbors(X[:64])
        for metric in _GEOMETRIC:
            DBSCAN(2.0, metric=metric).fit(X)
            HDBSCAN(metric=metric).fit(X)
            AgglomerativeClustering(linkage="single", metric=metric).fit(X)
    NearestNeighbors().fit(rows(*_LARGE)).kneighbors()


def _centers(rows: Rows) -> None:
    for X in (rows(3000, 8), rows(3000, 128)):
        KMeans(300, max_iter=2, random_state=0).fit(X).predict(X)
    for X in (rows(3000, 8), rows(*_LARGE)):
        GaussianMixture(8, max_iter=2, random_state=0).fit(X).predict(X)
    for X in (rows(3000, 8), rows(30_000, 100)):
        PCA(2).fit(X)
    for X in (rows(300, 8), np.asfortranarray(rows(300, 8))):
        StandardScaler().fit_transform(X)
    AdaBoostClassifier(n_estimators=2).fit(X, X[:, 0] > X[0, 0])


def _distances(rows: Rows) -> None:
    X, large = rows(300, 8), rows(*_LARGE)
    for metric in (*_GEOMETRIC, "hamming", "gower"):
        pairwise_distances(X, metric=metric)
        for data in (X, large):
            silhouette_score(data, np.arange(len(data)) % 2, metric=metric, sample_size=64, random_state=0)


def _sparse(rows: Rows) -> None:
    X = csr_array(rows(3000, 8))
    KMeans(40, metric="cosine", random_state=0).fit(X).transform(X)
    NearestNeighbors().fit(X).kneighbors()
    TruncatedSVD().fit(X)


def _trees(rows: Rows) -> None:
    for X in (rows(3000, 2), rows(3000, 50)):
        for linkage in _LINKAGES:
            if linkage != "single":
                AgglomerativeClustering(linkage=linkage).fit(X)
        DivisiveClustering().fit(X)
    for method in ("pam", "fasterpam"):
        KMedoids(method=method, random_state=0).fit(rows(300, 8))


JOBS = {"searches": _searches, "centers": _centers, "trees": _trees, "distances": _distances, "sparse": _sparse}
"""The jobs, longest first, have few kernels in common, so processes can run them side by side."""


def run_job(name: str) -> None:
    """Run one of the `JOBS` on kernels, in both float32 and float64."""
    rng = np.random.default_rng(0)
    for dtype in (np.float64, np.float32):

        def rows(n_rows: int, n_features: int, dtype: type = dtype) -> Array:
            centers = 10 * rng.normal(size=(40, n_features))
            return (rng.normal(size=(n_rows, n_features)) + centers[rng.integers(40, size=n_rows)]).astype(dtype)

        with use_backend("numpy", kernels="fused"), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # These short fits do not converge.
            JOBS[name](rows)


def compile_kernels() -> None:
    """Compile the CPU's kernels now and keep them on disk, so that no later call waits for the compiler.

    This takes a minute or two on two cores, and a few seconds if the kernels are there already. It suits the building
    of a container image. Kernels are specific to the model of CPU, unless ``NUMBA_CPU_NAME`` names another. The command
    ``gpuclust compile`` does the same.

    Raises
    ------
    RuntimeError
        If Numba cannot build a kernel.

    Examples
    --------
    >>> from gpuclust import compile_kernels
    >>> compile_kernels()  # doctest: +SKIP
    """
    # Numba compiles on one core, so further processes take the later jobs. This one then finds their kernels on disk.
    names, helpers = list(JOBS), []
    n_helpers = min(default_threads(), len(names)) - 1
    paths = os.pathsep.join([str(Path(__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])])
    try:
        for helper in range(n_helpers):
            command = [sys.executable, "-P", "-m", __name__, *names[1 + helper :: n_helpers]]
            helpers.append(subprocess.Popen(command, env=os.environ | {"PYTHONPATH": paths}, stderr=subprocess.DEVNULL))
        for name in tqdm(names, "Compiling", unit="job", leave=False, disable=None):
            run_job(name)
            for process in helpers:
                process.wait()
    finally:
        for process in helpers:
            process.kill()
            process.wait()


if __name__ == "__main__":
    for job in sys.argv[1:]:
        run_job(job)
