"""Every public call beside scikit-learn's, on shapes and forms of input that the other groups lack."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn import cluster, decomposition, ensemble, mixture, neighbors, preprocessing
from sklearn import metrics as scikit_metrics

import gpuclust
import gpuclust.metrics
from benchmarks import datasets
from benchmarks.harness import OURS, Case, Contest
from benchmarks.sparse_svd import documents

_SCIKIT = (cluster, decomposition, ensemble, mixture, neighbors, preprocessing, scikit_metrics)
_SHAPES = {
    "1x13": (1, 13, "float64"),
    "150x5": (150, 5, "float64"),
    "2kx40": (2000, 40, "float32"),
    "10kx13-frame": (10_000, 13, "frame"),
    "10kx300-uint8": (10_000, 300, "uint8"),
    "3kx2000": (3000, 2000, "float32"),
    "100kx45-fortran": (100_000, 45, "fortran"),
    "1Mx1": (10**6, 1, "float64"),
    "1Mx11": (10**6, 11, "float32"),
    "1x9000-sparse": (1, 9000, "sparse"),
    "400x3000-sparse": (400, 3000, "sparse"),
    "10kx30000-sparse": (10_000, 30_000, "sparse"),
}
_K, _TRAINING_ROWS = 7, 5000


@dataclass(frozen=True)
class Call:
    """`method` of the estimator `name`, or with no method the function. It is skipped past `most` rows or columns."""

    name: str
    method: str = ""
    options: tuple[tuple[str, Any], ...] = ()
    most: tuple[float, float] = (np.inf, np.inf)
    weighted: bool = False

    def suits(self, n_rows: int, n_features: int, form: str) -> bool:
        if n_rows > self.most[0] or (
            n_rows == 1 and (self.method.startswith(("fit", "partial")) or self.name.endswith("score"))
        ):
            return False
        if form != "sparse":
            return n_features <= self.most[1]
        # scikit-learn's other scores need dense rows, as its HDBSCAN does for most metrics.
        both_take_it = self.name.startswith(("KMeans", "Mini", "Trunc", "Nearest", "KNei", "DBSCAN", "pair", "sil"))
        return both_take_it and dict(self.options).get("metric", "cosine") in ("cosine", "euclidean", "manhattan")

    @property
    def label(self) -> str:
        varied = [str(value) for option, value in self.options if option in ("metric", "covariance_type", "linkage")]
        return "-".join([".".join(filter(None, [self.name, self.method])), *varied, *["weighted"] * self.weighted])


@cache
def _data(n_rows: int, n_features: int, form: str) -> tuple[Any, np.ndarray]:
    """Heavy-tailed groups of unequal sizes and spreads, away from the origin."""
    rng = np.random.default_rng(n_features)
    y = rng.permutation(np.r_[np.arange(_K), rng.choice(_K, n_rows, p=np.arange(1, _K + 1) / 28)][:n_rows])
    if form == "sparse":
        rows = documents(n_rows, n_features, 40)
        rows.indices, rows.indptr = (
            rows.indices.astype(np.int32),
            rows.indptr.astype(np.int32),
        )  # scikit-learn needs these.
        return rows, y
    X = datasets.mixture(n_rows, n_features, 1, seed=5) * rng.uniform(0.5, 2, _K)[y, None]
    X = X / np.sqrt(rng.chisquare(8, (n_rows, 1)) / 8) + rng.normal(10, 4 / n_features**0.3, (_K, n_features))[y]
    if form == "frame":
        import pandas as pd

        return pd.DataFrame(X).add_prefix("x"), y
    return (
        np.asfortranarray(X)
        if form == "fortran"
        else np.clip(8 * X, 0, 255).astype(form)
        if form == "uint8"
        else X.astype(form)
    ), y


def _prepared(owner: Any, call: Call, n_rows: int, n_features: int, form: str) -> Callable[[], Any]:
    fits = call.method.startswith(("fit", "partial")) or not call.method
    X, y = _data(n_rows if fits else max(n_rows, 150), n_features, form)
    options = dict(call.options)
    if call.name == "pairwise_distances":
        return partial(owner, X[:n_rows], X[: 3 * 10**6 // max(n_rows, 1000)], **options)
    if not call.method:
        return partial(owner, X, y, **options)
    if "n_components" in options:
        options["n_components"] = min(options["n_components"], _K if call.name == "GaussianMixture" else n_features)
    if call.name == "DBSCAN":
        options["eps"] = 1.001 * np.median(gpuclust.NearestNeighbors().fit(X).kneighbors(X[:99])[0][:, -1])
    model = owner(**options)
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    if owner is cluster.KMeans and n_rows <= 10_000 and fits:
        model.set_params(n_init=10)  # which is what it takes to find as good an optimum
    if fits:
        weights = {"sample_weight": 1 + y / 2} if call.weighted else {}
        return partial(getattr(model, call.method), X, y, **weights)
    model.fit(X[:_TRAINING_ROWS], y[:_TRAINING_ROWS])
    rows = model.transform(X[:n_rows]) if call.method == "inverse_transform" else X[:n_rows]
    if call.method == "radius_neighbors":
        return partial(model.radius_neighbors, rows, np.median(model.kneighbors(X[:99])[0][:, -1]))
    return partial(getattr(model, call.method), *[rows, y[:n_rows]][: 1 + (call.method == "score")])


def _contest(call: Call, shape: tuple[int, int, str], put: Callable[[Any], Any]) -> Contest:
    """The tests and the other groups check the answers."""
    warnings.simplefilter("ignore")
    ours = getattr(gpuclust if call.method else gpuclust.metrics, call.name)
    peer = next(getattr(module, call.name) for module in _SCIKIT if hasattr(module, call.name))
    contenders = {OURS: _prepared(ours, call, *shape), "scikit-learn": _prepared(peer, call, *shape)}
    return Contest(contenders, None, None, brief=True)


def _each(name: str, methods: str, most: tuple[float, float] = (np.inf, np.inf), **options: Any) -> list[Call]:
    return [
        Call(name, method.rstrip("*"), tuple(options.items()), most, method.endswith("*"))
        for method in methods.split() or [""]
    ]


_METRICS = ("manhattan", "chebyshev", "cosine", "hamming")
_CALLS = [
    *_each("KMeans", "fit fit* predict transform score", n_clusters=_K),
    *_each("MiniBatchKMeans", "fit partial_fit", n_clusters=_K),
    *(
        call
        for kind in ("full", "tied", "diag", "spherical")
        for call in _each(
            "GaussianMixture",
            "fit predict" + " predict_proba score_samples" * (kind == "full"),
            (np.inf if kind == "full" else 100_000, 300 if kind in ("full", "tied") else np.inf),
            n_components=_K,
            covariance_type=kind,
            max_iter=10,
            reg_covar=1e-3,
        )
    ),
    *_each("PCA", "fit transform inverse_transform score_samples", n_components=3),
    *_each("TruncatedSVD", "fit transform", (100_000, np.inf), n_components=3),
    *_each("DBSCAN", "fit", (10_000, np.inf)),
    *_each("HDBSCAN", "fit", (3000, 300), min_cluster_size=10),
    *_each("StandardScaler", "fit fit* transform inverse_transform"),
    *_each("MinMaxScaler", "fit transform"),
    *_each("NearestNeighbors", "fit kneighbors radius_neighbors", (100_000, np.inf)),
    *(call for name in _METRICS for call in _each("NearestNeighbors", "kneighbors", (10_000, 40), metric=name)),
    *_each("NearestNeighbors", "kneighbors", (2000, 40), metric="minkowski", p=3),
    *_each("KNeighborsClassifier", "fit predict predict_proba", (100_000, np.inf)),
    *_each("KNeighborsRegressor", "predict", (100_000, np.inf), weights="distance"),
    *_each("AdaBoostClassifier", "fit predict", (10_000, 300), n_estimators=20),
    *(
        call
        for kind in ("ward", "single", "average")
        for call in _each("AgglomerativeClustering", "fit", (3000, np.inf), n_clusters=_K, linkage=kind)
    ),
    *(
        call
        for name in ("euclidean", *_METRICS)
        for call in _each("pairwise_distances", "", (10_000, np.inf), metric=name)
    ),
    *_each("silhouette_score", "", (10_000, np.inf)),
    *_each("calinski_harabasz_score", ""),
    *_each("davies_bouldin_score", ""),
]
CASES = [
    Case(f"calls/{call.label}-{label}", partial(_contest, call, shape), {"native": 1})
    for call in _CALLS
    for label, shape in _SHAPES.items()
    if call.suits(*shape)
]
