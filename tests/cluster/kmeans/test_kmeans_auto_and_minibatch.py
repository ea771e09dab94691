"""The default k-means search, and mini-batches."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import datasets
from benchmarks.default_kmeans import FRANTI, finds_every_cluster
from gpuclust import KMeans, MiniBatchKMeans, use_backend
from gpuclust._backend.draws import Draws
from gpuclust._primitives.sampling import even_sample
from gpuclust.cluster._kmeans.coreset import coreset
from tests.support import oracles
from tests.support.blocks import source_of

GRID = 8.0 * np.array([(x, y) for x in range(6) for y in range(6)])


@pytest.mark.parametrize("name", FRANTI)
def test_every_true_cluster_of_the_franti_sets_is_found(public_data, name):
    X, y = datasets.public(name)
    best = json.loads((public_data / "labelled" / "best_found_sse.json").read_text())[name]
    for seed in range(10):
        model = KMeans(best["k"], random_state=seed).fit(X)
        assert finds_every_cluster(X, y, model.cluster_centers_)
        assert model.inertia_ < 1.001 * best["best_found_sse"]


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("size", [20, 300])
def test_a_grid_of_blobs_is_found_in_one_run(backend, rng, init, size):
    X, y = oracles.blobs(rng, GRID, size, sd=0.7)
    model = KMeans(36, init=init, n_init=1, random_state=0).fit(backend.put(X))
    assert oracles.same_partition(model.labels_, y)
    assert_array_equal(model.labels_, oracles.nearest(X, model.cluster_centers_))
    assert_allclose(model.cluster_centers_[model.labels_[::size]], X.reshape(36, size, 2).mean(axis=1), atol=1e-9)


def test_far_rows_that_no_sample_holds_get_their_own_centres(backend, rng):
    X = np.concatenate([rng.normal(size=(60_000, 3)), 1e4 * np.eye(3)])
    labels = KMeans(6, random_state=0).fit(backend.put(X)).labels_
    assert np.bincount(labels)[labels[-3:]].tolist() == [1, 1, 1]


def test_rows_of_no_weight_do_not_steer_the_search(backend, rng):
    X, y = oracles.blobs(rng, [[0], [10], [20], [1000]], 3000, sd=0.5)
    model = KMeans(3, random_state=0).fit(backend.put(X), sample_weight=backend.put((y < 3) * 1.0))
    assert_allclose(np.sort(model.cluster_centers_.ravel()), [0, 10, 20], atol=0.05)


def test_directions_are_searched_too(backend, rng):
    X, y = oracles.blobs(rng, 10 * np.eye(12), 500)
    model = KMeans(12, metric="cosine", random_state=0).fit(backend.put(X * rng.uniform(1, 99, (6000, 1))))
    assert oracles.same_partition(model.labels_, y)
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)


@pytest.mark.parametrize("max_iter", [1, 2, 3, 7])
def test_max_iter_bounds_the_final_descent(rng, max_iter):
    assert KMeans(9, max_iter=max_iter, tol=0, random_state=0).fit(rng.random((9000, 5))).n_iter_ == max_iter


def test_with_no_tolerance_the_centres_are_their_means(rng):
    X = oracles.mixture(rng, 9000, 4)
    centers = KMeans(7, tol=0, random_state=0).fit(X).cluster_centers_
    assert_allclose(centers, oracles.lloyd(X, centers, 1), atol=1e-12)


@pytest.mark.parametrize("make", [KMeans, MiniBatchKMeans])
def test_one_seed_gives_the_same_bits_for_any_threads(rng, make):
    X, found = oracles.mixture(rng, 40_000, 9), set()
    for threads in (1, 3):
        with use_backend(threads=threads):
            found.add(make(20, random_state=1).fit(X).cluster_centers_.tobytes())
    assert len(found) == 1


@pytest.mark.parametrize("draw", [even_sample, coreset])
def test_a_sample_is_the_same_for_any_blocks_and_stands_for_the_weight(backend, rng, draw):
    X, weights = np.sort(rng.random((3000, 1)), axis=0), rng.random(3000) * (np.arange(3000) % 2)
    whole, split = (draw(source_of(X, backend.put, cuts, weights), 500, Draws(0)).whole() for cuts in [(), (7, 900)])
    values, own = backend.get(whole.values)[:, 0], backend.get(whole.weights)
    assert_array_equal(backend.get(split.values)[:, 0], values)
    assert set(values) <= set(X[1::2, 0])
    assert_allclose(np.average(values, weights=own), np.average(X[:, 0], weights=weights), rtol=0.08)
    assert_allclose(own.sum(), weights.sum() * (1 if draw is coreset else 500 / 3000), rtol=0.15)


def test_mini_batch_centres_are_running_weighted_means(backend, rng):
    X, weights = oracles.blobs(rng, [[0, 0], [50, 0]], 30)[0] + 1e9, rng.random(60) * np.tile([1, 1e3, 1e-3], 20)
    model = MiniBatchKMeans(2, init=X[::30])
    for turn in range(3):
        model.partial_fit(backend.put(X[turn::3]), sample_weight=backend.put(weights[turn::3]))
    means = [np.average(X[own] - 1e9, 0, weights[own]) for own in (slice(30), slice(30, 60))]
    assert_allclose(model.cluster_centers_ - 1e9, means, atol=1e-6)
    assert (model.n_steps_, model.labels_.tolist()) == (3, [0] * 10 + [1] * 10)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_mini_batches_find_the_blobs_in_sorted_rows(backend, rng, metric):
    X, y = oracles.blobs(rng, 15 * np.eye(9), 1000)
    model = MiniBatchKMeans(9, batch_size=256, metric=metric, random_state=0).fit(backend.put(X))
    assert oracles.same_partition(model.labels_, y)
    assert model.score(backend.put(X)) == pytest.approx(-model.inertia_)
    assert model.inertia_ < 1.01 * KMeans(9, metric=metric, random_state=0).fit(X).inertia_
    assert model.n_iter_ < 100


def test_a_starved_centre_moves_but_a_small_clusters_stays(backend, rng):
    X = np.concatenate([rng.normal(size=(2000, 1)), [[100.0], [200.0]]])
    model = MiniBatchKMeans(3, init=[[0.0], [100.0], [-1e6]]).partial_fit(backend.put(X[:-1]))
    assert model.cluster_centers_[1, 0] == 100
    assert model.cluster_centers_[2, 0] in X


def test_mini_batch_options(rng):
    X = oracles.mixture(rng, 1000, 3)
    assert MiniBatchKMeans(3, batch_size=100, max_iter=2, max_no_improvement=None).fit(X).n_steps_ == 20
    assert MiniBatchKMeans(3, batch_size=100, max_no_improvement=None, tol=1e-2).fit(X).n_steps_ < 100
    model = MiniBatchKMeans(3, compute_labels=False)
    assert_array_equal(model.fit_predict(X), model.predict(X))
    assert not hasattr(model, "labels_")


@pytest.mark.parametrize("name", ["batch_size", "max_iter", "init_size", "tol", "reassignment_ratio", "n_init"])
def test_a_bad_mini_batch_parameter_is_named(rng, name):
    with pytest.raises(ValueError, match=name):
        MiniBatchKMeans(2, **{name: -1}).fit(rng.random((9, 2)))
