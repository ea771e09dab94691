import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA as ScikitPCA

from gpuclust import PCA, use_backend


def by_svd(X):
    """Variances and components, up to sign."""
    X = np.asarray(X, np.float64)
    _, lengths, components = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    return lengths**2 / (len(X) - 1), components


@pytest.mark.parametrize(("n", "d"), [(50, 1), (200, 7), (9, 9), (12, 40), (9000, 50)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_it_equals_an_svd_of_the_centred_data(backend, rng, n, d, dtype):
    X = (rng.normal(size=(n, d)) * np.linspace(3, 1, d) + 1000).astype(dtype)
    model, (variances, components), rank = PCA().fit(backend.put(X)), by_svd(X), min(n - 1, d)
    assert_allclose(model.explained_variance_[:rank], variances[:rank], rtol=1e-5 if dtype == np.float32 else 1e-9)
    assert_allclose(np.abs(np.vecdot(model.components_, components))[:rank], 1, atol=1e-6)
    assert_allclose(model.components_ @ model.components_.T, np.eye(min(n, d)), atol=1e-12)
    assert_array_equal(model.components_.max(axis=1), np.abs(model.components_).max(axis=1))
    coordinates = model.transform(backend.put(X))
    assert backend.get(coordinates).dtype == dtype
    assert_allclose(backend.get(coordinates), (X - model.mean_) @ model.components_.T, atol=1e-5)
    assert_allclose(backend.get(model.inverse_transform(coordinates)), X, rtol=3e-7)


def test_float32_at_an_offset(backend, rng):
    X = (rng.normal(size=(20_000, 3)) * [3, 2, 1] + 1000).astype(np.float32)
    assert_allclose(PCA().fit(backend.put(X)).explained_variance_, [9, 4, 1], rtol=0.03)


def test_millions_of_float32_rows(backend, rng):
    X = 100 + rng.standard_normal((2**22, 2), np.float32)
    model = PCA().fit(backend.put(X))
    assert_allclose(model.mean_, X.mean(axis=0, dtype=float), rtol=1e-9)
    assert_allclose(model.explained_variance_, by_svd(X)[0], rtol=1e-6)


@pytest.mark.parametrize(("n", "offset"), [(300, 0), (300, 1000), (2**21, 0)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_whitening_zeroes_a_column_that_is_the_sum_of_others(backend, rng, n, offset, dtype):
    X = (rng.normal(size=(n, 2)) + offset).astype(dtype)
    whitened = backend.get(PCA(whiten=True).fit_transform(backend.put(np.c_[X, X.sum(axis=1), np.full(n, 0.1, dtype)])))
    assert_allclose(whitened[:, :2].var(axis=0, ddof=1, dtype=float), 1, rtol=1e-5)
    assert not whitened[:, 2:].any()


def test_whitening_wide_data_of_low_rank(backend, rng):
    whitened = backend.get(
        PCA(whiten=True).fit_transform(backend.put(rng.normal(size=(9, 3)) @ rng.normal(size=(3, 30))))
    )
    assert_allclose(whitened.var(axis=0, ddof=1), [1] * 3 + [0] * 6, atol=1e-12)


def test_columns_in_very_different_units_keep_their_digits(backend, rng):
    X = rng.normal(size=(500, 4)) @ rng.normal(size=(4, 4)) * [1e-6, 1e9, 1, 1e3]
    assert_allclose(np.cov(backend.get(PCA(whiten=True).fit_transform(backend.put(X))).T), np.eye(4), atol=1e-7)


@pytest.mark.parametrize("unit", [1e-200, 1e-25, 1e19, 1e200])
def test_units_do_not_matter(backend, rng, unit):
    X = rng.normal(size=(40, 3)) * [3, 2, 1]
    scaled = backend.get(PCA(whiten=True).fit_transform(backend.put(X * unit)))
    assert_allclose(scaled, PCA(whiten=True).fit_transform(X), atol=1e-9)


def test_constant_data(backend):
    model = PCA(whiten=True).fit(backend.put(np.full((7, 2), 0.1)))
    assert model.explained_variance_ratio_.tolist() == [0, 0]
    assert not model.transform([[3.0, 4.0]]).any()


@pytest.mark.parametrize(
    ("deviations", "wanted", "count"),
    [
        ([4, 2, 1, 1], 0.5, 1),
        ([4, 2, 1, 1], 0.9, 2),
        ([30, 6, 4, *[1] * 20], "elbow", 3),
        ([30, 6, 4, *[1] * 20, 0], "elbow", 3),
        ([3, 2.5, 1.5, 0, 0], "elbow", 3),
        ([3, 2.9, 0.1], "elbow", 2),
        ([10, 10, *[1] * 8, 1e-3], "elbow", 2),
    ],
)
def test_choosing_the_count(rng, deviations, wanted, count):
    assert PCA(wanted).fit(rng.normal(size=(20_000, len(deviations))) * deviations).n_components_ == count


@pytest.mark.parametrize("k", [2, 5])
def test_attributes_mean_what_they_do_in_scikit_learn(backend, rng, k):
    X = rng.normal(size=(60, 5)) @ rng.normal(size=(5, 5))
    ours, theirs = PCA(k).fit(backend.put(X)), ScikitPCA(k, svd_solver="full").fit(X)
    for name in ("components_", "explained_variance_ratio_", "singular_values_", "noise_variance_", "mean_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-9)
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-7)
    assert_allclose(backend.get(ours.score_samples(backend.put(X))), theirs.score_samples(X))


def test_the_same_bits_for_any_threads(rng):
    X, found = rng.standard_normal((50_000, 30), np.float32), set()
    for threads in (1, 3):
        with use_backend(threads=threads):
            found.add(PCA(5).fit_transform(X).tobytes())
    assert len(found) == 1


@pytest.mark.parametrize("wanted", [0, 4, 1.0, -0.5, True, "mle"])
def test_a_bad_count_is_named(rng, wanted):
    with pytest.raises(ValueError, match="n_components"):
        PCA(wanted).fit(rng.random((9, 3)))


def test_us_arrests(public_data):
    X = pd.read_csv(public_data / "tables" / "USArrests.csv", index_col=0)
    assert (100 * PCA().fit(X / X.std()).explained_variance_ratio_).round(1).tolist() == [62.0, 24.7, 8.9, 4.3]
