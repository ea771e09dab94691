"""k-means on sparse rows gives the answers that it gives on their dense form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from gpuclust import KMeans, MiniBatchKMeans, use_backend
from tests.support.sparse_data import KINDS, sparse_matrix


def on_dense(model, X, **options):
    with use_backend("numpy", kernels="portable"):
        return type(model)(**model.get_params()).fit(X.toarray(), **options)


def assert_same_fit(found, expected):
    assert_array_equal(found.labels_, expected.labels_)
    assert_allclose(found.cluster_centers_, expected.cluster_centers_, rtol=1e-12, atol=1e-12)
    assert found.inertia_ == pytest.approx(expected.inertia_, rel=1e-9)


@pytest.mark.interpreted
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", ["signed", "documents", "float32"])
def test_lloyd_from_given_rows(backend, put_sparse, kind, metric):
    """At first most documents share no word with any centre, and only rounding says which is nearest."""
    X = sparse_matrix(kind)
    model = KMeans(6, init=X[4:10], metric=metric, tol=0)
    with use_backend(backend.library, kernels="portable"):
        expected = KMeans(6, init=X[4:10].toarray(), metric=metric, tol=0).fit(X.toarray())
    assert_same_fit(model.fit(put_sparse(X)), expected)
    assert (model.n_iter_, model.backend_, model.kernels_) == (expected.n_iter_, backend.library, backend.kernels)


@pytest.mark.too_large_to_interpret
@pytest.mark.parametrize(
    "model",
    [
        KMeans(7),
        KMeans(3, n_init=3),
        KMeans(5, metric="cosine"),
        KMeans(5, algorithm="lloyd"),
        KMeans(4, init="random"),
        MiniBatchKMeans(6, batch_size=64, max_iter=3),
        MiniBatchKMeans(6, batch_size=64, max_iter=3, metric="cosine"),
    ],
    ids=repr,
)
def test_seeded_fits_with_weights(put_sparse, rng, model):
    X, weights = sparse_matrix("signed", 300, 40), rng.integers(0, 3, 300)
    expected = on_dense(model.set_params(random_state=0), X, sample_weight=weights)
    assert_same_fit(type(model)(**model.get_params()).fit(put_sparse(X), sample_weight=weights), expected)


@pytest.mark.too_large_to_interpret
@pytest.mark.parametrize(("n_columns", "k"), [(20, 6), (70, 500), (600, 40)], ids=["sampled", "shrunk", "annealed"])
def test_each_schedule_for_large_data(put_sparse, n_columns, k):
    X = sparse_matrix("signed", 4500, n_columns)
    assert_same_fit(KMeans(k, random_state=0).fit(put_sparse(X)), on_dense(KMeans(k, random_state=0), X))


@pytest.mark.parametrize("kind", KINDS)
def test_a_fitted_model_answers_alike_for_both_forms(backend, put_sparse, kind):
    X = sparse_matrix(kind)
    model = KMeans(4, init=X[4:8].toarray(), max_iter=2).fit(put_sparse(X))
    dense, sparse = backend.put(X.toarray()), put_sparse(X)
    assert_array_equal(backend.get(model.predict(dense)), model.labels_)
    assert_array_equal(backend.get(model.predict(sparse)), model.labels_)
    tolerance = 1e-6 if kind == "float32" else 1e-13
    assert_allclose(backend.get(model.transform(sparse)), backend.get(model.transform(dense)), rtol=tolerance)
    assert -model.score(sparse) == pytest.approx(model.inertia_, rel=1e-12) == -model.score(dense)


def test_empty_clusters_are_refilled_as_in_the_dense_form(put_sparse):
    X = sparse_matrix("signed", 60, 30)
    model = KMeans(5, init=np.vstack([X[:2].toarray(), np.full((3, 30), 50.0)]))
    assert_same_fit(model.fit(put_sparse(X)), on_dense(model, X))


@pytest.mark.parametrize("value", [0.0, 0.1, 1e300, 1e-300])
def test_copies_of_one_row(put_sparse, value):
    X = np.tile([0, value, 0, 3 * value], (77, 1))
    with pytest.warns(ConvergenceWarning, match="too few distinct rows"):
        model = KMeans(2, random_state=0).fit(put_sparse(X))
    assert_array_equal(model.cluster_centers_[model.labels_], X)
    assert model.inertia_ == 0


def test_a_callable_start_and_partial_fits(backend, put_sparse):
    X, seen = sparse_matrix("signed"), []

    def first_rows(rows, k, random_state):
        seen.append((rows.format, rows.shape))
        return X[:k]

    model, expected = MiniBatchKMeans(3, init=first_rows, n_init=1), MiniBatchKMeans(3, init=X[:3], backend="numpy")
    for rows in (X[:60], X[60:]):
        model.partial_fit(put_sparse(rows))
        expected.partial_fit(rows.toarray())
    assert seen == [("csr", (60, 300))]
    assert_same_fit(model, expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_same_bits_on_both_paths_and_any_threads(metric):
    X, found = sparse_matrix("documents", 4500, 3000), []
    for settings in [{"kernels": "portable"}, {"kernels": "fused", "threads": 1}, {"kernels": "fused", "threads": 3}]:
        with use_backend(**settings):
            found.append(KMeans(33, metric=metric, random_state=0).fit(X).cluster_centers_)
    assert_array_equal(found[0], found[1])
    assert_array_equal(found[0], found[2])
