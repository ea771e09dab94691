"""Stability: how well clusters come back when a part of the rows is clustered afresh (Hennig, 2007)."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.model_selection._host_sample import (
    fixed_draws,
    kmeans_together,
    nearest_labels,
    real_clusters,
    some_rows,
    taken,
)

STEADY = 0.85
"""Clusters with this stability count as coming back."""
_RESAMPLES, _SHARE = 8, 0.8
_LEAST_ROWS, _ROWS_PER_CLUSTER = 1250, 16

Refit = Callable[[Array, list[int]], Iterator[Array]]
"""Given the row numbers of each resample and ascending k, it yields labels of the same shape for each k."""


def rows_to_resample(largest_k: int) -> int:
    """Say how many rows the resamples are drawn from."""
    return max(_LEAST_ROWS, _ROWS_PER_CLUSTER * largest_k)


@dataclass
class Stability:
    """Measures each k when it is first asked for."""

    labels: Callable[[int], Array]
    """It gives, for a k, the sweep's labels of the rows that are resampled."""
    refit: Refit
    _known: dict[int, float] = field(default_factory=lambda: {1: 1.0})

    def of(self, ks: Iterable[int]) -> list[float]:
        """Return the mean Jaccard overlap of each k's clusters with their best matches in the resamples."""
        ks = list(ks)
        if missing := sorted(set(ks) - set(self._known)):
            labels, draws = {k: self.labels(k) for k in missing}, fixed_draws()
            n_rows = len(labels[missing[0]])
            size = int(_SHARE * min(n_rows, rows_to_resample(missing[-1])))
            resamples = np.array([np.sort(draws.distinct_rows(n_rows, size, None)) for _ in range(_RESAMPLES)])
            possible = [k for k in missing if k <= size]
            self._known |= dict.fromkeys(missing[len(possible) :], 0.0)
            for k, found in zip(possible, self.refit(resamples, possible) if possible else (), strict=True):
                self._known[k] = float(np.mean(list(map(mean_overlap, labels[k][resamples], found))))
        return [self._known[k] for k in ks]


def mean_overlap(labels: Array, others: Array) -> float:
    """Average the Jaccard overlap of each cluster with its best match among the others. Outliers do not count."""
    sizes, other_sizes = np.bincount(labels), np.bincount(others)
    pairs, shared = np.unique(labels.astype(np.int64) * len(other_sizes) + others, return_counts=True)
    own, other = np.divmod(pairs, len(other_sizes))
    best = np.zeros(len(sizes))
    np.maximum.at(best, own, shared / (sizes[own] + other_sizes[other] - shared))
    return float(best[real_clusters(labels)].mean())


def kmeans_stability(points: Array, centers: dict[int, Array], spherical: bool) -> Stability:
    """Prepare to measure the stability of the k-means fits that have these `centers`."""
    points = taken(points, some_rows(len(points), rows_to_resample(max(centers))))
    return Stability(partial(_labels_by_centers, points, centers), partial(_refit_kmeans, points, spherical))


def _labels_by_centers(points: Array, centers: dict[int, Array], k: int) -> Array:
    return nearest_labels(points, centers[k])


def _refit_kmeans(points: Array, spherical: bool, resamples: Array, ks: list[int]) -> Iterator[Array]:
    """Fit k-means to all the resamples together."""
    sets = [taken(points, own) for own in resamples]
    for fits in kmeans_together(taken(points, resamples.ravel()), len(sets), ks, spherical):
        yield np.array([nearest_labels(own, fit.centers) for own, fit in zip(sets, fits, strict=True)])


def refit_estimators(make: Callable[[int], Any], rows: Array, resamples: Array, ks: list[int]) -> Iterator[Array]:
    """Fit `make(k)` to each resample of the `rows`, which are points or distances. A tree is built only once."""
    template = make(ks[0])
    square = getattr(template, "metric", None) == "precomputed"
    sets = (rows[np.ix_(own, own)] if square else rows[own] for own in resamples)
    if hasattr(template, "cut"):
        found = [[tree.cut(k) for k in ks] for tree in (make(ks[0]).fit(own) for own in sets)]
    else:
        found = [[make(k).fit_predict(own) for k in ks] for own in sets]
    return iter(np.array(found).swapaxes(0, 1))
