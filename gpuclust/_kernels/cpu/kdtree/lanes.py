"""These pieces search a k-d tree for its own points. STEP points of one leaf lie across the lanes and share a descent.

Few of them reach any one leaf, so those are then compared with it one at a time, with the leaf across the lanes.
The tree is float64, and points go by their positions in it. All distances are reduced distances. With under eight
features, they have the same bits as any other search's.
"""

from collections.abc import Callable
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined
from gpuclust._kernels.cpu.engine.families import merge, term
from gpuclust._kernels.cpu.kdtree.build import CHILD, COPIES, START, STEP, STOP, Tree
from gpuclust._kernels.cpu.launch import launch
from gpuclust._kernels.cpu.simd.intrinsics import next_ticket
from gpuclust._kernels.cpu.simd.vectors import as_index, bits, item, load, maximum, minimum, splat

_NODES_PER_TICKET = 32


@inlined
def field(tree: Tree, node: int, which: int) -> Any:
    return as_index(item(tree.nodes, 4 * node + which))


@inlined
def span_of(tree: Tree, leaf: int, most_copies: int) -> Any:
    """Return a leaf's range of positions. A leaf of equal points is cut down to its first few."""
    first, stop = field(tree, leaf, as_index(START)), field(tree, leaf, as_index(STOP))
    return first, minimum(stop, first + most_copies) if field(tree, leaf, as_index(CHILD)) == COPIES else stop


@inlined
def first_lanes(count: int) -> Any:
    """Make a mask of the first `count` lanes, or of all if there are no more."""
    return (1 << minimum(count, STEP)) - 1


@inlined
def box_distances(metric: Any, tree: Tree, node: int, start: int) -> Any:
    """Measure from the points that begin at `start` to a node's box."""
    (n_features, stride), distances, feature = tree.points.shape, splat(0.0, STEP), 0
    while feature < n_features:
        own, at = load(tree.points, feature * stride + start, STEP), 2 * node * n_features + feature
        inside = minimum(maximum(own, item(tree.boxes, at)), item(tree.boxes, at + n_features))
        distances, feature = merge(metric, distances, term(metric, own - inside)), feature + 1
    return distances


@inlined
def point_distances(metric: Any, tree: Tree, position: int, start: int) -> Any:
    """Measure from the points that begin at `start` to the point at `position`."""
    (n_features, stride), distances, at = tree.points.shape, splat(0.0, STEP), 0
    while at < n_features * stride:
        differences = load(tree.points, at + start, STEP) - item(tree.points, at + position)
        distances, at = merge(metric, distances, term(metric, differences)), at + stride
    return distances


@inlined
def begin_descent(tree: Tree, start: int, pending: Array) -> Any:
    """Stack the siblings of the nodes on the way down to a position, and count them. Its own leaf is not stacked."""
    depth, child = as_index(0), field(tree, as_index(0), as_index(CHILD))
    while child > 0:
        goes_right = start >= field(tree, child, as_index(STOP))
        pending[depth], depth = child + 1 - goes_right, depth + 1
        child = field(tree, child + goes_right, as_index(CHILD))
    return depth


@inlined
def _gap(tree: Tree, node: int, position: int) -> Any:
    (n_features, stride), gap, feature = tree.points.shape, 0.0, 0
    while feature < n_features:
        own, at = item(tree.points, feature * stride + position), 2 * node * n_features + feature
        gap += abs(own - minimum(maximum(own, item(tree.boxes, at)), item(tree.boxes, at + n_features)))
        feature += 1
    return gap


@inlined
def next_leaf(
    metric: Any, tree: Tree, start: int, reach: Any, mine: Any, of_nodes: Array, pending: Array, depth: int
) -> Any:
    """Find another leaf, or else -1, and return it with a mask of the lanes that reach it and the stack's new depth.

    Unless `of_nodes` is empty, a lane passes over the nodes whose entry there is its own in `mine`.
    """
    while depth:
        depth -= 1
        node = item(pending, depth)
        lanes = bits(mine != item(of_nodes, node)) if of_nodes.size else as_index(-1)
        if lanes:
            lanes &= bits(box_distances(metric, tree, node, start) <= reach)
        if not lanes:
            continue
        child = field(tree, node, as_index(CHILD))
        if child <= 0:
            return node, lanes, depth
        right_first = _gap(tree, child + 1, start) <= _gap(tree, child, start)
        pending[depth], pending[depth + 1], depth = child + 1 - right_first, child + right_first, depth + 2
    return as_index(-1), as_index(0), depth


@inlined
def next_lanes(tickets: Array, tree: Tree, leaf: int, start: int) -> Any:
    """Move on to a thread's next points, and return their leaf, their start and their number, which is 0 at the end.

    A thread begins with a `leaf` of -1.
    """
    start += STEP
    while leaf < 0 or field(tree, leaf, as_index(CHILD)) > 0 or start >= field(tree, leaf, as_index(STOP)):
        leaf += 1
        if leaf % _NODES_PER_TICKET == 0:
            leaf = next_ticket(tickets) * _NODES_PER_TICKET
        if leaf >= len(tree.nodes):
            return leaf, start, as_index(0)
        start = field(tree, leaf, as_index(START))
    return leaf, start, minimum(field(tree, leaf, as_index(STOP)) - start, STEP)


def launch_on_leaves(kernel: Callable[..., None], metric: Any, tree: Tree, threads: int, *args: Any) -> None:
    """Run a kernel that takes its points from `next_lanes`."""
    # The tree may prune nothing, so the cost that decides who waits for Ctrl-C is that of comparing all the pairs.
    cycles = len(tree.rows) * (100 + tree.points.size // 4)
    n_tickets = len(tree.nodes) // _NODES_PER_TICKET + 1
    launch(lambda tickets, _: kernel(tickets, metric, tree, *args), n_tickets, cycles, threads)
