import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import metrics, sweep_k
from tests.support import oracles

KS = range(2, 7)


def topics(rng, n_rows, n_topics, n_columns):
    """Draw counts of 30 words, two thirds from the row's topic and the rest from any column."""
    y = np.arange(n_rows) % n_topics
    columns = np.c_[25 * y[:, None] + rng.integers(25, size=(n_rows, 20)), rng.integers(n_columns, size=(n_rows, 10))]
    entries = np.ones(columns.size), (np.arange(n_rows).repeat(30), columns.ravel())
    return scipy.sparse.csr_array(entries, (n_rows, n_columns)), y


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("method", ["kmeans", "hdbscan"])
def test_narrow_rows_get_the_dense_forms_answer(rng, metric, method):
    X, y = topics(rng, 240, 4, 120)
    ours, dense = (sweep_k(form, KS, method=method, metric=metric, random_state=0) for form in (X, X.toarray()))
    assert (ours.best_k, ours.reason) == (4, dense.reason)
    assert oracles.same_partition(ours.labels(), y)
    assert ours.scores.keys() == dense.scores.keys()
    for name, values in dense.scores.items():
        assert_allclose(ours.scores[name][:3], values[:3], rtol=1e-6, atol=1e-9, err_msg=name)


def test_wide_rows_are_judged_on_their_leading_axes(backend, put_sparse, rng):
    X, y = topics(rng, 90, 3, 3000)
    result = sweep_k(put_sparse(X), range(2, 5), method="auto", random_state=0)
    assert (result.method, result.best_k, result.evidence, result.stability()) == ("kmeans", 3, "clear", 1)
    assert oracles.same_partition(backend.get(result.labels()), y)
    assert result.scores["silhouette"][1] == pytest.approx(metrics.silhouette_score(X.toarray(), y))
    assert result.scores["davies_bouldin"][1] == pytest.approx(metrics.davies_bouldin_score(X.toarray(), y))


@pytest.mark.parametrize("method", ["kmeans", "hdbscan"])
def test_empty_documents_are_labelled_but_make_no_cluster(rng, method):
    X, y = topics(rng, 200, 4, 3000)
    X = scipy.sparse.vstack([X, scipy.sparse.csr_array((30, 3000))])
    result = pickle.loads(pickle.dumps(sweep_k(X, KS, method=method, metric="cosine", random_state=0)))
    assert result.best_k == 4
    assert oracles.same_partition(result.labels()[:200], y)
    assert_array_equal(result.labels()[200:], 0)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_random_words_have_no_clusters(rng, metric):
    assert sweep_k(topics(rng, 400, 1, 3000)[0], KS, method="auto", metric=metric, random_state=0).evidence == "none"


@pytest.mark.parametrize("n_columns", [5, 3000])
def test_a_matrix_of_zeros_is_one_cluster(n_columns):
    assert sweep_k(scipy.sparse.csr_array((30, n_columns)), KS, method="auto", random_state=0).best_k == 1


@pytest.mark.slow
def test_wide_rows_are_never_made_dense(rng):
    X, _ = topics(rng, 3000, 4, 100_000)
    sweep_k(X[:200], KS, method="auto", random_state=0)  # This loads the kernels.
    tracemalloc.start()
    try:
        assert sweep_k(X, KS, method="auto", random_state=0).best_k == 4
        assert tracemalloc.get_traced_memory()[1] < 8 * np.prod(X.shape) / 10
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", ["gmm", "kmedoids", "agnes", "diana"])
def test_other_methods_refuse_by_name(rng, method):
    with pytest.raises(TypeError, match=f'method="{method}" does not take sparse'):
        sweep_k(topics(rng, 20, 2, 60)[0], KS, method=method)


def test_other_metrics_refuse_by_name(rng):
    with pytest.raises(TypeError, match='metric="manhattan" does not take sparse'):
        sweep_k(topics(rng, 20, 2, 60)[0], KS, method="auto", metric="manhattan")
