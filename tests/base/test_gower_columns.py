import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import AgglomerativeClustering, DivisiveClustering, KMedoids, KNeighborsClassifier, sweep_k, use_backend
from gpuclust.metrics import pairwise_distances, silhouette_samples

ROWS = [[0, "a", True], [10, "b", None], [5, "a", False], [None, "b", False]]
EXPECTED = [[0, 1, 0.5, 1], [1, 0, 0.75, 0], [0.5, 0.75, 0, 0.5], [1, 0, 0.5, 0]]


@pytest.fixture(params=["portable", "fused"], autouse=True)
def _kernels(request):
    with use_backend(kernels=request.param):
        yield


@pytest.fixture
def table(rng):
    group = np.repeat([0, 1, 2], 30)
    frame = pd.DataFrame(rng.normal(size=(90, 2)) + 8 * group[:, None], columns=["x", "y"])
    frame["kind"], frame["flag"] = np.array(["p", "q", "r"])[group], pd.array(group == 1, "boolean")
    return frame.mask((rng.random(frame.shape) < 0.1) & [False, True, True, True]), group


@pytest.mark.parametrize("form", [list, pd.DataFrame, lambda rows: pd.DataFrame(rows).convert_dtypes()])
def test_by_hand(form):
    assert_allclose(pairwise_distances(form(ROWS), metric="gower"), EXPECTED)


def test_numbers_on_a_device(backend):
    X = backend.put(np.array([[0, 7, np.nan], [4, 7, 1], [1, 7, 3]]) + 1.7e9)
    assert_allclose(backend.get(pairwise_distances(X, metric="gower"))[0], [0, 0.5, 0.125])


def test_kinds_of_column():
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["S", "M", "L"], ["S", "M", "L"], ordered=True),
            "code": pd.Categorical([1, 2, 30]),
            "day": pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-05"]),
        }
    )
    for name, expected in {"size": [0, 0.5, 1], "code": [0, 1, 1], "day": [0, 0.25, 1]}.items():
        assert_allclose(pairwise_distances(frame[[name]], metric="gower")[0], expected)
    assert_allclose(pairwise_distances(np.array([[0, "a"], [1, "a"], [4, "a"]]), metric="gower")[0], [0, 0.125, 0.5])


def test_pairwise_ranges_cover_both_tables():
    one, others = [[44, 51]], [[20, 10], [31, 21], [45, 50], [70, 90]]
    assert_allclose(pairwise_distances(one, others, "gower"), [[0.49625, 0.3175, 0.01625, 0.50375]])
    assert_allclose(pairwise_distances(others, one, "gower").T, [[0.49625, 0.3175, 0.01625, 0.50375]])
    for split in (1, 3):
        assert_allclose(pairwise_distances(ROWS[split:], ROWS[:split], "gower"), np.array(EXPECTED)[split:, :split])


def test_a_fitted_model_keeps_the_ranges_of_its_training_rows():
    model = KNeighborsClassifier(2, metric="gower").fit([[0, "a"], [10, "b"]], [0, 1])
    assert_allclose(model.kneighbors([[4, "a"], [1e6, "z"]])[0], [[0.2, 0.8], [1, 1]])


def test_polars_columns_are_read_as_pandas_columns_are():
    frame = pl.DataFrame(
        {
            "level": pl.Series(["low", "mid", "high", None], dtype=pl.Enum(["low", "mid", "high"])),
            "code": pl.Series(["1", "2", "30", "1"], dtype=pl.Categorical),
            "day": pl.Series([0, 1, 4, 2]).cast(pl.Date),
            "flag": [True, False, None, True],
            "count": [0, 1, None, 4],
        }
    )
    for name, expected in {"level": [0, 0.5, 1], "code": [0, 1, 1], "day": [0, 0.25, 1]}.items():
        assert_allclose(pairwise_distances(frame[:3, [name]], metric="gower")[0], expected)
    for metric in ("gower", "hamming"):
        assert_allclose(pairwise_distances(frame, metric=metric), pairwise_distances(frame.to_pandas(), metric=metric))


def test_every_method_equals_its_run_on_the_matrix(table):
    frame, group = table
    between = pairwise_distances(frame, metric="gower")
    for make in (
        KMedoids,
        DivisiveClustering,
        *(
            lambda k, metric, kind=kind: AgglomerativeClustering(k, metric=metric, linkage=kind)
            for kind in ("single", "average")
        ),
    ):
        assert_array_equal(
            make(5, metric="gower").fit_predict(frame), make(5, metric="precomputed").fit_predict(between)
        )
    assert_allclose(
        silhouette_samples(frame, group, metric="gower"), silhouette_samples(between, group, metric="precomputed")
    )
    distances, rows = KNeighborsClassifier(metric="gower").fit(frame, group).kneighbors(frame)
    assert_allclose(distances, np.sort(between, axis=1)[:, :5], atol=1e-15)
    assert_array_equal(group[rows[:, 1]], group)
    model = KMedoids(3, metric="gower").fit(frame)
    assert_array_equal(model.predict(frame), model.labels_)


@pytest.mark.parametrize("method", ["kmedoids", "agnes", "diana"])
def test_a_sweep(table, method):
    result = sweep_k(table[0], range(2, 8), method=method, metric="gower", random_state=0)
    assert result.best_k == 3
    assert_array_equal(result.model().labels_, table[1])


@pytest.mark.parametrize(
    ("X", "Y", "message"),
    [
        ([[1, "a"], [None, None]], None, "Row 1 of X has no values"),
        ([[1], [np.inf]], None, "infinity"),
        ([[1]], [["a"]], "numbers"),
    ],
)
def test_bad_input(X, Y, message):
    with pytest.raises(ValueError, match=message):
        pairwise_distances(X, Y, "gower")


@pytest.mark.parametrize(
    "form",
    [
        lambda t: t.dt.tz_localize("UTC"),
        lambda t: t.dt.date,
        lambda t: t.dt.to_period("D"),
        lambda t: t.astype(object),
        lambda t: (t - t[0]).astype(object),
    ],
)
def test_every_kind_of_date_is_a_number(form):
    days = form(pd.Series(pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-05"])))
    assert_allclose(pairwise_distances(days.to_frame(), metric="gower")[0], [0, 0.25, 1])


def test_a_row_of_no_weight_does_not_stretch_the_ranges(rng):
    X = rng.random((40, 2))
    weighted = KMedoids(3, metric="gower").fit(np.r_[X, [[1e6, 0]]], sample_weight=[1] * 40 + [0])
    assert weighted.inertia_ == pytest.approx(KMedoids(3, metric="gower").fit(X).inertia_)
