"""This cuts HDBSCAN's spanning tree into exactly k groups, among which outliers never count.

Cutting the k - 1 heaviest edges would split off outliers. An edge is worth instead what it would cost, as a sum of
squares, to move the smaller of the two clusters that it merges across the gap: their number times its squared weight.
So a long gap counts for little behind a few rows, and a slight dip counts between two large clusters.

However far away they lie, a few rows are no group. The smaller cluster must have a real size, unless too few do.
Each group then includes one whole side of a merge that was cut, and so has that size too.
"""

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.cluster._density.density_tree import DensityTree
from gpuclust.cluster._hierarchy.pointers import components_of, numbered_in_order

_LEAST_SHARE = 0.1  # A group of real size has at least this share of the rows of an average one.


class Cuts:
    """This ranks a tree's edges once, and then labels the rows for any k in linear time."""

    def __init__(self, tree: DensityTree, min_cluster_size: int = 5) -> None:
        linkage, self._min_cluster_size = tree.linkage, min_cluster_size
        sizes = np.r_[np.ones(len(linkage) + 1), linkage[:, 3]]
        smaller = np.minimum(*(sizes.take(linkage[:, side].astype(np.intp)) for side in range(2)))
        heights = linkage[:, 2] / (linkage[-1, 2] or 1)
        order = np.argsort(np.sqrt(smaller) * heights, kind="stable")[::-1]
        self.edges, self.smaller = tree.edges.take(order, axis=0), smaller.take(order)

    def labels(self, k: int) -> Array:
        """Label every row with one of exactly k groups, as int32 in order of first appearance."""
        return self.groups(self.ranks(k))

    def ranks(self, k: int) -> Array:
        """List the places in `edges` of those that are cut for k groups."""
        if k == 1:
            return np.empty(0, np.intp)
        attainable = np.partition(self.smaller, 1 - k)[1 - k]
        real_size = min(max(self._min_cluster_size, _LEAST_SHARE * (len(self.edges) + 1) / k), attainable)
        return np.flatnonzero(self.smaller >= real_size)[: k - 1]

    def groups(self, ranks: Array) -> Array:
        """Label every row with its group, once the edges in these places are cut."""
        stays = np.ones(len(self.edges), bool)
        stays[ranks] = False
        return numbered_in_order(components_of(len(stays) + 1, *self.edges[stays].T), len(ranks) + 1)[0]
