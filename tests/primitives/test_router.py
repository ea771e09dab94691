"""`kernels_` is the router's record of what ran."""

import dask.array as da
import numpy as np
import pytest

from gpuclust import PCA, AgglomerativeClustering, GaussianMixture, KMeans, StandardScaler, sweep_k, use_backend
from gpuclust._kernels.request import Request
from gpuclust._primitives.router import select
from tests.support.blocks import source_of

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


def test_a_sample_of_large_data_goes_to_the_kernels_and_small_data_does_not():
    request = Request("nearest_centers", 3)
    assert select(source_of(X, np.asarray).subset(np.arange(100)).whole(), request).FUSED
    assert not select(source_of(X[:100], np.asarray).whole(), request).FUSED


@pytest.mark.parametrize(("n_rows", "expected"), [(300, "portable"), (3000, "fused")])
def test_dask_tasks_and_sweeps_report_to_the_record(n_rows, expected):
    assert KMeans(3, init=X[:3]).fit(da.from_array(X[:n_rows], chunks=(200, -1))).kernels_ == expected
    assert sweep_k(X[:n_rows], [2], method="gmm", random_state=0).model(2).kernels_ == expected
