"""`kernels_` is the router's record of what ran."""

import dask.array as da
import numpy as np
import pytest

from gpuclust import PCA, AgglomerativeClustering, GaussianMixture, KMeans, StandardScaler, sweep_k, use_backend

X = np.random.default_rng(0).normal(size=(3000, 9))


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (KMeans(3), "fused"),
        (GaussianMixture(2), "fused"),
        (PCA(2), "fused"),
        (AgglomerativeClustering(linkage="average", metric="manhattan"), "fused"),
        (AgglomerativeClustering(linkage="average", metric="minkowski", p=3), "portable"),
        (StandardScaler(), "portable"),
    ],
    ids=str,
)
def test_the_record_says_whether_any_kernel_ran(model, expected):
    with use_backend(kernels="fused"):
        assert model.fit(X[:300]).kernels_ == expected
    with use_backend(kernels="portable"):
        assert model.fit(X[:300]).kernels_ == "portable"


@pytest.mark.parametrize("kernels", ["portable", "fused"])
def test_dask_tasks_and_sweeps_report_to_the_record(kernels):
    with use_backend(kernels=kernels):
        assert KMeans(3, init=X[:3]).fit(da.from_array(X[:600], chunks=(200, -1))).kernels_ == kernels
        assert sweep_k(X[:300], [2], method="gmm", random_state=0).model(2).kernels_ == kernels
