"""A k-d tree of cluster centres, which finds each cluster's nearest while clusters merge.

Clusters are numbered as in SciPy: the rows come first, and each merge takes the next number. The reduced distance
between two clusters is the squared distance between their centres, divided by the sum of their two divisors. A divisor
is 1 / (2 size) for Ward's linkage, and 1 / 2 for the centroid and median linkages.

A merge moves one centre, and the boxes above it grow to hold it. The tree is rebuilt when a third of its clusters have
merged away.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.engine.families import Squares
from gpuclust._kernels.cpu.engine.rows import rows_from
from gpuclust._kernels.cpu.kdtree.build import CHILD, START, STEP, STOP, Tree, build_tree
from gpuclust._kernels.cpu.kdtree.search import STACK, box_key, leaf_keys, push_children
from gpuclust._kernels.cpu.launch import launch
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, lowest_bit, next_ticket, stack_array
from gpuclust._kernels.cpu.simd.vectors import as_index, bits, item, load, maximum, minimum, store

_TIE_MARGIN = 1 + 2.0**-50  # It covers the rounding of a product, so that no tie is passed over.
_CLUSTERS_PER_TICKET = 64
_SMALLEST_REBUILT = 300  # A smaller tree costs more to rebuild than to search.
_WORTH_SORTING = 1024  # From this many lookups, it pays to visit them in the tree's order, which suits the cache.


class Centers(NamedTuple):
    """The tree, with the arrays that say which cluster lies where in it."""

    tree: Tree
    clusters: Array
    """This holds the cluster at each position of the tree, or -1 if there is none any longer."""
    divisors: Array
    """This holds the divisor at each position."""
    node_divisors: Array
    """No divisor in a node is larger than the node's entry here."""
    node_counts: Array
    """This counts the clusters that are left in each node, so that a search can skip the empty ones."""
    positions: Array
    """This holds each cluster's position, or -1 if it has merged."""
    sizes: Array


@inlined
def find_nearest(centers: Centers, cluster: int, point: Array, nodes: Array, bounds: Array, lanes_out: Array) -> Any:
    """Return the reduced distance to the nearest cluster, its number (the lower on a tie), and the cycles spent.

    The last four arguments are scratch space.
    """
    tree, own, squares_of = centers.tree, item(centers.positions, cluster), Squares(2.0)
    divisor = item(centers.divisors, own)
    for feature in range(point.size):
        store(point, feature, item(tree.points, feature * tree.points.shape[1] + own))
    best, found, steps, depth = np.inf, as_index(-1), 0, as_index(1)
    nodes[0], bounds[0] = 0, 0.0
    while depth:
        depth -= 1
        node = item(nodes, depth)
        if item(bounds, depth) > best * (divisor + item(centers.node_divisors, node)):
            continue
        if item(centers.node_counts, node) == 0:
            continue
        child = as_index(item(tree.nodes, 4 * node + CHILD))
        if child > 0:
            left = box_key(squares_of, tree, child, point, as_index(0))
            right = box_key(squares_of, tree, child + 1, point, as_index(0))
            depth, steps = push_children(nodes, bounds, depth, child, left, right), steps + 1
            continue
        stop = as_index(item(tree.nodes, 4 * node + STOP))
        for start in range(as_index(item(tree.nodes, 4 * node + START)), stop, STEP):
            squares, steps = leaf_keys(squares_of, tree, start, point, as_index(0)), steps + 1
            divisors = load(centers.divisors, start, STEP) + divisor
            lanes = bits(squares <= divisors * (best * _TIE_MARGIN)) & ((1 << minimum(stop - start, STEP)) - 1)
            if not lanes:
                continue
            quotients = squares / divisors
            store(lanes_out, 0, quotients)
            while lanes:
                lane = lowest_bit(lanes)
                reduced, other = item(lanes_out, lane), item(centers.clusters, start + lane)
                if (reduced < best or (reduced == best and other < found)) and other != cluster:
                    best, found = reduced, other
                lanes &= (lanes - 1) & bits(quotients <= best)
    return best, found, 4 * steps * (point.size + 8)


@inlined
def _child_holding(tree: Tree, node: int, position: int) -> Any:
    child = as_index(item(tree.nodes, 4 * node + CHILD))
    return as_index(child + (position >= item(tree.nodes, 4 * child + STOP)))


@inlined
def merge_centers(centers: Centers, first: int, second: int, new: int, by_size: bool) -> Any:
    """Put the `new` cluster in the place of the larger of its two parts, and return that position.

    Its centre is the mean of theirs, which is weighted by their sizes if `by_size` is true.
    """
    tree, sizes, positions = centers.tree, centers.sizes, centers.positions
    if item(sizes, first) < item(sizes, second):
        first, second = second, first
    kept, gone, (n_features, stride) = item(positions, first), item(positions, second), tree.points.shape
    size = item(sizes, first) + item(sizes, second)
    share = item(sizes, second) / size if by_size else 0.5
    for at in range(0, n_features * stride, stride):
        center = item(tree.points, at + kept)
        store(tree.points, at + kept, center + share * (item(tree.points, at + gone) - center))
    store(tree.points, gone, np.inf)
    positions[first] = positions[second] = centers.clusters[gone] = -1
    positions[new], sizes[new], centers.clusters[kept] = kept, size, new
    node = as_index(0)
    while item(tree.nodes, 4 * node + CHILD) > 0:
        node = _child_holding(tree, node, gone)
        store(centers.node_counts, node, item(centers.node_counts, node) - 1)
    node = as_index(0)
    while item(tree.nodes, 4 * node + CHILD) > 0:
        node = _child_holding(tree, node, kept)
        for feature in range(n_features):
            center, at = item(tree.points, feature * stride + kept), 2 * node * n_features + feature
            store(tree.boxes, at, minimum(item(tree.boxes, at), center))
            store(tree.boxes, at + n_features, maximum(item(tree.boxes, at + n_features), center))
    return as_index(kept)


@kernel
def _fit_node_divisors(nodes: Array, divisors: Array, node_divisors: Array) -> None:
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, CHILD]
        parts = node_divisors[child : child + 2] if child > 0 else divisors[nodes[node, START] : nodes[node, STOP]]
        for divisor in parts:
            node_divisors[node] = maximum(node_divisors[node], divisor)


class CenterTree:
    """This keeps the `centers` of distinct float64 `points`, which stand for `sizes` rows, and rebuilds their tree."""

    def __init__(self, points: Array, sizes: Array, threads: int) -> None:
        self._threads, n_rows = threads, len(points)
        self._build(points, np.arange(n_rows), np.empty(2 * n_rows, np.int64), np.concatenate([sizes, sizes]))

    def rebuild(self) -> None:
        """Build a tight tree of the clusters that are left."""
        old = self.centers
        left = np.flatnonzero(old.clusters >= 0)
        self._build(old.tree.points.T[left], old.clusters[left], old.positions, old.sizes)

    def _divisors(self, sizes: Array) -> Any:
        return 0.5

    def _build(self, points: Array, clusters: Array, positions: Array, sizes: Array) -> None:
        tree, count = build_tree(rows_from(points), self._threads), len(clusters)
        clusters, divisors, node_divisors = clusters[tree.rows], np.ones(count + STEP), np.zeros(len(tree.nodes))
        positions[clusters], divisors[:count] = np.arange(count), self._divisors(sizes[clusters])
        _fit_node_divisors(tree.nodes, divisors, node_divisors)
        node_counts = tree.nodes[:, STOP] - tree.nodes[:, START]
        self.centers = Centers(tree, clusters, divisors, node_divisors, node_counts, positions, sizes)
        self.rebuild_at = 2 * count // 3 if count >= _SMALLEST_REBUILT else 1
        """The tree should be rebuilt once this few clusters are left."""


@kernel
def _find_all(
    tickets: Array, centers: Centers, clusters: Array, order: Array, point: Array, nearest: Array, reduced: Array
) -> None:
    nodes, bounds, lanes = stack_array(STACK, np.int64), stack_array(STACK, np.float64), stack_array(STEP, np.float64)
    while True:
        first = next_ticket(tickets) * _CLUSTERS_PER_TICKET
        if first >= clusters.size:
            return
        for turn in range(first, minimum(first + _CLUSTERS_PER_TICKET, clusters.size)):
            if cancelled(tickets):
                return
            at = item(order, turn) if order.size else turn
            reduced[at], nearest[at], _ = find_nearest(centers, item(clusters, at), point, nodes, bounds, lanes)


@kernel
def _merge_all(centers: Centers, pairs: Array, first_new: int) -> None:
    for merge in range(len(pairs)):
        position = merge_centers(centers, pairs[merge, 0], pairs[merge, 1], first_new + merge, True)
        store(centers.divisors, position, 0.5 / item(centers.sizes, first_new + merge))


class WardTree(CenterTree):
    """This finds the nearest clusters for Ward's rounds, when there are few features."""

    _AS_GIVEN = np.empty(0, np.int64)

    def __init__(self, points: Array, sizes: Array, threads: int) -> None:
        super().__init__(points, sizes, threads)
        self._n_left = self._n_numbered = len(points)
        self._n_features, self._point = points.shape[1], np.empty((1, points.shape[1]))

    def merge(self, pairs: Array) -> None:
        """Replace each pair of clusters with a new one, which takes the next number."""
        _merge_all(self.centers, pairs, self._n_numbered)
        self._n_left, self._n_numbered = self._n_left - len(pairs), self._n_numbered + len(pairs)
        if self._n_left <= self.rebuild_at:
            self.rebuild()

    def nearest(self, clusters: Array) -> tuple[Array, Array]:
        """Return the nearest to each of these clusters, and the reduced distance to it."""
        count, centers = len(clusters), self.centers
        nearest, reduced = np.empty(count, np.int64), np.empty(count)
        order = np.argsort(centers.positions[clusters]) if count >= _WORTH_SORTING else self._AS_GIVEN

        def find(tickets: Array, worker: int) -> None:
            point = np.empty_like(self._point) if worker else self._point
            _find_all(tickets, centers, clusters, order, point, nearest, reduced)

        # The tree may prune nothing, so the cost that decides who waits for Ctrl-C is that of a full scan.
        cycles = count * self._n_left * (self._n_features + 8) // 8
        launch(find, -(-count // _CLUSTERS_PER_TICKET), cycles, self._threads)
        return nearest, reduced

    def _divisors(self, sizes: Array) -> Any:
        return 0.5 / sizes
