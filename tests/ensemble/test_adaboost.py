import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import AdaBoostClassifier as ScikitBoost

from gpuclust import AdaBoostClassifier
from tests.support import oracles


def by_the_book(X, y, weights, n_rounds):
    """(feature, threshold) and say of each stump."""
    found, n_classes = [], y.max() + 1
    for _ in range(n_rounds):
        weights = weights / weights.sum()

        def sides(cut, weights=weights):
            return [
                np.bincount(y[side], weights[side], n_classes)
                for side in (X[:, cut[0]] <= cut[1], X[:, cut[0]] > cut[1])
            ]

        cuts = [
            (at, middle)
            for at, column in enumerate(X.T)
            for middle in np.convolve(np.unique(column), [0.5] * 2, "valid")
        ]
        cut = max(cuts, key=lambda cut: round(sum((side**2).sum() / side.sum() for side in sides(cut)), 11))
        wrong = np.argmax(sides(cut), axis=1)[(X[:, cut[0]] > cut[1]) * 1] != y
        say = np.log((1 - weights[wrong].sum()) / weights[wrong].sum() * (n_classes - 1))
        found.append((*cut, say))
        weights = weights * np.exp(say * wrong)
    return found


@pytest.mark.parametrize("n_classes", [2, 4])
def test_it_equals_the_book(backend, rng, n_classes):
    X, y = oracles.blobs(rng, rng.normal(size=(n_classes, 3)), 25)
    X[:, 1], weights = X[:, 1].round(), rng.random(len(X))
    model = AdaBoostClassifier(n_estimators=12).fit(backend.put(X), backend.put(y), backend.put(weights))
    found = [(*stump[:2], say) for stump, say in zip(model.estimators_, model.estimator_weights_, strict=True)]
    assert_allclose(found, by_the_book(X, y, weights, 12))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_results_mean_what_they_do_in_scikit_learn(backend, rng, n_classes):
    X, y = oracles.blobs(rng, rng.normal(size=(n_classes, 4)), 80, dtype=np.float32)
    options, rows = {"n_estimators": 9, "learning_rate": 0.7}, backend.put(X)
    ours, theirs = AdaBoostClassifier(**options).fit(rows, y), ScikitBoost(**options).fit(X, y)
    for name in ("estimator_weights_", "estimator_errors_", "feature_importances_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name))
    for method in ("predict", "predict_proba", "decision_function"):
        assert_allclose(backend.get(getattr(ours, method)(rows)), getattr(theirs, method)(X), atol=1e-12)
        stages = [
            list(map(backend.get, getattr(model, f"staged_{method}")(given)))
            for model, given in [(ours, rows), (theirs, X)]
        ]
        assert_allclose(*stages, atol=1e-12)
    assert list(ours.staged_score(rows, y)) == list(theirs.staged_score(X, y))


@pytest.mark.parametrize("column", [np.arange(40) + 1.7e9, 1 + np.arange(40) * 2.0**-52, np.arange(-20, 20) * 8e306])
def test_any_two_values_can_be_told_apart(backend, column):
    X, y = backend.put(column[:, None]), np.arange(40) >= 20
    model = AdaBoostClassifier().fit(X, y)
    assert (model.score(X, y), len(model.estimators_)) == (1, 1)


def test_constant_columns_give_the_commonest_class(backend):
    model = AdaBoostClassifier().fit(backend.put(np.ones((5, 2))), ["b", "a", "b", "b", "a"])
    assert (model.predict([[0, 9]]).tolist(), model.feature_importances_.tolist()) == (["b"], [0, 0])


def test_resampling_is_seeded_and_about_as_good(backend, rng):
    X, y = oracles.blobs(rng, 2 * np.eye(3), 200)
    one, same, other = (
        AdaBoostClassifier(n_estimators=20, resample=True, random_state=seed).fit(backend.put(X), y)
        for seed in (0, 0, 1)
    )
    assert one.estimators_ == same.estimators_ != other.estimators_
    assert one.score(X, y) > AdaBoostClassifier(n_estimators=20).fit(X, y).score(X, y) - 0.04


def test_many_rounds_stay_finite(backend, rng):
    X, y = oracles.blobs(rng, [[0, 0], [3, 3]], 15)
    model = AdaBoostClassifier(n_estimators=150, learning_rate=2.5).fit(backend.put(X), y)
    assert_array_equal(np.isfinite(model.predict_proba(X)), True)


@pytest.mark.parametrize("options", [{"estimator": "tree"}, {"n_estimators": 0}, {"learning_rate": 0}])
def test_a_bad_parameter_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        AdaBoostClassifier(**options).fit([[0], [1]], [0, 1])


def test_a_class_of_no_weight_changes_nothing(rng):
    X, y = oracles.blobs(rng, np.eye(2), 50)
    weighted = AdaBoostClassifier().fit(np.r_[X, [[0, 0]]], [*y, 2], [1] * 100 + [0])
    assert_allclose(weighted.estimator_weights_, AdaBoostClassifier().fit(X, y).estimator_weights_)
