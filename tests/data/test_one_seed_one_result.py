"""Samples and batches depend on the shape and the seed alone, on overlapping data where any other choice would show."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import datasets
from gpuclust import GaussianMixture, KMeans, KMedoids, MiniBatchKMeans, sweep_k, use_backend
from gpuclust._backend.backend import Backend
from gpuclust._data import stores

X = datasets.mixture(120_000, 16, 12)
WEIGHTS = np.random.default_rng(0).random(len(X))
CALLS = {
    "KMeans": lambda rows: KMeans(64, random_state=0).fit(rows).labels_,
    "KMeans, few centres": lambda rows: KMeans(3, random_state=0).fit(rows).labels_,
    "KMeans, weighted": lambda rows: KMeans(20, random_state=0).fit(rows, sample_weight=WEIGHTS).labels_,
    "KMeans, restarts": lambda rows: KMeans(9, init="random", n_init=3, random_state=0).fit(rows).labels_,
    "k-means++": lambda rows: KMeans(9, algorithm="lloyd", max_iter=3, random_state=0).fit(rows).labels_,
    "MiniBatchKMeans": lambda rows: MiniBatchKMeans(20, random_state=0).fit(rows).labels_,
    "MiniBatchKMeans, weighted": lambda rows: MiniBatchKMeans(20, random_state=0).fit(rows, None, WEIGHTS).labels_,
    "GaussianMixture": lambda rows: GaussianMixture(5, tol=9e-6, random_state=0).fit(rows).predict(X),
    "KMedoids": lambda rows: KMedoids(7, n_draws=2, random_state=0).fit(rows).labels_,
    "sweep_k": lambda rows: sweep_k(rows, [5, 9], silhouette=None, random_state=0).model(9).labels_,
}


@pytest.fixture(scope="module", params=CALLS)
def call_and_labels(request):
    return CALLS[request.param], CALLS[request.param](X)


def test_a_memory_budget_changes_nothing(call_and_labels):
    with use_backend(memory=5e6):
        assert stores.is_too_large(X, Backend("numpy", None, "cpu", memory=5 * 10**6))
        assert_array_equal(call_and_labels[0](X), call_and_labels[1])


def test_dask_changes_nothing(call_and_labels):
    assert_array_equal(call_and_labels[0](da.from_array(X, chunks=(47_000, -1))), call_and_labels[1])


@pytest.mark.parametrize("factor", [128, 1 / 16])
def test_the_devices_tile_size_changes_nothing(call_and_labels, monkeypatch, factor):
    tile_rows = Backend.tile_rows
    monkeypatch.setattr(Backend, "tile_rows", lambda *args, **options: int(tile_rows(*args, **options) * factor) + 1)
    assert_array_equal(call_and_labels[0](X), call_and_labels[1])


@pytest.mark.parametrize("method", ["kmeans", "gmm"])
def test_a_sweeps_scores_are_the_same_when_it_is_streamed(method):
    def scores():
        return sweep_k(X, [3, 4], method=method, silhouette=200, random_state=0).to_frame()

    in_memory = scores()
    with use_backend(memory=5e6):
        assert_allclose(scores(), in_memory, rtol=1e-4)
