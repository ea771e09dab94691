"""The merges of single linkage are the edges of the minimum spanning tree (Gower and Ross, 1969)."""

from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._hierarchy.merge_list import Merges
from gpuclust.cluster._hierarchy.spanning_forest import spanning_tree


def single_linkage(pairs: Pairs) -> Merges:
    """Find all the merges of two or more rows, lowest first."""
    tree = spanning_tree(pairs)
    return Merges(tree.ends, pairs.distances(tree.weights))
