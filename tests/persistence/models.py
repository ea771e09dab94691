"""The models whose files are in tests/models. `python -m tests.persistence.models FOLDER` writes a new version's."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import clone

import gpuclust
from tests.support.estimators import ESTIMATOR_NAMES

FOLDER = Path(__file__).parents[1] / "models"
X = np.sin(np.arange(120.0).reshape(40, 3) ** 2) + 3 * (np.arange(40) % 2)[:, None]
Y = np.arange(40) % 3
MIXED = pd.DataFrame({"x": X[:, 0], "kind": ["a", "b", None, "c"] * 10, "day": pd.date_range("2020-01-01", periods=40)})
DISTANCES = np.abs(X[:, None] - X).sum(axis=2)
MODELS = {name: (getattr(gpuclust, name)(), X, Y) for name in ESTIMATOR_NAMES} | {
    "DBSCAN": (gpuclust.DBSCAN(0.8), X, Y),
    "haversine": (gpuclust.HDBSCAN(metric="haversine", store_centers="both"), X[:, :2] / 3, None),
    "gower": (gpuclust.KMedoids(2, metric="gower"), MIXED, None),
    "mismatch": (gpuclust.KNeighborsClassifier(3, metric="mismatch"), MIXED[["kind", "day"]], np.array(list("abc"))[Y]),
    "frame": (
        gpuclust.KMeans(2, metric="cosine", random_state=np.random.default_rng(0)),
        pd.DataFrame(X, columns=[*"abc"]),
        None,
    ),
    "precomputed": (gpuclust.KMedoids(3, metric="precomputed", init=range(3)), DISTANCES, None),
    "outputs": (gpuclust.KNeighborsClassifier(metric="minkowski", p=3), X.astype("f4"), np.c_[Y, Y % 2]),
    "gaps": (gpuclust.StandardScaler().set_output(transform="pandas"), np.where(X > 3.9, np.nan, X), None),
    "tied": (gpuclust.GaussianMixture(2, covariance_type="tied", means_init=X[:2], warm_start=True), X, None),
    "sparse": (gpuclust.KNeighborsRegressor(metric="cosine"), scipy.sparse.csr_array(X * (X > 1)), Y),
    "sparse-density": (gpuclust.DBSCAN(0.01, metric="cosine"), scipy.sparse.csr_array(X * (X > 0)), None),
    "stopped": (gpuclust.DivisiveClustering(3, compute_full_tree=False), X, None),
}


def fit(name):
    model, rows, y = MODELS[name]
    model = clone(model)
    if model.get_params().get("random_state", 0) is None:
        model.set_params(random_state=0)
    return model.fit(rows, y)


def answers(model, rows):
    if hasattr(model, "cut"):
        return model.cut(3)
    methods = ("predict_proba", "transform", "predict", "kneighbors")
    found = next(getattr(model, name) for name in methods if hasattr(model, name))(rows)
    return np.hstack(found) if isinstance(found, list) else np.asarray(found)


if __name__ == "__main__":
    folder, expected = Path(sys.argv[1]), {}
    for name in MODELS:
        gpuclust.save(model := fit(name), folder / f"{name}.gpuclust")
        expected[name] = answers(model, MODELS[name][1]).round(10).tolist()
    (folder / "answers.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")
