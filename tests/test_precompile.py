"""After `gpuclust compile`, everyday calls find all their kernels on disk."""

import pytest

from tests.support.processes import run, run_code

pytestmark = pytest.mark.slow

LATER_WORK = """
import numpy as np, gpuclust as g
from gpuclust._kernels.compiling import may_compile
may_compile.set(False)
rng = np.random.default_rng(1)
for dtype in ("f4", "f8"):
    for n_rows, n_features in ((2500, 2), (2200, 17), (1500, 100)):
        X = (rng.normal(size=(n_rows, n_features)) + 4 * rng.integers(3, size=(n_rows, 1))).astype(dtype)
        with g.use_backend(kernels="fused"):
            for model in (
                g.KMeans(9), g.KMeans(4, metric="cosine"), g.MiniBatchKMeans(5), g.GaussianMixture(2), g.PCA(2),
                g.DBSCAN(), g.HDBSCAN(), g.KMedoids(3), g.DivisiveClustering(),
                *(g.AgglomerativeClustering(linkage=name) for name in ("ward", "single", "average", "median")),
            ):
                model.fit(X)
            g.NearestNeighbors(metric="manhattan").fit(X).radius_neighbors(X[:9])
            g.NearestNeighbors().fit(g.MinMaxScaler().fit_transform(X)).kneighbors()
            g.sweep_k(X, range(2, 6))
"""


def test_later_work_compiles_nothing():
    assert run("-m", "gpuclust", "compile") == "The kernels are compiled.\n"
    run_code(LATER_WORK)
