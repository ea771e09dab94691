"""The default k-means anneals where passes are costly, and must find what the search on samples finds."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import KMeans, use_backend
from gpuclust.cluster._kmeans import kmeans_auto
from tests.support import oracles


@pytest.fixture(autouse=True)
def _must_anneal(monkeypatch):
    monkeypatch.setattr(kmeans_auto, "_search_samples", lambda *args: pytest.fail("this fit should anneal"))


def noisy_groups(rng, n, d, k, apart):
    centers, groups = rng.normal(size=(k, d)) * apart, rng.integers(k, size=n)
    X = (centers[groups] + rng.normal(size=(n, d))).astype(np.float32)
    return X, sum(((X[groups == group] - X[groups == group].mean(axis=0)) ** 2).sum(dtype=float) for group in range(k))


@pytest.mark.parametrize("apart", [0.4, 3])
def test_it_finds_groups_in_noise_and_far_apart(rng, apart):
    X, ideal = noisy_groups(rng, 12_000, 400, 60, apart)
    model = KMeans(60, random_state=0).fit(X)
    assert model.inertia_ < 1.003 * ideal
    assert_array_equal(model.labels_[:500], oracles.nearest(X[:500], model.cluster_centers_))


def test_it_gives_a_centre_to_a_few_far_rows(rng):
    X, _ = noisy_groups(rng, 30_000, 400, 59, 1)
    X[[7, 20_000]] += 100
    model = KMeans(60, random_state=0).fit(X)
    assert np.flatnonzero(model.labels_ == model.labels_[7]).tolist() == [7, 20_000]


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"n_init": 2}])
def test_one_seed_gives_one_result_in_memory_and_streamed(rng, tmp_path, options):
    X, weights = noisy_groups(rng, 6000, 400, 20, 0.3)[0], rng.integers(0, 3, 6000)
    np.save(tmp_path / "X.npy", X)
    expected = KMeans(60, random_state=0, **options).fit(X, sample_weight=weights)
    with use_backend(memory=4e6):
        found = KMeans(60, random_state=0, **options).fit(
            np.load(tmp_path / "X.npy", mmap_mode="r"), sample_weight=weights
        )
    assert_array_equal(found.labels_, expected.labels_)
    assert_allclose(found.inertia_, expected.inertia_, rtol=1e-7)


def test_identical_rows_do_not_break_it():
    with pytest.warns(match="too few distinct rows"):
        model = KMeans(100, random_state=0).fit(np.ones((5000, 400)))
    assert model.inertia_ == 0


@pytest.mark.parametrize(("n", "d", "k"), [(200, 20_000, 5), (70_000, 784, 10), (60_000, 3, 1500), (3000, 784, 100)])
def test_few_rows_centres_or_columns_are_not_annealed(n, d, k):
    assert not kmeans_auto._suits_annealing(SimpleNamespace(n_rows=n, n_features=d), k)
