"""Borůvka's algorithm (1926) joins each component to the nearest row outside it, in rounds, on the host.

An edge's length is its reduced distance. Its weight is the largest of that and its ends' core distances, which is the
mutual reachability of HDBSCAN, and for single linkage is the length itself. Edges are ordered by weight, by length, by
their lower row and then by their higher row. So there is only one minimum spanning tree, and every route finds it.

Lists of each row's nearest others give most of the edges. Rows whose lists have run out are looked up afresh.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.threads import SORT_CYCLES, interruptible
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._hierarchy.neighbor_lists import (
    NeighborLists,
    in_row_order,
    require_room,
    searched_lists,
    with_point_tree,
)
from gpuclust.cluster._hierarchy.outside_search import (
    EdgesOut,
    OutsideSearch,
    cheapest_components,
    keep_lighter,
    lightest_listed,
)
from gpuclust.cluster._hierarchy.pointers import roots_of
from gpuclust.cluster._hierarchy.separation import Separations

# These are the lengths of the neighbour lists, from the "linkage" and "density" benchmarks.
_LENGTH, _LENGTH_WITH_A_TREE = 15, 4
_BYTES_PER_ROW = 200  # No route needs less than this.


class SpanningTree(NamedTuple):
    """These are the edges in their order, each with its lower row first, and the rows' reduced core distances."""

    ends: Array
    weights: Array
    cores: Array


def spanning_tree(pairs: Pairs, min_samples: int = 1, core_factor: float = 1.0) -> SpanningTree:
    """Find the minimum spanning tree of two or more rows.

    A row's core distance is `core_factor` times the reduced distance to its `min_samples`-th nearest, counting itself.
    """
    require_room(pairs, _BYTES_PER_ROW, "The spanning tree")

    def grow(tree: Any) -> tuple[Array, ...]:
        lists, cores = _lists_and_cores(pairs, tree, min_samples - 1)
        cores *= core_factor
        forest = _Forest(pairs, tree, lists, cores)
        while forest.n_components > 1:
            forest.join()
        by_row = cores if tree is None else in_row_order(cores, tree)
        return *map(np.concatenate, zip(*forest.edges, strict=True)), by_row

    weights, lengths, codes, cores = with_point_tree(pairs, grow)
    order = interruptible(SORT_CYCLES * len(codes), _sorted_by, weights, lengths, codes)
    return SpanningTree(np.stack(np.divmod(codes.take(order), pairs.n_rows), axis=1), weights.take(order), cores)


def _lists_and_cores(pairs: Pairs, tree: Any, k: int) -> tuple[NeighborLists, Array]:
    """List the nearest others and find the distance to the k-th, in the tree's order if there is one."""
    length = min(pairs.n_rows - 1, _LENGTH if tree is None else _LENGTH_WITH_A_TREE)
    if tree is None:
        return searched_lists(pairs, length, k)
    reduced, others, kth = tree.nearest_others(length, k)
    return NeighborLists(reduced, others), kth


class _Forest:
    """This holds the components so far, and the lightest edge out that is known for each row.

    With a k-d tree, rows go by their positions in it, so that neighbours are near in memory too.
    """

    def __init__(self, pairs: Pairs, tree: Any, lists: NeighborLists, cores: Array) -> None:
        n = self.n_components = pairs.n_rows
        self._pairs, self._tree, self._lists, self._cores = pairs, tree, lists, cores
        self._components, self._others = np.arange(n), np.arange(n)
        self._weights, self._lengths = np.empty(n), np.empty(n)
        self._floors = np.empty(n)
        """No edge out of a row is lighter than its floor. The known edge is the lightest if its weight is that."""
        self._listed = np.arange(n)
        """These rows' lists may still hold an edge out."""
        if tree is None:
            self._distinct = np.flatnonzero(lists.originals() == self._others) if pairs.geometric else np.arange(n)
            """A copy of an earlier row has no edge that its list does not show."""
            self._separations = Separations(pairs)
        self.edges: list[tuple[Array, Array, Array]] = []
        """Each round adds its edges' weights, their lengths, and codes of their two rows that sort as the rows do."""

    def join(self) -> None:
        """Add the lightest edge out of each component, or of those for which it is cheapest to find."""
        self._drop_inner_edges()
        if self._tree is None:
            self._add_edges(self._search_pairs())
        else:
            edges = self._floors, self._weights, self._lengths, self._others
            self._tree.search_edges_out(self._components, self._cores, *edges, self._least_weights())
            self._add_edges(self._least_weights())

    def _drop_inner_edges(self) -> None:
        """Replace each edge that no longer leads out with the next from its row's list, if there is one."""
        components, lists, listed = self._components, self._lists, self._listed
        is_inner = components.take(self._others) == components
        np.putmask(self._weights, is_inner, np.inf)
        stale = listed[is_inner.take(listed)]

        def read(span: slice) -> None:
            rows = stale[span]
            reduced, others = lists.reduced.take(rows, axis=0), lists.rows.take(rows, axis=0)
            edges, floors = lightest_listed(rows, reduced, others, components, self._cores)
            self._weights[rows], self._lengths[rows], self._others[rows] = edges
            self._floors[rows] = np.minimum(floors, edges.weights)

        list(self._pairs.host.map_tiles(read, len(stale), self._pairs.host.tile_rows(4 * lists.rows.shape[1])))
        # A search may raise the floor of any other row, whose list then says nothing more.
        self._listed = listed[self._floors.take(listed) == self._weights.take(listed)]

    def _least_weights(self) -> Array:
        least = np.full(self.n_components, np.inf)
        np.minimum.at(least, self._components, self._weights)
        return least

    def _search_pairs(self) -> Array:
        """Return the weight of the lightest edge out of each component, or -1 where it has to wait.

        Rows are looked up only when every component is waiting.
        """
        components, distinct, is_bounded = self._components, self._distinct, False
        while True:
            least, floors = self._least_weights(), self._floors[distinct]
            is_open = floors < self._weights[distinct]
            unsure = distinct[is_open & (floors <= least[components[distinct]])]
            counts = np.bincount(components[unsure], minlength=self.n_components)
            if not counts.all():
                return np.where(counts > 0, -1.0, least)
            asking = unsure[cheapest_components(counts)[components[unsure]]]
            near = distinct[is_open & (floors <= least[components[asking]].max())]
            if not is_bounded and (is_bounded := self._separations.pay(self.n_components, len(near), len(asking))):
                bounds = self._separations.floors(components, near, distinct)
                self._floors[near] = np.maximum(self._floors[near], bounds)
                continue
            if is_bounded and (has_no_edge := np.isinf(least[components[asking]])).any():
                # The row with the lowest floor finds an edge that rules out most of the others.
                asking = asking[has_no_edge]
                asking = asking[_is_least(self._floors[asking], components[asking], self.n_components)]
            self._look_up(asking, least[components[asking]])

    def _look_up(self, asking: Array, limits: Array) -> None:
        """Find each row's lightest edge out, or else raise its floor above its limit.

        An edge is no lighter than the floor of either end, so few rows can be at the far end of one that matters.
        """
        is_near = self._floors[self._distinct] <= limits.max()
        search = OutsideSearch(self._pairs, self._components, self._cores, asking, limits)
        found = search.lightest_edges(self._distinct[is_near])
        keep_lighter(EdgesOut(self._weights, self._lengths, self._others), asking, found)
        weights, above = self._weights[asking], np.nextafter(limits, np.inf)
        self._floors[asking] = np.minimum(weights, above)
        self._weights[asking[weights == above]] = np.inf  # Such an edge would pass for the lightest.

    def _add_edges(self, least: Array) -> None:
        components, n, m = self._components, len(self._components), self.n_components
        rows = np.flatnonzero(self._weights == least.take(components))
        if len(rows) > np.count_nonzero(least >= 0):
            rows = rows[_is_least(self._lengths.take(rows), components.take(rows), m)]
            rows = rows[_is_least(self._codes(rows, n), components.take(rows), m)]
        own, parents = components.take(rows), np.arange(m)
        parents[own] = components.take(self._others.take(rows))
        roots = _open_cycles(parents)
        rows = rows[parents.take(own) != own]
        self.edges.append((self._weights.take(rows), self._lengths.take(rows), self._codes(rows, n)))
        numbers = np.cumsum(parents == np.arange(m)) - 1
        self._components, self.n_components = numbers.take(roots).take(components), m - len(rows)

    def _codes(self, rows: Array, n: int) -> Array:
        ends = [rows, self._others.take(rows)]
        first, second = ends if self._tree is None else map(self._tree.rows.take, ends)
        return np.minimum(first, second) * np.int64(n) + np.maximum(first, second)


def _is_least(values: Array, groups: Array, n_groups: int) -> Array:
    least = np.full(n_groups, values.max())
    np.minimum.at(least, groups, values)
    return values == least.take(groups)


def _open_cycles(parents: Array) -> Array:
    """Make roots, in place, of the nodes on a cycle that are lower than their parents, and return every node's root.

    Two components often choose the same edge. Longer cycles arise only if a distance is not quite symmetric.
    """
    every = np.arange(len(parents))
    np.copyto(parents, every, where=(parents.take(parents) == every) & (every < parents))
    roots = roots_of(parents)
    if len(on_cycles := roots[parents.take(roots) != roots]):
        parents[on_cycles] = np.minimum(parents[on_cycles], on_cycles)
        return roots_of(parents)
    return roots


def _sorted_by(first: Array, *later: Array) -> Array:
    """Return the order of some keys. Only the ties pay for each later key, and no slow stable sort is needed."""
    order = first.argsort()
    same = np.diff(first.take(order)) == 0
    for key in later:
        if not same.any():
            break
        follows = np.r_[False, same]
        places = np.flatnonzero(follows | np.r_[same, False])
        tied = order.take(places)
        ranks = np.unique(key.take(tied), return_inverse=True)[1] + np.cumsum(~follows[places]) * len(tied)
        within = ranks.argsort()
        order[places] = tied.take(within)
        same[places[:-1]] = np.diff(ranks.take(within)) == 0
    return order
