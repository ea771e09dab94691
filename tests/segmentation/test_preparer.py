"""These tests use `TablePreparer` as a scikit-learn transformer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust import KMeans, KNeighborsClassifier, TablePreparer, load, save, segment
from tests.support.commands import PENGUINS


@pytest.mark.filterwarnings("ignore:Column .* is unlike")
@parametrize_with_checks([TablePreparer()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_pipeline_classifies_a_raw_frame():
    frame = pd.read_csv(PENGUINS)
    pipeline = make_pipeline(TablePreparer("classify"), KNeighborsClassifier(3))
    assert cross_val_score(pipeline, frame.drop(columns="species"), frame.species).mean() > 0.97


def test_it_prepares_rows_as_segment_does():
    frame = pd.read_csv(PENGUINS).dropna()
    labels = make_pipeline(TablePreparer(), KMeans(4, random_state=0)).fit_predict(frame)
    assert len(set(zip(labels, segment(frame, 4, "kmeans").labels, strict=True))) == 4


def test_a_hand_worked_table_through_a_model_file(tmp_path):
    frame = pd.DataFrame({"id": [1, 2, 3, 4], "x": [0, 5, None, 20], "kind": ["a", "b", "b", "a"]})
    preparer = TablePreparer("classify", metric="chebyshev").set_output(transform="pandas").fit(frame)
    save(preparer, tmp_path / "model")
    for each in (preparer, load(tmp_path / "model")):
        prepared = each.transform(frame.assign(kind=["a", "b", "b", "new"]).iloc[:, ::-1])
        assert_array_equal(prepared.columns, ["x", "kind: (other)", "kind: a", "kind: b"])
        assert_allclose(prepared, np.array([[0, 0, 1, 0], [0.25, 0, 0, 1], [0.25, 0, 0, 1], [1, 1, 0, 0]]))
