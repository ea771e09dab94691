"""Each shortcut that saves an ordinary call a pass, a copy or a loop gives the plain answer."""

import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpuclust import PCA, GaussianMixture, KMeans, MinMaxScaler, NearestNeighbors, use_backend
from gpuclust._backend.selection import resolve_backend
from gpuclust.metrics import pairwise_distances


def groups(n_rows, n_features, gap=6.0):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n_rows, n_features)) + rng.normal(50, gap, (4, n_features))[np.arange(n_rows) % 4]


@pytest.mark.parametrize("shape", [(3, 2), (5003, 7), (20_000, 1), (40, 600)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_row_is_subtracted_from_every_row(shape, order, dtype):
    X = groups(*shape).astype(dtype, order)
    row, before = X.mean(axis=0, dtype=np.float64), X.copy()
    assert np.array_equal(resolve_backend("numpy", None).minus_row(X, row, np.float64), X - row)
    assert np.array_equal(X, before)


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize("gap", [0.5, 6.0, 1e6])
def test_mixtures_by_shared_products_equal_those_by_differences(kind, gap, monkeypatch):
    X = groups(1200, 20, gap)

    def fit():
        with use_backend(kernels="portable"):
            model = GaussianMixture(4, covariance_type=kind, means_init=X[:4], tol=0.05)
            return model.fit(X, sample_weight=1 + np.arange(1200) % 3).covariances_, model.score_samples(X)

    quick = fit()
    monkeypatch.setattr("gpuclust._kernels.portable.mixture._is_worth_expanding", lambda *args: False)
    monkeypatch.setattr("gpuclust._kernels.portable.mixture._WORTH_A_LOOP", np.inf)
    for found, expected in zip(quick, fit(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-10)


def test_float32_distances_to_few_centres_are_good_to_their_dtype():
    X = groups(500, 12).astype(np.float32)
    with use_backend(kernels="portable"):
        model = KMeans(4, random_state=0).fit(X)
        model.cluster_centers_[0] = X[7]
        np.testing.assert_allclose(model.transform(X), cdist(X, model.cluster_centers_), rtol=2e-7, atol=0)


@pytest.mark.parametrize("shape", [(1200, 1100), (1100, 1200)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-11)])
def test_a_few_components_of_many_columns_need_no_covariance(shape, dtype, tolerance, monkeypatch):
    monkeypatch.setattr("gpuclust.decomposition._principal_axes._spectrum", None)
    X = (groups(*shape, gap=1.0) + 1e4).astype(dtype)
    model, centred = PCA(1).fit(X), X - X.mean(axis=0, dtype=np.float64)
    variances, axes = np.linalg.eigh(centred.T @ centred / (len(X) - 1))
    np.testing.assert_allclose(model.explained_variance_, variances[-1:], rtol=tolerance)
    np.testing.assert_allclose(model.noise_variance_, variances[:-1].sum() / (min(shape) - 1), rtol=10 * tolerance)
    np.testing.assert_allclose(abs(model.components_[0]), abs(axes[:, -1]), atol=10 * tolerance)


def test_a_flat_spectrum_of_many_columns_falls_back_to_the_covariance():
    X = np.random.default_rng(0).normal(size=(1200, 1100))
    np.testing.assert_allclose(PCA(1).fit(X).explained_variance_, np.linalg.eigvalsh(np.cov(X.T))[-1:], rtol=1e-11)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize("order", "CF")
def test_neighbours_keep_their_own_copy_of_narrow_integers(dtype, order):
    X = np.random.default_rng(0).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (300, 9)).astype(dtype, order)
    queries, expected = X[:20] + 0.25, NearestNeighbors().fit(X.astype(np.float32))
    model = NearestNeighbors().fit(X)
    pickled = pickle.dumps(model)
    assert len(pickled) < X.size * 3
    X[:] = 0
    for each in (model, pickle.loads(pickled)):
        assert np.array_equal(each.kneighbors(queries), expected.kneighbors(queries))


@pytest.mark.parametrize("order", "CF")
def test_ranges_find_the_first_infinity_beside_gaps(order):
    X = np.ones((2000, 3), order=order)
    X[0, 0], X[1500, 0], X[700, 2] = np.nan, np.inf, -np.inf
    with pytest.raises(ValueError, match="infinity at row 700, column 2"):
        MinMaxScaler().fit(X)


@pytest.mark.parametrize(
    ("X", "Y", "expected"),
    [
        (np.array([[0.0, 5e-324, 0.1]]), np.array([[-0.0, 0.0, 0.1]]), 1),
        (np.array([[0.1, 2.0]], np.float32), np.array([[0.1, 2.0]]), 1),
        (np.array([[2**53, 1]]), np.array([[2**53 + 1, 1]]), 1),
        (np.array([[np.nan, np.inf]]), np.array([[np.nan, np.inf]]), 0),
        (np.array([[True, False]]), np.array([[1, 2]]), 1),
    ],
)
def test_numbers_mismatch_only_if_they_differ(X, Y, expected):
    assert pairwise_distances(X, Y, "mismatch").tolist() == [[expected]]
