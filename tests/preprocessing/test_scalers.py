import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing

from gpuclust import MinMaxScaler, StandardScaler, use_backend

both_scalers = pytest.mark.parametrize("make", [MinMaxScaler, StandardScaler])


def scaled(backend, scaler, X):
    return backend.get(scaler.fit_transform(backend.put(X)))


@pytest.mark.parametrize(
    ("name", "options", "attributes"),
    [
        ("MinMaxScaler", {}, "data_min_ data_max_ data_range_ scale_ min_"),
        ("MinMaxScaler", {"feature_range": (-2, 5), "clip": True}, "scale_ min_"),
        ("StandardScaler", {}, "mean_ var_ scale_"),
        ("StandardScaler", {"with_mean": False}, "mean_ var_"),
        ("StandardScaler", {"with_std": False}, "mean_"),
    ],
)
@pytest.mark.parametrize("shape", [(50, 3), (70_001, 5), (130, 700)])
def test_on_plain_data_they_equal_scikit_learns(backend, rng, name, options, attributes, shape):
    X, new = rng.normal(3, 2, shape), rng.normal(3, 9, (20, shape[1]))
    ours = {"MinMaxScaler": MinMaxScaler, "StandardScaler": StandardScaler}[name](**options).fit(backend.put(X))
    theirs = getattr(preprocessing, name)(**options).fit(X)
    for attribute in [*attributes.split(), "n_samples_seen_"]:
        assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), rtol=1e-10)
    for method in ("transform", "inverse_transform"):
        result = getattr(ours, method)(backend.put(new))
        assert (type(result), result.device) == (type(backend.put(new)), backend.put(new).device)
        assert_allclose(backend.get(result), getattr(theirs, method)(new), atol=1e-11)


@pytest.mark.parametrize(
    "column",
    [np.float32([1, 2, 3]) * np.float32(1e-7), np.float32([-3e38, 0, 3e38]), [1e-300, 2e-300, 3e-300],
     [-8e307, 0, 8e307], np.array([0, 1, 2]) + 1.7e9, np.uint8([10, 130, 250])],
)  # fmt: skip
def test_any_units(backend, column):
    X = np.array(column)[:, None]
    assert_allclose(scaled(backend, MinMaxScaler(), X).ravel(), [0, 0.5, 1], atol=1e-6)
    assert_allclose(scaled(backend, StandardScaler(), X).ravel(), np.array([-1, 0, 1]) * 1.5**0.5, atol=1e-6)
    for scaler in (MinMaxScaler(), StandardScaler()):
        restored = scaler.inverse_transform(scaler.fit_transform(backend.put(X)))
        assert_allclose(backend.get(restored), X, rtol=1e-6)


def test_float16_whose_range_overflows():
    assert MinMaxScaler().fit_transform(np.float16([[-40000], [0], [40000]])).ravel().tolist() == [0, 0.5, 1]


@both_scalers
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [777, 300_001])
def test_a_constant_column_becomes_zeros(backend, make, dtype, n):
    assert not scaled(backend, make(), np.full((n, 2), 0.1, dtype)).any()


@both_scalers
def test_a_column_that_differs_only_by_rounding_is_constant(make):
    assert np.abs(make().fit_transform([[0.3], [0.1 + 0.2]])).max() < 1e-15


def test_the_moments_of_millions_of_float32_rows(backend, rng):
    X = rng.standard_normal((4_000_000, 2), np.float32) + 100
    scaler = StandardScaler().fit(backend.put(X))
    assert_allclose(scaler.mean_, X.mean(axis=0, dtype=np.float64), rtol=1e-12)
    assert_allclose(scaler.var_, X.astype(float).var(axis=0), rtol=1e-10)


@both_scalers
def test_partial_fits_add_up_to_one_fit(backend, rng, make):
    X, stepwise = rng.normal(size=(500, 3)) + 1e8, make()
    for part in np.split(X, [1, 3, 400]):
        stepwise = pickle.loads(pickle.dumps(stepwise.partial_fit(backend.put(part))))
    assert_allclose(stepwise.transform(X), make().fit_transform(X), atol=1e-7)
    assert stepwise.n_samples_seen_ == 500
    with pytest.raises(ValueError, match="expecting 3 features"):
        stepwise.partial_fit(X[:, :2])
    assert stepwise.fit(X[:7, :2]).n_samples_seen_ == 7


@pytest.mark.parametrize("n", [40, 200_000])
def test_weights_act_as_dropped_and_repeated_rows(backend, rng, n):
    X, counts = rng.normal(size=(n, 2)), rng.integers(0, 4, n) * (np.arange(n) > 0.7 * n)
    X[counts == 0] = 1e300
    weighted = StandardScaler().fit(backend.put(X), sample_weight=counts)
    repeated = np.repeat(X, counts, axis=0)
    assert_allclose([weighted.mean_, weighted.var_], [repeated.mean(axis=0), repeated.var(axis=0)], atol=1e-12)
    assert weighted.n_samples_seen_ == len(repeated)


@both_scalers
def test_the_input_is_never_modified_and_threads_do_not_matter(rng, make):
    X, results = rng.normal(size=(200_000, 3)), set()
    original = X.copy()
    for threads in (1, 3):
        with use_backend(threads=threads):
            results.add(make(copy=False).fit_transform(X).tobytes())
    assert_array_equal(X, original)
    assert len(results) == 1


@both_scalers
@pytest.mark.filterwarnings("error")
def test_frames(make):
    frame = pd.DataFrame({"a": [1.0, 2, 4], "b": [5, 3, 0]}, index=[7, 8, 9])
    scaler = make().set_output(transform="pandas").fit(frame)
    assert (scaler.transform(frame).columns.tolist(), scaler.transform(frame).index.tolist()) == (["a", "b"], [7, 8, 9])
    assert_allclose(scaler.inverse_transform(scaler.transform(frame).to_numpy()), frame, atol=1e-14)
    with pytest.raises(ValueError, match="same order"):
        scaler.transform(frame[["b", "a"]])


@both_scalers
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_nan_is_ignored_and_kept(backend, rng, make, dtype):
    X = np.where(rng.random((60, 3)) < 0.2, np.nan, rng.normal(size=(60, 3)) + 1000).astype(dtype)
    wide, options = X.astype("f8"), {"clip": True} if make is MinMaxScaler else {}
    low, high, mean, deviation = (fold(wide, axis=0) for fold in (np.nanmin, np.nanmax, np.nanmean, np.nanstd))
    expected = (wide - low) / (high - low) if make is MinMaxScaler else (wide - mean) / deviation
    scaler = make(**options).fit(backend.put(X))
    assert_allclose(backend.get(scaled := scaler.transform(backend.put(X))), expected, atol=1e-6)
    assert_allclose(backend.get(scaler.inverse_transform(scaled)), X, rtol=1e-6)
    assert np.array_equal(scaler.n_samples_seen_, 60 if make is MinMaxScaler else (~np.isnan(X)).sum(axis=0))
    with pytest.raises(ValueError, match="infinity at row 1, column 0"):
        make().fit(backend.put([[np.nan], [np.inf]]))


@both_scalers
def test_nan_in_batches_and_in_streamed_blocks(rng, make):
    X = np.c_[rng.normal(size=(60, 2)), np.full(60, np.nan)]
    X[:25, 0] = np.nan
    whole = make().fit(X)
    expected, batched = whole.transform(X), make()
    assert np.array_equal(np.isnan(expected), np.isnan(X))
    assert np.isnan(whole.scale_).tolist() == [False, False, True]
    for batch in np.split(X, 3):
        batched.partial_fit(batch)
    assert_allclose(batched.transform(X), expected, atol=1e-12)
    assert_allclose(make().fit_transform(da.from_array(X, chunks=20)), expected, atol=1e-12)
    with use_backend(memory=2000):
        assert_allclose(make().fit_transform(X), expected, atol=1e-12)


def test_pandas_na_counts_as_nan():
    frame = pd.DataFrame({"a": pd.array([1, None, 3]), "b": [0.0, 1, 2]})
    assert_allclose(MinMaxScaler().fit_transform(frame), [[0, 0], [np.nan, 0.5], [1, 1]])


def test_nan_with_weights():
    X = [[1, np.nan], [np.nan, 0.1], [4, 0.1], [1e300, 9]]
    scaler = StandardScaler().fit(X, sample_weight=[2, 0.5, 1, 0])
    assert_allclose([scaler.mean_, scaler.var_, scaler.n_samples_seen_], [[2, 0.1], [2, 0], [3, 1.5]])


@pytest.mark.parametrize("feature_range", [(1, 1), (2, 0), (0,), (0, np.inf), "wide"])
def test_a_bad_feature_range(feature_range):
    with pytest.raises(ValueError, match="feature_range"):
        MinMaxScaler(feature_range).fit([[1], [2]])


@both_scalers
def test_rounding_at_a_large_offset_stays_negligible(make):
    assert np.abs(make().fit_transform(1.7e18 + np.array([[0.0], [256], [512]]))).max() < 1e-15


def test_the_training_rows_stay_inside_the_range():
    assert MinMaxScaler((-0.1, 0.2)).fit_transform([[1], [5]]).max() <= 0.2


def test_attributes_set_by_hand_take_effect():
    standard, min_max = StandardScaler().fit([[0], [1]]), MinMaxScaler()
    standard.mean_, standard.scale_ = np.array([10.0]), np.array([2.0])
    min_max.min_, min_max.scale_ = -5, 0.5
    assert standard.transform([[14]]).tolist() == min_max.transform([[14]]).tolist() == [[2]]


def test_a_later_batch_of_no_weight_changes_nothing():
    scaler = StandardScaler().partial_fit([[1], [3]]).partial_fit([[99]], sample_weight=[0])
    assert (scaler.mean_.tolist(), scaler.n_samples_seen_) == ([2], 2)
