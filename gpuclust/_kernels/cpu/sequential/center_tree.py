"""A k-d tree finds each cluster's nearest for the compiled form of `centers.py`, whose `Centers` it takes.

A merge moves one centre, and the boxes above it grow to hold it.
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
_WORTH_SORTING = 1024  # From this many lookups, it pays to visit them in the tree's order, which suits the cache.
_AS_GIVEN = np.empty(0, np.int64)


class Index(NamedTuple):
    """The tree, with what a search needs to know about each node."""

    tree: Tree
    node_divisors: Array
    """No divisor in a node is larger than the node's entry here."""
    node_counts: Array
    """This counts the clusters that are left in each node, so that a search can skip the empty ones."""


@inlined
def find_nearest(centers: Any, cluster: int, point: Array) -> Any:
    """Search the tree depth first, for the answer that `centers.find_nearest` specifies."""
    nodes, bounds = stack_array(STACK, np.int64), stack_array(STACK, np.float64)
    lanes_out, index = stack_array(STEP, np.float64), centers.index
    tree, own, squares_of = index.tree, item(centers.positions, cluster), Squares(2.0)
    divisor = item(centers.divisors, own)
    for feature in range(point.size):
        store(point, feature, item(tree.points, feature * tree.points.shape[1] + own))
    best, found, steps, depth = np.inf, as_index(-1), 0, as_index(1)
    nodes[0], bounds[0] = 0, 0.0
    while depth:
        depth -= 1
        node = item(nodes, depth)
        if item(bounds, depth) > best * (divisor + item(index.node_divisors, node)):
            continue
        if item(index.node_counts, node) == 0:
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
def note_merge(index: Index, kept: int, gone: int) -> None:
    """Count off the position `gone`, and grow the boxes above the position `kept` to hold its new centre."""
    tree, (n_features, stride) = index.tree, index.tree.points.shape
    node = as_index(0)
    while item(tree.nodes, 4 * node + CHILD) > 0:
        node = _child_holding(tree, node, gone)
        store(index.node_counts, node, item(index.node_counts, node) - 1)
    node = as_index(0)
    while item(tree.nodes, 4 * node + CHILD) > 0:
        node = _child_holding(tree, node, kept)
        for feature in range(n_features):
            center, at = item(tree.points, feature * stride + kept), 2 * node * n_features + feature
            store(tree.boxes, at, minimum(item(tree.boxes, at), center))
            store(tree.boxes, at + n_features, maximum(item(tree.boxes, at + n_features), center))


@kernel
def _fit_node_divisors(nodes: Array, divisors: Array, node_divisors: Array) -> None:
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, CHILD]
        parts = node_divisors[child : child + 2] if child > 0 else divisors[nodes[node, START] : nodes[node, STOP]]
        for divisor in parts:
            node_divisors[node] = maximum(node_divisors[node], divisor)


def build_index(points: Array, divisors: Array, threads: int) -> tuple[Index, Array]:
    """Build a tight tree of these centres. Return it, and the divisors by position with room for a last vector."""
    tree = build_tree(rows_from(points), threads)
    divisors, node_divisors = np.concatenate([divisors[tree.rows], np.ones(STEP)]), np.zeros(len(tree.nodes))
    _fit_node_divisors(tree.nodes, divisors, node_divisors)
    return Index(tree, node_divisors, tree.nodes[:, STOP] - tree.nodes[:, START]), divisors


@kernel
def _find_all(
    tickets: Array, centers: Any, clusters: Array, order: Array, point: Array, nearest: Array, reduced: Array
) -> None:
    while True:
        first = next_ticket(tickets) * _CLUSTERS_PER_TICKET
        if first >= clusters.size:
            return
        for turn in range(first, minimum(first + _CLUSTERS_PER_TICKET, clusters.size)):
            if cancelled(tickets):
                return
            at = item(order, turn) if order.size else turn
            reduced[at], nearest[at], _ = find_nearest(centers, item(clusters, at), point)


def find_each(
    centers: Any, clusters: Array, point: Array, nearest: Array, reduced: Array, n_left: int, threads: int
) -> None:
    """Look up these clusters among the `n_left` that there are, and fill `nearest` and `reduced`."""
    count = len(clusters)
    order = np.argsort(centers.positions[clusters]) if count >= _WORTH_SORTING else _AS_GIVEN

    def find(tickets: Array, worker: int) -> None:
        _find_all(tickets, centers, clusters, order, np.empty_like(point) if worker else point, nearest, reduced)

    # The tree may prune nothing, so the cost that decides who waits for Ctrl-C is that of a full scan.
    launch(find, -(-count // _CLUSTERS_PER_TICKET), count * n_left * (point.size + 8) // 8, threads)
