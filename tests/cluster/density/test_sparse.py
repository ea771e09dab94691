"""The density methods on sparse rows."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import gpuclust
from gpuclust import DBSCAN, HDBSCAN, pairwise_distances, use_backend
from gpuclust._base.capabilities import backend_for
from gpuclust._base.validation import as_matrix
from gpuclust._primitives.metrics import metric_named
from gpuclust.cluster._distance_base import distance_data
from tests.cluster.density import oracles
from tests.support.sparse_data import sparse_matrix


def topics(kind, n_rows=150, width=40, seed=0):
    """Five topics share no column, and each has too many rows for a list to lead out. Some rows are empty or copies."""
    parts = [sparse_matrix(kind, n_rows // 5, width, seed + topic) for topic in range(5)]
    marker = scipy.sparse.csr_array(np.full((n_rows // 5, 1), 1 if kind == "documents" else 6, parts[0].dtype))
    X = scipy.sparse.block_diag([scipy.sparse.hstack([marker, part]) for part in parts], "csr")
    X = scipy.sparse.csr_array(X.multiply(np.arange(n_rows)[:, None] % 23 > 0))
    return X[np.random.default_rng(seed).permutation(n_rows)]


@pytest.mark.parametrize(
    ("kind", "metric"),
    [
        ("documents", "cosine"),
        ("signed", "cosine"),
        ("counts", "manhattan"),
        ("offset", "euclidean"),
        ("float32", "euclidean"),
    ],
)
def test_answers_are_those_of_the_dense_form(backend, put_sparse, kind, metric):
    X, queries = topics(kind), topics(kind, 25, seed=7)
    eps, weights = np.quantile(pairwise_distances(X, metric=metric), 0.025), np.arange(150) % 3
    for make, options, names in [
        (lambda: HDBSCAN(metric=metric, store_centers="centroid"), {}, ["linkage_", "_edges", "outlier_scores_"]),
        (lambda: DBSCAN(eps, metric=metric), {}, ["core_sample_indices_"]),
        (lambda: DBSCAN(eps, metric=metric), {"sample_weight": weights}, ["core_sample_indices_"]),
    ]:
        found = make().fit(put_sparse(X), **options)
        with use_backend("numpy", kernels="portable"):
            expected = make().fit(X.toarray(), **options)
            labels = expected.predict(queries.toarray())
            assert_array_equal(expected.predict(queries), labels)
        assert expected.labels_.max() > 0
        for name in ["labels_", *names]:
            assert_array_equal(getattr(found, name), getattr(expected, name))
        assert_allclose(getattr(found, "centroids_", 0), getattr(expected, "centroids_", 0), rtol=1e-12)
        for rows in (put_sparse(queries), backend.put(queries.toarray())):
            assert_array_equal(backend.get(found.predict(rows)), labels)


def test_medoids_core_rows_and_the_plot_of_distances():
    X = topics("documents")
    found, expected = (HDBSCAN(store_centers="medoid").fit(rows) for rows in (X, X.toarray()))
    assert_array_equal(found.medoids_, expected.medoids_)
    assert_array_equal(found.cut(5), expected.cut(5))
    model = DBSCAN(0.9).fit(X)
    assert_array_equal(model.components_.toarray(), X[model.core_sample_indices_].toarray())
    assert DBSCAN(1e-9, min_samples=99).fit(X).components_.shape == (0, 205)
    drawn = [gpuclust.plot.neighbor_distances(rows, ax=Figure().subplots()) for rows in (X, X.toarray())]
    assert_array_equal(*(ax.lines[0].get_ydata() for ax in drawn))


@pytest.mark.parametrize(("kind", "metric"), [("signed", "cosine"), ("counts", "manhattan")])
def test_the_nearest_candidates_of_other_groups(backend, put_sparse, rng, kind, metric):
    X, groups, every = topics(kind), rng.integers(3, size=150), np.arange(150)
    own = backend_for(None, data := put_sparse(X))
    pairs = distance_data(own, as_matrix(data, own), metric_named(metric)).pairs
    reduced, rows = pairs.nearest(None, None, 150)
    for candidates in (every[every % 7 > 0], every[:5]):
        limits = np.where(every % 4, reduced[every, every], np.inf)
        wanted = np.isin(rows, candidates) & (groups[rows] != groups[:, None]) & (reduced <= limits[:, None])
        best = np.argsort(~wanted, stable=True)[:, :4]
        found, is_filled = (
            pairs.nearest_outside(every, candidates, groups, limits, 4),
            np.take_along_axis(wanted, best, 1),
        )
        assert_array_equal(found[0], np.where(is_filled, np.take_along_axis(reduced, best, 1), np.inf))
        assert_array_equal(found[1][is_filled], np.take_along_axis(rows, best, 1)[is_filled])


def test_among_many_rows_those_that_share_no_column_part_together(rng):
    """Their cosine distance is exactly 1 in every search, so neither the order nor the kernels matter."""
    X = scipy.sparse.block_diag([topics("documents", 1900, 300), sparse_matrix("documents", 9, 10**6)], "csr")
    order = rng.permutation(X.shape[0])
    with use_backend(kernels="fused"):
        model, shuffled = (HDBSCAN(10, metric="cosine").fit(rows) for rows in (X, X[order]))
    with use_backend(kernels="portable"):
        assert_array_equal(HDBSCAN(10, metric="cosine").fit(X)._edges, model._edges)
    assert_array_equal(model.linkage_[:, 2], shuffled.linkage_[:, 2])
    assert_array_equal(model.probabilities_[order], shuffled.probabilities_)
    assert set(model.linkage_[model.linkage_[:, 2] > 1 - 1e-9, 2]) == {1}
    assert (model.labels_[1900:] == -1).all()
    D = pairwise_distances(X, metric="cosine")
    assert_allclose(model.linkage_[:, 2], oracles.spanning_edges(D, 10)[1], atol=1e-12)


@pytest.mark.parametrize("model", [HDBSCAN(metric="cosine"), DBSCAN(0.4, metric="cosine")], ids=repr)
def test_a_model_keeps_its_own_rows_and_can_be_saved(model, tmp_path):
    X, given = topics("documents"), topics("documents")
    model.fit(given)
    given.data[:], given.indices[:] = 1, 0
    gpuclust.save(model, tmp_path / "model")
    for own in (model, pickle.loads(pickle.dumps(model)), gpuclust.load(tmp_path / "model")):
        assert_array_equal(own.predict(X), model.labels_)


def test_memory_does_not_grow_with_the_columns():
    X = topics("documents", 500, 2**37)

    def run():
        return [model.fit(X).predict(X).max() for model in (HDBSCAN(), DBSCAN(0.9))]

    with use_backend(kernels="fused", threads=1):
        expected = run()
        tracemalloc.start()
        try:
            assert run() == expected
            assert tracemalloc.get_traced_memory()[1] < 4e6
        finally:
            tracemalloc.stop()
    with pytest.raises(MemoryError, match="centres of 687,194,767,365 columns"):
        HDBSCAN(store_centers="centroid").fit(X)
