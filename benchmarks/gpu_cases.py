"""The GPU targets, for an H100 and float32 data. `gpu_check` runs this module once for each case."""

import json
import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import datasets, environment, gpu_density, gpu_hard_data, kmeans, sparse_search, sparse_svd
from benchmarks.gpu_timing import GpuCase, Race, judged, median_seconds, run_race
from benchmarks.harness import OURS
from gpuclust import (
    PCA,
    AdaBoostClassifier,
    AgglomerativeClustering,
    DivisiveClustering,
    GaussianMixture,
    KMeans,
    KMedoids,
    KNeighborsClassifier,
    KNeighborsRegressor,
    MiniBatchKMeans,
    MinMaxScaler,
    NearestNeighbors,
    StandardScaler,
    metrics,
    sweep_k,
    sweep_neighbors,
    use_backend,
)
from gpuclust._backend.arrays import to_host
from gpuclust._backend.gpu import gpu_name
from gpuclust._backend.selection import resolve_backend
from gpuclust._primitives import gpu_status
from tests.support import emulator

Put = Callable[[Any], Any]
Size = Callable[[int], int]
OUR_CPU = "our CPU path"


def _tensor(array: Any) -> Any:
    """A PyTorch view of an array that is on the GPU already."""
    if isinstance(array, np.ndarray):
        raise ImportError("this peer needs a GPU")
    return import_module("torch").from_dlpack(array)


def _host(array: Any) -> np.ndarray:
    return array.cpu().numpy() if hasattr(array, "cpu") else to_host(array)


def _flash(package: str, X: Any, k: int, start: Any = None) -> Callable[..., Any]:
    run = getattr(import_module(package), "flash_kmeans" if package == "flashlib" else "batch_kmeans_Euclid")
    rows = _tensor(X)[None]

    def fit(n_iter: int = 25) -> Any:
        given = None if start is None else _tensor(start)[None].clone()
        labels, centers, _ = run(rows, k, max_iters=n_iter, tol=0.0, init_centroids=given)
        return centers[0], labels[0]

    return fit


def _fitted(model: Any, X: Any) -> tuple[Any, Any]:
    return model.fit(X).cluster_centers_, model.labels_


def _inertia(X: Any, fit: Any) -> float:
    """Of anyone's centres, with exact labels."""
    model = KMeans(len(fit[0]))
    model.cluster_centers_ = _host(fit[0]).astype(np.float64)
    return -model.score(X)


def _kmeans_race(entrants: dict[str, Any], host: np.ndarray, X: Any, tolerance: float) -> Race:
    def fault(results: dict[str, Any]) -> str | None:
        excess = _inertia(X, results[OURS]) / min(_inertia(X, fit) for fit in results.values()) - 1
        return (
            f"inertia is {excess:.2%} above a peer's" if excess > tolerance else kmeans.mislabelled(host, results[OURS])
        )

    return Race(entrants, fault, partial(_inertia, X), host.nbytes)


def lloyd(n: int, d: int, k: int, put: Put, size: Size) -> Race:
    k = min(k, size(n) // 16)
    host = datasets.mixture(size(n), d, max(1, k // 4))
    X, start = put(host), put(host[:k])

    def estimator(make: Any, **options: Any) -> Callable[[int], Any]:
        return lambda n_iter: _fitted(make(n_clusters=k, init=start, n_init=1, max_iter=n_iter, **options), X)

    entrants = {
        OURS: lambda: estimator(KMeans, tol=0, algorithm="lloyd"),
        "FlashLib": partial(_flash, "flashlib", X, k, start),
        "flash-kmeans": partial(_flash, "flash_kmeans", X, k, start),
        "cuML": lambda: estimator(import_module("cuml").KMeans, tol=1e-30),
    }
    return _kmeans_race(entrants, host, X, 1e-3)


def default_fit(put: Put, size: Size) -> Race:
    n = size(10**6)
    k = min(1024, n // 16)
    host = datasets.mixture(n, 128, k // 4)
    X = put(host)

    def e_means() -> Callable[[], Any]:
        rows, make = _tensor(X), import_module("faiss.contrib.e_means").Emeans
        return lambda: make(128, k).train(rows)

    entrants = {
        OURS: lambda: partial(_fitted, KMeans(k, random_state=0), X),
        "flash-kmeans": partial(_flash, "flash_kmeans", X, k),
        "e-means": e_means,
        "cuML": lambda: partial(_fitted, import_module("cuml").KMeans(n_clusters=k), X),
    }
    return _kmeans_race(entrants, host, X, 3e-3)


def on_the_cpu(call: Callable[[], Any]) -> Callable[[], Any]:
    def run() -> Any:
        with use_backend("numpy", kernels="auto"):
            return call()

    return run


def search(n: int, d: int, n_queries: int, with_build: bool, put: Put, size: Size) -> Race:
    points = datasets.mixture(size(n) + size(n_queries), d, 64)
    host, host_queries = points[: size(n)], points[size(n) :]
    X, queries, step = put(host), put(host_queries), len(host_queries) // 20 + 1
    truth = [
        np.argsort(((host - row.astype(float)) ** 2).sum(axis=1), kind="stable")[:16] for row in host_queries[::step]
    ]

    def estimator(make: Any, rows: Any, wanted: Any) -> Callable[[], Any]:
        built = None if with_build else make(n_neighbors=16).fit(rows)
        return lambda: (built or make(n_neighbors=16).fit(rows)).kneighbors(wanted)[1]

    def flash() -> Callable[[], Any]:
        knn, rows, wanted = import_module("flashlib").flash_knn, _tensor(X)[None], _tensor(queries)[None]
        return lambda: knn(wanted, rows, 16)[1][0]

    def faiss() -> Callable[[], Any]:
        library = import_module("faiss")
        index = library.GpuIndexFlatL2(library.StandardGpuResources(), d)
        index.add(host)
        return lambda: index.search(host_queries, 16)[1]

    def exact_share(found: Any) -> float:
        return float((_host(found)[::step] == truth).all(axis=1).mean())

    entrants = {OURS: partial(estimator, NearestNeighbors, X, queries)}
    if with_build:
        entrants[OUR_CPU] = lambda: on_the_cpu(estimator(NearestNeighbors, host, host_queries))
    else:
        entrants |= {"FlashLib": flash, "faiss-gpu": faiss}
    entrants["cuML"] = lambda: estimator(import_module("cuml.neighbors").NearestNeighbors, X, queries)
    return Race(entrants, lambda results: None if exact_share(results[OURS]) == 1 else "wrong neighbours", exact_share)


def em(kind: str, put: Put, size: Size) -> Race:
    from sklearn import config_context, mixture

    X, k, d = put(datasets.mixture(size(10**6), 32, 8)), 32, 32
    precisions = np.stack([np.eye(d)] * k) if kind == "full" else np.ones((k, d))
    start = {
        "weights_init": put(np.full(k, 1 / k, "f4")),
        "means_init": X[:k],
        "precisions_init": put(precisions.astype("f4")),
    }
    options = {"covariance_type": kind, "init_params": "random_from_data", "reg_covar": 1e-3, "tol": 0, **start}

    def fit(make: Any, n_iter: int) -> float:
        with config_context(array_api_dispatch=make is not GaussianMixture):
            return float(make(k, max_iter=n_iter, **options).fit(X).lower_bound_)

    def fault(results: dict[str, float]) -> str | None:
        return None if results[OURS] > max(results.values()) - 1e-2 else "the log-likelihood is below scikit-learn's"

    entrants = {
        OURS: lambda: partial(fit, GaussianMixture),
        "scikit-learn": lambda: partial(fit, mixture.GaussianMixture),
    }
    return Race(entrants, fault, float)


def sweep(put: Put, size: Size) -> Race:
    X = put(datasets.mixture(size(10**7), 64, 16))
    entrants = {OURS: lambda: partial(sweep_k, X, range(2, min(65, size(20_000) // 3)), random_state=0)}
    return Race(entrants, lambda found: None if found[OURS].best_k == 16 else f"best_k is {found[OURS].best_k}")


def silhouette(put: Put, size: Size) -> Race:
    host = datasets.mixture(size(10**6), 32, 16)
    X, labels = put(host), KMeans(16, random_state=0, backend="numpy").fit(host).labels_

    def fault(found: dict[str, Any]) -> str | None:
        sizes, widths = np.bincount(labels), to_host(found[OURS])
        for row in range(0, len(host), len(host) // 10):
            sums = np.bincount(labels, np.sqrt(((host - host[row].astype(float)) ** 2).sum(axis=1)))
            within, between = sums[labels[row]] / (sizes[labels[row]] - 1), np.delete(sums / sizes, labels[row]).min()
            if abs(widths[row] - (between - within) / max(between, within)) > 1e-8:
                return f"row {row} has the wrong silhouette"
        return None

    return Race({OURS: lambda: partial(metrics.silhouette_samples, X, labels)}, fault)


def pca(put: Put, size: Size) -> Race:
    host = datasets.mixture(size(2 * 10**6), 128, 16)
    X, truth = put(host), np.linalg.eigvalsh(np.cov(host.T))[::-1][:10]
    entrants = {
        OURS: lambda: partial(PCA(10).fit, X),
        OUR_CPU: lambda: on_the_cpu(partial(PCA(10).fit, host)),
        "cuML": lambda: partial(import_module("cuml").PCA(n_components=10).fit, X),
    }
    return Race(
        entrants, lambda found: None if np.allclose(found[OURS].explained_variance_, truth) else "wrong variances"
    )


def beside_the_cpu(work: Callable[[Any, np.ndarray], float], n_rows: int, put: Put, size: Size) -> Race:
    host = datasets.mixture(size(n_rows), 128, 16)
    X, y = put(host), host[:, :3].argmax(axis=1)
    entrants = {
        OURS: lambda: lambda: float(work(X, y)),
        OUR_CPU: lambda: on_the_cpu(lambda: float(work(host, y))),
    }
    return Race(
        entrants,
        lambda found: None if np.isclose(min(found.values()), max(found.values()), 1e-3) else "differs from the CPU",
        float,
    )


def _from_the_host(X: Any, y: np.ndarray, lazy: bool) -> float:
    """Lloyd's iteration on rows that are streamed to the device, or on Dask chunks that lie on it."""
    model = KMeans(16, init=X[:16], max_iter=5)
    if lazy:
        return model.fit(import_module("dask.array").from_array(X, (len(X) // 8, -1), name=False)).inertia_
    with use_backend(memory=X.nbytes // 2):
        return model.fit(to_host(X)).inertia_


_CLASSICAL = {
    "fasterpam": lambda X, y: KMedoids(20, method="fasterpam", random_state=0).fit(X).inertia_,
    "clara": lambda X, y: KMedoids(20, method="clara", random_state=0).fit(X).inertia_,
    "single": lambda X, y: AgglomerativeClustering(linkage="single").fit(X).coefficient_,
    "ward": lambda X, y: AgglomerativeClustering().fit(X).coefficient_,
    "diana": lambda X, y: DivisiveClustering(4, compute_full_tree=False).fit(X).distances_[-3],
    "adaboost": lambda X, y: AdaBoostClassifier().fit(X, y).estimator_weights_.sum(),
}
_UNTARGETED = {
    ("kmeans", "minibatch", 10**6): lambda X, y: MiniBatchKMeans(16, init=X[:16], random_state=0).fit(X).inertia_,
    # This is the most data that `backend="auto"` leaves on the CPU.
    ("kmeans", "small-job", 2**13): lambda X, y: KMeans(16, random_state=0).fit(X).inertia_,
    ("kmeans", "streamed", 2 * 10**6): partial(_from_the_host, lazy=False),
    ("kmeans", "dask", 2 * 10**6): partial(_from_the_host, lazy=True),
    ("neighbors", "classifier", 50_000): lambda X, y: KNeighborsClassifier().fit(X, y).score(X, y),
    ("neighbors", "regressor", 50_000): lambda X, y: KNeighborsRegressor().fit(X, y).score(X, y),
    ("neighbors", "sweep-neighbors", 50_000): lambda X, y: sweep_neighbors(X, y, range(1, 20)).best_accuracy,
    ("sweeps", "standard-scaler", 10**6): lambda X, y: StandardScaler().fit_transform(X).max(),
    ("sweeps", "min-max-scaler", 10**6): lambda X, y: MinMaxScaler().fit_transform(X)[0].sum(),
    ("sweeps", "calinski-harabasz", 10**6): metrics.calinski_harabasz_score,
    ("sweeps", "davies-bouldin", 10**6): metrics.davies_bouldin_score,
}
_FLASH = ("FlashLib", "flash-kmeans")
CASES = [
    GpuCase("kmeans", "lloyd-10Mx32-k32", partial(lloyd, 10**7, 32, 32), dict.fromkeys(_FLASH, 2), None, 0.6, True),
    GpuCase(
        "kmeans", "lloyd-1Mx128-k4096", partial(lloyd, 10**6, 128, 4096), dict.fromkeys(_FLASH, 1.5), 4e-3, None, True
    ),
    GpuCase("kmeans", "default-1Mx128-k1024", default_fit, {"flash-kmeans": 2, "e-means": 1}),
    GpuCase("neighbors", "16nn-65536x256", partial(search, 65_536, 256, 8192, False), {"FlashLib": 1}),
    GpuCase("neighbors", "16nn-300kx3", partial(search, 300_000, 3, 100_000, True), {OUR_CPU: 1}),
    GpuCase("mixtures", "em-diag-1Mx32-k32", partial(em, "diag"), {"scikit-learn": 10}, 5e-4, None, True),
    GpuCase("mixtures", "em-full-1Mx32-k32", partial(em, "full"), {"scikit-learn": 10}, None, None, True),
    *gpu_hard_data.CASES,
    *gpu_density.CASES,
    *sparse_search.GPU_CASES,
    *sparse_svd.GPU_CASES,
    GpuCase("sweeps", "sweep-10Mx64-k2..64", sweep, most_seconds=2),
    GpuCase("sweeps", "silhouette-1Mx32", silhouette, most_seconds=2),
    GpuCase("sweeps", "pca-2Mx128", pca, {OUR_CPU: 1}),
    *(
        GpuCase("classical", f"{name}-50kx128", partial(beside_the_cpu, work, 50_000), {OUR_CPU: 1})
        for name, work in _CLASSICAL.items()
    ),
    *(
        GpuCase(stage, f"{name}-{datasets.label(n_rows)}x128", partial(beside_the_cpu, work, n_rows))
        for (stage, name, n_rows), work in _UNTARGETED.items()
    ),
]


def run(case: GpuCase, backend_name: str, scale: float) -> dict[str, Any]:
    backend = resolve_backend(backend_name, None)
    wait = backend.device.synchronize if backend.name == "cupy" else lambda: None
    source = backend.full(max(1, int(2**27 * scale)), 1.0)
    copy_rate = 2 * source.nbytes / median_seconds(source.copy, wait)[0]
    race = case.build(backend.asarray, lambda count: max(64, int(count * scale)))
    with use_backend(backend_name, kernels="fused" if backend.name == "cupy" else "portable"):
        record = run_race(case, race, wait)
    record |= {"copy_bytes_per_second": copy_rate, "machine": environment.describe(backend_name)}
    return judged(case, record, race.n_bytes / record["seconds"][OURS] / copy_rate, full_size=scale == 1)


def describe_setup() -> str:
    """Name the GPU and say whether kernels work on it. This raises if CuPy does not work."""
    problem = gpu_status.quick_check(resolve_backend("cupy", None))
    return f"{gpu_name()}, CuPy {import_module('cupy').__version__}. {problem or 'A Triton kernel passed its check.'}"


def main(command: str, *options: str) -> None:
    """Run `--list STAGE`, `--setup DEVICE`, or `CASE DEVICE SCALE JSON_PATH`."""
    if command == "--list":
        print(json.dumps([case.name for case in CASES if case.stage == options[0]]))
        return
    if options[0] == "emulator":
        emulator.install()
    if command == "--setup":
        print(describe_setup())
    else:
        _, scale, path = options
        warnings.filterwarnings("ignore", ".*converge")
        (chosen,) = (case for case in CASES if case.name == command)
        if chosen.name.startswith("dask") and not find_spec("dask"):
            record = {"verdict": "UNTESTED", "summary": "Dask is not installed"}
        else:
            with emulator.answering_without_kernels():
                record = run(chosen, "cupy", float(scale))
        Path(path).write_text(json.dumps(record))


if __name__ == "__main__":
    main(*sys.argv[1:])
