"""Labels and categories of NumPy's variable-width StringDType."""

import numpy as np
import pytest
from numpy.dtypes import StringDType
from numpy.testing import assert_array_equal
from sklearn.model_selection import GroupKFold

from gpuclust import AdaBoostClassifier, KNeighborsClassifier, load, metrics, save, sweep_neighbors

X = np.array([[0], [1], [2], [3], [10], [11], [12], [13]])
WORDS = ["a label too long to be stored inline"] * 4 + ["é"] * 4
Y = np.array(WORDS, StringDType())


@pytest.mark.parametrize("model", [KNeighborsClassifier(3), AdaBoostClassifier()], ids=repr)
def test_classifiers(model, tmp_path):
    assert model.fit(X, Y).predict(X).tolist() == WORDS
    assert model.score(X, Y) == 1
    save(model, tmp_path / "model")
    assert load(tmp_path / "model").predict(X).tolist() == WORDS


def test_scores_and_sweeps():
    for score in (metrics.silhouette_score, metrics.calinski_harabasz_score, metrics.davies_bouldin_score):
        assert score(X, Y) == score(X, WORDS)
    groups = np.array(list("pq" * 4), StringDType())
    for options in ({}, {"cv": 2}, {"cv": GroupKFold(2), "groups": groups}):
        assert sweep_neighbors(X, Y, [1], **options).best_accuracy == 1


@pytest.mark.parametrize("metric", ["hamming", "gower"])
def test_categories(metric):
    assert_array_equal(metrics.pairwise_distances(Y[:, None], metric=metric)[0], [0] * 4 + [1] * 4)


@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_missing_label_is_refused(missing):
    labels = np.array([*WORDS[:-1], missing], StringDType(na_object=missing))
    for call in (KNeighborsClassifier().fit, metrics.silhouette_score):
        with pytest.raises(ValueError, match="missing"):
            call(X, labels)
