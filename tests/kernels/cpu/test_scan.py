"""The scan's shortlists, symmetry and cells change how much work it does, and never what it finds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import NearestNeighbors, use_backend
from gpuclust._kernels.cpu import body, launch
from gpuclust._kernels.cpu.reductions import cells, scanner
from gpuclust._kernels.cpu.reductions.scan import MEASURED, SCREENED
from tests.support import oracles

with_and_without_cells = pytest.mark.parametrize("by_cells", [False, True], indirect=True)


@pytest.fixture(autouse=True)
def _fused():
    with use_backend(kernels="fused"):
        yield


@pytest.fixture
def by_cells(request, monkeypatch):
    """Let a few rows take the paths that are meant for many."""
    monkeypatch.setattr(scanner, "FROM_ROWS", 1)
    monkeypatch.setattr(launch, "_WORTH_A_THREAD", 1)
    if request.param:
        for name in ("_CELLS_FROM_ROWS", "_ROWS_PER_NEIGHBOR", "_CELLS_FROM_CYCLES", "_PAYBACK"):
            monkeypatch.setattr(scanner, name, 0)
        monkeypatch.setattr(cells, "MOST_SKIPPED", 2)


def fit(X, k, metric="euclidean"):
    return NearestNeighbors(n_neighbors=k, algorithm="brute", metric=metric).fit(X)


def counts_of(model):
    return model._index._indexed[0].derived(body.scanner_of).counts


def check(X, queries, k, metric="sqeuclidean"):
    model, among = fit(X, k, metric), oracles.distances(X, X, metric)
    np.fill_diagonal(among, np.inf)
    for found, truth in (model.kneighbors(), among), (model.kneighbors(queries), oracles.distances(queries, X, metric)):
        distances, rows = oracles.neighbors(truth, k)
        assert_array_equal(found[1], rows)
        assert_allclose(found[0], distances, rtol=1e-12)


@with_and_without_cells
@pytest.mark.parametrize("kind", oracles.ADVERSARIES)
@pytest.mark.parametrize(("d", "dtype"), [(2, np.float64), (9, np.float32), (37, np.float32), (37, np.float64)])
def test_hard_data(rng, by_cells, kind, d, dtype):
    data = oracles.ADVERSARIES[kind](rng, (650, d))
    check(data[:517].astype(dtype), data[500:], 6)


@with_and_without_cells
@pytest.mark.parametrize(("n", "k"), [(2, 1), (64, 63), (65, 15), (129, 16), (191, 33), (257, 255), (321, 300)])
def test_odd_sizes_and_k_near_n(rng, by_cells, n, k):
    data = oracles.mixture(rng, n + 77, 30)
    check(data[:n], data[n:], k)


@with_and_without_cells
@pytest.mark.parametrize("threads", [1, 2, 5])
def test_copies_overflow_the_shortlists_on_any_number_of_threads(rng, by_cells, threads):
    data = oracles.mixture(rng, 7, 26)[rng.integers(7, size=1100)]
    data[::3] += rng.normal(size=data[::3].shape) * 1e-3
    with use_backend(threads=threads):
        check(data[:900], data[900:], 4)


@pytest.mark.parametrize("by_cells", [True], indirect=True)
@pytest.mark.parametrize("metric", ["cosine", "manhattan", "chebyshev", "hamming"])
def test_other_metrics(rng, by_cells, metric):
    data = oracles.mixture(rng, 600, 25)
    data = data.round() if metric == "hamming" else data
    check(data[:500], data[500:], 5, metric)


@pytest.mark.parametrize("by_cells", [True], indirect=True)
@pytest.mark.parametrize("offset", [0, 1e4])
def test_cells_keep_the_edge_of_a_radius(rng, by_cells, offset):
    """Along a line, a cell's bound is the distance itself."""
    X = (rng.permutation(700)[:, None] * np.array([3, 4, 0, 12]) + offset).astype(np.float32)
    model = fit(X, 1)
    assert_array_equal(model.radius_neighbors_graph(X, 26).toarray(), oracles.distances(X, X, "euclidean") <= 26)
    assert counts_of(model)[SCREENED] < 0.5 * len(X) ** 2
    check(X, X[::3] + 0.5, 3)


def test_a_self_search_screens_each_pair_once_and_measures_few(rng):
    model = fit(rng.normal(size=(3000, 40)).astype(np.float32), 10)
    model.kneighbors()
    assert counts_of(model)[SCREENED] < 0.56 * 3000**2
    assert counts_of(model)[MEASURED] < 30 * 3000


def test_cells_are_built_for_clusters_and_not_for_noise(rng):
    for X, share in (oracles.mixture(rng, 12_000, 12), (0, 0.5)), (rng.normal(size=(12_000, 40)), (1, 1.1)):
        model = fit(X.astype(np.float32), 5)
        model.kneighbors(X[:3000])
        assert share[0] <= counts_of(model)[SCREENED] / (3000 * len(X)) < share[1]


def test_a_self_search_keeps_to_a_memory_limit(rng):
    X = rng.normal(size=(2000, 8)).astype(np.float32)
    expected = fit(X, 10).kneighbors()
    with use_backend(memory=2**21):
        assert_array_equal((model := fit(X, 10)).kneighbors(), expected)
    assert counts_of(model)[SCREENED] >= 2000**2
