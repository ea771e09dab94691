"""This searches a k-d tree for the lightest edges that lead out of its points' components.

An edge's weight is the largest of its length and its ends' core distances. Edges from one point are ordered by weight,
then by length, and then by the other row.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.kdtree.build import CHILD, START, STEP, STOP, Tree
from gpuclust._kernels.cpu.kdtree.lanes import (
    begin_descent,
    first_lanes,
    launch_on_leaves,
    next_lanes,
    next_leaf,
    point_distances,
    span_of,
)
from gpuclust._kernels.cpu.kdtree.search import STACK
from gpuclust._kernels.cpu.kdtree.self_join import NO_TAG, POSITION_BITS, tag_of
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, lowest_bit, stack_array
from gpuclust._kernels.cpu.simd.vectors import (
    as_index,
    bits,
    item,
    load,
    load_first,
    maximum,
    select,
    splat,
    store,
)

_WEIGHT, _LENGTH, _REACH, _MEASURED, _N_FOUND = (STEP * part for part in range(5))
"""Each lane keeps its first edge so far, and how far away an earlier one can be."""


class EdgeSearch(NamedTuple):
    """`limits` has an element for each component, and the other arrays have one for each position."""

    components: Array
    cores: Array
    floors: Array
    """No edge out is lighter than this. A point is searched if it is below its weight and within its limit."""
    weights: Array
    lengths: Array
    others: Array
    limits: Array
    tightens: bool
    """This says whether an edge lowers its component's limit. Threads race to do so, but any value is a valid limit."""


@inlined
def _open_lanes(search: EdgeSearch, start: int, count: int, found: Array, tags: Array) -> Any:
    """Give each lane its limit, or -1 if its point needs no search, and return a mask of those that do."""
    store(found, _WEIGHT, splat(-1.0, STEP))
    for lane in range(count):
        floor, limit = item(search.floors, start + lane), item(search.limits, item(search.components, start + lane))
        is_open = (floor <= limit) & (floor < item(search.weights, start + lane))
        store(found, _WEIGHT + lane, limit if is_open else -1.0)
    store(found, _LENGTH, splat(np.inf, STEP))
    store(found, _REACH, load(found, _WEIGHT, STEP))
    store(tags, 0, splat(NO_TAG, STEP))
    return bits(load(found, _WEIGHT, STEP) >= 0)


@inlined
def _search_leaf(
    metric: Any, tree: Tree, search: EdgeSearch, leaf: int, start: int, lane: int, found: Array, tags: Array
) -> None:
    (first, stop), core = span_of(tree, leaf, as_index(1)), item(search.cores, start + lane)
    for block in range(first, stop, STEP):
        lengths = point_distances(metric, tree, start + lane, block)
        near = bits(lengths <= item(found, _REACH + lane)) & first_lanes(stop - block)
        if near:
            store(found, _MEASURED, lengths)
            components = load_first(search.components, block, stop - block, STEP)
            near &= bits(components != item(search.components, start + lane))
        while near:
            place, near = lowest_bit(near), near & (near - 1)
            length, tag = item(found, _MEASURED + place), tag_of(tree, block + place)
            weight = maximum(maximum(length, core), item(search.cores, block + place))
            held_weight, held_length = item(found, _WEIGHT + lane), item(found, _LENGTH + lane)
            is_shorter = (length < held_length) | ((length == held_length) & (tag < item(tags, lane)))
            if (weight < held_weight) | ((weight == held_weight) & is_shorter):
                store(found, _WEIGHT + lane, weight)
                store(found, _LENGTH + lane, length)
                store(found, _REACH + lane, length if weight == core else weight)
                store(tags, lane, tag)


@inlined
def _record(search: EdgeSearch, start: int, lanes: int, found: Array, tags: Array) -> None:
    while lanes:
        lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
        position, weight = start + lane, item(found, _WEIGHT + lane)
        store(search.floors, position, weight)
        if item(tags, lane) < NO_TAG:
            store(search.weights, position, weight)
            store(search.lengths, position, item(found, _LENGTH + lane))
            store(search.others, position, item(tags, lane) & POSITION_BITS)
            if search.tightens and weight < item(search.limits, item(search.components, position)):
                store(search.limits, item(search.components, position), weight)


@kernel
def _search(tickets: Array, metric: Any, tree: Tree, of_nodes: Array, search: EdgeSearch) -> None:
    found, tags = stack_array(_N_FOUND, np.float64), stack_array(STEP, np.int64)
    pending = stack_array(STACK, np.int64)
    home, start, count = next_lanes(tickets, tree, as_index(-1), as_index(0))
    while count and not cancelled(tickets):
        opened = _open_lanes(search, start, count, found, tags)
        if opened:
            # An idle lane takes the component of a busy one, so that it keeps no node from being passed over.
            busy = item(search.components, start + lowest_bit(opened))
            mine = select(load(found, _REACH, STEP) >= 0, load_first(search.components, start, count, STEP), busy)
            leaf, lanes, depth = home, opened & bits(mine != item(of_nodes, home)), begin_descent(tree, start, pending)
            while leaf >= 0:
                while lanes:
                    _search_leaf(metric, tree, search, leaf, start, lowest_bit(lanes), found, tags)
                    lanes &= lanes - 1
                reach = load(found, _REACH, STEP)
                leaf, lanes, depth = next_leaf(metric, tree, start, reach, mine, of_nodes, pending, depth)
            _record(search, start, opened, found, tags)
        home, start, count = next_lanes(tickets, tree, home, start)


@kernel
def _label_nodes(nodes: Array, components: Array, of_nodes: Array) -> None:
    """Give each node the component of its points, or -1 if they have several."""
    for node in range(len(nodes) - 1, -1, -1):
        child, start = nodes[node, CHILD], nodes[node, START]
        parts = of_nodes[child : child + 2] if child > 0 else components[start : nodes[node, STOP]]
        differences = 0
        for at in range(parts.size):
            differences |= item(parts, at) ^ item(components, start)
        of_nodes[node] = -1 if differences else item(components, start)


def search_edges_out(tree: Tree, metric: Any, search: EdgeSearch, threads: int) -> None:
    """Give each point that needs it its lightest edge out, or raise its floor to the limit if it has none within that.

    Of a set of copies only the first is found, so a copy must either need no search or share the first's component.
    """
    of_nodes = np.empty(len(tree.nodes), np.int64)
    _label_nodes(tree.nodes, search.components, of_nodes)
    launch_on_leaves(_search, metric, tree, threads, of_nodes, search)
