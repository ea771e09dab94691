"""HDBSCAN's tree is the minimum spanning tree of the mutual reachability distances."""

from typing import NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._hierarchy.merge_list import Merges
from gpuclust.cluster._hierarchy.spanning_forest import spanning_tree


class DensityTree(NamedTuple):
    """Merge i of the linkage matrix is made by edge i, which is given by its two rows."""

    linkage: Array
    edges: Array
    core_distances: Array


def density_tree(pairs: Pairs, min_samples: int = 5, alpha: float = 1.0) -> DensityTree:
    """Build the tree of at least max(2, `min_samples`) rows, with distances in the block's units.

    Two rows are as far apart as the largest of their core distances and their own distance over `alpha`. The search
    multiplies the core distances by `alpha` instead, which gives the same tree.
    """
    ends, weights, cores = spanning_tree(pairs, min_samples, alpha * alpha if pairs.metric.rooted else alpha)
    heights, core_distances = (np.divide(pairs.distances(each), alpha) for each in (weights, cores))
    return DensityTree(Merges(ends, heights).linkage(), ends, core_distances)
