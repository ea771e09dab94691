"""What whole fits ask of a GPU, and their answers on its kernels."""

import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from benchmarks import datasets
from gpuclust import DBSCAN, HDBSCAN, use_backend
from tests.cluster.density import oracles
from tests.support import emulator


@pytest.mark.emulator_only
@pytest.mark.parametrize(
    ("model", "n_features", "launches", "waits"),
    [
        (DBSCAN(6.3, min_samples=10), 32, 550, 36),
        (HDBSCAN(15, 10), 32, 3200, 220),
        (DBSCAN(0.15), 2, 10, 4),
        (HDBSCAN(), 2, 10, 4),
    ],
    ids=str,
)
def test_launch_budgets(backend, model, n_features, launches, waits):
    X = backend.put(datasets.mixture(6000, n_features, 16))
    with emulator.counting(interpret=False) as counts:
        model.fit(X)
    assert counts.launches <= launches, counts
    assert counts.waits <= waits, counts
    assert counts.bytes_down <= 6000 * 500


@pytest.mark.triton_only
@pytest.mark.parametrize("model", [DBSCAN(4.1), HDBSCAN()], ids=str)
def test_the_kernels_give_the_cpus_answer_at_an_offset(backend, rng, model):
    X = oracles.clumps(rng, 48, 9, 2).round() + 1e9
    with use_backend("numpy", kernels="portable"):
        expected = clone(model).fit(X)
    assert (model.fit(backend.put(X)).backend_, model.kernels_) == ("cupy", "fused")
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(getattr(model, "linkage_", 0), getattr(expected, "linkage_", 0))
