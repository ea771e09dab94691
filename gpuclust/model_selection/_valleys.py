"""How deep the valleys of density between clusters are, whatever the clusters' shapes.

The pass between two clusters is the densest place on their border. Its density is measured by a radius that holds a few
rows there. A valley is deep if, inside both clusters, that same radius holds many rows.
"""

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._primitives.pairs import Pairs

_NEIGHBORS = 40
_AT_THE_PASS = (3, 6, 12)  # A small count sees a narrow gap, and a large one a shallow dip.
_INSIDE = 0.75  # This quantile of a cluster's rows stands for its inside.


class Valleys:
    """The nearest neighbours of some rows, from which any labelling of them is measured."""

    def __init__(self, pairs: Pairs) -> None:
        self._distances, self._neighbors = pairs.nearest(None, None, min(_NEIGHBORS, pairs.n_rows))

    def depth(self, labels: Array) -> float:
        """Count the rows inside the least distinct cluster within the radius that holds about six at its pass."""
        foreign = labels[self._neighbors] != labels[:, None]
        rows, places = np.nonzero(foreign)
        others, own = self._neighbors[rows, places], np.where(foreign, np.inf, self._distances)[:, 1:]
        sizes = np.bincount(labels)
        inside = (np.cumsum(sizes) - sizes + np.ceil(_INSIDE * (sizes - 1)).astype(int))[sizes > 0]
        counts = []
        for rank in _AT_THE_PASS:
            cores, passes = self._distances[:, min(rank, own.shape[1])], np.full(len(sizes), np.inf)
            radii = np.maximum(self._distances[rows, places], np.maximum(cores[rows], cores[others]))
            for side in (rows, others):
                np.minimum.at(passes, labels[side], radii)
            within = np.count_nonzero(own < passes[labels, None], axis=1)
            counts.append(np.sort(labels.astype(np.int64) * _NEIGHBORS + within)[inside] % _NEIGHBORS)
        return float(np.prod(counts, axis=0).min() ** (1 / len(counts)))
