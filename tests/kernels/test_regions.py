"""Data that one frame cannot screen is searched by regions. The answers stay exact, and few pairs are measured."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from benchmarks.cliffs import LAYOUTS
from gpuclust import KMeans, NearestNeighbors, use_backend
from gpuclust._kernels import by_region, regions
from gpuclust._kernels.portable import distances as portable_distances
from gpuclust._kernels.portable import neighbors as portable_neighbors
from gpuclust._primitives.nearest import nearest_centers
from tests.support import oracles
from tests.support.blocks import block_of

every_layout = pytest.mark.parametrize("layout", LAYOUTS)


@pytest.fixture(params=["portable", "fused"])
def _kernels(request, monkeypatch):
    monkeypatch.setattr(by_region, "_LEAST_ROWS", 100)
    monkeypatch.setattr(by_region, "_LEAST_LABELLING_WORK", 0)
    with use_backend(kernels=request.param):
        yield


def points_near_and_far(rng, X):
    """Make rows of X, points between its rows, and points far smaller and far larger than its rows."""
    some, others = (X[rng.integers(len(X), size=12)].astype(float) for _ in range(2))
    return np.concatenate([some, (some + others) / 2, some * 1e-9, some[:3] * -1e5, np.zeros((1, X.shape[1]))])


@pytest.mark.usefixtures("_kernels")
@every_layout
@pytest.mark.parametrize(("d", "dtype", "k"), [(2, "f4", 5), (16, "f8", 1), (40, "f4", 400)])
def test_neighbours_are_exact(rng, layout, d, dtype, k):
    X = LAYOUTS[layout](rng, 900, d).astype(dtype)
    queries = points_near_and_far(rng, X)
    exact, model = np.sqrt(squares := oracles.squared_distances(queries, X)), NearestNeighbors(algorithm="brute").fit(X)
    order = np.argsort(squares, axis=1, kind="stable")
    distances, rows = model.kneighbors(queries, k)
    assert_array_equal(rows, order[:, :k])
    assert_array_equal(distances, np.take_along_axis(exact, rows, axis=1))
    for radius in np.quantile(exact, [0.05, 0.7]) * 1.000001:
        for found, own, ranked in zip(model.radius_neighbors(queries, radius)[1], exact, order, strict=True):
            assert_array_equal(found, ranked[own[ranked] <= radius])


@pytest.mark.usefixtures("_kernels")
@pytest.mark.parametrize("metric", ["cityblock", "chebyshev"])
def test_ties_across_regions_go_to_the_lower_row(rng, metric):
    X = rng.integers(0, 3, (600, 9)) + 2.0**24 * rng.choice([-1, 1], (600, 1))
    queries = np.concatenate([np.ones((1, 9)), X[:5]])
    found = NearestNeighbors(metric=metric, algorithm="brute").fit(X).kneighbors(queries, 350)[1]
    assert_array_equal(found, np.argsort(cdist(queries, X, metric), axis=1, kind="stable")[:, :350])


@pytest.mark.usefixtures("_kernels")
def test_tight_bundles_of_directions(rng):
    X = (rng.normal(size=(2, 20))[rng.integers(2, size=500)] + 1e-5 * rng.normal(size=(500, 20))) * rng.random((500, 1))
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    found = NearestNeighbors(metric="cosine").fit(X).kneighbors(X[:30], 4)[1]
    assert_array_equal(found, np.argsort(oracles.squared_distances(unit[:30], unit), axis=1)[:, :4])


@pytest.mark.usefixtures("_kernels")
@every_layout
@pytest.mark.parametrize(("d", "dtype"), [(2, "f4"), (70, "f8")])
def test_labels_are_exact(rng, layout, d, dtype):
    X = LAYOUTS[layout](rng, 900, d).astype(dtype)
    largest = X[np.argsort(np.abs(X).max(axis=1))[-3:]].astype(float)
    for centers in (points_near_and_far(rng, X), largest):
        assert_array_equal(nearest_centers(block_of(X, others=centers), centers), oracles.nearest(X, centers))


@pytest.mark.usefixtures("_kernels")
@pytest.mark.parametrize("layout", ["two groups 1e7 apart", "sizes over 60 decades"])
def test_lloyd_ends_where_it_does_without_regions(rng, layout, monkeypatch):
    X = LAYOUTS[layout](rng, 900, 5)
    model = KMeans(30, init=X[:30], max_iter=8, tol=0, algorithm="lloyd")
    labels = model.fit(X).labels_
    monkeypatch.setattr(by_region, "_LEAST_ROWS", 10**9)
    assert_array_equal(labels, model.fit(X).labels_)


@every_layout
def test_few_pairs_are_measured_directly(rng, layout, monkeypatch):
    counts = []

    def counting(block, distance, rows, *others):
        counts.append(len(rows))
        return portable_distances.paired_reduced_distances(block, distance, rows, *others)

    monkeypatch.setattr(portable_neighbors, "paired_reduced_distances", counting)
    X = LAYOUTS[layout](rng, 10_000, 16)
    with use_backend(kernels="portable"):
        NearestNeighbors().fit(X).kneighbors(X[::50])
    assert 0 < sum(counts) < 0.02 * 200 * len(X)


@pytest.mark.parametrize("d", [1, 2, 16, 128])
def test_ordinary_data_is_not_split_for_labelling(rng, d):
    for X in (rng.normal(size=(5000, d)), oracles.mixture(rng, 5000, d), rng.integers(0, 3, (5000, d)) + 1e6):
        assert regions.split(block_of(X), by_region._SHARPNESS_FOR_CENTERS) is None
