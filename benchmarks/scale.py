"""Streamed and Dask data beside the same in memory. `python -m benchmarks.scale FOLDER` fits a 4 GB file in 1.5 GB."""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import datasets, kmeans
from benchmarks.harness import OURS, Case, Contest, Unavailable
from gpuclust import KMeans, sweep_k, use_backend
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.scaled_data import scale_data
from gpuclust._base.validation import as_rows
from gpuclust._data.streamed import source_of
from gpuclust._primitives.totals import cluster_totals


def streamed_pass(n_rows: int, n_features: int, k: int, put: Callable[[Any], Any]) -> Contest:
    """One unpruned pass that labels the rows and totals the clusters, with the file in the page cache."""
    X = datasets.mixture(n_rows, n_features, k // 4)
    with tempfile.TemporaryFile() as file:
        mapped = np.memmap(file, X.dtype, "w+", shape=X.shape)
    mapped[:] = X

    def one_pass(rows: np.ndarray, memory: int) -> Callable[[], np.ndarray]:
        with use_backend(memory=memory):
            backend = resolve_backend(None, rows)
        block = scale_data(backend, as_rows(rows, backend), None, None, False).block
        data, centers = source_of(block), backend.asarray(X[:k].astype(np.float64))

        def run() -> np.ndarray:
            with backend.active():
                return data.reduce(cluster_totals, centers).means

        return run

    contenders = {OURS: one_pass(mapped, X.nbytes), "resident": one_pass(X, sys.maxsize)}
    return Contest(
        contenders,
        lambda means: float(means.sum()),
        lambda found: None if np.allclose(*found.values()) else "the means differ",
    )


def on_a_cluster(peer: str, put: Callable[[Any], Any]) -> Contest:
    """Two worker processes of one thread, which hold the data beforehand."""
    if not find_spec("distributed") or not find_spec("dask_ml"):
        raise Unavailable("install dask[distributed] and dask-ml")
    import dask.array as da
    import distributed
    from dask_ml.cluster import KMeans as DaskKMeans

    try:
        client = distributed.get_client()
    except ValueError:
        # Starting workers would otherwise leave this process with OMP_NUM_THREADS=1.
        with mock.patch.dict(os.environ):
            client = distributed.Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    X = datasets.mixture(5 * 10**6, 32, 16)
    pieces = client.scatter(np.split(X, 8))
    rows = da.concatenate([da.from_delayed(piece, (len(X) // 8, 32), X.dtype) for piece in pieces]).persist()
    distributed.wait(rows)

    def centers(make: Any, given: Any) -> kmeans.Fit:
        return np.asarray(make(n_clusters=64, random_state=0).fit(given).cluster_centers_), None

    def fault(results: dict[str, kmeans.Fit]) -> str | None:
        return (
            "the inertia is higher"
            if kmeans.inertia(X, results[OURS]) > (1 + 1e-9) * kmeans.inertia(X, results[peer])
            else None
        )

    rival = partial(centers, DaskKMeans, rows) if peer == "dask-ml" else partial(centers, KMeans, X)
    return Contest({OURS: partial(centers, KMeans, rows), peer: rival}, partial(kmeans.inertia, X), fault)


CASES = [
    Case("streamed/pass-4Mx32-k64", partial(streamed_pass, 4 * 10**6, 32, 64), {"native": 1 / 1.5}, one_build=True),
    Case("streamed/pass-500kx256-k16", partial(streamed_pass, 500_000, 256, 16), {"native": 1 / 1.5}, one_build=True),
    Case("dask/5Mx32-k64-in-memory", partial(on_a_cluster, "in memory"), {"native": 1 / 2}, one_build=True),
    Case("dask/5Mx32-k64-dask-ml", partial(on_a_cluster, "dask-ml"), {"native": 5}, one_build=True),
]


def main(folder: str) -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (1500 * 10**6,) * 2)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        X, part = np.lib.format.open_memmap(Path(scratch, "X.npy"), "w+", np.float32, (2**25, 32)), 2**19
        rows = datasets.mixture(part, 32, 16)
        for start in range(0, len(X), part):
            X[start : start + part] = rows + np.float32(start / len(X) / 100)
        X.flush()
        for name, call in {
            "KMeans(64)": KMeans(64, random_state=0).fit,
            "sweep_k, 2..20": partial(sweep_k, ks=range(2, 21), random_state=0),
        }.items():
            start = time.perf_counter()
            found = call(X)
            outcome = f"best k {found.best_k}" if hasattr(found, "best_k") else f"inertia {found.inertia_:.6g}"
            print(f"{name} on {X.nbytes / 1e9:.1f} GB: {time.perf_counter() - start:.0f} s, {outcome}")


if __name__ == "__main__":
    main(sys.argv[1])
