"""Whatever R's `cluster` package gives regardless of the order of the rows."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpuclust import AgglomerativeClustering, DivisiveClustering, KMedoids
from gpuclust.metrics import pairwise_distances, silhouette_score
from tests.support import oracles


@pytest.fixture(params=["faithful", "flower", "ruspini", "votes_repub"])
def answers(request, public_data, backend):
    found = json.loads((public_data / "r-answers" / f"{request.param}.json").read_text())
    if "column_types" not in found:
        return backend.put(np.array(found["X"], float)), found
    frame = pd.DataFrame(found["X"])
    for column, kind in enumerate(found["column_types"]):
        frame[column] = frame[column] if kind == "numeric" else pd.Categorical(frame[column], ordered=kind == "ordinal")
    assert_allclose(pairwise_distances(frame, metric="gower"), found["gower"], rtol=1e-9)
    return frame, found


def test_pam(answers):
    X, found = answers
    runs = [
        (metric, run)
        for metric, results in found["metrics"].items()
        for run in results["pam"]
        if run["cost_order_invariant"]
    ]
    assert runs
    for metric, run in runs:
        model = KMedoids(run["k"], metric=metric, method="pam").fit(X)
        assert model.inertia_ == pytest.approx(run["total_cost"], rel=1e-9)
        if run["medoids_order_invariant"]:
            assert model.medoid_indices_.tolist() == sorted(run["medoids"])
            assert silhouette_score(X, run["labels"], metric=metric) == pytest.approx(run["silhouette_mean"], rel=1e-9)


def test_agnes_and_diana(answers):
    (X, found), n_checked = answers, 0
    for metric, results in found["metrics"].items():
        trees = [(DivisiveClustering(metric=metric), results["diana"])] if "diana" in results else []
        for linkage, expected in results.get("agnes", {}).items():
            if linkage != "ward" or metric == "euclidean":
                trees.append((AgglomerativeClustering(metric=metric, linkage=linkage), expected))
        for model, expected in trees:
            model.fit(X)
            if expected["heights_order_invariant"]:
                assert_allclose(model.linkage_[:, 2], expected["heights"], rtol=1e-9)
                assert model.coefficient_ == pytest.approx(expected["coefficient"], rel=1e-9)
                n_checked += 1
            if expected["cutree_order_invariant"]:
                assert all(
                    oracles.same_partition(model.cut(int(k)), labels) for k, labels in expected["cutree"].items()
                )
    assert n_checked
