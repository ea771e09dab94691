"""The neighbours classes on sparse rows, sparse queries, or both."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors, sweep_neighbors
from tests.support.sparse_data import sparse_matrix

METRICS = ["euclidean", "cosine", "manhattan"]


@pytest.mark.interpreted
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["documents", "one_hot", "offset", "float32"])
def test_answers_have_the_bits_of_the_dense_form(backend, put_sparse, kind, metric):
    X, queries = sparse_matrix(kind, 60), sparse_matrix(kind, 9, seed=1)
    reference = NearestNeighbors(n_neighbors=25, metric=metric, backend="numpy").fit(X.toarray())
    model = NearestNeighbors(n_neighbors=25, metric=metric).fit(put_sparse(X))
    assert (model.backend_, model.kernels_) == (backend.library, backend.kernels)
    for found, expected in [
        (model.kneighbors(), reference.kneighbors()),
        (model.kneighbors(put_sparse(queries)), reference.kneighbors(queries.toarray())),
        (model.kneighbors(backend.put(queries.toarray())), reference.kneighbors(queries)),
    ]:
        assert_array_equal(backend.get(found[1]), expected[1])
        assert_array_equal(backend.get(found[0]), expected[0])
    radius = float(np.median(expected[0]))
    found, expected = (own.radius_neighbors_graph(radius=radius, mode="distance") for own in (model, reference))
    assert_array_equal(found.indices, expected.indices)
    assert_array_equal(found.data, expected.data)


@pytest.mark.too_large_to_interpret
@pytest.mark.parametrize("metric", METRICS)
def test_among_many_rows_only_ties_may_fall_otherwise(backend, put_sparse, metric):
    X = sparse_matrix("documents", 1900, 2000)
    found, rows = map(
        backend.get, NearestNeighbors(n_neighbors=40, metric=metric).fit(put_sparse(X)).kneighbors(X[:200])
    )
    expected, expected_rows = NearestNeighbors(n_neighbors=41, metric=metric).fit(X.toarray()).kneighbors(X[:200])
    assert_allclose(found, expected[:, :40], rtol=1e-13)
    gaps = np.diff(expected, axis=1, prepend=-1) > 1e-12
    assert_array_equal(rows[gaps[:, 1:] & gaps[:, :-1]], expected_rows[:, :40][gaps[:, 1:] & gaps[:, :-1]])
    if metric == "cosine":  # Documents with no word in common are exactly 1 apart, and come in the order of their rows.
        unrelated = (found[:, 1:] == 1) & (found[:, :-1] == 1)
        assert unrelated.any()
        assert (np.diff(rows, axis=1)[unrelated] > 0).all()


def test_long_documents(put_sparse, backend, rng):
    X = rng.random((70, 400)) * (rng.random((70, 400)) < 0.4)
    found, expected = NearestNeighbors().fit(put_sparse(X)).kneighbors(), NearestNeighbors().fit(X).kneighbors()
    assert_array_equal(backend.get(found[1]), expected[1])


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
def test_predictions(backend, put_sparse, kind):
    X, y, queries = sparse_matrix("signed"), np.arange(120) % 3, sparse_matrix("signed", 20, seed=1)
    found = kind(weights="distance").fit(put_sparse(X), y).predict(put_sparse(queries))
    assert_allclose(backend.get(found), kind(weights="distance").fit(X.toarray(), y).predict(queries.toarray()))


@pytest.mark.parametrize("cv", [None, 3])
def test_a_sweep(put_sparse, cv):
    X, y = sparse_matrix("signed", 60), np.arange(60) % 3
    assert_array_equal(
        sweep_neighbors(put_sparse(X), y, cv=cv).accuracy, sweep_neighbors(X.toarray(), y, cv=cv).accuracy
    )
