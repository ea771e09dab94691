import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold

from benchmarks import datasets
from benchmarks.harness import Unavailable
from gpuclust import KNeighborsClassifier, KNeighborsRegressor, sweep_neighbors
from tests.support import oracles

LINE = np.arange(1.0, 6)[:, None]


def test_three_of_five_votes(backend):
    model = KNeighborsClassifier().fit(backend.put(LINE), ["A", "B", "A", "C", "A"])
    assert model.predict(backend.put([[0.0]])).tolist() == ["A"]
    assert backend.get(model.predict_proba(backend.put([[0.0]]))).tolist() == [[3 / 5, 1 / 5, 1 / 5]]


@pytest.mark.parametrize("k", [2, 4])
def test_a_tied_vote_goes_to_the_first_class(backend, k):
    model = KNeighborsClassifier(k).fit(backend.put(LINE), ["c", "b", "c", "b", "a"])
    assert model.predict(backend.put([[0.0]])).tolist() == ["b"]


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize(("k", "n_classes"), [(1, 3), (6, 3), (6, 40)])
def test_equals_the_oracle(backend, rng, weights, k, n_classes):
    X, queries = rng.normal(size=(400, 3)), rng.normal(size=(150, 3))
    y, targets = 10 * rng.permutation(np.arange(400) % n_classes), rng.normal(size=(400, 2))
    distances, rows = oracles.neighbors(oracles.distances(queries, X, "euclidean"), k)
    votes = 1 / distances if weights == "distance" else np.ones_like(distances)
    votes /= votes.sum(axis=1, keepdims=True)
    shares = np.stack([(votes * (y[rows] == 10 * label)).sum(axis=1) for label in range(n_classes)], axis=1)

    X, queries = backend.put(X), backend.put(queries)
    classifier = KNeighborsClassifier(k, weights=weights).fit(X, backend.put(y))
    predicted = classifier.predict(queries)
    assert (type(predicted), predicted.device) == (type(X), X.device)
    assert_allclose(backend.get(classifier.predict_proba(queries)), shares, atol=1e-14)
    assert_array_equal(backend.get(predicted), 10 * shares.round(12).argmax(axis=1))
    assert classifier.score(queries, predicted, backend.put(np.ones(150))) == 1

    regressor = KNeighborsRegressor(k, weights=weights).fit(X, backend.put(targets))
    assert_allclose(
        backend.get(regressor.predict(queries)), (votes[:, :, None] * targets[rows]).sum(axis=1), atol=1e-14
    )
    assert regressor.score(queries, regressor.predict(queries)) == 1


@pytest.mark.parametrize("unit", [1, 1e-310])
def test_neighbours_at_distance_zero_share_all_the_weight(backend, unit):
    model = KNeighborsRegressor(3, weights="distance").fit(backend.put(unit * np.array([[0], [0], [3.0]])), [1, 3, 100])
    assert_allclose(backend.get(model.predict(backend.put(unit * np.array([[0], [1.0]])))), [2, 54 / 2.5])


def test_a_callable_weighs_the_distances():
    assert KNeighborsRegressor(2, weights=lambda d: d).fit(LINE, [0, 3, 9, 9, 9]).predict([[0]]).tolist() == [2]
    with pytest.raises(ValueError, match="weights must return"):
        KNeighborsRegressor(2, weights=lambda d: 0 * d).fit(LINE, LINE).predict([[0]])


def test_several_outputs():
    model = KNeighborsClassifier(3).fit(LINE, [["a", "x"], ["a", "y"], ["b", "y"], ["b", "z"], ["b", "z"]])
    assert model.predict([[0], [9]]).tolist() == [["a", "y"], ["b", "z"]]
    assert [shares.shape for shares in model.predict_proba([[0]])] == [(1, 2), (1, 3)]


def test_the_caller_overwrites_its_targets_after_fitting():
    y = np.arange(5.0)
    models = KNeighborsRegressor(1).fit(LINE, y), KNeighborsClassifier(1).fit(LINE, y)
    y[:] = 0
    assert [model.predict([[5]])[0] for model in models] == [4, 4]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1], "each of the 5 rows"),
        (None, "requires y"),
        ([0, 1, np.nan, 1, 0], "y contains NaN at row 2"),
        (["a", None, "b", "a", "b"], "missing"),
        (["a", np.nan, "b", "a", "b"], "missing"),
        ([0.5, 1, 2, 3, 4], "continuous"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier().fit(LINE, y)


@pytest.fixture
def labelled(rng):
    return rng.integers(0, 6, (150, 3)) * 1.0, rng.choice(["a", "b", "c"], 150, p=[0.2, 0.5, 0.3])


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_leave_one_out_equals_dropping_each_row(backend, labelled, weights):
    X, y = labelled
    result = sweep_neighbors(backend.put(X), y, [7, 1, 2, 7], weights=weights, metric="manhattan")
    for k, accuracy in zip(result.ks, result.accuracy, strict=True):
        model = KNeighborsClassifier(k, weights=weights, p=1)
        right = [model.fit(np.delete(X, i, 0), np.delete(y, i)).predict(X[i : i + 1])[0] == y[i] for i in range(150)]
        assert accuracy == np.mean(right)
    assert result.ks.tolist() == [1, 2, 7]
    assert (result.best_k, result.best_accuracy) == (result.ks[result.accuracy.argmax()], result.accuracy.max())
    assert (result.baseline, result.commonest_class) == (np.mean(y == "b"), "b")


@pytest.mark.parametrize("cv", [4, KFold(3, shuffle=True, random_state=0), GroupKFold(3)])
def test_cross_validation_equals_a_grid_search(backend, labelled, cv):
    (X, y), groups = labelled, np.arange(150) % 7 if isinstance(cv, GroupKFold) else None
    grid = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": range(1, 12)}, cv=cv).fit(X, y, groups=groups)
    for data, metric in [(X, "euclidean"), (oracles.distances(X, X, "euclidean"), "precomputed")]:
        result = sweep_neighbors(backend.put(data), y, range(1, 12), cv=cv, groups=groups, metric=metric)
        assert_allclose(result.accuracy, grid.cv_results_["mean_test_score"])
        assert result.best_k == grid.best_params_["n_neighbors"]


def test_default_ks_fit_the_data(labelled):
    assert sweep_neighbors(*labelled).ks.tolist() == list(range(1, 31))
    assert sweep_neighbors(LINE, [0, 0, 1, 1, 1]).ks.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("ks", "message"), [([], "at least one K"), (5, "at least one K"), ([0], "at least 1"), ([5], "4 rows")]
)
def test_bad_ks(ks, message):
    with pytest.raises(ValueError, match=message):
        sweep_neighbors(LINE, [0, 0, 1, 1, 1], ks)


@pytest.mark.slow
def test_fashion_mnist_scores():
    try:
        train, test = datasets.fashion_mnist("train"), datasets.fashion_mnist("t10k")
    except Unavailable as reason:
        pytest.skip(str(reason))
    assert [KNeighborsClassifier(k).fit(*train).score(*test) for k in (1, 5)] == [0.8497, 0.8554]
