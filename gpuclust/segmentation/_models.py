"""These models join an estimator to the preparation of its columns, and give the columns of the output."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._primitives.metrics import metric_named
from gpuclust.segmentation._metrics import library_metric
from gpuclust.segmentation._rows import Rows
from gpuclust.segmentation._tables.preparing import Preparation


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

    def distances(self, rows: Rows, segments: Array) -> Array:
        """Compute each row's distance to the centre of its segment, with no extreme value pulled in."""
        matrix, metric, out = rows.unclipped(), metric_named(library_metric(self.metric)), np.empty(len(segments))
        for span in spans(len(out), 2**18 // matrix.shape[1] + 1):
            points, centers = matrix[span].astype(np.float64), self.centers[segments[span]]
            if metric.on_directions:
                points, centers = (side / np.linalg.norm(side, axis=1, keepdims=True) for side in (points, centers))
            with np.errstate(over="ignore"):
                out[span] = metric.from_reduced(
                    np, metric.reduced.of_differences(np, points - centers), 1.0, matrix.shape[1]
                )
        return out / len(rows.used) if self.metric == "gower" else out

    def output_columns(self, rows: Rows, segments: Array, distances: Array) -> dict[str, Array]:
        """Return the columns `cluster`, `distance` and `unusual` for rows whose segments are known."""
        unusual = (distances > self.limits[segments]) | ~rows.mostly_present()
        return {"cluster": segments, "distance": distances.astype(np.float32), "unusual": unusual.astype(np.int8)}

    def predict(self, rows: Rows) -> dict[str, Array]:
        """Assign the rows to segments, and return the columns of the output."""
        segments = self.numbers[self.estimator.predict(rows.matrix)]
        return self.output_columns(rows, segments, self.distances(rows, segments))


@dataclass
class Classifier:
    """A classifier predicts the names in `classes`, whose places are the estimator's labels."""

    estimator: Any
    preparation: Preparation | None
    classes: list[str]

    def predict(self, rows: Rows) -> dict[str, Array]:
        """Return the predicted class of each row, and a column of probabilities for each class."""
        names, probabilities = np.array(self.classes, object), self.estimator.predict_proba(rows.matrix)
        columns = zip(names[self.estimator.classes_], probabilities.T.astype(np.float32, order="C"), strict=True)
        predicted = names[self.estimator.classes_[probabilities.argmax(axis=1)]]
        return {"predicted": predicted} | {f"probability {name}": column for name, column in columns}
