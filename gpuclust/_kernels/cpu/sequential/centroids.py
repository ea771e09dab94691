"""Linkages that are distances between centres (Ward, centroid, median), in linear memory.

Each cluster waits in a queue with a lower bound on the key to its nearest, and is looked up again only if it comes to
the front with that neighbour gone (Müllner, 2011). Lookups go to a k-d tree whose boxes grow as centres move. It is
rebuilt each time that a third of the clusters are gone.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.engine.families import Squares
from gpuclust._kernels.cpu.engine.rows import rows_from
from gpuclust._kernels.cpu.kdtree.build import CHILD, START, STEP, STOP, Tree, build_tree
from gpuclust._kernels.cpu.kdtree.search import STACK, box_key, leaf_keys, push_children
from gpuclust._kernels.cpu.launch import PIECE
from gpuclust._kernels.cpu.simd.intrinsics import lowest_bit, stack_array
from gpuclust._kernels.cpu.simd.vectors import as_index, bits, item, load, maximum, minimum, store

RULES = ("ward", "centroid", "median")
_WARD, _MEDIAN = 0, 2


class Clusters(NamedTuple):
    """By the cluster's number: first the rows, then one for each merge."""

    positions: Array
    """In the tree, or -1 once merged."""
    sizes: Array
    members: Array
    """One of its rows."""
    nearest: Array
    """A cluster, or -1 if the queue has only a bound."""


class Queue(NamedTuple):
    """A binary heap."""

    keys: Array
    clusters: Array
    length: Array


class Layout(NamedTuple):
    """The key between two clusters is their centres' squared distance over the sum of their `divisors`."""

    tree: Tree
    clusters: Array
    divisors: Array
    node_divisors: Array
    """At least the largest in each node."""
    point: Array


@inlined
def _before(key: float, cluster: int, queue: Queue, at: int) -> Any:
    return key < item(queue.keys, at) or (key == item(queue.keys, at) and cluster < item(queue.clusters, at))


@inlined
def _replace_front(queue: Queue, key: float, cluster: int) -> None:
    at, length = as_index(0), queue.length[0]
    while 2 * at + 1 < length:
        child = 2 * at + 1
        if child + 1 < length and _before(item(queue.keys, child + 1), item(queue.clusters, child + 1), queue, child):
            child += 1
        if _before(key, cluster, queue, child):
            break
        queue.keys[at], queue.clusters[at] = item(queue.keys, child), item(queue.clusters, child)
        at = child
    queue.keys[at], queue.clusters[at] = key, cluster


@inlined
def _look_up(layout: Layout, own: int, nodes: Array, box_keys: Array, keys: Array) -> Any:
    """The least key from the cluster at position `own`, the cluster that has it, and the work done."""
    tree, point, divisor = layout.tree, layout.point, item(layout.divisors, own)
    for feature in range(point.size):
        store(point, feature, item(tree.points, feature * tree.points.shape[1] + own))
    best, found, work, depth = np.inf, as_index(-1), 0, as_index(1)
    nodes[0], box_keys[0] = 0, 0.0
    while depth and best > 0:
        depth -= 1
        node = item(nodes, depth)
        if item(box_keys, depth) >= best * (divisor + item(layout.node_divisors, node)):
            continue
        child = as_index(item(tree.nodes, 4 * node + CHILD))
        if child > 0:
            left = box_key(Squares(2.0), tree, child, point, as_index(0))
            depth = push_children(
                nodes, box_keys, depth, child, left, box_key(Squares(2.0), tree, child + 1, point, as_index(0))
            )
            continue
        stop = as_index(item(tree.nodes, 4 * node + STOP))
        for start in range(as_index(item(tree.nodes, 4 * node + START)), stop, STEP):
            squares, divisors = (
                leaf_keys(Squares(2.0), tree, start, point, as_index(0)),
                load(layout.divisors, start, STEP) + divisor,
            )
            lanes, work = (
                bits(squares <= divisors * best) & ((1 << minimum(stop - start, STEP)) - 1),
                work + point.size + 8,
            )
            if lanes:
                store(keys, 0, squares / divisors)
            while lanes:
                lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
                if item(keys, lane) < best and start + lane != own:
                    best, found = item(keys, lane), item(layout.clusters, start + lane)
    return best, found, 4 * work


@inlined
def _join(rule: int, layout: Layout, clusters: Clusters, first: int, second: int, new: int) -> None:
    """The new cluster takes the place of the larger, which it lies nearer to."""
    tree, size = layout.tree, clusters.sizes[first] + clusters.sizes[second]
    if clusters.sizes[first] < clusters.sizes[second]:
        first, second = second, first
    kept, gone, (d, stride) = clusters.positions[first], clusters.positions[second], tree.points.shape
    share = 0.5 if rule == _MEDIAN else clusters.sizes[second] / size
    for at in range(0, d * stride, stride):
        centre = item(tree.points, at + kept)
        store(tree.points, at + kept, centre + share * (item(tree.points, at + gone) - centre))
    store(tree.points, gone, np.inf)
    clusters.positions[first] = clusters.positions[second] = -1
    clusters.positions[new], clusters.sizes[new], clusters.members[new] = kept, size, clusters.members[first]
    layout.clusters[kept], layout.clusters[gone] = new, -1
    layout.divisors[kept] = 0.5 / size if rule == _WARD else 0.5
    node = as_index(0)
    while tree.nodes[node, CHILD] > 0:
        node = as_index(tree.nodes[node, CHILD]) + (kept >= tree.nodes[tree.nodes[node, CHILD], STOP])
        for feature in range(d):
            centre, at = item(tree.points, feature * stride + kept), 2 * node * d + feature
            store(tree.boxes, at, minimum(item(tree.boxes, at), centre))
            store(tree.boxes, at + d, maximum(item(tree.boxes, at + d), centre))


@kernel
def _fit_node_divisors(layout: Layout) -> None:
    nodes = layout.tree.nodes
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, CHILD]
        own = (
            layout.node_divisors[child : child + 2]
            if child > 0
            else layout.divisors[nodes[node, START] : nodes[node, STOP]]
        )
        for divisor in own:
            layout.node_divisors[node] = maximum(layout.node_divisors[node], divisor)


@kernel
def _merge_some(
    rule: int, layout: Layout, clusters: Clusters, queue: Queue, done: int, wanted: int, pairs: Array, heights: Array
) -> int:
    """Go on from `done` merges to `wanted`, or for as long as Ctrl-C can wait; say how many are made."""
    nodes, box_keys, keys = stack_array(STACK, np.int64), stack_array(STACK, np.float64), stack_array(STEP, np.float64)
    n_rows, work = len(pairs) + 1, 0
    while done < wanted and work < PIECE:
        key, own = queue.keys[0], queue.clusters[0]
        if clusters.positions[own] < 0:
            queue.length[0] -= 1
            _replace_front(queue, queue.keys[queue.length[0]], queue.clusters[queue.length[0]])
            continue
        other = clusters.nearest[own]
        if other < 0 or clusters.positions[other] < 0:
            key, clusters.nearest[own], cost = _look_up(layout, clusters.positions[own], nodes, box_keys, keys)
            _replace_front(queue, key, own)
            work += cost + 256
            continue
        pairs[done, 0], pairs[done, 1], heights[done] = clusters.members[own], clusters.members[other], key
        _join(rule, layout, clusters, own, other, n_rows + done)
        queue.clusters[0], queue.keys[0] = n_rows + done, -1.0  # so that it is looked up next
        done += 1
    return done


def centre_merges(
    points: Array, sizes: Array, nearest: Array, bounds: Array, rule: str, threads: int
) -> tuple[Array, Array]:
    """Pairs of rows and their squared heights, in order, for distinct float64 `points` that stand for `sizes` rows.

    `bounds` are at most each one's least key, and are that key wherever `nearest` is not -1.
    """
    n, order = len(points), np.argsort(bounds, kind="stable")
    spare = np.full(n - 1, -1, np.int64)
    clusters = Clusters(
        np.r_[np.arange(n), spare], np.r_[sizes, spare], np.r_[np.arange(n), spare], np.r_[nearest, spare]
    )
    queue = Queue(bounds[order], order, np.array([n], np.int64))
    pairs, heights, alive, done = np.empty((n - 1, 2), np.int64), np.empty(n - 1), np.arange(n), 0
    while done < n - 1:
        tree = build_tree(rows_from(points), threads)
        alive, divisors = alive[tree.rows], np.full(len(alive) + STEP, 0.5)
        clusters.positions[alive] = np.arange(len(alive))
        divisors[: len(alive)] /= clusters.sizes[alive] if rule == "ward" else 1
        layout = Layout(tree, alive, divisors, np.zeros(len(tree.nodes)), np.empty((1, points.shape[1])))
        _fit_node_divisors(layout)
        wanted = n - 1 if len(alive) < 256 else done + len(alive) // 3
        while done < wanted:
            done = _merge_some(RULES.index(rule), layout, clusters, queue, done, wanted, pairs, heights)
        points, alive = tree.points[:, : len(alive)].T[alive >= 0], alive[alive >= 0]
    return pairs, heights
