"""pandas frames whose columns are sparse."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuclust
from gpuclust import KMeans, NearestNeighbors, StandardScaler, pairwise_distances


def dummies(n_rows, n_levels):
    """Return one dense column beside sparse indicators, and the same as an array."""
    table = pd.DataFrame({"size": np.random.default_rng(0).normal(size=n_rows), "kind": np.arange(n_rows) % n_levels})
    frame = pd.get_dummies(table, columns=["kind"], sparse=True)
    return frame, np.c_[table["size"], np.eye(n_levels)[table["kind"]]]


LABELS = np.arange(10_000) % 3
CALLS = {
    "KMeans": lambda X: KMeans(3, init=lambda rows, k, random_state: rows[:k], max_iter=2).fit(X).predict(X),
    "NearestNeighbors": lambda X: NearestNeighbors().fit(X).kneighbors(X[:3])[0],
    "TruncatedSVD": lambda X: gpuclust.TruncatedSVD(1).fit_transform(X),
    "StandardScaler": lambda X: StandardScaler(with_mean=False).fit_transform(X).sum(axis=0),
    "pairwise_distances": lambda X: pairwise_distances(X[:3], X),
    "davies_bouldin_score": lambda X: gpuclust.davies_bouldin_score(X, LABELS),
}


@pytest.fixture(scope="module")
def large():
    return dummies(len(LABELS), 400)


@pytest.mark.parametrize("name", CALLS)
def test_the_columns_are_not_filled_in(large, name):
    frame, dense = large
    with gpuclust.use_backend(kernels="portable", threads=1):
        expected = CALLS[name](dense)
        tracemalloc.start()
        try:
            assert_allclose(CALLS[name](frame), expected, atol=1e-9)
            assert tracemalloc.get_traced_memory()[1] < dense.nbytes / 2
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize(
    "model",
    [
        gpuclust.DBSCAN(min_samples=2),
        gpuclust.DBSCAN(min_samples=2, metric="minkowski", p=3),
        gpuclust.HDBSCAN(),
        gpuclust.GaussianMixture(2, random_state=0),
    ],
    ids=str,
)
def test_a_frame_serves_whether_or_not_the_model_takes_sparse_input(model):
    frame, dense = dummies(40, 4)
    with gpuclust.use_backend(kernels="portable"):
        assert_array_equal(model.fit_predict(frame), model.fit_predict(dense))


@pytest.mark.parametrize("with_mean", [False, True])
def test_scaling_to_a_frame(with_mean):
    frame, dense = dummies(40, 4)
    scaled = StandardScaler(with_mean=with_mean).set_output(transform="pandas").fit_transform(frame)
    assert_allclose(scaled, (dense - with_mean * dense.mean(axis=0)) / dense.std(axis=0))


def test_the_names_of_the_columns_are_still_checked():
    frame = dummies(40, 4)[0]
    with pytest.raises(ValueError, match="same order"):
        KMeans(2).fit(frame).predict(frame.iloc[:, ::-1])
    with pytest.raises(ValueError, match="same order"):
        pairwise_distances(frame, frame.iloc[:, ::-1])


def test_only_zeros_are_taken_to_be_left_out():
    frame = pd.DataFrame({"a": pd.arrays.SparseArray([0, 3, 0]), "b": pd.arrays.SparseArray([4, 0, 4], fill_value=4)})
    assert pairwise_distances(frame)[0].tolist() == [0, 5, 0]
    with pytest.raises(ValueError, match="NaN at row 1, column 1"):
        pairwise_distances(frame.assign(b=pd.arrays.SparseArray([1, np.nan, 2])))
