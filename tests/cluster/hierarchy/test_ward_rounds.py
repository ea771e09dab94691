"""Ward's rounds give the greedy merges with either search, and stay cheap on their worst inputs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy

from gpuclust import AgglomerativeClustering, use_backend
from gpuclust._primitives import host_routines
from gpuclust.cluster._hierarchy import distinct_rows, ward

N = 120
WITHOUT_TIES = {
    "chain": lambda rng: np.outer(1.07 ** np.arange(N), [1, 2]),
    "steep chain": lambda rng: 2.5 ** np.arange(N)[:, None],
    "offset": lambda rng: rng.normal(size=(N, 9)) + 1.7e9 * np.eye(9)[0],
    "far groups": lambda rng: rng.normal(size=(N, 9)) + 1e5 * rng.integers(0, 2, (N, 1)),
    "hub": lambda rng: np.diag(1 + rng.random(N)),
    "tiny": lambda rng: 1e-30 * rng.normal(size=(N, 3)),
    "copies": lambda rng: rng.normal(size=(20, 3))[rng.integers(0, 20, N)],
}
WITH_TIES = {
    "line": lambda rng: np.arange(N)[:, None] / 10,
    "grid": lambda rng: np.indices((11, 11)).reshape(2, -1).T * 1.0,
    "simplex": lambda rng: np.eye(40) / 3,
    "binary": lambda rng: rng.integers(0, 2, (N, 10)) * 0.1 + 0.7,
}


@pytest.fixture(params=["tree", "products"])
def search(request, monkeypatch):
    monkeypatch.setattr(ward, "_products_pay", lambda *shape: request.param == "products")


@pytest.fixture
def lookups(monkeypatch):
    """List the number of lookups before each round."""
    counts, graph = [], host_routines.neighbor_graph.NeighborGraph
    original = graph.merge_mutual_pairs

    def counted(self, nearest, reduced):
        counts.append(len(nearest))
        return original(self, nearest, reduced)

    monkeypatch.setattr(graph, "merge_mutual_pairs", counted)
    return counts


def fit(X):
    return AgglomerativeClustering().fit(X).linkage_


def least_and_taken_heights(X, linkage):
    """Replay the merges, and return the least height that was on offer at each one, and that of the pair taken."""
    clusters, least, taken = {row: [row] for row in range(len(X))}, [], []
    for step, (first, second) in enumerate(linkage[:, :2].astype(int)):
        names, sizes = list(clusters), np.array([len(rows) for rows in clusters.values()])
        centers = np.array([X[rows].mean(axis=0) for rows in clusters.values()])
        heights = np.sqrt(2 * ((centers[:, None] - centers) ** 2).sum(axis=2) / (1 / sizes[:, None] + 1 / sizes))
        np.fill_diagonal(heights, np.inf)
        least.append(heights.min())
        taken.append(heights[names.index(first), names.index(second)])
        clusters[len(X) + step] = clusters.pop(first) + clusters.pop(second)
    return least, taken


@pytest.mark.parametrize("name", WITHOUT_TIES)
def test_heights_equal_scipys(backend, search, rng, name):
    X = WITHOUT_TIES[name](rng)
    assert_allclose(fit(backend.put(X))[:, 2], hierarchy.linkage(X, "ward")[:, 2], rtol=1e-9, atol=0)


@pytest.mark.parametrize("name", WITH_TIES)
def test_each_merge_among_ties_is_a_nearest_pair(backend, search, rng, name):
    X = WITH_TIES[name](rng)
    linkage = fit(backend.put(X))
    assert_allclose(least_and_taken_heights(X, linkage), [linkage[:, 2]] * 2, rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("linkage", ["ward", "centroid"])
@pytest.mark.parametrize("d", [2, 9, 50])
def test_ties_fall_alike_for_any_threads_and_kernels(rng, linkage, d):
    X, found = rng.integers(0, 90 if d == 2 else 3, (5000 if d == 2 else 600, d)), set()
    for kernels, threads in [("portable", 1), ("fused", 1), ("fused", 3)]:
        with use_backend(kernels=kernels, threads=threads):
            found.add(AgglomerativeClustering(linkage=linkage).fit(X).linkage_.tobytes())
    assert len(found) == 1


def test_a_grid_takes_few_rounds(lookups):
    fit(np.indices((100, 100)).reshape(2, -1).T)
    assert len(lookups) < 100


def test_a_hub_does_not_send_every_cluster_looking_in_every_round(lookups, rng):
    fit(np.diag(1 + rng.random(300)))
    assert sum(lookups) < 20 * 300


def test_a_chain_takes_few_lookups_in_each_round(lookups):
    fit(1.002 ** np.arange(5000)[:, None])
    assert sum(lookups) < 10 * 5000


def test_a_circle_of_near_ties_is_looked_up_afresh():
    graph = host_routines.neighbor_graph.NeighborGraph(3, compiled=False)
    assert not len(graph.merge_mutual_pairs(np.array([1, -1, -1]), np.array([1 - 1e-16, 0, 0])))
    assert not len(graph.merge_mutual_pairs(np.array([2, 0]), np.array([1 + 4e-16, 1 + 2e-16])))
    assert_array_equal(graph.outdated, [0, 1, 2])


@pytest.mark.parametrize("linkage", ["ward", "median"])
def test_storing_neighbours_together_changes_no_merge(rng, monkeypatch, linkage):
    monkeypatch.setattr(distinct_rows, "_SORTED_ROWS", 300)
    X = np.repeat(rng.standard_cauchy((900, 3)), rng.integers(1, 3, 900), axis=0)
    found, expected = AgglomerativeClustering(linkage=linkage).fit(X).linkage_, hierarchy.linkage(X, linkage)
    assert_allclose(found[-899:, 2:], expected[-899:, 2:], rtol=1e-9)
