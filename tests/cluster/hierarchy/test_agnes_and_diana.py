"""AGNES and DIANA give the textbook trees."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from benchmarks import datasets
from gpuclust import AgglomerativeClustering, DivisiveClustering, use_backend
from gpuclust._backend import memory
from gpuclust.cluster._hierarchy import splits
from gpuclust.cluster._hierarchy.agnes import LINKAGES
from tests.support import oracles

ANY_METRIC = ["single", "complete", "average", "weighted"]


def tree(kind, **options):
    return DivisiveClustering(**options) if kind == "diana" else AgglomerativeClustering(linkage=kind, **options)


def by_the_book(between):
    """Return DIANA's heights in ascending order, and its partition after each split."""
    clusters, heights, partitions = [list(range(len(between)))], [], []
    while len(clusters) < len(between):
        rest = max(clusters, key=lambda rows: between[np.ix_(rows, rows)].max())
        heights.append(between[np.ix_(rest, rest)].max())
        splinter = [rest.pop(between[np.ix_(rest, rest)].sum(axis=1).argmax())]
        while len(rest) > 1:
            pulls = between[np.ix_(rest, rest)].sum(axis=1) / (len(rest) - 1) - between[np.ix_(rest, splinter)].mean(
                axis=1
            )
            if pulls.max() <= 0:
                break
            splinter.append(rest.pop(pulls.argmax()))
        clusters.append(splinter)
        partitions.append(
            np.repeat(range(len(clusters)), list(map(len, clusters)))[np.argsort(np.concatenate(clusters))]
        )
    return heights[::-1], partitions


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize(("n", "d"), [(2, 1), (33, 1), (700, 2), (400, 9), (150, 70)])
def test_linkages_equal_scipys(backend, rng, linkage, n, d):
    X = oracles.blobs(rng, 6 * rng.normal(size=(25, d)), n // 25 + 1)[0][:n]
    model = AgglomerativeClustering(linkage=linkage).fit(backend.put(X))
    assert_allclose(model.linkage_, hierarchy.linkage(X, linkage), rtol=1e-9)


@pytest.mark.parametrize("linkage", ["single", "ward", "median", "average"])
def test_larger_heavy_tailed_data_equals_scipys(rng, linkage):
    X = rng.standard_cauchy((4000, 3))
    assert_allclose(AgglomerativeClustering(linkage=linkage).fit(X).linkage_, hierarchy.linkage(X, linkage), rtol=1e-9)


@pytest.mark.parametrize("linkage", ANY_METRIC)
@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", "sqeuclidean", "cosine", "minkowski", "precomputed"])
def test_other_metrics(backend, rng, linkage, metric):
    X = oracles.blobs(rng, 9 * rng.normal(size=(4, 3)), 30)[0]
    between = oracles.distances(X, X, "euclidean" if metric == "precomputed" else metric, 3)
    model = tree(linkage, metric=metric, p=3).fit(backend.put(between if metric == "precomputed" else X))
    assert_allclose(model.linkage_[:, 2], hierarchy.linkage(squareform(between), linkage)[:, 2], rtol=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "precomputed"])
@pytest.mark.parametrize("matrix_rows", [1000, 7])
def test_diana_equals_the_book(backend, rng, monkeypatch, metric, matrix_rows):
    monkeypatch.setattr(splits, "MATRIX_ROWS", matrix_rows)
    X = oracles.mixture(rng, 90, 3, np.float64)
    X[5] *= 1e12
    between = oracles.distances(X, X, "euclidean" if metric == "precomputed" else metric)
    given, (heights, partitions) = backend.put(between if metric == "precomputed" else X), by_the_book(between)
    model = DivisiveClustering(metric=metric).fit(given)
    assert_allclose(model.linkage_[:, 2], heights, rtol=1e-9)
    assert all(oracles.same_partition(model.cut(k), partitions[k - 2]) for k in range(2, 90, 5))
    for stop in ({"n_clusters": 4}, {"n_clusters": None, "distance_threshold": (heights[-3] + heights[-4]) / 2}):
        early = DivisiveClustering(metric=metric, compute_full_tree=False, **stop).fit(given)
        assert_array_equal(early.labels_, model.cut(4))
        assert hierarchy.is_valid_linkage(early.linkage_)
        with pytest.raises(ValueError, match="before the fit stopped"):
            early.cut(5)


@pytest.mark.parametrize("kind", [*LINKAGES, "diana"])
def test_cuts_have_exactly_k_groups_among_ties(backend, kind):
    model = tree(kind).fit(backend.put(np.arange(6)[:, None]))
    assert [len(set(model.cut(k))) for k in range(1, 7)] == [1, 2, 3, 4, 5, 6]
    assert tree(kind, n_clusters=1).fit(backend.put([[3]])).labels_.tolist() == [0]


@pytest.mark.parametrize("kind", [*LINKAGES, "diana"])
@pytest.mark.parametrize("d", [2, 9])
def test_copies_join_first_and_weigh_as_many(backend, rng, kind, d):
    distinct = rng.normal(size=(12, d))
    X = distinct[rng.permutation(np.repeat(np.arange(12), rng.integers(1, 30, 12)))]
    heights = tree(kind).fit(backend.put(X)).linkage_[:, 2]
    assert not heights[:-11].any()
    if kind != "diana":
        assert_allclose(heights, hierarchy.linkage(X, kind)[:, 2], atol=1e-9)
    assert not tree(kind).fit(backend.put(np.ones((40, d)))).linkage_[:, 2].any()


@pytest.mark.parametrize("d", [2, 8])
def test_single_linkage_breaks_ties_alike_on_every_path(rng, d):
    X, found = rng.integers(0, 25 if d == 2 else 3, (900, d)) + 40 * rng.integers(0, 4, (900, 1)), set()
    for kernels, threads in [("portable", 1), ("fused", 1), ("fused", 3)]:
        with use_backend(kernels=kernels, threads=threads):
            linkage = tree("single").fit(X).linkage_
        found.add(linkage.tobytes())
    assert len(found) == 1
    assert_allclose(linkage[:, 2], hierarchy.linkage(X, "single")[:, 2])


@pytest.mark.parametrize("kind", [*LINKAGES, "diana"])
@pytest.mark.parametrize(("unit", "offset"), [(1e-200, 0), (1e200, 0), (1, 2.0**40)])
def test_units_and_origin_do_not_matter(backend, rng, kind, unit, offset):
    X = rng.integers(0, 2**20, (50, 2)) / 2**10
    assert_allclose(
        tree(kind).fit(backend.put(X * unit + offset)).linkage_ / [1, 1, unit, 1], tree(kind).fit(X).linkage_
    )


def test_a_threshold_merges_only_what_is_nearer():
    def labels(threshold):
        return tree("single", n_clusters=None, distance_threshold=threshold).fit([[0], [1], [3], [7]]).labels_.tolist()

    assert [labels(2), labels(2.1), labels(99)] == [[0, 0, 1, 2], [0, 0, 0, 1], [0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("kind", "n", "kernels"),
    [
        ("ward", 70_000, "fused"),
        ("single", 70_000, "fused"),
        ("centroid", 70_000, "fused"),
        ("diana", 12_000, "fused"),
        ("diana", 2500, "portable"),
    ],
)
def test_memory_is_linear(rng, kind, n, kernels):
    X = rng.random((n, 2))
    with use_backend(kernels=kernels, threads=2):
        tree(kind).fit(X[:3000])
        tracemalloc.start()
        model = tree(kind).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26 + 400 * n
    assert model.linkage_[-1, 3] == n


@pytest.mark.parametrize("kind", ["ward", "single", "diana"])
def test_many_copies_take_no_quadratic_time(rng, kind):
    X = rng.integers(0, 2, (3000 if kind == "diana" else 200_000, 2))
    assert oracles.same_partition(tree(kind, n_clusters=4).fit(X).labels_, X @ [1, 2])


def test_a_matrix_that_cannot_fit_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda backend: 2**34)
    with pytest.raises(MemoryError, match=r'3,725\.3 GiB.*"ward" and "single"'):
        tree("average").fit(np.zeros((10**6, 1)))


@pytest.mark.parametrize("kind", ["single", "average", "diana"])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[0, 1, 2], [1, 0, 2]], "square"),
        ([[0, 1], [2, 0]], "symmetric"),
        ([[0, -1], [-1, 0]], "Negative"),
        (np.eye(2), "diagonal"),
    ],
)
def test_a_bad_matrix_is_named(backend, kind, matrix, message):
    with pytest.raises(ValueError, match=message):
        tree(kind, metric="precomputed").fit(backend.put(matrix))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "manhattan"}, "needs Euclidean"),
        ({"linkage": "nearest"}, "linkage"),
        ({"distance_threshold": 1}, "Exactly one"),
        ({"n_clusters": 5}, "fewer than"),
        ({"connectivity": np.eye(3)}, "connectivity"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        AgglomerativeClustering(**options).fit(np.eye(3))


@pytest.mark.parametrize("name", ["atom", "chainlink", "lsun", "target"])
def test_single_linkage_recovers_shapes(public_data, name):
    X, y = datasets.public(name)
    assert oracles.same_partition(tree("single", n_clusters=y.max() + 1).fit_predict(X), y)
