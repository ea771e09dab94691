"""This module lays out the report's pictures, which the template draws as SVG. All lie in a box of 100 by 100."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import gpuclust
from gpuclust._backend.arrays import Array
from gpuclust.segmentation._choices import library_metric
from gpuclust.segmentation._findings import Study
from gpuclust.segmentation._models import NOISE, rows_by_segment, unit_rows
from gpuclust.segmentation._segmenting import mean_place

_ROWS, _LEAST_ROWS, _SILHOUETTE_ROWS, _LEAVES, _COMPONENTS = 2000, 8, 800, 30, 12
_CRITERIA = {
    "inertia": "Inertia: look for an elbow",
    "silhouette": "Silhouette: higher is better",
    "calinski_harabasz": "Calinski-Harabasz: higher is better",
    "davies_bouldin": "Davies-Bouldin: lower is better",
    "bic": "BIC: lower is better",
    "gap": "Gap from noise: higher is better",
}


@dataclass(frozen=True)
class Curve:
    """A curve has its `points` in the box, the place of the one that is `marked`, and labels for its axes."""

    title: str
    points: list[tuple[float, float]]
    ticks: list[tuple[float, int]]
    limits: list[float]
    marked: int | None


def pictures(study: Study, k: int, n_shown: int) -> dict[str, Any]:
    """Lay out every picture that applies, with the rows of the `n_shown` largest segments and of noise."""
    clustering, search = study.clustering, study.clustering.search
    groups = rows_by_segment(clustering.outputs["cluster"][clustering.fitted_rows])
    rng, share = np.random.default_rng(0), _ROWS / search.X.shape[0]
    picked = {
        number: rng.choice(own, min(len(own), max(_LEAST_ROWS, round(share * len(own)))), replace=False)
        for number, own in groups.items()
        if number < n_shown
    }
    labels = np.repeat(list(picked), list(map(len, picked.values())))
    X = search.X[np.concatenate(list(picked.values()))]
    X = X if study.rows.are_documents else np.asarray(X, float)
    plane, axes, variances = _plane(X, study)
    found: dict[str, Any] = {"map": _map(plane, labels) | {"axes": axes, "n_rows": len(labels)}, "curves": []}
    if search.sweep is not None and len(search.sweep.ks) > 1:
        scores = {title: search.sweep.scores[name] for name, title in _CRITERIA.items() if name in search.sweep.scores}
        found["curves"] = [c for title, own in scores.items() if (c := _curve(title, search.sweep.ks, own, k))]
    if len(variances) > 2:
        title, shown = "Share of the variance in each principal component", variances[:_COMPONENTS]
        found["scree"] = _curve(title, np.arange(len(shown)) + 1, shown, None)
    some = np.flatnonzero(labels != NOISE)[:: len(labels) // _SILHOUETTE_ROWS + 1]
    if 1 < len(set(labels[some])) < len(some):
        found["silhouettes"] = _silhouettes(X[some], labels[some], library_metric(search.settings.metric))
    if search.method in ("agnes", "diana") and len(search.X) > 1:
        found["tree"] = _tree(search.estimator.linkage_, clustering.fitted_rows + 1, k)
    return found


def _plane(X: Array, study: Study) -> tuple[Array, list[str], Array]:
    """Place the rows on two axes, name those, and return the principal components' shares of the variance."""
    metric, preparation = study.clustering.search.settings.metric, study.rows.preparation
    if study.rows.are_documents:
        return _plane_of_documents(X @ study.clustering.model.centers.T), [], np.empty(0)
    if metric == "haversine":
        latitude, meridian = mean_place(X)
        east = (X[:, 1] - meridian + np.pi) % (2 * np.pi) * np.cos(latitude)
        return np.column_stack([east, X[:, 0]]), ["west to east", "south to north"], np.empty(0)
    X = unit_rows(X) if metric == "cosine" else X / (np.abs(X).max() or 1)
    names = preparation.output_names() if preparation else ["x0", "x1"]
    if X.shape[1] == 1:
        spread = np.random.default_rng(0).random(len(X)) * np.ptp(X) / 3
        return np.column_stack([X, spread]), [names[0], "at random"], np.empty(0)
    if X.shape[1] == 2 or len(X) < 3 or not np.ptp(X, axis=0).any():
        is_place = bool(preparation and getattr(preparation.steps[-1], "meridian", None) is not None)
        return (X[:, 1::-1], names[1::-1], np.empty(0)) if is_place else (X[:, :2], names[:2], np.empty(0))
    pca = gpuclust.PCA(min(*X.shape, _COMPONENTS), random_state=0, backend="numpy")
    plane, shares = pca.fit_transform(X)[:, :2], pca.explained_variance_ratio_
    return plane, [f"principal component {at + 1} ({shares[at]:.0%} of the variance)" for at in (0, 1)], shares


def _plane_of_documents(similarities: Array) -> Array:
    """Put the topics round a circle, and each document where its similarities to them pull it.

    Topics share few words, so that no two principal components could show more than three of them.
    """
    pulls, angles = similarities**3, 2 * np.pi * np.arange(similarities.shape[1]) / similarities.shape[1]
    return pulls @ np.column_stack([np.sin(angles), np.cos(angles)]) / np.maximum(pulls.sum(axis=1)[:, None], 1e-300)


def _map(plane: Array, labels: Array) -> dict[str, Any]:
    """Fit the rows into the box with one scale for both axes, and put each segment's number at its median."""
    low, high = plane.min(axis=0), plane.max(axis=0)
    plane = (plane - (low + high) / 2) / (max((high - low) / (1, 0.7)) or 1) * (94, -94) + (50, 35)
    groups = {number: plane[own].round(1) for number, own in rows_by_segment(labels).items()}
    return {"groups": [(n, own.tolist(), np.median(own, axis=0).tolist()) for n, own in groups.items()]}


def _curve(title: str, ks: Array, values: Array, k: int | None) -> Curve | None:
    ks, values = ks[np.isfinite(values)], values[np.isfinite(values)]
    if len(ks) < 2:
        return None
    xs, ys = (100 * (own - own.min()) / (np.ptp(own) or 1) for own in (ks, values / 2))
    points = list(zip(xs.round(1).tolist(), (100 - ys).round(1).tolist(), strict=True))
    ticks = [(x, int(each)) for (x, _), each in zip(points, ks, strict=True)][:: (len(ks) + 8) // 9]
    marked = ks.tolist().index(k) if k in ks.tolist() else None
    return Curve(title, points, ticks, [float(values.min()), float(values.max())], marked)


def _silhouettes(X: Array, labels: Array, metric: str) -> list[tuple[int, list[tuple[float, float]]]]:
    """Outline each segment's sorted silhouettes, from -1 on the left to 1 on the right."""
    values, groups = gpuclust.silhouette_samples(X, labels, metric=metric, backend="numpy"), rows_by_segment(labels)
    top, shapes = 0.0, []
    for number, own in groups.items():
        height = 90 * len(own) / len(labels)
        xs = 50 + 50 * np.quantile(values[own], np.linspace(1, 0, 41))
        edge = zip(xs.round(1).tolist(), np.linspace(top, top + height, 41).round(2).tolist(), strict=True)
        shapes.append((number, [(50.0, top), *edge, (50.0, top + height)]))
        top += height + 10 / len(groups)
    return shapes


def _tree(linkage: Array, row_numbers: Array, k: int) -> dict[str, Any]:
    """Lay out the top of a tree. A leaf shows its row's number in the table, or its number of rows in brackets."""
    from scipy.cluster.hierarchy import dendrogram

    n, top = len(row_numbers), linkage[:, 2].max() or 1
    drawn = dendrogram(linkage, _LEAVES, "lastp", no_plot=True)
    leaves = [str(row_numbers[at]) if at < n else f"({linkage[at - n, 3]:,.0f})" for at in drawn["leaves"]]
    xs, ys = np.array(drawn["icoord"]) * 10 / len(leaves), 100 - 100 * np.array(drawn["dcoord"]) / top
    cut = 100 - 100 * linkage[n - k - 1 : n - k + 1, 2].mean() / top if 1 < k < n else None
    return {"links": np.stack([xs, ys], axis=2).round(1).tolist(), "leaves": leaves, "cut": cut}
