"""Searching a k-d tree for its own points. Those of one leaf lie across the lanes and share one descent.

With under eight features, the keys have the same bits as any other search's.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.engine.families import merge, term
from gpuclust._kernels.cpu.kdtree.build import CHILD, COPIES, START, STEP, STOP, Tree
from gpuclust._kernels.cpu.kdtree.search import STACK
from gpuclust._kernels.cpu.launch import launch
from gpuclust._kernels.cpu.simd.intrinsics import next_ticket, stack_array
from gpuclust._kernels.cpu.simd.vectors import as_index, bits, item, load, maximum, minimum, select, splat, store

_NO_ROW = 2.0**62
_NODES_PER_TICKET = 32
_MAX_K = 8
_SCRATCH = _MAX_K * STEP


class Owners(NamedTuple):
    """The component at each position, and of each node whose rows all have the same, or else -1."""

    positions: Array
    nodes: Array


class Join(NamedTuple):
    """By row: its k nearest in other components by (key, row), if their keys are at most its limit; else row -1."""

    limits: Array
    keys: Array
    rows: Array


@inlined
def _box_keys(metric: Any, tree: Tree, node: int, start: int) -> Any:
    (n_features, stride), keys = tree.points.shape, splat(0.0, STEP)
    for feature in range(n_features):
        own, at = load(tree.points, feature * stride + start, STEP), 2 * node * n_features + feature
        inside = minimum(maximum(own, item(tree.boxes, at)), item(tree.boxes, at + n_features))
        keys = merge(metric, keys, term(metric, own - inside))
    return keys


@inlined
def _meet_leaf(
    metric: Any, tree: Tree, owners: Owners, leaf: int, start: int, k: int, keys: Array, rows: Array
) -> None:
    (n_features, stride), first, stop = tree.points.shape, tree.nodes[leaf, START], as_index(tree.nodes[leaf, STOP])
    mine, worst = load(owners.positions, start, STEP), load(keys, (k - 1) * STEP, STEP)
    for position in range(first, minimum(stop, first + k + 1) if tree.nodes[leaf, CHILD] == COPIES else stop):
        key, feature = splat(0.0, STEP), 0
        while feature < n_features:
            at = feature * stride
            key = merge(
                metric, key, term(metric, load(tree.points, at + start, STEP) - item(tree.points, at + position))
            )
            feature += 1
        wanted = (key <= worst) & (mine != item(owners.positions, position))
        if bits(wanted):
            key, row = (
                select(wanted, key, np.inf),
                select(wanted, splat(np.float64(item(tree.rows, position)), STEP), np.inf),
            )
            for at in range(0, k * STEP, STEP):
                held_key, held_row = load(keys, at, STEP), load(rows, at, STEP)
                stays = (held_key <= key) & ((held_key != key) | (held_row <= row))
                worst = select(stays, held_key, key)
                store(keys, at, worst)
                store(rows, at, select(stays, held_row, row))
                key, row = select(stays, key, held_key), select(stays, row, held_row)


@inlined
def _descend(
    metric: Any, tree: Tree, owners: Owners, leaf: int, start: int, k: int, keys: Array, rows: Array, pending: Array
) -> None:
    """The own leaf first, and then the rest, from the side of each split that it is on."""
    mine, pending[0], pending[1], depth, first = load(owners.positions, start, STEP), 0, leaf, 2, True
    while depth:
        depth -= 1
        node, again = item(pending, depth), not first and item(pending, depth) == leaf
        first = False
        in_reach = _box_keys(metric, tree, node, start) <= load(keys, (k - 1) * STEP, STEP)
        if again or not bits(in_reach & (mine != item(owners.nodes, node))):
            continue
        child = as_index(tree.nodes[node, CHILD])
        if child <= 0:
            _meet_leaf(metric, tree, owners, node, start, k, keys, rows)
            continue
        left, right = _box_keys(metric, tree, child, start), _box_keys(metric, tree, child + 1, start)
        right_first = bits(right <= left) & 1
        pending[depth], pending[depth + 1], depth = child + 1 - right_first, child + right_first, depth + 2


@kernel
def _join(tickets: Array, metric: Any, tree: Tree, owners: Owners, join: Join) -> None:
    keys, rows = stack_array(_SCRATCH, np.float64), stack_array(_SCRATCH, np.float64)
    pending, k = stack_array(STACK, np.int64), join.keys.shape[1]
    while True:
        first = next_ticket(tickets) * _NODES_PER_TICKET
        if first >= len(tree.nodes):
            return
        for leaf in range(first, minimum(first + _NODES_PER_TICKET, len(tree.nodes))):
            stop = as_index(tree.nodes[leaf, STOP]) if tree.nodes[leaf, CHILD] <= 0 else as_index(0)
            for start in range(as_index(tree.nodes[leaf, START]), stop, STEP):
                count = minimum(stop - start, STEP)
                for lane in range(STEP):
                    store(keys, lane, item(join.limits, item(tree.rows, start + lane)) if lane < count else -1.0)
                limits = load(keys, 0, STEP)
                if not bits(limits >= 0):
                    continue
                for at in range(0, k * STEP, STEP):
                    store(keys, at, limits)
                    store(rows, at, splat(_NO_ROW, STEP))
                _descend(metric, tree, owners, leaf, start, k, keys, rows, pending)
                for lane in range(count):
                    at = item(tree.rows, start + lane) * k
                    for rank in range(k if item(keys, lane) >= 0 else 0):
                        found = item(rows, rank * STEP + lane)
                        store(join.keys, at + rank, item(keys, rank * STEP + lane))
                        store(join.rows, at + rank, found if found < _NO_ROW else -1.0)


@kernel
def _label(tree: Tree, components: Array, owners: Owners) -> None:
    for position in range(tree.rows.size):
        store(owners.positions, position, item(components, item(tree.rows, position)))
    for node in range(len(tree.nodes) - 1, -1, -1):
        child, start = tree.nodes[node, CHILD], tree.nodes[node, START]
        parts = owners.nodes[child : child + 2] if child > 0 else owners.positions[start : tree.nodes[node, STOP]]
        owner = owners.positions[start]
        for part in parts:
            owner = owner if part == owner else -1.0
        owners.nodes[node] = owner


def join_tree(tree: Tree, metric: Any, components: Array, join: Join, threads: int) -> None:
    """Fill in `join` for the rows whose limits are not negative. The tree is float64, and k is at most 8.

    Copies of a row must all be in one component, or each in its own.
    """
    owners = Owners(np.zeros(len(components) + STEP), np.empty(len(tree.nodes)))
    _label(tree, components, owners)
    cycles = 100 * join.keys.size
    launch(
        lambda tickets, _: _join(tickets, metric, tree, owners, join),
        len(tree.nodes) // _NODES_PER_TICKET + 1,
        cycles,
        threads,
    )
