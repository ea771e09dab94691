import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.decomposition import TruncatedSVD as ScikitSVD

from gpuclust import PCA, TruncatedSVD, load, save, use_backend
from tests.support import emulator
from tests.support.sparse_data import KINDS, sparse_matrix


def assert_exact(model, X, rtol=1e-9):
    """The model has the leading singular values, and orthonormal vectors that X stretches by them."""
    X = np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, np.float64)
    lengths, k = np.linalg.svd(X, compute_uv=False), len(model.components_)
    coordinates, rounding = X @ model.components_.T, 1e-13 * lengths[0]
    assert_allclose(model.singular_values_, lengths[:k], rtol=rtol, atol=rounding)
    assert_allclose(np.linalg.norm(coordinates, axis=0), lengths[:k], rtol=rtol, atol=rounding)
    assert_allclose(model.components_ @ model.components_.T, np.eye(k), atol=1e-9)
    assert_allclose(model.explained_variance_**0.5, coordinates.std(axis=0), rtol=rtol, atol=rounding)


@pytest.mark.parametrize("shape", [(40, 7), (7, 40), (400, 150), (150, 400)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dense_rows_give_what_scikit_learn_gives(backend, rng, shape, dtype):
    X = (rng.normal(size=shape) * 0.9 ** np.arange(shape[1]) + 0.3).astype(dtype)
    ours = TruncatedSVD(3, algorithm="arpack")
    coordinates, theirs = ours.fit_transform(backend.put(X)), ScikitSVD(3, algorithm="arpack").fit(X.astype(float))
    for name in ("components_", "singular_values_", "explained_variance_", "explained_variance_ratio_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-6 if dtype == np.float32 else 1e-9)
    assert backend.get(coordinates).dtype == dtype
    assert_allclose(backend.get(coordinates), expected := theirs.transform(X.astype(float)), atol=1e-4)
    assert_allclose(backend.get(ours.inverse_transform(coordinates)), theirs.inverse_transform(expected), atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [*zip(KINDS, [(300, 60), (400, 200), (200, 600)] * 2, strict=True), ("offset", (200, 600)), ("offset", (300, 60))],
)
def test_sparse_rows_give_the_exact_decomposition(put_sparse, backend, kind, shape):
    X = sparse_matrix(kind, *shape)
    model = TruncatedSVD(12, algorithm="arpack").fit(put_sparse(X))
    assert_exact(model, X, 1e-6 if kind in ("offset", "float32") else 1e-9)
    for rows in (X, X[:1], X[:2] * 0):
        found = backend.get(model.transform(put_sparse(rows)))
        assert found.dtype == X.dtype
        assert_allclose(found, rows.toarray() @ model.components_.T, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("shape", [(1500, 700), (700, 1500)])
@pytest.mark.parametrize("count", [2, 30])
def test_the_default_is_the_same_for_the_dense_form_and_beats_power_iterations(shape, count):
    X = sparse_matrix("documents", *shape)
    sparse, dense = TruncatedSVD(count).fit(X), TruncatedSVD(count).fit(X.toarray())
    for name in ("components_", "singular_values_", "explained_variance_", "explained_variance_ratio_"):
        assert_allclose(getattr(sparse, name), getattr(dense, name), atol=1e-8)
    assert_allclose(sparse.explained_variance_, sparse.transform(X).var(axis=0))
    assert (sparse.singular_values_ >= ScikitSVD(count, random_state=0).fit(X).singular_values_ - 1e-12).all()


@pytest.mark.parametrize("n_iter", [0, 5, 30])
@pytest.mark.parametrize("decay", [0.999, 0.97, 0.7])
def test_it_beats_the_iterations_asked_for_whatever_the_spectrum(rng, decay, n_iter):
    X = scipy.sparse.random_array((900, 500), density=0.05, rng=rng).multiply(decay ** np.arange(500)).tocsr()
    ours, theirs = TruncatedSVD(10, n_iter=n_iter).fit(X), ScikitSVD(10, n_iter=n_iter, random_state=0).fit(X)
    assert (ours.singular_values_ >= theirs.singular_values_ * (1 - 1e-12)).all()


@pytest.mark.parametrize("algorithm", ["randomized", "arpack"])
@pytest.mark.parametrize("jitter", [0, 1e-7])
def test_every_copy_of_a_repeated_singular_value_is_found(rng, algorithm, jitter):
    lengths = np.r_[2 + jitter * rng.random(14), np.linspace(1.7, 0.1, 800)]
    found = TruncatedSVD(16, algorithm=algorithm).fit(scipy.sparse.diags_array(lengths)).singular_values_
    assert_allclose(found[:14], 2, rtol=1e-6)


def test_a_basis_that_fills_up_restarts():
    X = scipy.sparse.diags_array(np.linspace(1, 2, 1000))
    assert_allclose(TruncatedSVD(3, algorithm="arpack").fit(X).singular_values_, X.diagonal()[:-4:-1], rtol=1e-11)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("shape", [(30, 9), (9, 30), (300, 200), (200, 300)])
@pytest.mark.parametrize("rank", [0, 1, 5])
def test_more_components_than_the_rank(rng, form, shape, rank):
    X = rng.integers(3, size=(shape[0], rank)) @ rng.integers(2, size=(rank, shape[1]))
    model = TruncatedSVD(8).fit(form(X))
    assert_exact(model, X)
    assert not model.singular_values_[rank:].any()


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("unit", [1e-200, 1e-50, 1e100, 1e200])
def test_units_do_not_matter(form, unit):
    X = sparse_matrix("signed", 300, 200).toarray()
    scaled, plain = TruncatedSVD(3).fit(form(X * unit)), TruncatedSVD(3).fit(X)
    assert_allclose(scaled.components_, plain.components_, atol=1e-9)
    assert_allclose(scaled.singular_values_ / unit, plain.singular_values_)
    assert_allclose(scaled.explained_variance_ratio_, plain.explained_variance_ratio_)


@pytest.mark.parametrize("shape", [(600, 200), (200, 600)])
def test_streamed_rows_with_a_timestamp(rng, shape):
    X = rng.normal(size=shape) * 0.95 ** np.arange(shape[1]) + 1.7e9 * (np.arange(shape[1]) == 1)
    with use_backend(memory=2**19):
        assert_exact(TruncatedSVD(3, algorithm="arpack").fit(X), X, 1e-6)


def test_as_in_scikit_learn_there_are_no_more_components_than_rows(rng):
    assert TruncatedSVD(5).fit_transform(rng.random((3, 8))).shape == (3, 3)


@pytest.mark.parametrize(
    "bad", [{"n_components": 0}, {"n_components": 4}, {"n_components": 0.5}, {"algorithm": "full"}, {"n_iter": -1}]
)
def test_a_bad_parameter_is_named(rng, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        TruncatedSVD(**bad).fit(rng.random((9, 3)))


@pytest.mark.parametrize("model", [TruncatedSVD(3), PCA(3, whiten=True)], ids=repr)
def test_the_same_bits_for_any_threads_with_or_without_kernels_and_after_saving(model, tmp_path):
    X, found = sparse_matrix("documents", 30_000, 20_000), set()
    for threads, kernels in [(1, "portable"), (3, "portable"), (1, "fused"), (3, "fused")]:
        with use_backend(threads=threads, kernels=kernels):
            found.add((kernels, (coordinates := model.fit_transform(X)).tobytes()))
        assert model.kernels_ == kernels
    assert len(found) == 2
    assert_allclose(*(np.frombuffer(bits) for _, bits in found), atol=1e-9)
    save(model, tmp_path / "model")
    assert_allclose(load(tmp_path / "model").transform(X), coordinates, atol=1e-12)


@pytest.mark.parametrize("make", [TruncatedSVD, PCA])
def test_a_million_columns_take_memory_only_for_the_entries_and_components(make):
    X = sparse_matrix("documents", 5000, 10**6)
    tracemalloc.start()
    try:
        with use_backend(kernels="portable"):
            assert make(2).fit_transform(X).shape == (5000, 2)
        assert tracemalloc.get_traced_memory()[1] < 200 * X.shape[1]
    finally:
        tracemalloc.stop()


def test_too_many_components_are_refused_before_any_work():
    X = scipy.sparse.eye_array(10**6)
    for model in (TruncatedSVD(10**5), PCA(), PCA("elbow")):
        with pytest.raises(MemoryError, match="n_components"):
            model.fit(X)


@pytest.mark.emulator_only
def test_launch_budget(backend, put_sparse):
    X = put_sparse(host := sparse_matrix("documents", 140, 130))
    with emulator.counting() as counts:
        model = TruncatedSVD(2).fit(X)
    assert model.kernels_ == "fused"
    assert_allclose(model.components_, TruncatedSVD(2).fit(host).components_, atol=1e-8)
    assert counts.launches <= 650
    assert counts.waits <= 60
    assert counts.bytes_down < host.data.nbytes
