"""What `--model` saves: an estimator, the preparation of its columns, and how to word its answers."""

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
    estimator: Any
    preparation: Preparation | None
    metric: str
    numbers: Array
    """For each of the estimator's labels, its segment."""
    centers: Array
    limits: Array
    """By segment. A row farther than this from the centre is unusual."""

    def distances(self, rows: Rows, segments: Array) -> Array:
        matrix, metric, out = rows.unfenced(), metric_named(library_metric(self.metric)), np.empty(len(segments))
        for span in spans(len(out), 2**18 // matrix.shape[1] + 1):
            points, centers = matrix[span].astype(np.float64), self.centers[segments[span]]
            if metric.on_directions:
                points, centers = (side / np.linalg.norm(side, axis=1, keepdims=True) for side in (points, centers))
            with np.errstate(over="ignore"):
                out[span] = metric.from_reduced(
                    np, metric.reduced.of_differences(np, points - centers), 1.0, matrix.shape[1]
                )
        return out / len(rows.used) if self.metric == "gower" else out

    def columns(self, rows: Rows, segments: Array, distances: Array) -> dict[str, Array]:
        unusual = (distances > self.limits[segments]) | ~rows.mostly_present()
        return {"cluster": segments, "distance": distances.astype(np.float32), "unusual": unusual.astype(np.int8)}

    def answers(self, rows: Rows) -> dict[str, Array]:
        segments = self.numbers[self.estimator.predict(rows.matrix)]
        return self.columns(rows, segments, self.distances(rows, segments))


@dataclass
class Classifier:
    estimator: Any
    preparation: Preparation | None
    classes: list[str]

    def answers(self, rows: Rows) -> dict[str, Array]:
        names, shares = np.array(self.classes, object), self.estimator.predict_proba(rows.matrix)
        probabilities = zip(names[self.estimator.classes_], shares.T.astype(np.float32, order="C"), strict=True)
        predicted = names[self.estimator.classes_[shares.argmax(axis=1)]]
        return {"predicted": predicted} | {f"probability {name}": column for name, column in probabilities}
