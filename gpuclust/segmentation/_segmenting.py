"""This module clusters prepared rows, and makes the model that labels new ones."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

import gpuclust
from gpuclust._backend.arrays import Array
from gpuclust._primitives.metrics import metric_named
from gpuclust.model_selection._sweep_k import METRICS_OF, default_linkage
from gpuclust.segmentation._choices import library_metric
from gpuclust.segmentation._models import EARTH_RADIUS_KM, NOISE, Segmenter, rows_by_segment
from gpuclust.segmentation._rows import Rows
from gpuclust.segmentation._sampling import sample_of
from gpuclust.segmentation._text.documents import TextModel
from gpuclust.segmentation._text.latent import latent_rows, latent_start
from gpuclust.segmentation._text.word_centers import with_word_centers

_SILHOUETTE_ROWS, _EXACT_ROWS = 500, 3000
_JUDGED_ROWS, _JUDGED_KS = 20_000, range(2, 200)  # A given k is compared with others on a sample, if it is in range.
_SEARCHED_ROWS, _ROWS_PER_K = 100_000, 100
_FIRST_KS_OF_CATEGORIES = range(2, 13)  # A large k would only list their combinations.
_FIRST_KS_OF_LARGE_TABLES = range(2, 31)  # This takes a quarter of the time of the whole search.
_MIN_SAMPLES, _EPS_ROWS = 10, 2000
_USUAL_TOPICS, _SEARCHED_TOPICS = 20, 40  # A reader can take in about the first number at once.


@dataclass(frozen=True)
class Settings:
    """These settings say how rows are clustered."""

    k: int | range | None = None
    method: str = "auto"
    metric: str = "euclidean"
    seed: Any = 0
    backend: str | None = None
    eps: float | None = None
    min_samples: int | None = None
    min_cluster_size: int | None = None
    has_categories: bool = False
    first_ks: range | None = None
    """If no k is given, these are tried first, and more only if the best lies at their edge."""
    are_documents: bool = False
    wants_topics: bool = False
    """Documents seldom fall into groups by themselves, and are divided into topics even if they do not."""

    def __post_init__(self) -> None:
        if self.method != "auto" and library_metric(self.metric) not in METRICS_OF.get(self.method, [self._metric]):
            raise ValueError(f"--method {self.method} does not take --metric {self.metric}. Use kmedoids or agnes.")
        if self.method == "dbscan" and (self.k is not None or self.min_cluster_size is not None):
            raise ValueError("DBSCAN takes --eps and --min-samples, which decide the number and size of the segments.")
        if self.eps is not None and self.method != "dbscan":
            raise ValueError("--eps is for --method dbscan.")
        if not self.leaves_noise and (self.min_samples is not None or self.min_cluster_size is not None):
            raise ValueError("--min-samples and --min-cluster-size are for DBSCAN, and for HDBSCAN with no k.")

    @property
    def _metric(self) -> str:
        return library_metric(self.metric)

    @property
    def method_of_centers(self) -> str:
        """Name the plainest method that takes the metric."""
        return "kmeans" if self._metric in METRICS_OF["kmeans"] else "kmedoids"

    @property
    def leaves_noise(self) -> bool:
        """Tell whether density decides the segments, so that some rows may belong to none."""
        return self.method in ("dbscan", "hdbscan") and self.k is None

    def estimator(self, k: int) -> Any:
        """Make an unfitted estimator for `k` clusters."""
        seeded: dict[str, Any] = {"random_state": self.seed, "backend": self.backend}
        if self.method == "gmm":
            return gpuclust.GaussianMixture(k, **seeded)
        if self.method == "agnes":
            linkage = default_linkage(metric_named(self._metric))
            return gpuclust.AgglomerativeClustering(k, metric=self._metric, linkage=linkage, backend=self.backend)
        if self.method == "diana":
            return gpuclust.DivisiveClustering(k, metric=self._metric, backend=self.backend)
        return (gpuclust.KMeans if self.method == "kmeans" else gpuclust.KMedoids)(k, metric=self._metric, **seeded)

    def sweep(self, X: Array, ks: range | None) -> Any:
        """Fit and score each k. The silhouette is only shown, so on all but small tables it is sampled.

        Categories leave gaps between their combinations at every scale, which density would follow. So with them,
        "auto" clusters round centres.
        """
        method = self.method_of_centers if self.method == "auto" and self.has_categories else self.method
        options: dict[str, Any] = {"method": method, "metric": self._metric, "backend": self.backend}
        options |= {"silhouette": "auto" if X.shape[0] <= _EXACT_ROWS else _SILHOUETTE_ROWS, "random_state": self.seed}
        if ks is not None or self.first_ks is None or X.shape[0] < 3 * self.first_ks[-1]:
            return gpuclust.sweep_k(X, ks, **options)
        few = gpuclust.sweep_k(X, self.first_ks, **options)
        return few if not few.at_edge or (many := gpuclust.sweep_k(X, **options)).at_edge else many


class Search:
    """A search clusters the rows as the settings say, and on request compares the result with other k."""

    def __init__(self, X: Array, settings: Settings, unit: float) -> None:
        """Cluster the rows. A distance of 1 between them is shown to the user as `unit`."""
        self.X, self.settings, self.remark = X, settings, ""
        self.method, k = settings.method, settings.k
        if (most := k if isinstance(k, int) else k[-1] if k else 2) > X.shape[0]:
            remark = " Rows with no known word, or no vector, do not count." * settings.wants_topics
            raise ValueError(f"k must be between 1 and the number of rows, {X.shape[0]:,}, got {most}.{remark}")
        if settings.leaves_noise:
            self.estimator = self._fit_by_density(unit)
            self.labels = self.estimator.labels_
        elif settings.are_documents and not isinstance(k, int):
            self._fit(self._number_of_topics(k))
        elif k is None and settings.wants_topics and self.sweep.evidence == "none":
            self._fit(_usual_topics(X.shape[0]))
        elif not isinstance(k, int):
            self._take(self.sweep, self.sweep.best_k if k is None else _best_within(self.sweep, k))
        else:
            self._fit(k)

    @cached_property
    def judged_rows(self) -> Array | slice:
        """These rows are swept: all of them if one of the sweep's fits is kept, and otherwise a sample."""
        is_sampled = isinstance(self.settings.k, int) or self.settings.are_documents
        return sample_of(self.X.shape[0], _JUDGED_ROWS) if is_sampled else slice(None)

    @cached_property
    def _judged(self) -> Array:
        X = self.X[self.judged_rows]
        return latent_rows(X, self.settings.backend) if self.settings.are_documents else X

    @cached_property
    def sweep(self) -> Any:
        """This is the sweep over k, or None if there is nothing to compare."""
        if self.settings.leaves_noise:
            return None
        X, k = self._judged, self.settings.k
        if k is None and self.settings.are_documents:
            k = range(2, min(_SEARCHED_TOPICS, max(2, len(X) // 2)) + 1)
        if not isinstance(k, int):
            return self.settings.sweep(X, k)
        ks = range(2, min(X.shape[0], max(10, k + 3)) + 1)
        return self.settings.sweep(X, ks) if X.shape[0] > 3 and k <= _JUDGED_KS[-1] else None

    @property
    def is_swept(self) -> bool:
        """Tell whether the sweep has been run."""
        return "sweep" in vars(self)

    def stability(self, k: int) -> float:
        """Measure how well the `k` clusters of the method that was used come back under resampling."""
        sweep = self.sweep
        if sweep.method != self.method or k not in sweep.ks.tolist():
            sweep = replace(self.settings, method=self.method).sweep(self._judged, range(k, k + 1))
        return float(sweep.stability(k))

    def _fit(self, k: int) -> None:
        """Make `k` clusters. The method that a sweep chooses is evidence only for the k that it finds."""
        if self.method == "auto" and self.sweep and self.sweep.best_k == k:
            self.method = self.sweep.method
        elif self.method == "auto" or (self.method == "hdbscan" and k == 1):
            self.method = self.settings.method_of_centers
        settings = replace(self.settings, method=self.method)
        is_whole = self.X.shape[0] <= _JUDGED_ROWS
        is_fitted = is_whole and self.is_swept and self.sweep and self.sweep.method == self.method
        if is_fitted and self.method != "kmeans":  # A single k-means fit searches harder than a sweep's.
            self._take(self.sweep, k)
        elif self.method == "hdbscan":
            self._take(settings.sweep(self.X, range(k, k + 1)), k)
        elif settings.are_documents:
            self._fit_topics(k)
        else:
            self.estimator = settings.estimator(k).fit(self.X)
            self.labels = self._labels_of(self.estimator)

    def _number_of_topics(self, ks: range | None) -> int:
        """Take a k that is clear, and otherwise the one with the best silhouette among `ks` or up to the usual number.

        Weak evidence does not count, because singular vectors of words that are drawn at random give it too.
        """
        sweep, ks = self.sweep, ks or range(2, _usual_topics(self.X.shape[0]) + 1)
        if sweep.evidence == "clear":
            return int(sweep.best_k) if self.settings.k is None else _best_within(sweep, ks)
        silhouettes = np.where(np.isin(sweep.ks, ks), np.nan_to_num(sweep.scores["silhouette"], nan=-1), -2)
        least = silhouettes.max() - 2 * np.nan_to_num(sweep.scores["silhouette_se"][silhouettes.argmax()])
        return int(sweep.ks[silhouettes >= least][-1])  # Of those that sampling cannot tell apart, this is the finest.

    def _fit_topics(self, k: int) -> None:
        self.estimator = self.settings.estimator(k)
        usual, start = self.estimator.init, latent_start(self.X, k, self.settings.seed, self.settings.backend)
        self.labels = self.estimator.set_params(init=usual if start is None else start).fit(self.X).labels_
        self.estimator.set_params(init=usual)  # The start is as large as the centres, and is not worth saving.

    def _take(self, sweep: Any, k: int) -> None:
        self.method = sweep.method
        if self.method == "hdbscan":  # The tree's own clusters leave noise, unlike its cut.
            self.estimator, self.labels = None, sweep.labels(k)
        else:
            self.estimator = sweep.model(k)
            self.labels = self._labels_of(self.estimator)

    def _labels_of(self, estimator: Any) -> Array:
        return estimator.labels_ if hasattr(estimator, "labels_") else estimator.predict(self.X)

    def _fit_by_density(self, unit: float) -> Any:
        settings, X = self.settings, self.X
        options: dict[str, Any] = {"metric": settings._metric, "backend": settings.backend}
        size = settings.min_cluster_size or min(max(5, math.isqrt(X.shape[0])), X.shape[0])
        n_near = settings.min_samples or min(size, _MIN_SAMPLES)
        if self.method == "hdbscan":
            estimator = gpuclust.HDBSCAN(min_cluster_size=size, min_samples=n_near, **options).fit(X)
            rule, remedy = f"have at least {size:,} rows, with density measured over {n_near}", "--min-cluster-size"
        else:
            eps = settings.eps / unit if settings.eps else _knee_of_neighbor_distances(X, n_near, options)
            estimator = gpuclust.DBSCAN(eps, min_samples=n_near, **options).fit(X)
            reach = f"{eps * unit:.3g}{' km' * (settings.metric == 'haversine')}"
            rule, remedy = f"join rows that have {n_near} rows within {reach}", "--eps"
        if estimator.labels_.max() == NOISE:
            raise ValueError(f"Every row is noise if segments must {rule}. Try another {remedy}.")
        self.remark = f"Segments {rule}. Rows that belong to none are noise."
        return estimator


def _knee_of_neighbor_distances(X: Array, n_near: int, options: dict[str, Any]) -> float:
    """Choose DBSCAN's radius where the sorted distances to the nth neighbour turn upward (Ester et al., 1996)."""
    index = gpuclust.NearestNeighbors(n_neighbors=min(n_near, X.shape[0]), **options).fit(X)
    reach = np.sort(index.kneighbors(X[sample_of(X.shape[0], _EPS_ROWS)])[0][:, -1])
    below_chord = np.linspace(reach[0], reach[-1], len(reach)) - reach
    half = len(reach) // 2
    return max(float(reach[half + below_chord[half:].argmax()]), float(np.finfo(np.float32).tiny))


def _usual_topics(n_rows: int) -> int:
    return min(_USUAL_TOPICS, max(2, round(math.sqrt(n_rows / 2))))


def _best_within(sweep: Any, ks: range) -> int:
    """Choose the recommended k, or the first alternative in the range if the recommendation lies outside it."""
    candidates = [k for k in (sweep.best_k, *(each.k for each in sweep.alternatives)) if k in ks]
    return int(candidates[0] if candidates else sweep.ks[0])


@dataclass(frozen=True)
class Clustering:
    """A clustering holds the model, the search that found it, and the columns of the output."""

    model: Segmenter
    search: Search
    fitted_rows: Array
    """These are the places in the table of the rows that were searched."""
    outputs: dict[str, Array]


def cluster_rows(rows: Rows, settings: Settings) -> Clustering:
    """Cluster the rows, and number the segments from the largest."""
    settings = _suited_to(rows, settings)
    fitted, n_rows = _rows_to_fit(rows, settings), rows.n_rows
    unit = {"haversine": EARTH_RADIUS_KM, "gower": 1 / max(len(rows.used), 1)}.get(settings.metric, 1.0)
    search = Search(rows.matrix if len(fitted) == n_rows else rows.matrix[fitted], settings, unit)
    predictor, centers = _predictor_and_centers(search)
    model = Segmenter(predictor, rows.preparation, settings.metric, np.arange(len(centers)), centers, None)
    labels = np.empty(n_rows, np.int32) if len(fitted) == n_rows else model.segments(rows)
    labels[fitted] = search.labels
    order = np.argsort(-np.bincount(labels[labels != NOISE], minlength=len(centers)), kind="stable")
    numbers = np.argsort(order).astype(np.int32)
    model = replace(model, numbers=numbers, centers=centers[order], limits=np.zeros(len(centers)))
    segments = model.renumber(labels)
    model.text, model.vector_column = _text_model(rows, segments, len(centers)), rows.vector_column
    distances = model.distances(rows, segments)
    for number, own in rows_by_segment(segments).items():
        if number != NOISE:
            low, high, edge = np.quantile(np.minimum(distances[own], 1e300), [0.25, 0.75, 0.95])
            model.limits[number] = max(high + 3 * (high - low), edge * (1 + 1e-6))
    return Clustering(model, search, fitted, model.output_columns(rows, segments, distances))


def _suited_to(rows: Rows, settings: Settings) -> Settings:
    """Fill in the settings that depend on the kind of rows."""
    settings = replace(settings, wants_topics=rows.documents is not None and rows.preparation is None)
    if rows.are_documents:
        return replace(settings, method="kmeans", are_documents=True)
    if any(column.levels for column in rows.used):
        return replace(settings, has_categories=True, first_ks=_FIRST_KS_OF_CATEGORIES)
    is_large_table = rows.preparation and rows.n_rows > _SEARCHED_ROWS
    return replace(settings, first_ks=_FIRST_KS_OF_LARGE_TABLES) if is_large_table else settings


def _text_model(rows: Rows, segments: Array, k: int) -> TextModel | None:
    """Keep what is needed to place a new text. A model of a table's columns needs those instead."""
    if rows.documents is None or rows.preparation:
        return None
    return rows.documents.model if rows.are_documents else with_word_centers(rows.documents, segments, k)


def _rows_to_fit(rows: Rows, settings: Settings) -> Array:
    """Choose the rows that are clustered. The model labels the others.

    Rows that are mostly missing would all lie at the medians. A search for both k and the method takes a sample.
    """
    is_full = rows.mostly_present(settings.metric)
    fitted = np.flatnonzero(is_full) if 2 * is_full.sum() > len(is_full) else np.arange(len(is_full))
    if rows.usable is not None and not len(fitted := np.flatnonzero(rows.usable)):
        raise ValueError("No row has a vector to cluster: all are missing, or all zeros under --metric cosine.")
    if settings.method != "auto" or isinstance(settings.k, int):
        return fitted
    return fitted[sample_of(len(fitted), max(_SEARCHED_ROWS, _ROWS_PER_K * (settings.k[-1] if settings.k else 0)))]


def _predictor_and_centers(search: Search) -> tuple[Any, Array]:
    """Return the estimator that labels new rows, and the centres. A tree's new row joins its nearest row's segment."""
    predictor, settings = search.estimator, search.settings
    if search.method in ("kmeans", "kmedoids", "gmm"):
        return predictor, predictor.means_ if search.method == "gmm" else predictor.cluster_centers_
    if not settings.leaves_noise:
        options: dict[str, Any] = {"metric": library_metric(settings.metric), "backend": settings.backend}
        predictor = gpuclust.KNeighborsClassifier(1, **options).fit(search.X, search.labels)
    groups = (search.X[own] for number, own in rows_by_segment(search.labels).items() if number != NOISE)
    is_on_sphere = settings.metric == "haversine"
    return predictor, np.array([mean_place(own) if is_on_sphere else own.mean(axis=0, dtype=float) for own in groups])


def mean_place(places: Array) -> Array:
    """Average latitudes and longitudes in radians as directions from the Earth's centre."""
    equatorial = np.mean(np.cos(places[:, 0]) * np.exp(1j * places[:, 1]))
    return np.array([np.arctan2(np.sin(places[:, 0]).mean(), abs(equatorial)), np.angle(equatorial)])
