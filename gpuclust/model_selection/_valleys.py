"""The dip in density at the border between two clusters, whatever their shapes.

Each row's distance from the border is measured along the graph of nearest neighbours, so it follows curves. If the two
clusters are one, a band along the border holds as many rows as a band further in. A gap, valley or neck holds fewer.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from gpuclust._backend.arrays import Array
from gpuclust._primitives.pairs import Pairs
from gpuclust.model_selection._dips import standard_errors_above

_NEIGHBORS, _LINKED = 40, 12  # The first many find a border across a gap, and paths run through the second many.
# The band reaches this far to each side, in distances to a third neighbour. Any cut has an emptier band than that.
_REACHES = 2 ** (np.arange(5) / 2)
_INNER_BANDS = np.array([(start, start + width) for start in (1, 2) for width in (1, 2, 4)])  # These are in reaches.


class Valleys:
    """The nearest neighbours of some rows, from which the border between any two sets of them is measured."""

    def __init__(self, pairs: Pairs) -> None:
        reduced, self._neighbors = pairs.nearest(None, None, min(_NEIGHBORS + 1, pairs.n_rows))
        self._distances = pairs.lengths(pairs.distances(reduced))

    def n_cut(self, labels: Array) -> int:
        """Count the links between near neighbours that have different labels."""
        return int(np.count_nonzero(labels[self._neighbors[:, : _LINKED + 1]] != labels[:, None]))

    def depth(self, first: Array, second: Array) -> float:
        """Say by how many standard errors the border of two masks is emptier than both sides. It may be negative."""
        sides, smaller = first.astype(np.int8) - second, min(first.sum(), second.sum())
        (rows,) = np.nonzero(sides)
        inward = self._from_border(sides, rows)
        if inward is None:  # Nothing lies between them, but a few rows may have all their neighbours elsewhere.
            return float(standard_errors_above(smaller, 1, 0, 2)) if smaller > _NEIGHBORS else 0.0
        spacings = self._distances[:, min(3, self._distances.shape[1] - 1)]
        reaches = _REACHES[:, None] * max(np.median(spacings[first]), np.median(spacings[second]), inward.min())
        ascending = [np.sort(inward[own]) for own in (first, second)]
        near = sum(np.searchsorted(own, reaches) for own in ascending)
        inner = [np.diff(np.searchsorted(own, reaches[..., None] * _INNER_BANDS))[..., 0] for own in ascending]
        errors = standard_errors_above(np.array(inner), np.diff(_INNER_BANDS)[:, 0], near, 2)
        return float(errors.max(axis=2).min(axis=0).max())

    def _from_border(self, sides: Array, rows: Array) -> Array | None:
        """Measure the path to each of the `rows` from the middle of a link between sides 1 and -1, if there is one."""
        n_rows, neighbors, lengths = len(sides), self._neighbors[rows], self._distances[rows]
        relation = sides[neighbors] * sides[rows, None]
        at, rank = np.nonzero(relation < 0)
        if not len(at):
            return None
        border = (rank <= _LINKED) | (lengths[at, rank] <= 1.5 * lengths[at, rank].min())
        at, rank, starts = at[border], rank[border], np.full(n_rows, np.inf)
        for ends in (rows[at], neighbors[at, rank]):
            np.minimum.at(starts, ends, lengths[at, rank] / 2)
        # One more node stands for the border, so that a single search finds every path.
        (touching,), (at, rank) = np.nonzero(np.isfinite(starts)), np.nonzero(relation[:, : _LINKED + 1] > 0)
        links = np.r_[rows[at], np.full(len(touching), n_rows)], np.r_[neighbors[at, rank], touching]
        graph = csr_array(
            (np.r_[lengths[at, rank], starts[touching]], np.array(links, np.int32)), shape=(n_rows + 1, n_rows + 1)
        )
        return dijkstra(graph, directed=False, indices=n_rows)[:n_rows]
