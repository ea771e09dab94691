"""This finds a k-d tree's core points, and unites those within a radius of each other. It keeps no neighbourhood.

Unions are made from the leaves up: each node links its two children. The nodes of one depth own separate positions, so
threads share nothing. Two nodes whose core points are all in one set already are passed over, however many they hold.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.engine.families import merge, term
from gpuclust._kernels.cpu.kdtree.build import CHILD, COPIES, DEPTH, START, STEP, STOP, Tree
from gpuclust._kernels.cpu.kdtree.lanes import (
    begin_descent,
    box_distances,
    first_lanes,
    launch_on_leaves,
    next_lanes,
    next_leaf,
    point_distances,
    span_of,
)
from gpuclust._kernels.cpu.kdtree.search import STACK
from gpuclust._kernels.cpu.launch import launch
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, lowest_bit, next_ticket, stack_array
from gpuclust._kernels.cpu.simd.vectors import (
    as_index,
    bits,
    item,
    load,
    load_first,
    maximum,
    minimum,
    select,
    splat,
    store,
    total,
)

_MIXED, _NO_CORES = -1, -2
_PAIR_STACK = 4 * STACK


@inlined
def _weigh_leaf(metric: Any, tree: Tree, radius: float, weights: Array, leaf: int, position: int, lacking: Any) -> Any:
    """Take the leaf's points within the radius off the weight that a point lacks, and stop once that is none."""
    block, stop = span_of(tree, leaf, as_index(1))
    while block < stop and lacking > 0:
        near = point_distances(metric, tree, position, block) <= radius
        if bits(near):
            lacking -= total(select(near, load_first(weights, block, stop - block, STEP), 0.0))
        block += STEP
    return lacking


@kernel
def _weigh(tickets: Array, metric: Any, tree: Tree, radius: float, weights: Array, enough: float, out: Array) -> None:
    pending, lacking = stack_array(STACK, np.int64), stack_array(STEP, np.float64)
    home, start, count = next_lanes(tickets, tree, as_index(-1), as_index(0))
    while count and not cancelled(tickets):
        for lane in range(STEP):
            store(lacking, lane, enough if lane < count else 0.0)
        leaf, lanes, depth = home, first_lanes(count), begin_descent(tree, start, pending)
        while leaf >= 0:
            while lanes:
                lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
                still = _weigh_leaf(metric, tree, radius, weights, leaf, start + lane, item(lacking, lane))
                store(lacking, lane, still)
            needs = load(lacking, 0, STEP)
            reach, depth = select(needs >= 1, splat(radius, STEP), -1.0), depth if bits(needs >= 1) else 0
            leaf, lanes, depth = next_leaf(metric, tree, start, reach, needs, pending[:0], pending, depth)
        for lane in range(count):
            store(out, start + lane, item(lacking, lane) <= 0)
        home, start, count = next_lanes(tickets, tree, home, start)


def core_points(tree: Tree, metric: Any, radius: float, weights: Array, enough: float, threads: int) -> Array:
    """Say for each position whether the points within the reduced `radius`, itself included, weigh `enough`.

    The weights are whole numbers. The first point in a leaf of copies is given, in place, the weight of them all.
    """
    for start, stop in tree.nodes[tree.nodes[:, CHILD] == COPIES, :CHILD]:
        weights[start] = min(weights[start:stop].sum(), enough)
    is_core = np.empty(len(tree.rows), np.uint8)
    launch_on_leaves(_weigh, metric, tree, threads, radius, weights, enough, is_core)
    return is_core.view(bool)


class _Sets(NamedTuple):
    parents: Array
    """This is a union-find forest of the core points, in which the others have -1. A root is its set's first point."""
    agents: Array
    """This holds one core point of each node whose core points are all in one set, or else _MIXED or _NO_CORES."""


@inlined
def _root(parents: Array, point: int) -> Any:
    while item(parents, point) != point:
        store(parents, point, item(parents, item(parents, point)))
        point = item(parents, point)
    return point


@inlined
def _box_gap(metric: Any, tree: Tree, left: int, right: int) -> Any:
    n_features, gap = tree.points.shape[0], splat(0.0, 1)
    for feature in range(n_features):
        a, b = 2 * left * n_features + feature, 2 * right * n_features + feature
        below, above = item(tree.boxes, a) - item(tree.boxes, b + n_features), item(tree.boxes, b)
        apart = maximum(maximum(below, above - item(tree.boxes, a + n_features)), 0.0)
        gap = merge(metric, gap, term(metric, splat(apart, 1)))
    return total(gap)


@inlined
def _cores_near(metric: Any, tree: Tree, radius: float, parents: Array, node: int, start: int, stop: int) -> Any:
    """Make a mask of the core points from `start` on that are within the radius of a node's box."""
    near = bits(box_distances(metric, tree, node, start) <= radius) & first_lanes(stop - start)
    return near & bits(load_first(parents, start, stop - start, STEP) >= 0) if near else near


@inlined
def _unite(parents: Array, position: int, lanes: int, roots: Array) -> Any:
    """Unite a point with those in some lanes, whose `roots` are kept up to date, and say if that changed anything."""
    root = _root(parents, position)
    lanes &= bits(load(roots, 0, STEP) != root)
    changed = lanes != 0
    while lanes:
        other = item(roots, lowest_bit(lanes))
        root, gone = minimum(root, other), maximum(root, other)
        store(parents, gone, root)
        united = select(load(roots, 0, STEP) != gone, load(roots, 0, STEP), root)
        store(roots, 0, united)
        lanes &= bits(united != root)
    return changed


@inlined
def _link_leaves(metric: Any, tree: Tree, radius: float, sets: _Sets, left: int, right: int, roots: Array) -> None:
    parents, one_is_enough = sets.parents, item(sets.agents, left) >= 0 and item(sets.agents, right) >= 0
    (begin, end), (first, stop) = span_of(tree, left, as_index(1)), span_of(tree, right, as_index(1))
    for start in range(begin, end, STEP):
        live = lanes = _cores_near(metric, tree, radius, parents, right, start, end)
        while lanes:
            store(roots, lowest_bit(lanes), _root(parents, start + lowest_bit(lanes)))
            lanes &= lanes - 1
        for block in range(start if left == right else first, stop if live else first, STEP):
            near = _cores_near(metric, tree, radius, parents, left, block, stop)
            while near:
                position, near = block + lowest_bit(near), near & (near - 1)
                lanes = bits(point_distances(metric, tree, position, start) <= radius) & live
                if lanes and _unite(parents, position, lanes, roots) and one_is_enough:
                    return


@inlined
def _joint_agent(parents: Array, left: int, right: int) -> Any:
    if left == _NO_CORES or right == _NO_CORES:
        return maximum(left, right)
    return left if left >= 0 and right >= 0 and _root(parents, left) == _root(parents, right) else as_index(_MIXED)


@inlined
def _link_below(tickets: Array, metric: Any, tree: Tree, radius: float, sets: _Sets, pending: Array) -> None:
    """Link the pair of nodes on the stack, by splitting the larger one until both are leaves."""
    nodes, roots, depth = tree.nodes, stack_array(STEP, np.int64), 2
    while depth and not cancelled(tickets):
        depth -= 2
        left, right = item(pending, depth), item(pending, depth + 1)
        a, b = item(sets.agents, left), item(sets.agents, right)
        if minimum(a, b) == _NO_CORES or _joint_agent(sets.parents, a, b) >= 0:
            continue
        if _box_gap(metric, tree, left, right) > radius:
            continue
        if nodes[left, CHILD] <= 0 or (nodes[right, CHILD] > 0 and nodes[right, DEPTH] < nodes[left, DEPTH]):
            left, right = right, left
        child = as_index(nodes[left, CHILD])
        if child <= 0:
            _link_leaves(metric, tree, radius, sets, left, right, roots)
        else:
            pending[depth], pending[depth + 1], pending[depth + 2], pending[depth + 3] = child, right, child + 1, right
            depth += 4


@kernel
def _link(tickets: Array, metric: Any, tree: Tree, radius: float, level: Array, sets: _Sets) -> None:
    parents, agents, pending = sets.parents, sets.agents, stack_array(_PAIR_STACK, np.int64)
    while True:
        ticket = next_ticket(tickets)
        if ticket >= level.size:
            return
        node = item(level, ticket)
        child, start, agent = as_index(tree.nodes[node, CHILD]), as_index(tree.nodes[node, START]), as_index(_NO_CORES)
        pending[0], pending[1] = (child, child + 1) if child > 0 else (node, node)
        _link_below(tickets, metric, tree, radius, sets, pending)
        if child > 0:
            agent = _joint_agent(parents, item(agents, child), item(agents, child + 1))
        for position in range(start, start if child > 0 else as_index(tree.nodes[node, STOP])):
            if item(parents, position) >= 0:
                if child == COPIES:
                    store(parents, position, start)
                agent = _joint_agent(parents, agent, position)
        store(agents, node, agent)


def link_core_points(tree: Tree, metric: Any, radius: float, is_core: Array, threads: int) -> Array:
    """Return a forest of positions in which core points within `radius` share a tree. Each other point is a root.

    Copies must all be core points, or none.
    """
    every, used = np.arange(len(is_core)), np.flatnonzero(tree.nodes[:, STOP])
    sets, depths = _Sets(np.where(is_core, every, -1), np.full(len(tree.nodes), _MIXED)), tree.nodes[used, DEPTH]

    def link(level: Array) -> None:
        cycles = 100 * int((tree.nodes[level, STOP] - tree.nodes[level, START]).sum()) * len(tree.points)
        launch(lambda tickets, _: _link(tickets, metric, tree, radius, level, sets), len(level), cycles, threads)

    for depth in range(depths.max(), -1, -1):
        link(used[depths == depth])
    return np.where(is_core, sets.parents, every)
