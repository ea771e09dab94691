"""Testing for a dip in density between neighbouring clusters.

Rows are counted along a tube from one cluster's mean to the other's. One lump, however skewed or stretched, has a
single peak along such a tube. Two clusters have a stretch that is emptier than a stretch on either side of it.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from scipy.special import xlogy

from gpuclust._backend.arrays import Array
from gpuclust.model_selection._host_sample import real_clusters

# The emptiest of many stretches always looks low. Where the density is flat, which is the worst case, a dip averages
# the first of these figures, and the second is nearly three of its standard deviations.
_BY_CHANCE, _MARGIN = 2.0, 1.6
SIGNIFICANT = _BY_CHANCE + _MARGIN
"""One dip of this many standard errors is more than chance."""
DEEP = 5.0
"""Dips of this many standard errors are beyond doubt, even as the best of many tries."""
_MAX_CLUSTERS = 128

# The two means lie at 0 and 1. Stretches are runs of these bins, given by their first edge and their last.
_EDGES = np.arange(-3.5, 16) / 12
_VALLEYS = np.array([(at, at + width) for width in (1, 3, 5, 7, 9) for at in range(5, 15 - width)])
_PEAKS = np.array([(at, at + width) for width in (2, 4, 7) for at in range(len(_EDGES) - width)])


@dataclass(frozen=True)
class Dips:
    """The depth of the dip between each pair of neighbouring clusters, in standard errors."""

    depths: Array

    @property
    def mean(self) -> float:
        return float(self.depths.mean()) if len(self.depths) else 0.0

    @property
    def least(self) -> float:
        return float(self.depths.min()) if len(self.depths) else 0.0

    @property
    def significant(self) -> bool:
        """Whether the dips, taken together, are deeper than chance makes them."""
        return self.mean > _BY_CHANCE + _MARGIN / math.sqrt(max(len(self.depths), 1))

    @property
    def on_slopes(self) -> bool:
        """Whether the dips fall far short of a flat density's, as they do on the flanks of one peak."""
        return self.mean < _BY_CHANCE / 2

    @property
    def everywhere(self) -> bool:
        """Whether every dip would be significant by itself."""
        return self.least > SIGNIFICANT


def dips_between(points: Array, labels: Array) -> Dips:
    """Measure the dips along a minimum spanning tree of the clusters' means. Outlier clusters take no part."""
    real = real_clusters(labels)
    means = np.array([points[labels == label].mean(axis=0) for label in real])
    if len(real) > _MAX_CLUSTERS:  # One patch of neighbouring clusters then speaks for all.
        patch = np.argsort(cdist(means[:1], means)[0])[:_MAX_CLUSTERS]
        real, means, inside = real[patch], means[patch], np.isin(labels, real[patch])
        points, labels = points[inside], labels[inside]
    squares, apart = cdist(means, points, "sqeuclidean"), cdist(means, means, "sqeuclidean")
    pairs = zip(*minimum_spanning_tree(csr_array(apart)).nonzero(), strict=True)
    counts = (_tube_counts(squares, apart, a, b, labels == real[a], labels == real[b]) for a, b in pairs)
    return Dips(np.array(list(map(_deepest, counts))))


def mixture_dips(points: Array, labels: Array) -> Dips:
    """Measure the dips where the clusters are round on average, since long ones hide a dip along their means' line."""
    means = np.array([points[labels == label].sum(axis=0) for label in range(labels.max() + 1)])
    offsets = points - (means / np.maximum(np.bincount(labels), 1)[:, None])[labels]
    _, lengths, axes = np.linalg.svd(offsets, full_matrices=False)
    return dips_between(points @ axes.T / np.maximum(lengths, 1e-6 * lengths[0] or 1.0), labels)


def _tube_counts(squares: Array, apart: Array, a: int, b: int, in_a: Array, in_b: Array) -> Array:
    """Count the rows in each bin of the tube from mean a to mean b, given their squared distances from all the means.

    Whether a row is in the tube must not depend on how far along it lies, or the tube's shape would make a dip. So a
    row is slid to the middle, and is left out if a third mean is nearest to it there.
    """
    along = 0.5 + (squares[a] - squares[b]) / (2 * apart[a, b])
    across = np.maximum(squares[a] / apart[a, b] - along**2, 0)
    (rows,) = np.nonzero((np.abs(along - 0.5) < 1) & (across <= np.quantile(across[in_a | in_b], 0.9) + 1e-9))
    slid = squares[:, rows] - squares[a, rows] + (apart[b] - apart[a] - apart[a, b])[:, None] * (0.5 - along[rows])
    rows = rows[np.delete(slid, [a, b], axis=0).min(axis=0, initial=np.inf) >= 0]
    # A row pulls its own mean toward itself, and the rows near it follow. In many columns that alone would open a gap.
    pull = 2 * across[rows] * (in_a[rows] / in_a.sum() - in_b[rows] / in_b.sum())
    return np.histogram(along[rows] + pull, _EDGES)[0]


def _deepest(counts: Array) -> float:
    """Find the stretch that is most surely emptier than one on each side."""
    totals = np.r_[0, np.cumsum(counts)]
    low, high = np.diff(totals[_VALLEYS]), np.diff(totals[_PEAKS]).T
    z = np.maximum(standard_errors_above(high, np.diff(_PEAKS).T, low, np.diff(_VALLEYS)), 0)
    left, right = _PEAKS[:, 1] <= _VALLEYS[:, :1], _PEAKS[:, 0] >= _VALLEYS[:, 1:]
    return float(np.minimum((z * left).max(axis=1), (z * right).max(axis=1)).max())


def standard_errors_above(high: Array, high_width: Array, low: Array, low_width: Array) -> Array:
    """Compare the rates of two Poisson counts, by the signed root of the likelihood ratio."""
    low_rate, high_rate, rate = low / low_width, high / high_width, (low + high) / (low_width + high_width)
    deviance = 2 * (xlogy(low, low_rate) + xlogy(high, high_rate) - xlogy(low + high, rate))
    return np.sqrt(np.maximum(deviance, 0)) * np.sign(high_rate - low_rate)
