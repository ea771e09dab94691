import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from gpuclust import KMeans

X = np.arange(12.0).reshape(6, 2)


@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")])
@pytest.mark.parametrize("method", ["fit", "predict", "transform", "score"])
def test_a_value_that_is_not_finite_is_located(backend, value, name, method):
    bad = np.zeros((700_000, 2), np.float32)
    bad[654_321, 1] = value
    with pytest.raises(ValueError, match=f"X contains {name} at row 654321, column 1"):
        getattr(KMeans(2).fit(X), method)(backend.put(bad))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (X[:, 0], r"2-dimensional.*got shape \(6,\).*Reshape"),
        (X[None], "2-dimensional"),
        (None, "2-dimensional"),
        (X[:0], "0 sample"),
        (X[:, :0], "0 feature"),
        (X[:1], "n_samples=1 is fewer than n_clusters=2"),
        (X + 1j, "Complex"),
        (X.astype("datetime64[s]"), "real numbers"),
        ([[1, 2], [3]], "rectangular"),
        ([[1, 2], [3, "four"]], "'four' at row 1, column 1"),
        ([[1, 2], [None, 4]], "NaN at row 1, column 0"),
        ([[10**400], [1]], "row 0, column 0"),
        ([[0], [1], [1e300]], "placeholder"),
        (np.ma.masked_equal(X, 3), "masked"),
        (pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), r"'x' at row 0, column 1 \('b'\)"),
        (pd.DataFrame({"a": [1, 2], "b": pd.array([1, None])}), r"row 1, column 1 \('b'\)"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(data)


def test_a_start_with_its_columns_in_another_order():
    frame = pd.DataFrame(X, columns=["a", "b"])
    with pytest.raises(ValueError, match="X and init must have the same columns"):
        KMeans(2, init=frame[["b", "a"]][:2]).fit(frame)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("n_clusters", value) for value in (0, -1, 2.5, "3", True, None)),
        *(("init", value) for value in ("best", [[1, 2]], [[1], [2]], [[1, 2], [3, np.nan]], None)),
        *(("n_init", value) for value in (0, "many", 1.5)),
        *(("tol", value) for value in (-1, np.nan, "small")),
        *(("random_state", value) for value in (-1, "seed", 1.5)),
        ("max_iter", 0),
        ("algorithm", "full"),
        ("metric", "manhattan"),
        ("backend", "cuda"),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=f"^{name} "):
        KMeans(**{"n_clusters": 2, name: value}).fit(X)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1], "one value for each row"),
        (np.ones((6, 1)), "one value for each row"),
        ([1, 1, -2, 1, 1, 1], "row 2 has -2"),
        ([1, np.nan, 1, 1, 1, 1], "row 1 has nan"),
        ([1, 1, 1, np.inf, 1, 1], "row 3 has inf"),
        (np.zeros(6), "zero for every row"),
    ],
)
def test_bad_weights(backend, weights, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(backend.put(X), sample_weight=backend.put(weights))


def test_the_wrong_number_of_columns(backend):
    with pytest.raises(ValueError, match="X has 1 features, but KMeans is expecting 2"):
        KMeans(2).fit(X).predict(backend.put(X[:, :1]))


def test_a_failed_fit_leaves_the_model_as_it_was():
    model = KMeans(2, random_state=0)
    with pytest.raises(ValueError, match="fewer"):
        model.fit([[1, 2, 3]])
    with pytest.raises(NotFittedError):
        model.predict(X)
    labels = model.fit_predict(X)
    with pytest.raises(ValueError, match="fewer"):
        model.fit([[1, 2, 3]])
    assert model.predict(X).tolist() == labels.tolist()
