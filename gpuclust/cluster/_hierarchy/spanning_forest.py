"""Single linkage keeps its edges and components here, on the host.

Edges are ordered by reduced distance, then by their lower row, and then by their higher row. So there is only one
minimum spanning tree, and every route finds it.
"""

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._primitives import host_routines
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._hierarchy.merge_list import Merges
from gpuclust.cluster._hierarchy.neighbor_lists import NeighborLists


def boruvka(pairs: Pairs, lists: NeighborLists) -> tuple[Merges, Array]:
    """Return the edges that Borůvka's algorithm finds from the lists, at their reduced lengths, and the components."""
    ends, reduced, components = host_routines.spanning.spanning_forest(*lists, pairs.host.threads)
    return Merges(ends, reduced), components


class OutsideRows:
    """These are the rows that Prim's algorithm has not reached yet, each with its shortest edge to those it has."""

    def __init__(self, components: Array) -> None:
        self._components, self.rows = components, np.arange(len(components))
        self._reduced, self._sources = np.full(len(components), np.inf), np.zeros(len(components), np.int64)
        self._edges: list[Array] = []
        self._lengths: list[float] = []

    def remove_largest_component(self) -> Array:
        """Remove the rows of the largest component, and return them."""
        return self._remove(int(np.bincount(self._components).argmax()))

    def offer_edges(self, reduced: Array, sources: Array) -> None:
        """Give each row an edge from one of `sources`, which it keeps if that is the shortest so far."""
        shorter = (reduced < self._reduced) | ((reduced == self._reduced) & (sources < self._sources))
        self._reduced[shorter], self._sources[shorter] = reduced[shorter], sources[shorter]

    def remove_nearest_component(self) -> Array:
        """Take the shortest edge, and remove and return the rows of the component that it leads to."""
        tied = np.flatnonzero(self._reduced == self._reduced.min())
        ends = np.sort([self.rows[tied], self._sources[tied]], axis=0)
        best = np.lexsort(ends[::-1])[0]
        self._edges.append(ends[:, best].copy())
        self._lengths.append(self._reduced[tied[best]])
        return self._remove(self._components[self.rows[tied[best]]])

    def edges_taken(self) -> Merges:
        """Return the edges that have been taken, at their reduced lengths."""
        return Merges(np.array(self._edges), np.array(self._lengths))

    def _remove(self, component: int) -> Array:
        stays, rows = self._components[self.rows] != component, self.rows
        self.rows, self._reduced, self._sources = rows[stays], self._reduced[stays], self._sources[stays]
        return rows[~stays]


def in_edge_order(edges: Merges) -> Merges:
    """Sort edges by length and then by their rows. Only the tied ones pay for the slower sort."""
    order = np.argsort(edges.heights)
    if (same := np.diff(edges.heights[order]) == 0).any():
        places = np.flatnonzero(np.r_[same, False] | np.r_[False, same])
        tied = order[places]
        # These are three calls rather than one `lexsort`, so that Ctrl-C is heard between them.
        for column in (edges.pairs[:, 1], edges.pairs[:, 0], edges.heights):
            tied = tied[np.argsort(column[tied], kind="stable")]
        order[places] = tied
    return Merges(edges.pairs.take(order, axis=0), edges.heights[order])
