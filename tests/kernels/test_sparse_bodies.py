"""The sparse bodies on every route, against the dense form and against each other."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import use_backend
from gpuclust._backend.selection import resolve_backend
from gpuclust._data.block import Block
from gpuclust._data.sparse_namespace import for_sparse_rows
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._kernels.portable.sparse import exact
from gpuclust._kernels.request import Request
from gpuclust._primitives.metrics import metric_named
from gpuclust._primitives.router import select
from tests.support.sparse_data import KINDS, sparse_matrix

METRICS = ("euclidean", "manhattan")


def block_of(put, X, weights=None):
    backend = for_sparse_rows(resolve_backend(None, put(np.zeros(1))))
    return Block(backend, SparseRows.from_scipy(backend, X), 2e9, None if weights is None else put(weights))


def reduced(left, right, metric):
    differences = np.abs(left.toarray().astype(float)[:, None] - right.toarray())
    return (differences**2 if metric == "euclidean" else differences).sum(axis=2)


@pytest.mark.parametrize("n_columns", [1, 5, 8, 15, 128, 129, 143, 263, 1001, 9999])
@pytest.mark.parametrize("metric", METRICS)
def test_differences_are_summed_to_the_bits_of_the_dense_form(backend, rng, metric, n_columns):
    X = rng.normal(size=(6, n_columns)) * (rng.random((6, n_columns)) < [[0], [0.02], [0.1], [0.5], [0.9], [1]])
    X = scipy.sparse.csr_array(X)
    block, distance = block_of(backend.put, X), metric_named(metric).reduced
    body = select(block, Request("cross_distances", 6, distance))
    found = body.reduced_distances_to(block, distance, block.points(slice(0, 3)), True)(slice(0, 6))
    assert_array_equal(backend.get(found), reduced(X, X[:3], metric))


@pytest.fixture(autouse=True)
def _bounds_at_once(monkeypatch):
    monkeypatch.setattr("gpuclust._kernels.cpu.sparse.prefixes._PAIRS_PER_ENTRY", 0)


def test_codes_ascend_and_need_no_table():
    host, columns = resolve_backend("numpy", None), np.array([0, 5, 2**33, 2**40 + 1, 2**40 + 2])
    codes = exact.codes_of(SparseRows(host, np.array([0, 5]), columns, np.ones(5), 2**40 + 3))
    assert (np.diff(codes) > 0).all()


@pytest.mark.interpreted
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("metric", METRICS)
def test_searches_equal_a_brute_force_on_the_dense_form(backend, kind, metric):
    X, distance = sparse_matrix(kind), metric_named(metric).reduced
    block, expected = block_of(backend.put, X), reduced(X[:25], X, metric)
    body, points = select(block, Request("neighbors", 25, distance)), block.points(slice(0, 25))
    found, rows = map(backend.get, body.top_k(block, distance, "auto", points, 30))
    assert_array_equal(rows, expected.argsort(axis=1, stable=True)[:, :30])
    assert_array_equal(found, np.sort(expected, axis=1)[:, :30])
    radius = float(np.sort(expected.ravel())[900])
    queries, found, rows = map(backend.get, body.within(block, distance, "auto", points, radius, lambda count: None))
    assert sorted(zip(queries, rows, strict=True)) == list(zip(*np.nonzero(expected <= radius), strict=True))
    assert_array_equal(found, expected[queries, rows])
    counts = body.count_within(block, distance, "auto", points, radius)
    assert_array_equal(backend.get(counts), (expected <= radius).sum(axis=1))


@pytest.mark.parametrize("kind", KINDS)
def test_totals_and_own_distances_are_those_of_the_dense_form(backend, rng, kind):
    X, weights, labels = sparse_matrix(kind), rng.integers(0, 4, 120) / 3, rng.integers(1, 6, 120).astype("i4")
    block, dense = block_of(backend.put, X, weights), X.toarray().astype(np.longdouble)
    body = select(block, Request("tally_moves"))
    totals, means, scatters = body.group_totals(block, backend.put(labels), 7)
    assert_allclose(backend.get(totals), np.bincount(labels, weights, 7), rtol=1e-14)
    found = means.to_scipy().toarray()
    for label in range(1, 6):
        own = labels == label
        assert_allclose(found[label], np.average(dense[own], 0, weights[own]).astype(float), rtol=1e-14, atol=1e-15)
    squares = ((dense - found[labels]) ** 2).sum(axis=1).astype(float)
    assert_allclose(backend.get(scatters), np.bincount(labels, weights * squares, 7), rtol=1e-11)
    assert_allclose(backend.get(body.own_distances(block, means, backend.put(labels))), squares, rtol=1e-13)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_columns", [900, 2**40])
def test_the_cpu_kernels_give_the_bits_of_the_portable_body_on_many_rows(rng, kind, n_columns):
    """These rows are enough for the bounds to prune, and for pairs with no overlap to go unmeasured."""
    X, weights = sparse_matrix(kind, 1900, n_columns), rng.random(1900)
    assert kind == "one_hot" or X.nnz > 2**13

    def answers():
        block = block_of(np.asarray, X, weights)
        body, points = select(block, Request("neighbors", 1900)), block.points(slice(0, 8 if kind == "offset" else 60))
        labels = body.nearest_centers(block, points[:8])
        totals, means, scatters = body.group_totals(block, labels, 8)
        found = [labels, totals, means.columns, means.values, scatters, body.own_distances(block, means, labels)]
        found += [body.nearest_centers(block, means), body.squared_lengths(block)]
        for distance in (metric_named(name).reduced for name in METRICS):
            nearest, rows = body.top_k(block, distance, "auto", points, 12)
            radius = float(np.median(nearest[:, -1]))
            found += [nearest, rows, *body.within(block, distance, "auto", points, radius, lambda count: None)]
            found += [body.count_within(block, distance, "auto", points, radius)]
        return found

    with use_backend(kernels="portable"):
        expected = answers()
    with use_backend(kernels="fused"):
        for ours, theirs in zip(answers(), expected, strict=True):
            assert_array_equal(ours, theirs)
