"""This module finds the segments of prepared rows, and measures their stability under resampling."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import gpuclust
from gpuclust._backend.arrays import Array
from gpuclust._primitives.metrics import metric_named
from gpuclust.model_selection._sweep_k import METRICS_OF, default_linkage
from gpuclust.segmentation._metrics import library_metric
from gpuclust.segmentation._models import Segmenter
from gpuclust.segmentation._rows import Rows

_FIRST_KS, _SMALL_ROWS = range(2, 13), 5000
_SILHOUETTE_ROWS, _EXACT_ROWS = 500, 30_000
_RESAMPLES, _RESAMPLED_ROWS = 10, 1000


@dataclass(frozen=True)
class Settings:
    """These settings say how rows are clustered, whatever the number of segments."""

    method: str
    metric: str
    seed: int
    backend: str | None

    def estimator(self, k: int) -> Any:
        """Make an unfitted estimator for `k` clusters."""
        metric = library_metric(self.metric)
        seeded: dict[str, Any] = {"random_state": self.seed, "backend": self.backend}
        if self.method == "gmm":
            return gpuclust.GaussianMixture(k, **seeded)
        if self.method == "agnes":
            linkage = default_linkage(metric_named(metric))
            return gpuclust.AgglomerativeClustering(k, metric=metric, linkage=linkage, backend=self.backend)
        if self.method == "diana":
            return gpuclust.DivisiveClustering(k, metric=metric, backend=self.backend)
        return (gpuclust.KMeans if self.method == "kmeans" else gpuclust.KMedoids)(k, metric=metric, **seeded)

    def sweep(self, X: Array, ks: range | None) -> Any:
        """Fit and score each k. With no `ks`, a small table is tried with 2 to 12 first, and more only if needed."""
        options: dict[str, Any] = {
            "method": self.method,
            "metric": library_metric(self.metric),
            "random_state": self.seed,
        }
        options |= {"backend": self.backend, "silhouette": "auto" if len(X) <= _EXACT_ROWS else _SILHOUETTE_ROWS}
        if ks is None and 3 * _FIRST_KS[-1] <= len(X) <= _SMALL_ROWS:
            first = gpuclust.sweep_k(X, _FIRST_KS, **options)
            if not first.at_edge and _has_stopped_rising(first.scores["silhouette"]):
                return first
        return gpuclust.sweep_k(X, ks, **options)


def choose_settings(method: str | None, metric: str | None, seed: int, backend: str | None) -> Settings:
    """Fill in the default metric and a method that takes it, and refuse a method that does not."""
    metric = metric or "euclidean"
    method = method or ("kmeans" if metric in METRICS_OF["kmeans"] else "kmedoids")
    if metric not in METRICS_OF.get(method, [metric]):
        raise ValueError(f"--method {method} does not take --metric {metric}. Use kmedoids, agnes or diana.")
    return Settings(method, metric, seed, backend)


def _has_stopped_rising(silhouettes: Array) -> bool:
    """Tell whether the silhouettes of the last three k are no better than those of the four before."""
    return bool(np.nan_to_num(silhouettes[-3:]).mean() <= np.nan_to_num(silhouettes[-7:-3]).mean() + 0.01)


@dataclass(frozen=True)
class Segmentation:
    """A segmentation holds the model, the search for k if there was one, and the columns of the output."""

    model: Segmenter
    fitted: Any
    """This estimator found the segments. If it is hierarchical, another one labels new rows."""
    sweep: Any
    X: Array
    """These are the prepared rows that were fitted."""
    fitted_rows: Array
    """These are the places of the fitted rows in the table."""
    outputs: dict[str, Array]

    @property
    def fitted_segments(self) -> Array:
        """Return the segment of each row that was fitted."""
        return self.outputs["cluster"][self.fitted_rows]


def find_segments(rows: Rows, settings: Settings, k: int | range | None, with_sweep: bool) -> Segmentation:
    """Cluster the rows into `k` segments, or into the best number in a range, and number them from the largest.

    Rows that are mostly missing would all lie at the medians, so they are labelled but not fitted. If `with_sweep` is
    set, other numbers of segments are scored even when `k` is given.
    """
    if settings.metric == "cosine" and rows.table and not (is_nonzero := rows.matrix.any(axis=1)).all():
        raise ValueError(f"Row {is_nonzero.argmin() + 1:,} is all zeros, so it has no direction for --metric cosine.")
    full = rows.mostly_present()
    full = full if 2 * full.sum() > len(full) else np.ones_like(full)
    X = rows.matrix if full.all() else rows.matrix[full]
    if (most := k if isinstance(k, int) else k[-1] if k else 2) > len(X):
        raise ValueError(f"-k must be between 1 and the number of rows, {len(X):,}, got {most}.")
    if isinstance(k, int):
        sweep = (
            settings.sweep(X, range(2, min(len(X), max(10, k + 3)) + 1))
            if with_sweep and len(X) > 3 and k < 200
            else None
        )
        fitted = settings.estimator(k).fit(X)
    else:
        sweep = settings.sweep(X, k)
        fitted = sweep.model()
    labels = fitted.labels_ if hasattr(fitted, "labels_") else fitted.predict(X)
    predictor, centers = fitted, getattr(fitted, "cluster_centers_", getattr(fitted, "means_", None))
    if centers is None:  # A hierarchy has no centres, so a new row joins the segment of its nearest row.
        predictor = gpuclust.KNeighborsClassifier(
            1, metric=library_metric(settings.metric), backend=settings.backend
        ).fit(X, labels)
        centers = np.array([X[labels == label].mean(axis=0, dtype=float) for label in range(labels.max() + 1)])
    every = np.empty(len(full), np.int32)
    every[full] = labels
    if not full.all():
        every[~full] = predictor.predict(rows.matrix[~full])
    order = np.argsort(-np.bincount(every, minlength=len(centers)), kind="stable")
    numbers = np.argsort(order).astype(np.int32)
    model = Segmenter(predictor, rows.preparation, settings.metric, numbers, centers[order], np.zeros(len(centers)))
    segments = numbers[every]
    distances = model.distances(rows, segments)
    for number, own in enumerate(rows_by_segment(segments)):
        low, high, edge = np.quantile(np.minimum(distances[own], 1e300), [0.25, 0.75, 0.95])
        model.limits[number] = max(high + 3 * (high - low), edge * (1 + 1e-6))
    return Segmentation(model, fitted, sweep, X, np.flatnonzero(full), model.output_columns(rows, segments, distances))


def rows_by_segment(segments: Array) -> list[Array]:
    """Return the row numbers of each segment."""
    order = np.argsort(segments.astype(np.min_scalar_type(segments.max())), kind="stable")
    return np.split(order, np.cumsum(np.bincount(segments))[:-1])


def stability(found: Segmentation, settings: Settings) -> list[float]:
    """Compute each segment's mean Jaccard overlap with its best match in reclustered samples (Hennig, 2007)."""
    rng, n, k = np.random.default_rng(settings.seed), len(found.X), int(found.outputs["cluster"].max()) + 1
    size, overlaps = min(n * 4 // 5, max(_RESAMPLED_ROWS, 50 * k)), np.zeros((_RESAMPLES, k))
    if k == 1 or size < max(k, 2):
        return [np.nan] * k
    seen, segments = np.zeros(k), found.fitted_segments
    for resample in range(_RESAMPLES):
        sample = np.sort(rng.choice(n, size, replace=False))
        counts = np.zeros((k, k))
        np.add.at(counts, (segments[sample], settings.estimator(k).fit_predict(found.X[sample])), 1)
        sizes = counts.sum(axis=1)
        overlaps[resample], seen = (
            (counts / np.maximum(sizes[:, None] + counts.sum(axis=0) - counts, 1)).max(axis=1),
            seen + (sizes > 0),
        )
    return list(np.where(seen > 0, overlaps.sum(axis=0) / np.maximum(seen, 1), np.nan).tolist())
