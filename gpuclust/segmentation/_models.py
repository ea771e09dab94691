"""These models join an estimator to the preparation of its columns, and give the columns of the output."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

import gpuclust
from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._primitives.metrics import metric_named
from gpuclust.segmentation._calibration import Curves, calibrated
from gpuclust.segmentation._choices import library_metric
from gpuclust.segmentation._rows import Rows
from gpuclust.segmentation._tables.preparing import Preparation
from gpuclust.segmentation._text.documents import TextModel
from gpuclust.segmentation._text.word_centers import nearest_by_words

NOISE = -1
EARTH_RADIUS_KM = 6371.0088  # This is the mean radius of the WGS 84 ellipsoid.


@dataclass
class Segmenter:
    """A segmenter assigns rows to segments, and measures how far each row lies from its centre."""

    estimator: Any
    preparation: Preparation | None
    metric: str
    numbers: Array
    """This gives the segment number of each of the estimator's labels."""
    centers: Array
    limits: Array
    """A row is unusual if it lies farther from the centre than its segment's limit."""
    text: TextModel | None = None
    vector_column: str | None = None

    def segments(self, rows: Rows) -> Array:
        """Give each row its segment. A row with no vector, or no known word, gets the label of noise."""
        if rows.usable is None or rows.usable.all():
            return self._nearest(rows, rows.matrix)
        segments = np.full(rows.n_rows, NOISE, np.int32)
        if rows.usable.any():
            segments[rows.usable] = self._nearest(rows, rows.matrix[rows.usable])
        return segments

    def _nearest(self, rows: Rows, matrix: Array) -> Array:
        if not (self.text and self._lacks_vectors(rows)):
            return self.renumber(self.estimator.predict(matrix))
        share = self.text.agreement
        tried = "" if share is None else f" That gave the vector's segment for {share:.0%} of held-out rows."
        warnings.warn(f"These rows have no vectors, so they are placed by their words.{tried}", stacklevel=4)
        return nearest_by_words(matrix, self.text.centers)

    def _lacks_vectors(self, rows: Rows) -> bool:
        return rows.are_documents and self.text is not None and self.text.centers is not None

    def renumber(self, labels: Array) -> Array:
        """Convert the estimator's labels to segment numbers. Noise stays noise."""
        return np.append(self.numbers, NOISE).astype(np.int32)[labels]

    def distances(self, rows: Rows, segments: Array) -> Array:
        """Compute each row's distance to the centre of its segment, with no extreme value pulled in. Noise has NaN."""
        if self.metric == "haversine":
            return self._kilometres(rows.matrix, segments)
        if rows.are_documents:
            return self._distances_of_documents(rows, segments)
        matrix, metric, out = rows.unclipped(), metric_named(library_metric(self.metric)), np.empty(len(segments))
        for span in spans(len(out), 2**18 // matrix.shape[1] + 1):
            points, centers = matrix[span].astype(np.float64), self.centers[segments[span]]
            if metric.on_directions:
                points, centers = unit_rows(points), unit_rows(centers)
            with np.errstate(over="ignore"):
                out[span] = metric.from_reduced(
                    np, metric.reduced.of_differences(np, points - centers), 1.0, matrix.shape[1]
                )
            if metric.on_directions:
                out[span][~(points.any(axis=1) & centers.any(axis=1))] = 1  # Zeros are this far from everything.
        out[segments == NOISE] = np.nan
        return out / len(rows.used) if self.metric == "gower" else out

    def _distances_of_documents(self, rows: Rows, segments: Array) -> Array:
        """Compute cosine distances from TF-IDF, whose rows have length 1. No distance between vectors is known."""
        out = np.full(len(segments), np.nan)
        for number, own in rows_by_segment(segments).items():
            if number != NOISE and not self._lacks_vectors(rows):
                center = self.centers[number]
                out[own] = np.maximum(1 - rows.matrix[own] @ center / np.linalg.norm(center), 0)
        return out

    def _kilometres(self, places: Array, segments: Array) -> Array:
        out = np.full(len(segments), np.nan)
        for number, own in rows_by_segment(segments).items():
            if number != NOISE:
                out[own] = gpuclust.pairwise_distances(places[own], self.centers[[number]], "haversine")[:, 0]
        return EARTH_RADIUS_KM * out

    def output_columns(self, rows: Rows, segments: Array, distances: Array) -> dict[str, Array]:
        """Return the columns `cluster`, `distance` and `unusual` for rows whose segments are known."""
        unusual = (distances > self.limits[segments]) | (segments == NOISE) | ~rows.mostly_present(self.metric)
        return {"cluster": segments, "distance": distances.astype(np.float32), "unusual": unusual.astype(np.int8)}

    def predict(self, rows: Rows) -> dict[str, Array]:
        """Assign the rows to segments, and return the columns of the output."""
        segments = self.segments(rows)
        return self.output_columns(rows, segments, self.distances(rows, segments))


def unit_rows(X: Array) -> Array:
    """Scale each row to unit length. A row of zeros stays as it is."""
    lengths = np.linalg.norm(X, axis=1, keepdims=True)
    return X / np.where(lengths > 0, lengths, 1)


def rows_by_segment(segments: Array) -> dict[int, Array]:
    """Return the row numbers of each segment that has any, in order and with noise last."""
    places = np.where(segments == NOISE, last := int(segments.max()) + 1, segments)
    order = np.argsort(places.astype(np.min_scalar_type(last)), kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(places))[:-1])
    return {NOISE if at == last else at: own for at, own in enumerate(groups) if len(own)}


@dataclass
class Classifier:
    """A classifier predicts the names in `classes`, whose places are the estimator's labels."""

    estimator: Any
    preparation: Preparation | None
    classes: list[str]
    calibration: Curves | None = None

    @property
    def metric(self) -> str | None:
        """Name the estimator's metric, if it has one."""
        return getattr(self.estimator, "metric", None)

    def probabilities(self, rows: Rows) -> Array:
        """Estimate each row's probability of each class that the estimator knows."""
        scores = self.estimator.predict_proba(rows.matrix)
        return scores if self.calibration is None else calibrated(scores, self.calibration)

    def predict(self, rows: Rows) -> dict[str, Array]:
        """Return the predicted class of each row, and a column of probabilities for each class."""
        names, probabilities = np.array(self.classes, object)[self.estimator.classes_], self.probabilities(rows)
        columns = zip(names, probabilities.T.astype(np.float32, order="C"), strict=True)
        return {"predicted": names[probabilities.argmax(axis=1)]} | {f"probability {name}": p for name, p in columns}
