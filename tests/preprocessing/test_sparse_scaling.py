"""StandardScaler on a sparse matrix equals that on its dense form, and keeps it sparse."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust import MinMaxScaler, StandardScaler, use_backend
from tests.support.sparse_data import KINDS, sparse_matrix


def scaler(**options):
    return StandardScaler(with_mean=False, **options)


def assert_same_fit(found, expected):
    assert_allclose(found.mean_, expected.mean_, rtol=1e-12, atol=1e-15)
    assert_allclose(found.scale_, expected.scale_, rtol=1e-7)
    assert_allclose(found.n_samples_seen_, expected.n_samples_seen_, rtol=1e-12, strict=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("hard", [False, True])
def test_it_equals_the_dense_form(put_sparse, backend, rng, kind, hard):
    X, weights = sparse_matrix(kind, 90, 40).toarray(), None
    if hard:
        weights = rng.random(90) * (rng.random(90) < 0.8)
        X[::7, 0], X[:, 5], X[np.argmin(weights), 1] = np.nan, np.nan, 1e30
    found, expected = scaler().fit(put_sparse(X), sample_weight=weights), scaler().fit(X, sample_weight=weights)
    assert_same_fit(found, expected)
    scaled = found.transform(given := put_sparse(X))
    assert (type(scaled), scaled.dtype, scaled.nnz) == (type(given), X.dtype, given.nnz)
    assert_allclose(backend.get(scaled.data), scipy.sparse.csr_array(expected.transform(X)).data, rtol=1e-6)
    assert_allclose(backend.get(found.inverse_transform(scaled).data), backend.get(given.data), rtol=1e-6)


def test_batches_may_be_sparse_or_dense_or_have_no_weight(rng):
    X, weights, model = sparse_matrix("offset", 90, 40), np.r_[rng.random(60), np.zeros(30)], scaler()
    for rows, batch in [(slice(0, 30), X), (slice(30, 60), X.toarray()), (slice(60, 90), X)]:
        model.partial_fit(batch[rows], sample_weight=weights[rows])
    assert_same_fit(model, scaler().fit(X.toarray(), sample_weight=weights))


@pytest.mark.parametrize("weighted", [False, True])
def test_columns_in_any_units_and_constant_ones(put_sparse, rng, weighted):
    X = rng.normal(size=(777, 5)) * (rng.random((777, 5)) < 0.5) * [1e-300, 1e300, 1, 0, 0] + [0, 0, 0, 0, 0.1]
    weights = rng.random(777) if weighted else None
    found = scaler().fit(put_sparse(X), sample_weight=weights)
    assert_same_fit(found, scaler().fit(X, sample_weight=weights))
    assert found.var_[3:].tolist() == [0, 0]


def test_the_same_bits_for_any_threads():
    X, found = sparse_matrix("signed", 150_000, 50), []
    for threads in (1, 3):
        with use_backend(threads=threads):
            found.append(scaler().fit(X))
    assert_array_equal(found[0].scale_, found[1].scale_)
    assert_allclose(found[0].var_, X.multiply(X).mean(axis=0) - X.mean(axis=0) ** 2)


@pytest.mark.parametrize("with_std", [False, True])
def test_the_result_is_a_new_matrix_of_the_same_kind(with_std):
    X = scipy.sparse.csr_matrix(sparse_matrix("signed", 20, 10**6))
    scaled = scaler(with_std=with_std).fit_transform(X)
    assert isinstance(scaled, scipy.sparse.csr_matrix)
    assert not any(np.shares_memory(getattr(scaled, name), getattr(X, name)) for name in ("data", "indices", "indptr"))


def test_what_would_fill_in_the_zeros_is_refused():
    X = sparse_matrix("signed", 20, 10)
    fitted = StandardScaler().fit(X.toarray())
    for call in (StandardScaler().fit, fitted.partial_fit, fitted.transform, fitted.inverse_transform):
        with pytest.raises(ValueError, match=r"StandardScaler.*sparse.*with_mean=False"):
            call(X)
    with pytest.raises(TypeError, match=r"MinMaxScaler.*sparse"):
        MinMaxScaler().fit(X)


@parametrize_with_checks([scaler()])
def test_estimator_checks(estimator, check):
    check(estimator)
