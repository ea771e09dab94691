"""On a real cluster of two worker processes."""

import os
import signal
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import PCA, GaussianMixture, KMeans, KMedoids, KNeighborsClassifier, StandardScaler, metrics, sweep_k
from gpuclust._data.dask_store import DaskStore
from gpuclust.cluster._kmeans.lloyd import Lloyd
from tests.support import oracles

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def blobs(n_rows, chunk_rows):
    """Made on the workers."""
    noise = da.random.default_rng(0).normal(size=(n_rows, 4), chunks=(chunk_rows, -1))
    return noise + 12 * (da.arange(n_rows, chunks=chunk_rows)[:, None] % 4 == np.arange(4))


def test_results_equal_those_in_memory(client):
    rows = blobs(40_000, 7000)
    X, y, weights = rows.compute(), np.arange(40_000) % 4, np.arange(40_000) % 3
    for model in (
        KMeans(4, random_state=0),
        GaussianMixture(4, random_state=0),
        KMedoids(4, n_draws=1, random_state=0),
    ):
        assert_array_equal(
            model.fit(rows, sample_weight=weights).predict(rows), model.fit(X, sample_weight=weights).predict(X)
        )
    for model in (PCA(2), StandardScaler()):
        assert_allclose(model.fit_transform(rows), model.fit_transform(X), atol=1e-9)
    assert_array_equal(
        KNeighborsClassifier().fit(X[:99], np.array(list("abcd"))[y[:99]]).predict(rows)[:4], list("abcd")
    )
    assert_array_equal(KNeighborsClassifier().fit(rows, y).predict(X[:9]), y[:9])
    assert metrics.davies_bouldin_score(rows, da.from_array(y)) == pytest.approx(metrics.davies_bouldin_score(X, y))
    for method in ("kmeans", "gmm"):
        assert sweep_k(rows, range(3, 6), method=method, silhouette=50, random_state=0).best_k == 4


def test_an_iteration_is_one_round_trip_and_seeding_a_few(client, monkeypatch):
    trips, reduce, rows = [], DaskStore.reduce, da.random.default_rng(0).random((20_000, 3), chunks=(5000, -1))
    monkeypatch.setattr(DaskStore, "reduce", lambda self, *args: trips.append(1) or reduce(self, *args))

    def count(**options):
        trips.clear()
        KMeans(100, tol=0, random_state=0, **options).fit(rows)
        return len(trips)

    start = rows[:100].compute()
    assert count(init=start, max_iter=5) - count(init=start, max_iter=2) == 3
    assert count(max_iter=1) < 12


def test_the_clients_memory_does_not_grow_with_the_data(client):
    peaks = []
    for n_rows in (200_000, 400_000, 4_000_000):
        rows = blobs(n_rows, n_rows // 4)
        tracemalloc.start()
        model = KMeans(4, random_state=0).fit(rows)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert da.bincount(model.labels_).compute().tolist() == [n_rows // 4] * 4
    assert peaks[2] < peaks[1] + 2**20


def test_killing_a_worker_changes_nothing(client, monkeypatch, rng):
    rows = da.from_array(oracles.mixture(rng, 30_000, 4), chunks=(3000, -1))
    model, victim = KMeans(9, init=rows[:9].compute(), max_iter=8, tol=0), min(client.run(os.getpid).values())
    expected, move_to, killed = model.fit(rows).cluster_centers_, Lloyd.move_to, []

    def move_and_kill(lloyd, *args):
        if lloyd.n_iter == [3]:
            killed.append(os.kill(victim, getattr(signal, "SIGKILL", signal.SIGTERM)))
        move_to(lloyd, *args)

    monkeypatch.setattr(Lloyd, "move_to", move_and_kill)
    assert_array_equal(model.fit(rows).cluster_centers_, expected)
    assert killed
