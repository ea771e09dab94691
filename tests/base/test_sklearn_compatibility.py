import contextlib
import doctest
import io
import re

import pandas as pd
import pytest
from sklearn import cluster, decomposition, ensemble, metrics, mixture, neighbors, preprocessing
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuclust
import gpuclust.metrics
from gpuclust import KMeans
from tests.support import oracles
from tests.support.estimators import ESTIMATOR_NAMES

ESTIMATORS = [getattr(gpuclust, name)() for name in ESTIMATOR_NAMES]


def _exemptions(estimator):
    if isinstance(estimator, gpuclust.KMedoids):
        return {
            "check_sample_weight_equivalence_on_dense_data": "it shuffles the rows, whose order numbers the clusters"
        }
    if not isinstance(estimator, KMeans | gpuclust.MiniBatchKMeans):
        return {}
    reason = "it shuffles the rows, which changes a random start"
    return {f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=_exemptions)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_in_a_pipeline_under_a_search(rng):
    frame = pd.DataFrame(rng.permutation(oracles.blobs(rng, [[0, 0], [9, 0], [0, 9]], 30)[0]), columns=["a", "b"])
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0)).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 3]}, cv=3).fit(frame)
    assert search.transform(frame).columns.tolist() == ["kmeans0", "kmeans1", "kmeans2"]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_each_estimator_under_a_search(rng, estimator):
    X, y = oracles.blobs(rng, [[0, 0], [9, 0], [0, 9]], 30)
    search = GridSearchCV(
        Pipeline([("scale", gpuclust.MinMaxScaler()), ("last", estimator)]),
        {"scale__feature_range": [(0, 1), (0, 2)]},
        scoring=lambda pipeline, X, y: pipeline[0].transform(X).max() * pipeline[-1].n_features_in_,
        error_score="raise",
    )
    assert search.fit(X, y).best_params_ == {"scale__feature_range": (0, 2)}


_MODULES = (cluster, decomposition, ensemble, metrics, mixture, neighbors, preprocessing)
PEERS = {
    name: getattr(module, name)
    for name in [*(type(each).__name__ for each in ESTIMATORS), *gpuclust.metrics.__all__]
    for module in _MODULES
    if hasattr(module, name)
}
_DIFFERENT = {"AgglomerativeClustering": "its example is all ties", "MiniBatchKMeans": "a seed draws other rows"}


@pytest.mark.parametrize("name", PEERS)
def test_scikit_learns_own_examples_with_the_import_changed(name):
    source = "gpuclust" if name[0].isupper() else "gpuclust.metrics"
    text = re.sub(rf"from sklearn[\w.]* import {name}\b", f"from {source} import {name}", PEERS[name].__doc__)
    scope, number = {}, r"-?\d+\.?\d*"
    for example in doctest.DocTestParser().get_examples(text):
        with contextlib.redirect_stdout(io.StringIO()) as shown:
            exec(compile(example.source, name, "single"), scope)
        got, wanted = (
            list(map(float, re.findall(number, re.sub(r"(int|float)\d+", "", each))))
            for each in (shown.getvalue(), example.want)
        )
        assert name in _DIFFERENT or not wanted or got == pytest.approx(wanted, abs=0.01, rel=1e-3)
    assert scope[name].__module__.startswith("gpuclust")
