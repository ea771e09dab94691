"""Whether kernels have been compiled changes no bit of k-means or of neighbours, and only the rounding of the rest."""

import numpy as np
import pytest

from gpuclust import PCA, GaussianMixture, KMeans, MiniBatchKMeans, NearestNeighbors, use_backend
from gpuclust.metrics import silhouette_samples


def on_both_paths(call):
    results = []
    for kernels in ("portable", "fused"):
        with use_backend(kernels=kernels):
            results.append(call())
    return results


def overlapping(rng, n_rows, n_features, dtype):
    return (
        rng.normal(size=(n_rows, n_features)) + rng.normal(5, 1, (12, n_features))[rng.integers(12, size=n_rows)]
    ).astype(dtype)


@pytest.mark.parametrize(
    ("n_rows", "n_features", "k", "dtype", "weighted", "options"),
    [
        (150, 4, 3, "f8", False, {}),
        (60_000, 2, 9, "f8", True, {}),
        (30_000, 19, 8, "f4", False, {}),
        (9_000, 45, 20, "f8", True, {"metric": "cosine"}),
        (6_000, 203, 300, "f4", True, {"max_iter": 3}),
        (3_000, 8, 6, "f4", False, {"n_init": 3, "init": "random"}),
    ],
)
@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
def test_k_means(rng, estimator, n_rows, n_features, k, dtype, weighted, options):
    X, weights = overlapping(rng, n_rows, n_features, dtype), rng.random(n_rows) if weighted else None
    plain, fused = on_both_paths(lambda: estimator(k, random_state=0, **options).fit(X, sample_weight=weights))
    assert (plain.inertia_, plain.n_iter_) == (fused.inertia_, fused.n_iter_)
    np.testing.assert_array_equal(plain.cluster_centers_, fused.cluster_centers_)
    np.testing.assert_array_equal(plain.labels_, fused.labels_)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "cosine"])
@pytest.mark.parametrize("n_features", [2, 7, 20])
@pytest.mark.parametrize("kind", ["real", "tenths", "three values", "tiny"])
def test_neighbours(rng, metric, n_features, kind):
    X = overlapping(rng, 1200, n_features, "f8")
    X = {"real": X, "tenths": X.round(1), "three values": np.clip(X.round(), 4, 6), "tiny": X * 1e-170}[kind]
    plain, fused = on_both_paths(lambda: NearestNeighbors(n_neighbors=6, metric=metric).fit(X).kneighbors())
    np.testing.assert_array_equal(plain, fused)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_mixtures(rng, kind, dtype):
    X = overlapping(rng, 8000, 30, dtype)
    plain, fused = on_both_paths(lambda: GaussianMixture(6, covariance_type=kind, random_state=0).fit(X))
    np.testing.assert_allclose(plain.means_, fused.means_, rtol=1e-10)
    np.testing.assert_allclose(plain.covariances_, fused.covariances_, atol=1e-10)
    np.testing.assert_array_equal(plain.predict(X), fused.predict(X))


def test_pca_and_silhouettes_of_float32(rng):
    X = overlapping(rng, 20_000, 30, "f4")
    np.testing.assert_allclose(*on_both_paths(lambda: PCA(5).fit(X).explained_variance_), rtol=1e-10)
    labels = rng.integers(4, size=3000)
    np.testing.assert_allclose(*on_both_paths(lambda: silhouette_samples(X[:3000], labels)), atol=1e-10)
