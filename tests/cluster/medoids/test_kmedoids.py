import pickle
import tracemalloc
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from gpuclust import KMedoids, use_backend
from gpuclust._backend import memory
from tests.support import oracles

every_method = pytest.mark.parametrize("method", ["pam", "fasterpam", "clara"])


def by_the_book(between, weights, k):
    def cost(medoids):
        return weights @ between[:, medoids].min(axis=1)

    medoids, rows = [], range(len(between))
    for _ in range(k):
        medoids.append(min(rows, key=lambda row: cost([*medoids, row])))
    while True:
        swapped = min(([*medoids[:at], row, *medoids[at + 1 :]] for at, row in product(range(k), rows)), key=cost)
        if cost(swapped) >= cost(medoids) * (1 - 1e-12):
            return sorted(medoids)
        medoids = swapped


@every_method
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1, 1.7e9), (1e-200, 0), (1e200, 0)])
def test_by_hand(backend, method, unit, offset):
    X = backend.put(np.array([[0], [1], [2], [10], [11], [12]]) * unit + offset)
    model = KMedoids(2, method=method, random_state=0).fit(X)
    assert (model.medoid_indices_.tolist(), model.inertia_) == ([1, 4], pytest.approx(4 * unit, rel=1e-12, abs=0))
    assert backend.get(model.predict(X)).tolist() == model.labels_.tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("k", [1, 2, 5])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "cosine", "minkowski", "precomputed"])
def test_pam_equals_the_book(backend, rng, metric, k):
    X, weights = oracles.mixture(rng, 61, 3, np.float64), rng.random(61)
    between = oracles.distances(X, X, "chebyshev" if metric == "precomputed" else metric, 3)
    given = backend.put(between if metric == "precomputed" else X)
    model = KMedoids(k, metric=metric, p=3, method="pam").fit(given, sample_weight=backend.put(weights))
    to_medoids = between[:, by_the_book(between, weights, k)]
    assert_allclose(backend.get(model.transform(given)), to_medoids, atol=1e-12)
    assert_array_equal(model.labels_, to_medoids.argmin(axis=1))
    assert_array_equal(backend.get(pickle.loads(pickle.dumps(model)).predict(given)), model.labels_)
    assert_allclose([model.inertia_, -model.score(given, sample_weight=weights)], weights @ to_medoids.min(axis=1))


def test_no_swap_improves_on_fasterpam(backend, rng):
    X = oracles.mixture(rng, 200, 4)
    found = KMedoids(7, method="fasterpam", random_state=0).fit(backend.put(X))
    again = KMedoids(7, method="pam", init=found.medoid_indices_).fit(X)
    assert (again.medoid_indices_.tolist(), again.n_iter_) == (found.medoid_indices_.tolist(), 1)


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_clara_comes_close_and_finds_a_small_far_group(backend, rng, metric):
    X = np.r_[oracles.blobs(rng, 9 * np.eye(3), 300)[0], rng.normal(size=(2, 3)) + 1e4]
    given = backend.put(oracles.distances(X, X, "euclidean") if metric == "precomputed" else X)
    model = KMedoids(4, metric=metric, method="clara", sample_size=150, random_state=0).fit(given)
    assert model.inertia_ < 1.05 * KMedoids(4).fit(X).inertia_
    assert np.bincount(model.labels_)[model.labels_[-1]] == 2


def test_the_default_picks_by_size_and_keeps_memory_linear(rng):
    X = oracles.mixture(rng, 300_000, 4)
    assert [KMedoids(8, random_state=0).fit(X[:n]).method_ for n in (500, 5000)] == ["pam", "fasterpam"]
    tracemalloc.start()
    assert KMedoids(8, random_state=0).fit(X).method_ == "clara"
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**27 + 100 * len(X)


@every_method
def test_weights_act_as_dropped_and_repeated_rows(rng, method):
    X, counts = oracles.blobs(rng, 9 * np.eye(3), 15)[0], rng.integers(0, 4, 45)
    weighted = KMedoids(3, method=method, random_state=0).fit(np.r_[X, [[1e6] * 3]], sample_weight=[*counts, 0])
    repeated = KMedoids(3, method=method, random_state=0).fit(np.repeat(X, counts, axis=0))
    assert_array_equal(weighted.cluster_centers_, repeated.cluster_centers_)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)


@every_method
def test_fewer_distinct_rows_than_clusters(backend, method):
    with pytest.warns(ConvergenceWarning, match="Only 3 of the 5"):
        model = KMedoids(5, method=method, random_state=0).fit(backend.put(np.repeat([[1], [5], [9]], 20, axis=0)))
    assert (model.inertia_, len(set(model.medoid_indices_))) == (0, 5)


def test_the_same_medoids_for_any_threads(rng):
    X, found = oracles.mixture(rng, 4200, 5), set()
    for threads in (1, 3):
        with use_backend(threads=threads):
            found.add(KMedoids(9, random_state=0).fit(X).medoid_indices_.tobytes())
    assert len(found) == 1


def test_a_matrix_that_cannot_fit_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda backend: 2**34)
    with pytest.raises(MemoryError, match=r'GiB.*method="clara"'):
        KMedoids(method="fasterpam").fit(np.zeros((10**6, 1)))


@pytest.mark.parametrize(
    "options", [{"method": "x"}, {"init": [0, 0]}, {"init": [0, 9]}, {"sample_size": 1}, {"n_draws": 0}]
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        KMedoids(2, **options).fit(np.eye(4))
