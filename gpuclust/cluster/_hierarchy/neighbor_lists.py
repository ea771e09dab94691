"""The linkages start from each row's nearest other rows, which are listed here."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._primitives import host_routines
from gpuclust._primitives.pairs import Pairs

_TREE_FEATURES = 7  # Up to here, the tree kernels sum a pair's features in the same order as every other search.


class NeighborLists(NamedTuple):
    """These are each row's nearest others, by reduced distance and then by row, and the k-d tree if one found them."""

    reduced: Array
    rows: Array
    family: Any = None
    tree: Any = None

    def originals(self) -> Array:
        """Return the first row that lies at no distance from each row, which is the row itself if it is no copy."""
        every = np.arange(len(self.rows))
        return np.where(self.reduced[:, 0] == 0, np.minimum(self.rows[:, 0], every), every)

    def are_crowded_by_copies(self) -> bool:
        """Say whether some row has so many copies that its list holds nothing else."""
        return bool((self.reduced[:, -1] == 0).any())


def neighbor_lists(pairs: Pairs, length: int, length_with_a_tree: int) -> NeighborLists:
    """List the nearest others of each of two or more rows. The router decides whether the k-d tree kernels do it."""
    n_rows, metric, threads = pairs.n_rows, pairs.metric, pairs.host.threads
    if pairs.block.n_features <= _TREE_FEATURES and pairs.route_to_tree_kernels():
        points = to_host(pairs.block.points())
        family, tree = host_routines.spanning.search_index(points, metric.reduced.family, metric.p, threads)
        lists = host_routines.spanning.neighbor_lists(tree, family, min(n_rows - 1, length_with_a_tree), threads)
        return NeighborLists(*lists, family, tree)
    reduced, rows = pairs.nearest(None, None, min(n_rows, length + 1))
    every = np.arange(n_rows)
    if (rows[:, 0] == every).all():
        return NeighborLists(reduced[:, 1:], rows[:, 1:])
    # A row with many earlier copies is missing from its own list, which then drops its last entry instead.
    is_other = rows != every[:, None]
    is_other[:, -1] &= ~is_other.all(axis=1)
    return NeighborLists(reduced[is_other].reshape(n_rows, -1), rows[is_other].reshape(n_rows, -1))
