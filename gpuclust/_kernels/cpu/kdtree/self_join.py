"""This searches a k-d tree for its own points. The points of one leaf lie across the lanes and share one descent.

All distances here are reduced distances. With under eight features, they have the same bits as any other search's.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.engine.families import merge, term
from gpuclust._kernels.cpu.kdtree.build import CHILD, COPIES, START, STEP, STOP, Tree
from gpuclust._kernels.cpu.kdtree.search import STACK
from gpuclust._kernels.cpu.launch import launch
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, next_ticket, stack_array
from gpuclust._kernels.cpu.simd.vectors import as_index, bits, item, load, maximum, minimum, select, splat, store

_NO_ROW = 2.0**62
_NODES_PER_TICKET = 32
_MAX_K = 8
_SCRATCH = _MAX_K * STEP


class Components(NamedTuple):
    """These hold the component of each position and of each node. A node with rows of several components has -1."""

    positions: Array
    nodes: Array


class Join(NamedTuple):
    """These hold each row's k nearest in other components, by distance and then by row. Past its limit, they are -1."""

    limits: Array
    distances: Array
    rows: Array


@inlined
def _box_distances(metric: Any, tree: Tree, node: int, start: int) -> Any:
    (n_features, stride), distances = tree.points.shape, splat(0.0, STEP)
    for feature in range(n_features):
        own, at = load(tree.points, feature * stride + start, STEP), 2 * node * n_features + feature
        inside = minimum(maximum(own, item(tree.boxes, at)), item(tree.boxes, at + n_features))
        distances = merge(metric, distances, term(metric, own - inside))
    return distances


@inlined
def _search_leaf(
    metric: Any, tree: Tree, components: Components, leaf: int, start: int, k: int, distances: Array, rows: Array
) -> None:
    (n_features, stride), first, stop = tree.points.shape, tree.nodes[leaf, START], as_index(tree.nodes[leaf, STOP])
    mine, worst = load(components.positions, start, STEP), load(distances, (k - 1) * STEP, STEP)
    for position in range(first, minimum(stop, first + k + 1) if tree.nodes[leaf, CHILD] == COPIES else stop):
        distance, feature = splat(0.0, STEP), 0
        while feature < n_features:
            at = feature * stride
            distance = merge(
                metric, distance, term(metric, load(tree.points, at + start, STEP) - item(tree.points, at + position))
            )
            feature += 1
        wanted = (distance <= worst) & (mine != item(components.positions, position))
        if bits(wanted):
            distance, row = (
                select(wanted, distance, np.inf),
                select(wanted, splat(np.float64(item(tree.rows, position)), STEP), np.inf),
            )
            for at in range(0, k * STEP, STEP):
                held_distance, held_row = load(distances, at, STEP), load(rows, at, STEP)
                stays = (held_distance <= distance) & ((held_distance != distance) | (held_row <= row))
                worst = select(stays, held_distance, distance)
                store(distances, at, worst)
                store(rows, at, select(stays, held_row, row))
                distance, row = select(stays, distance, held_distance), select(stays, row, held_row)


@inlined
def _descend(
    metric: Any,
    tree: Tree,
    components: Components,
    leaf: int,
    start: int,
    k: int,
    distances: Array,
    rows: Array,
    pending: Array,
) -> None:
    """Search the points' own leaf first, and then the rest of the tree, taking the nearer side of each split first."""
    mine, pending[0], pending[1], depth, first = load(components.positions, start, STEP), 0, leaf, 2, True
    while depth:
        depth -= 1
        node, again = item(pending, depth), not first and item(pending, depth) == leaf
        first = False
        in_reach = _box_distances(metric, tree, node, start) <= load(distances, (k - 1) * STEP, STEP)
        if again or not bits(in_reach & (mine != item(components.nodes, node))):
            continue
        child = as_index(tree.nodes[node, CHILD])
        if child <= 0:
            _search_leaf(metric, tree, components, node, start, k, distances, rows)
            continue
        left, right = _box_distances(metric, tree, child, start), _box_distances(metric, tree, child + 1, start)
        right_first = bits(right <= left) & 1
        pending[depth], pending[depth + 1], depth = child + 1 - right_first, child + right_first, depth + 2


@kernel
def _join(tickets: Array, metric: Any, tree: Tree, components: Components, join: Join) -> None:
    distances, rows = stack_array(_SCRATCH, np.float64), stack_array(_SCRATCH, np.float64)
    pending, k = stack_array(STACK, np.int64), join.distances.shape[1]
    while True:
        first = next_ticket(tickets) * _NODES_PER_TICKET
        if first >= len(tree.nodes):
            return
        for leaf in range(first, minimum(first + _NODES_PER_TICKET, len(tree.nodes))):
            stop = as_index(tree.nodes[leaf, STOP]) if tree.nodes[leaf, CHILD] <= 0 else as_index(0)
            for start in range(as_index(tree.nodes[leaf, START]), stop, STEP):
                if cancelled(tickets):
                    return
                count = minimum(stop - start, STEP)
                for lane in range(STEP):
                    store(distances, lane, item(join.limits, item(tree.rows, start + lane)) if lane < count else -1.0)
                limits = load(distances, 0, STEP)
                if not bits(limits >= 0):
                    continue
                for at in range(0, k * STEP, STEP):
                    store(distances, at, limits)
                    store(rows, at, splat(_NO_ROW, STEP))
                _descend(metric, tree, components, leaf, start, k, distances, rows, pending)
                for lane in range(count):
                    at = item(tree.rows, start + lane) * k
                    for rank in range(k if item(distances, lane) >= 0 else 0):
                        found = item(rows, rank * STEP + lane)
                        store(join.distances, at + rank, item(distances, rank * STEP + lane))
                        store(join.rows, at + rank, found if found < _NO_ROW else -1.0)


@kernel
def _label(tree: Tree, of_rows: Array, components: Components) -> None:
    for position in range(tree.rows.size):
        store(components.positions, position, item(of_rows, item(tree.rows, position)))
    for node in range(len(tree.nodes) - 1, -1, -1):
        child, start = tree.nodes[node, CHILD], tree.nodes[node, START]
        parts = (
            components.nodes[child : child + 2] if child > 0 else components.positions[start : tree.nodes[node, STOP]]
        )
        component = components.positions[start]
        for part in parts:
            component = component if part == component else -1.0
        components.nodes[node] = component


def join_tree(tree: Tree, metric: Any, of_rows: Array, join: Join, threads: int) -> None:
    """Fill in `join` for the rows whose limits are not negative. The tree is float64, and k is at most 8.

    Copies of a row must all be in one component, or each in its own.
    """
    components = Components(np.zeros(len(of_rows) + STEP), np.empty(len(tree.nodes)))
    _label(tree, of_rows, components)
    # The tree may prune nothing, so the cost that decides who waits for Ctrl-C is that of comparing all the pairs.
    cycles = 100 * join.distances.size + len(of_rows) * tree.points.size // 4
    launch(
        lambda tickets, _: _join(tickets, metric, tree, components, join),
        len(tree.nodes) // _NODES_PER_TICKET + 1,
        cycles,
        threads,
    )
