"""These cases time k-medoids, the linkages, DIANA and AdaBoost. The times include measuring the distances."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from scipy.cluster import hierarchy
from sklearn import ensemble
from sklearn.metrics import pairwise_distances

from benchmarks import datasets
from benchmarks.harness import OURS, Case, Contest, Unavailable, on_both_builds
from gpuclust import AdaBoostClassifier, AgglomerativeClustering, DivisiveClustering, KMedoids
from gpuclust._backend.threads import default_threads


def _same_heights(results: dict[str, np.ndarray]) -> str | None:
    same = all(np.allclose(np.sort(results[OURS]), np.sort(heights), rtol=1e-6) for heights in results.values())
    return None if same else "the heights differ"


def medoids(n_rows: int, n_features: int, k: int, put: Callable[[Any], Any]) -> Contest:
    if not find_spec("kmedoids"):
        raise Unavailable("install kmedoids")
    X, fasterpam = datasets.mixture(n_rows, n_features, 16), import_module("kmedoids").fasterpam
    rows = put(X)
    contenders = {
        OURS: lambda: KMedoids(k, random_state=0).fit(rows).inertia_,
        "kmedoids": lambda: fasterpam(pairwise_distances(X), k, random_state=0, n_cpu=default_threads()).loss,
    }
    return Contest(
        contenders, float, lambda costs: "the cost is higher" if costs[OURS] > 1.003 * costs["kmedoids"] else None
    )


def linkage(kind: str, data: str, n_rows: int, n_features: int, put: Callable[[Any], Any]) -> Contest:
    X = datasets.named(data, n_rows, n_features, 16).astype(np.float64)
    rows = put(X)
    contenders = {OURS: lambda: AgglomerativeClustering(linkage=kind).fit(rows).distances_}
    if find_spec("fastcluster"):
        fastcluster = import_module("fastcluster")
        if kind in ("single", "ward", "centroid", "median"):
            contenders["fastcluster"] = lambda: fastcluster.linkage_vector(X, kind)[:, 2]
        if n_features > 8 or len(contenders) == 1:
            contenders["fastcluster matrix"] = lambda: fastcluster.linkage(X, kind)[:, 2]
    else:
        contenders["SciPy"] = lambda: hierarchy.linkage(X, kind)[:, 2]
    if kind == "single" and find_spec("quitefastmst"):
        contenders["quitefastmst"] = lambda: import_module("quitefastmst").mst_euclid(X)[0]
    return Contest(contenders, lambda heights: float(heights.sum()), _same_heights)


def diana(n_rows: int, n_features: int, put: Callable[[Any], Any]) -> Contest:
    """Compare with R, whose time includes its start-up. That is about 2% of the whole."""
    if not shutil.which("Rscript"):
        raise Unavailable("install R and its cluster package")
    X = datasets.mixture(n_rows, n_features, 16).astype(np.float64)
    rows = put(X)

    def in_r() -> np.ndarray:
        with tempfile.TemporaryDirectory() as folder:
            X.tofile(Path(folder, "X"))
            read = f"matrix(readBin('X', 'double', {X.size}), ncol={n_features}, byrow=TRUE)"
            code = f"writeBin(cluster::diana({read}, keep.diss=FALSE)$height, 'heights')"
            subprocess.run(["Rscript", "-e", code], cwd=folder, check=True)
            return np.fromfile(Path(folder, "heights"))

    contenders = {OURS: lambda: DivisiveClustering().fit(rows).distances_, "R": in_r}
    return Contest(contenders, lambda heights: float(heights.sum()), _same_heights)


def boosting(n_rows: int, n_features: int, n_classes: int, put: Callable[[Any], Any]) -> Contest:
    """Compare with scikit-learn. The quality is the accuracy on as many new rows as were used for training."""
    X = datasets.mixture(2 * n_rows, n_features, 16)
    y = pairwise_distances(X, X[: 4 * n_classes]).argmin(axis=1) % n_classes

    def accuracy(model: Any) -> float:
        return model.score(X[n_rows:], y[n_rows:])

    contenders = {
        OURS: partial(AdaBoostClassifier().fit, put(X[:n_rows]), y[:n_rows]),
        "scikit-learn": partial(ensemble.AdaBoostClassifier().fit, X[:n_rows], y[:n_rows]),
    }
    return Contest(
        contenders,
        accuracy,
        lambda models: "less accurate" if accuracy(models[OURS]) < accuracy(models["scikit-learn"]) - 0.005 else None,
    )


def _linkage_case(kind: str, n: int, d: int, target: float | None = None) -> Case:
    name = f"linkage/{kind}-{datasets.label(n)}x{d}"
    return Case(name, partial(linkage, kind, "mixture", n, d), {"native": target} if target else {})


CASES = [
    Case("medoids/10kx32-k20", partial(medoids, 10_000, 32, 20), {"native": 3}),
    Case("medoids/5kx3-k200", partial(medoids, 5000, 3, 200)),
    *(_linkage_case(kind, n, d, 2) for kind in ("ward", "average", "complete") for n, d in [(10_000, 32), (20_000, 2)]),
    _linkage_case("single", 10_000, 32, 2),
    _linkage_case("single", 20_000, 2, 1),
    _linkage_case("single", 30_000, 6),
    _linkage_case("centroid", 8000, 10),
    Case("linkage/ward-10kx40", partial(linkage, "ward", "mixture", 10_000, 40), on_both_builds(2)),
    Case("linkage/ward-blobs-10kx40", partial(linkage, "ward", "blobs", 10_000, 40), on_both_builds(2)),
    _linkage_case("ward", 3000, 500),
    Case("diana/2kx8", partial(diana, 2000, 8), {"native": 100}),
    Case("boosting/50kx32-2-classes", partial(boosting, 50_000, 32, 2), {"native": 20}),
    Case("boosting/5kx100-10-classes", partial(boosting, 5000, 100, 10)),
]
