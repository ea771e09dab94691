"""The merges of single linkage are the edges of the minimum spanning tree (Gower and Ross, 1969)."""

from gpuclust._backend.arrays import Array
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._hierarchy.merge_list import Merges, concatenate, merge_copies
from gpuclust.cluster._hierarchy.neighbor_lists import neighbor_lists
from gpuclust.cluster._hierarchy.spanning_forest import OutsideRows, boruvka, in_edge_order

# These are the lengths of the neighbour lists, from the "linkage" benchmarks.
_LENGTH, _LENGTH_WITH_A_TREE = 15, 4


def single_linkage(pairs: Pairs) -> Merges:
    """Find what edges the neighbour lists give by Borůvka's algorithm, and the rest by Prim's."""
    lists = neighbor_lists(pairs, _LENGTH, _LENGTH_WITH_A_TREE)
    if pairs.geometric and lists.are_crowded_by_copies():
        firsts, _, copies = merge_copies(lists.originals())
        if len(firsts) == 1:
            return copies
        return concatenate(copies, single_linkage(pairs.subset(firsts)).renumbered(firsts))
    edges, components = boruvka(pairs, lists)
    if len(edges.heights) < pairs.n_rows - 1:
        edges = concatenate(edges, _prim(pairs, components))
    ends, reduced = in_edge_order(edges)
    return Merges(ends, pairs.distances(reduced))


def _prim(pairs: Pairs, components: Array) -> Merges:
    """Join the components by Prim's algorithm (1957), which compares each pair of rows at most once."""
    outside = OutsideRows(components)
    added = outside.remove_largest_component()
    while len(outside.rows):
        reduced, positions = pairs.nearest(outside.rows, added, 1)
        outside.offer_edges(reduced[:, 0], added[positions[:, 0]])
        added = outside.remove_nearest_component()
    return outside.edges_taken()
