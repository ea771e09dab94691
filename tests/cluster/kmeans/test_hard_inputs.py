"""Inputs on which k-means elsewhere is silently wrong."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from gpuclust import KMeans, use_backend
from tests.support import oracles


def fitted_at(centers):
    return KMeans(len(centers), init=centers).fit(centers)


pytestmark = pytest.mark.interpreted


@pytest.mark.parametrize("batch", [1, 19, 4096])
def test_float32_at_an_offset_at_any_batch_size(backend, rng, batch):
    centers, queries = ((rng.normal(size=(n, 32)) + 1000).astype(np.float32) for n in (500, batch))
    labels = fitted_at(centers).predict(backend.put(queries))
    assert_array_equal(backend.get(labels), oracles.nearest(queries, centers))


def test_a_column_of_timestamps(backend, rng):
    X = rng.normal(size=(300, 16)) + 1.7e9 * np.eye(16)[0]
    model = fitted_at(X)
    assert_array_equal(backend.get(model.predict(backend.put(X))), np.arange(300))
    assert not np.diagonal(backend.get(model.transform(backend.put(X)))).any()


@pytest.mark.too_large_to_interpret
def test_a_constant_column_far_larger_than_the_rest(backend, rng):
    X, truth = oracles.blobs(rng, [[0, 0], [0, 12]], 3000)
    X[:, 0] = 1.7e18 + 256
    model = KMeans(2, random_state=0).fit(backend.put(X))
    assert oracles.same_partition(model.labels_, truth)
    assert model.inertia_ == pytest.approx(6000, rel=0.05)


def test_coordinates_in_float32(backend, rng):
    X, truth = oracles.blobs(rng, np.add([48.85, 122.35], [[0, 0], [0.01, 0], [0, 0.01]]), 400, 0.001, np.float32)
    model = KMeans(3, random_state=0).fit(backend.put(X))
    assert oracles.same_partition(model.labels_, truth)
    assert_array_equal(backend.get(model.predict(backend.put(X))), model.labels_)
    assert -model.score(backend.put(X)) == model.inertia_


@pytest.mark.parametrize("n_rows", [15, pytest.param(700, marks=pytest.mark.too_large_to_interpret)])
@pytest.mark.parametrize("d", [1, 2, 64])
def test_close_blobs_at_both_ends_of_a_wide_range(backend, rng, d, n_rows):
    centers = np.array([-1e5, -1e5 + 10, 1e5, 1e5 + 10])[:, None] * np.ones(d)
    X, truth = oracles.blobs(rng, centers, n_rows, dtype=np.float32)
    assert oracles.same_partition(KMeans(4, random_state=0).fit(backend.put(X)).labels_, truth)


@pytest.mark.too_large_to_interpret
def test_the_mean_of_millions_of_float32_rows(backend, rng):
    X = rng.standard_normal((4_000_000, 2), np.float32) + 100
    model = KMeans(1, random_state=0).fit(backend.put(X))
    assert_allclose(model.cluster_centers_[0], X.mean(axis=0, dtype=np.float64), rtol=1e-13)
    assert model.inertia_ / X.size == pytest.approx(1, abs=0.002)


@pytest.mark.too_large_to_interpret
def test_inertia_past_float32s_integers(backend):
    X = np.tile(np.float32([[0], [2]]), (10_000_000, 1))
    assert KMeans(1, random_state=0).fit(backend.put(X)).inertia_ == 20_000_000


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_huge_row_that_leaves_its_cluster(backend, dtype):
    X = np.array([[1], [2], [3], [1e19], [1.2e19]], dtype)
    model = KMeans(2, init=[[0], [2.1e19]], tol=0).fit(backend.put(X))
    assert (model.labels_.tolist(), model.cluster_centers_[0, 0]) == ([0, 0, 0, 1, 1], 2)


def test_a_heavy_row_that_leaves_its_cluster(backend):
    X, weights = np.array([[1.0], [2], [3], [10], [10.5], [-40]]), [1, 1, 1, 1e19, 1e19, 1e20]
    model = KMeans(3, init=[[9.9], [11], [-40]], tol=0).fit(backend.put(X), sample_weight=weights)
    assert_allclose(model.cluster_centers_, oracles.lloyd(X, [[9.9], [11], [-40]], 9, np.array(weights)))
    X = np.array([[1.0], [2], [3], [10], [12], [-5]])
    model = KMeans(2, init=[[9.9], [11.9]], tol=0, max_iter=2).fit(
        backend.put(X), sample_weight=[1, 1, 1, 1e19, 1, 2e19]
    )
    assert_allclose(model.cluster_centers_.ravel(), [-5, 10])


@pytest.mark.parametrize(
    ("dtype", "unit"),
    [(np.float32, 1e19), (np.float32, 1e-25), (np.float32, 3e37), (np.float64, 1e300), (np.float64, 1e-300)],
)
def test_extreme_units(backend, dtype, unit):
    X = (np.array([[0], [1], [10], [11]]) * unit).astype(dtype)
    model = KMeans(2, random_state=0).fit(backend.put(X))
    assert oracles.same_partition(model.labels_, [0, 0, 1, 1])
    assert_allclose(np.sort(model.cluster_centers_.ravel()) / unit, [0.5, 10.5], rtol=1e-6)
    assert_array_equal(backend.get(model.predict(backend.put(X))), model.labels_)
    assert_allclose(backend.get(model.transform(backend.put(X))).min(axis=1) / unit, 0.5, rtol=1e-5)


@pytest.mark.parametrize("values", [(1, 5, 9), (0.1, 0.7, 1.3)])
@pytest.mark.parametrize("init", ["k-means++", "random", [[-1], [0.3], [3], [4], [100]]])
def test_fewer_distinct_rows_than_clusters(backend, values, init):
    X = np.repeat(values, 20)[:, None].astype(float)
    with pytest.warns(ConvergenceWarning, match="Only 3 of the 5 clusters.*too few distinct rows"):
        model = KMeans(5, init=init, random_state=0).fit(backend.put(X))
    assert model.inertia_ == 0
    assert np.isfinite(model.cluster_centers_).all()
    assert model.n_iter_ <= 5


def test_a_distant_row_of_no_weight(backend, rng):
    X, _ = oracles.blobs(rng, [[0], [6]], 200)
    alone = KMeans(2, init=[[-2], [-1]]).fit(backend.put(X))
    beside = KMeans(2, init=[[-2], [-1]]).fit(backend.put([*X, [1e6]]), sample_weight=[1] * 400 + [0])
    assert beside.n_iter_ == alone.n_iter_ > 2
    assert_allclose(beside.cluster_centers_, alone.cluster_centers_, rtol=1e-12)
    assert beside.inertia_ == pytest.approx(alone.inertia_)


def test_unsigned_bytes_do_not_wrap(backend):
    assert backend.get(fitted_at(np.uint8([[250]])).transform(backend.put(np.uint8([[10]])))).tolist() == [[240]]


def _read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


FORMS = {
    "read-only": _read_only,
    "Fortran": np.asfortranarray,
    "negative strides": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "every other column": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "unaligned": lambda X: np.frombuffer(b"x" + X.tobytes(), X.dtype, offset=1).reshape(X.shape),
    "list": np.ndarray.tolist,
    "frame": pd.DataFrame,
    "nullable frame": lambda X: pd.DataFrame(X).astype("Int64"),
    **{
        str(dtype): lambda X, dtype=dtype: X.astype(dtype)
        for dtype in (">f4", ">f8", ">i2", "float16", "float32", "longdouble", "bool", "uint8", "int64", "object")
    },
}


@pytest.mark.parametrize("kernels", ["portable", "fused"])
@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_host_input_acts_as_a_clean_copy(rng, form, kernels):
    clean = rng.integers(0, 2, (200, 7)).astype(float)
    with use_backend(kernels=kernels):
        expected, model = (KMeans(4, random_state=0).fit(X) for X in (clean, FORMS[form](clean)))
        assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
        assert_array_equal(model.predict(FORMS[form](clean)), expected.labels_)


@pytest.mark.parametrize("form", ["Fortran", "negative strides", "bool", "uint8", "int64"])
def test_any_form_on_a_device_acts_as_a_clean_copy(backend, rng, form):
    clean = rng.integers(0, 2, (200, 7)).astype(float)
    expected, model = (KMeans(4, init=clean[:4], max_iter=2).fit(backend.put(X)) for X in (clean, FORMS[form](clean)))
    assert_array_equal(model.labels_, expected.labels_)


@pytest.mark.parametrize(("fit_in", "predict_in"), [(np.float32, np.float64), (np.float64, np.float32)])
def test_fit_in_one_precision_and_predict_in_the_other(backend, rng, fit_in, predict_in):
    X = oracles.mixture(rng, 500, 9)
    model = KMeans(6, random_state=0).fit(backend.put(X.astype(fit_in)))
    assert_array_equal(backend.get(model.predict(backend.put(X.astype(predict_in)))), model.labels_)


@pytest.mark.parametrize("names", [["a", "b", "c"], [0, 1, 2], [10, 5, np.nan]])
def test_reordered_columns_are_refused(rng, names):
    frame = pd.DataFrame(rng.normal(size=(50, 3)), columns=names)
    model = KMeans(3, random_state=0).fit(frame)
    assert_array_equal(model.predict(frame), model.labels_)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame.iloc[:, ::-1])


def test_the_caller_overwrites_its_arrays_after_fitting(backend):
    X = backend.put([[0.0], [10.0]])
    model = KMeans(2, init=X).fit(X)
    X[...] = 5.0
    assert model.cluster_centers_.tolist() == [[0], [10]]


def test_distances_too_large_for_memory_are_refused(backend, monkeypatch):
    monkeypatch.setattr("gpuclust._backend.memory.capacity", lambda backend: 2**33)
    model = fitted_at(np.arange(2.0)[:, None])
    model.cluster_centers_ = np.arange(50_000.0)[:, None]
    with pytest.raises(MemoryError, match=r"50,000 x 50,000 distances would take 18.6 GiB.*predict"):
        model.transform(backend.put(model.cluster_centers_))


def test_a_model_from_any_device_loads_with_numpy_alone(backend, rng):
    X = oracles.mixture(rng, 200, 4)
    saved = pickle.dumps(KMeans(3, random_state=0).fit(backend.put(X)))
    loaded = pickle.loads(saved)
    assert not any(module in saved for module in (b"cupy._core", b"array_api_strict._", b"numba"))
    assert_array_equal(loaded.predict(X), loaded.labels_)
