"""Sparse matrices as people really hold them, and what refuses them."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import gpuclust
from gpuclust import KMeans, NearestNeighbors, pairwise_distances
from tests.support.sparse_data import sparse_matrix

X = sparse_matrix("counts", 40, 30)
EXPECTED = pairwise_distances(X.toarray())


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_every_format(form, kind):
    assert_array_equal(pairwise_distances(getattr(scipy.sparse, f"{form}_{kind}")(X)), EXPECTED)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int64, np.float32, np.longdouble])
def test_every_dtype(dtype):
    found, expected = pairwise_distances(X.astype(dtype)), pairwise_distances(X.astype(dtype).toarray())
    assert found.dtype == expected.dtype
    assert_allclose(found, expected, rtol=1e-7)


def untidy(rng):
    """Return the arrays of X with each entry in two parts, some stored zeros, and each row's entries shuffled."""
    coo = X.tocoo()
    rows, columns = np.r_[coo.row, coo.row, 0, 5], np.r_[coo.col, coo.col, 29, 7]
    order = np.lexsort((rng.random(len(rows)), rows))
    values = np.r_[coo.data + 3, -3 * np.ones(coo.nnz), 0, 0][order]
    return values, columns[order].astype(np.int64), np.searchsorted(rows[order], np.arange(41))


def test_unsorted_and_repeated_entries_are_read_and_left_as_they_are(backend, put_sparse, rng):
    arrays = untidy(rng)
    matrix = put_sparse(scipy.sparse.csr_array(tuple(own.copy() for own in arrays), X.shape))
    assert_array_equal(backend.get(pairwise_distances(matrix)), EXPECTED)
    for found, given in zip((matrix.data, matrix.indices, matrix.indptr), arrays, strict=True):
        assert_array_equal(backend.get(found), given)


def test_a_stale_flag_and_read_only_arrays(rng):
    matrix = scipy.sparse.csr_array(untidy(rng), X.shape)
    matrix.has_canonical_format = True
    for own in (matrix.data, matrix.indices, matrix.indptr):
        own.flags.writeable = False
    assert_array_equal(pairwise_distances(matrix), EXPECTED)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_value_that_is_not_finite_is_located(put_sparse, value, word):
    dense = X.toarray()
    dense[17, 2] = value
    with pytest.raises(ValueError, match=f"{word} at row 17, column 2"):
        KMeans(2).fit(put_sparse(dense))


def test_malformed_matrices_are_refused():
    outside = X.copy()
    outside.indices[-1] = 30
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        KMeans(2).fit(outside)
    with pytest.raises(ValueError, match="Complex"):
        KMeans(2).fit(X * 1j)
    with pytest.raises(ValueError, match="2-dimensional"):
        KMeans(2).fit(scipy.sparse.coo_array(np.ones(4)))
    with pytest.raises(ValueError, match="0 sample"):
        KMeans(2).fit(X[:0])


@pytest.mark.parametrize("metric", ["chebyshev", "hamming", "gower", "haversine", "precomputed"])
def test_other_metrics_refuse_by_name(metric):
    for call in (NearestNeighbors(metric=metric).fit, lambda rows: pairwise_distances(X.toarray(), rows, metric)):
        with pytest.raises(TypeError, match=f'metric="{metric}" does not take sparse'):
            call(X)


def test_one_hot_columns_in_a_pipeline():
    table = np.array([["a", "x"], ["a", "y"], ["b", "z"], ["b", "w"]]).repeat(5, axis=0)
    labels = make_pipeline(OneHotEncoder(), KMeans(2, n_init=4, random_state=0)).fit(table).predict(table)
    assert_array_equal(labels == labels[0], table[:, 0] == "a")


def test_a_model_keeps_its_own_rows_and_can_be_saved(backend, put_sparse, tmp_path):
    matrix = put_sparse(X.copy())
    model = NearestNeighbors(metric="cosine").fit(matrix)
    expected = backend.get(model.kneighbors(X)[1])
    matrix.data[:], matrix.indices[:] = 1, 0
    gpuclust.save(model, tmp_path / "model")
    for own in (model, pickle.loads(pickle.dumps(model)), gpuclust.load(tmp_path / "model")):
        assert_array_equal(backend.get(own.kneighbors(X)[1]), expected)


@pytest.mark.parametrize("kernels", ["portable", "fused"])
def test_a_million_columns_take_little_more_memory_than_the_centres(kernels):
    wide = sparse_matrix("documents", 1500, 10**6)

    def run():
        labels = KMeans(10, random_state=0).fit(wide).labels_
        NearestNeighbors(metric="cosine").fit(wide).kneighbors(wide[:200])
        return gpuclust.silhouette_score(wide, labels), gpuclust.davies_bouldin_score(wide, labels)

    with gpuclust.use_backend(kernels=kernels, threads=1):
        expected = run()
        tracemalloc.start()
        try:
            assert run() == expected
            assert tracemalloc.get_traced_memory()[1] < 2 * 10 * 10**6 * 8
        finally:
            tracemalloc.stop()


def test_centres_that_cannot_fit_are_refused_before_the_fit():
    with pytest.raises(MemoryError, match="centres of 1,099,511,627,776 columns"):
        KMeans(3).fit(sparse_matrix("counts", 50, 2**40))
