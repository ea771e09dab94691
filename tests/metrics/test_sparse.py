"""Distances and scores of sparse rows equal those of their dense form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuclust
from gpuclust import pairwise_distances
from tests.support.sparse_data import sparse_matrix

METRICS = ["euclidean", "sqeuclidean", "cosine", "manhattan"]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["signed", "offset", "float32"])
def test_pairwise_distances(backend, put_sparse, kind, metric):
    X, Y = sparse_matrix(kind, 40), sparse_matrix(kind, 7, seed=1)
    for left, right in [(X, None), (X, Y), (Y, X)]:
        expected = pairwise_distances(left.toarray(), None if right is None else right.toarray(), metric)
        found = backend.get(pairwise_distances(put_sparse(left), None if right is None else put_sparse(right), metric))
        assert found.dtype == expected.dtype
        assert_allclose(found, expected, rtol=1e-6 if kind == "float32" else 1e-13)
    for left, right in [(put_sparse(Y), X.toarray()), (backend.put(Y.toarray()), put_sparse(X))]:
        assert_allclose(backend.get(pairwise_distances(left, right, metric)), found, rtol=1e-13)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_extreme_units(backend, put_sparse, scale):
    X = sparse_matrix("signed", 30)
    for metric, unit in [("euclidean", scale), ("manhattan", scale), ("cosine", 1)]:
        found = backend.get(pairwise_distances(put_sparse(X * scale), metric=metric))
        assert_allclose(found / unit, pairwise_distances(X.toarray(), metric=metric), rtol=1e-12, atol=1e-28)


@pytest.mark.parametrize("kind", ["documents", "offset"])
def test_scores(backend, put_sparse, kind):
    X, labels = sparse_matrix(kind, 80), np.arange(80) % 5
    for metric in METRICS:
        found = gpuclust.silhouette_samples(put_sparse(X), labels, metric=metric)
        assert_allclose(backend.get(found), gpuclust.silhouette_samples(X.toarray(), labels, metric=metric), atol=1e-11)
    for score in (gpuclust.silhouette_score, gpuclust.calinski_harabasz_score, gpuclust.davies_bouldin_score):
        tolerance = 1e-6 if kind == "offset" else 1e-11  # A mean near 1e9 is itself rounded to 1e-7.
        assert score(put_sparse(X), labels) == pytest.approx(score(X.toarray(), labels), rel=tolerance)
