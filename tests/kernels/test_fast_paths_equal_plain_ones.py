"""Paths that only larger or wider data takes, each against the plain way."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy

from gpuclust import (
    PCA,
    AgglomerativeClustering,
    GaussianMixture,
    KMeans,
    MinMaxScaler,
    NearestNeighbors,
    StandardScaler,
    use_backend,
)
from gpuclust.metrics import pairwise_distances, silhouette_samples
from tests.support import oracles


@pytest.mark.parametrize(
    ("linkage", "shape"),
    [("ward", (500, 60)), ("average", (1100, 2)), ("complete", (1100, 5)), ("weighted", (1001, 1))],
)
@pytest.mark.parametrize("apart", [0, 1e7])
def test_linkages_equal_scipys(rng, linkage, shape, apart):
    X = rng.normal(size=shape) + apart * (np.arange(shape[0]) % 3)[:, None]
    assert_allclose(AgglomerativeClustering(linkage=linkage).fit(X).linkage_, hierarchy.linkage(X, linkage), rtol=1e-7)


@pytest.mark.parametrize(
    ("linkage", "X"),
    [("ward", np.tile(np.eye(50), (2, 1))), ("average", np.indices((33, 33)).reshape(2, -1).T // [1, 3])],
)
def test_linkages_among_ties_and_copies(linkage, X):
    tree = AgglomerativeClustering(linkage=linkage).fit(X).linkage_
    assert hierarchy.is_valid_linkage(tree)
    assert hierarchy.is_monotonic(tree)
    assert np.count_nonzero(tree[:, 2] == 0) == len(X) - len(np.unique(X, axis=0))
    if linkage == "ward":
        assert_allclose((tree[:, 2] ** 2).sum() / 2, len(X) * X.var(axis=0).sum())


@pytest.mark.parametrize("shape", [(900, 300), (280, 500)])
@pytest.mark.parametrize("rank", [4, 20, 10**6])
def test_a_few_principal_components_of_many(backend, rng, shape, rank):
    X = rng.normal(size=shape) * np.where(np.arange(shape[1]) < rank, 0.9 ** np.arange(shape[1]) + 0.05, 0) + 1000
    model, (_, lengths, directions) = PCA(6).fit(backend.put(X)), np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    assert_allclose(model.singular_values_, lengths[:6], rtol=1e-9, atol=1e-8)
    assert_allclose(model.noise_variance_, (lengths[6:] ** 2).mean() / (len(X) - 1), rtol=1e-8, atol=1e-12)
    assert_allclose(np.abs(model.components_ @ directions.T)[:4, :4], np.eye(4), atol=1e-8)
    assert len(model.spectrum_) == (6 if rank > 6 else min(shape))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_distances_by_matrix_product_are_good_to_their_dtype(backend, rng, metric):
    X = (
        rng.normal(size=(120, 100)) * 10.0 ** rng.integers(-3, 3, (120, 1)) + 1e4 * rng.choice([-1, 1], (120, 1))
    ).astype("f4")
    X[1], labels = X[0], np.arange(120) % 3
    expected = oracles.distances(X, X, metric)
    assert_allclose(backend.get(pairwise_distances(backend.put(X), metric=metric)), expected, rtol=2e-7, atol=1e-20)
    assert_allclose(
        backend.get(silhouette_samples(backend.put(X), labels, metric=metric)),
        oracles.silhouettes(expected, labels),
        atol=1e-6,
    )


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(1, 1), (700, 3), (9, 1001), (200_001, 3)])
def test_scaling_kernels_give_the_portable_bits(rng, order, shape):
    for dtype, scaler in [("f4", MinMaxScaler((-1, 3), clip=True)), ("f8", StandardScaler())]:
        X, found = np.asarray(rng.normal(9, 1, shape), dtype, order), []
        for kernels in ("portable", "fused"):
            with use_backend(kernels=kernels):
                found.append([scaler.fit(X[::2]).transform(X), scaler.inverse_transform(X)])
        assert_array_equal(*found)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "cosine", "hamming"])
@pytest.mark.parametrize("n_features", [3, 7, 21])
def test_calls_that_move_to_kernels_once_loaded_keep_their_bits(rng, metric, n_features):
    X, found = rng.normal(size=(170, n_features)).round(1) + 0.03, []
    for kernels in ("portable", "fused"):
        with use_backend(kernels=kernels):
            found.append(NearestNeighbors(metric=metric).fit(X).kneighbors())
    assert_array_equal(*found)


@pytest.mark.skipif(not os.environ.get("GPUCLUST_TEST_HUGE"), reason="set GPUCLUST_TEST_HUGE; it needs 1 GB of disk")
def test_more_than_two_to_the_31_elements(tmp_path):
    """The file is sparse, and a plain view of it is taken as resident, so offsets within one block pass 2**31."""
    X = np.asarray(np.memmap(tmp_path / "X", np.float32, "w+", shape=(2**26 + 100, 32)))
    X[-3:] = [[5], [6], [7]]
    with use_backend(memory=2**40):
        model = KMeans(2, init=X[[0, -1]], max_iter=1).fit(X)
        assert (model.cluster_centers_[1, 0], model.inertia_, model.labels_[-4:].tolist()) == (6, 64, [0, 1, 1, 1])
        assert StandardScaler().fit(X).mean_[0] == pytest.approx(18 / len(X))


@pytest.mark.parametrize("gap", [3, 1e7])
@pytest.mark.parametrize("kind", ["diag", "spherical"])
def test_mixtures_by_products_equal_those_by_differences(monkeypatch, rng, kind, gap):
    X = 1e6 + rng.normal(size=(900, 12)) + gap * rng.normal(size=(4, 12)).repeat(225, axis=0)
    model = GaussianMixture(4, covariance_type=kind, means_init=X[::225], random_state=0)
    with use_backend(kernels="portable"):
        quick = model.fit(X).covariances_, model.score_samples(X)
        monkeypatch.setattr("gpuclust._kernels.portable.mixture._is_worth_expanding", lambda *args: False)
        assert_allclose(quick[0], model.fit(X).covariances_, rtol=1e-9)
        assert_allclose(quick[1], model.score_samples(X), rtol=1e-9)
