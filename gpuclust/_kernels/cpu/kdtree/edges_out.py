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
    minimum,
    select,
    splat,
    store,
)

_TWO_STEPS = 2 * STEP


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
def _open_lanes(search: EdgeSearch, start: int, count: int, limits: Array) -> Any:
    """Give each lane its limit, or -1 if its point needs no search, and return a mask of those that do."""
    store(limits, 0, splat(-1.0, STEP))
    for lane in range(count):
        floor, limit = item(search.floors, start + lane), item(search.limits, item(search.components, start + lane))
        store(limits, lane, limit if (floor <= limit) & (floor < item(search.weights, start + lane)) else -1.0)
    return bits(load(limits, 0, STEP) >= 0)


@inlined
def _record(search: EdgeSearch, start: int, lanes: int, found: Array, tags: Array) -> None:
    while lanes:
        lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
        position, weight = start + lane, item(found, lane)
        store(search.floors, position, weight)
        if item(tags, lane) < NO_TAG:
            store(search.weights, position, weight)
            store(search.lengths, position, item(found, STEP + lane))
            store(search.others, position, item(tags, lane) & POSITION_BITS)
            if search.tightens and weight < item(search.limits, item(search.components, position)):
                store(search.limits, item(search.components, position), weight)


@kernel
def _search(tickets: Array, metric: Any, tree: Tree, of_nodes: Array, search: EdgeSearch) -> None:
    found, tags = stack_array(_TWO_STEPS, np.float64), stack_array(STEP, np.int64)
    pending = stack_array(STACK, np.int64)
    home, start, count = next_lanes(tickets, tree, as_index(-1), as_index(0))
    while count and not cancelled(tickets):
        lanes = _open_lanes(search, start, count, found)
        if lanes:
            mine = select(load(found, 0, STEP) >= 0, load_first(search.components, start, count, STEP), -2)
            cores, reach = load_first(search.cores, start, count, STEP), load(found, 0, STEP)
            # An idle lane takes the component of a busy one, so that it keeps no node from being passed over.
            mine = select(mine != -2, mine, item(search.components, start + lowest_bit(lanes)))
            store(found, STEP, splat(np.inf, STEP))
            store(tags, 0, splat(NO_TAG, STEP))
            leaf, depth = home, begin_descent(tree, start, pending)
            while leaf >= 0:
                first, stop = span_of(tree, leaf, as_index(1))
                for position in range(first, stop if bits(mine != item(of_nodes, leaf)) else first):
                    length = point_distances(metric, tree, position, start)
                    wanted = (length <= reach) & (mine != item(search.components, position))
                    if bits(wanted):
                        weight = maximum(maximum(length, cores), item(search.cores, position))
                        reach = _keep_lighter(wanted, weight, length, tag_of(tree, position), cores, found, tags)
                leaf, depth = next_leaf(metric, tree, start, reach, mine, of_nodes, pending, depth)
            _record(search, start, lanes, found, tags)
        home, start, count = next_lanes(tickets, tree, home, start)


@inlined
def _keep_lighter(wanted: Any, weight: Any, length: Any, tag: int, cores: Any, found: Array, tags: Array) -> Any:
    """Keep each lane's first edge in the order, and return how far away an earlier one can be."""
    held_weight, held_length, held_tag = load(found, 0, STEP), load(found, STEP, STEP), load(tags, 0, STEP)
    shorter = (length <= held_length) & ((length != held_length) | (held_tag >= tag))
    lighter = wanted & (weight <= held_weight) & ((weight != held_weight) | shorter)
    weight, length = select(lighter, weight, held_weight), select(lighter, length, held_length)
    store(found, 0, weight)
    store(found, STEP, length)
    store(tags, 0, select(lighter, splat(tag, STEP), held_tag))
    return select(weight <= cores, minimum(length, weight), weight)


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
