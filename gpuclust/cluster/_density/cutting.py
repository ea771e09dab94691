"""This cuts HDBSCAN's spanning tree into exactly k groups, among which outliers never count."""

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.cluster._density.density_tree import DensityTree
from gpuclust.cluster._hierarchy.pointers import components_of, numbered_in_order


class Cuts:
    """This prepares a tree once, and then labels the rows for any k in linear time."""

    def __init__(self, tree: DensityTree) -> None:
        linkage, self._edges = tree.linkage, tree.edges
        sizes = np.r_[np.ones(len(linkage) + 1), linkage[:, 3]][linkage[:, :2].astype(np.intp)].min(axis=1)
        self._order = np.argsort(sizes * linkage[:, 2], kind="stable")

    def labels(self, k: int) -> Array:
        """Label every row with one of exactly k groups, as int32 in order of first appearance."""
        n_rows = len(self._edges) + 1
        return numbered_in_order(components_of(n_rows, *self._edges[self._order[: n_rows - k]].T), k)[0]
