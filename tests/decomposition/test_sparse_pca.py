"""PCA of a sparse matrix equals that of its dense form."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from gpuclust import PCA
from tests.support.sparse_data import sparse_matrix

ATTRIBUTES = ("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_", "noise_variance_")


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        *[("signed", (30, 200)), ("float32", (200, 30)), ("documents", (500, 300))],
        *[("offset", (500, 300)), ("offset", (300, 500))],
    ],
)
def test_it_equals_the_dense_form(put_sparse, backend, kind, shape):
    X, tolerance = sparse_matrix(kind, *shape), {"float32": 1e-4, "offset": 1e-6}.get(kind, 1e-8)
    sparse, dense = PCA(5, whiten=True), PCA(5, whiten=True).fit(X.toarray())
    coordinates = backend.get(sparse.fit_transform(put_sparse(X)))
    for name in ATTRIBUTES:
        assert_allclose(getattr(sparse, name), getattr(dense, name), atol=tolerance)
    assert_allclose(sparse.mean_, dense.mean_, rtol=1e-13, atol=1e-13)
    assert coordinates.dtype == X.dtype
    assert_allclose(coordinates, dense.transform(X.toarray()), atol=10 * tolerance)
    for rows in (X, X[:1]):
        for method in (dense.transform, dense.score_samples):
            assert_allclose(backend.get(method(put_sparse(rows))), method(rows.toarray()), rtol=1e-9, atol=tolerance)


@pytest.mark.parametrize("shape", [(500, 300), (300, 500)])
def test_an_offset_costs_no_digits(rng, shape):
    X = sparse_matrix("counts", *shape).tolil()
    X[:, 7] = rng.integers(-2, 3, (shape[0], 1))
    shifted = X.copy()
    shifted[:, 7] = X[:, 7].toarray() + 2.0**50
    found, expected = PCA(6).fit(shifted), PCA(6).fit(X)
    assert_allclose(found.components_, expected.components_, atol=1e-9)
    assert_allclose(found.singular_values_, expected.singular_values_, rtol=1e-12)


@pytest.mark.parametrize("shape", [(200, 30), (500, 300), (300, 500)])
def test_columns_in_far_larger_units_leave_the_others_their_digits(rng, shape):
    X = sparse_matrix("signed", *shape).toarray()
    X[:, 3] = 1.7e9 + 1e8 * rng.normal(size=len(X))
    X[::3, 4] = 1e4 * rng.random(len(X[::3]))
    squares = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2 / (len(X) - 1)
    model = PCA(5).fit(sparse := scipy.sparse.csr_array(X))
    assert_allclose(model.explained_variance_, squares[:5], rtol=1e-6)
    assert_allclose(model.noise_variance_, squares[5:].mean(), rtol=1e-6)
    assert_allclose(model.score_samples(sparse), model.score_samples(X), rtol=1e-6)


@pytest.mark.parametrize("shape", [(200, 30), (500, 300), (270, 500)])
@pytest.mark.parametrize("wanted", [None, 0.1, 0.8, 0.999, "elbow"])
def test_every_way_of_choosing_the_count(shape, wanted):
    X = sparse_matrix("signed", *shape)
    sparse, dense = PCA(wanted).fit(X), PCA(wanted).fit(X.toarray())
    assert sparse.n_components_ == dense.n_components_
    assert_allclose(sparse.explained_variance_, dense.explained_variance_, atol=1e-12)
    assert_allclose(sparse.noise_variance_, dense.noise_variance_, atol=1e-12)
    assert_allclose(sparse.spectrum_, dense.spectrum_[: len(sparse.spectrum_)], atol=1e-12)
    assert_allclose(sparse.components_ @ sparse.components_.T, np.eye(sparse.n_components_), atol=1e-9)


@pytest.mark.parametrize("shape", [(200, 30), (30, 200), (500, 300), (300, 500)])
@pytest.mark.parametrize("count", [9, 12])
def test_whitening_zeroes_the_directions_in_which_one_hot_columns_do_not_vary(shape, count):
    model = PCA(count, whiten=True)
    whitened = model.fit_transform(sparse_matrix("one_hot", *shape))
    assert_allclose(whitened[:, :9].var(axis=0, ddof=1), 1)
    assert not whitened[:, 9:].any()
    assert model.noise_variance_ == 0


def test_whitening_zeroes_a_float32_column_that_is_the_sum_of_others(rng):
    X = (rng.normal(size=(300, 2)) + 1000).astype(np.float32)
    whitened = PCA(whiten=True).fit_transform(scipy.sparse.csr_array(np.c_[X, X.sum(axis=1)]))
    assert_allclose(whitened.var(axis=0, ddof=1), [1, 1, 0], rtol=1e-5)


def test_a_column_that_varies_only_by_its_rounding_hides_no_smaller_axis(rng):
    X = sparse_matrix("float32", 500, 300).toarray()
    X[:, 150], X[:, 151] = 1e4 * rng.normal(size=500), 0
    expected = PCA(4).fit(X.astype(float)).explained_variance_
    X[:, 151] = 2.0**30 + 128 * rng.integers(2, size=500)
    assert_allclose(PCA(4).fit(scipy.sparse.csr_array(X)).explained_variance_, expected, rtol=0.02)


@pytest.mark.parametrize("value", [0, 0.1])
@pytest.mark.parametrize("shape", [(7, 3), (3, 7)])
def test_constant_data(put_sparse, backend, shape, value):
    model = PCA(whiten=True)
    assert not backend.get(model.fit_transform(put_sparse(np.full(shape, value, float)))).any()
    assert model.explained_variance_ratio_.tolist() == [0, 0, 0]
