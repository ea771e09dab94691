"""This module searches a k-d tree depth first, nearer box first, with the same distances and heaps as the scan."""

from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.engine.exact import exact_reduced_distance
from gpuclust._kernels.cpu.engine.families import Largest, Powers, fold, merge, term
from gpuclust._kernels.cpu.engine.heaps import Heaps, clear, offer, put_in_order, worst_wanted
from gpuclust._kernels.cpu.engine.rows import prefetch_row
from gpuclust._kernels.cpu.kdtree.build import CHILD, COPIES, LEAF_ROWS, MAX_DEPTH, START, STEP, STOP, Tree
from gpuclust._kernels.cpu.launch import PIECE, launch, readonly
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, lowest_bit, next_ticket, prefetch, stack_array
from gpuclust._kernels.cpu.simd.vectors import (
    as_index,
    bits,
    convert,
    item,
    load,
    load_first,
    maximum,
    minimum,
    splat,
    store,
)

MAX_FEATURES = 32
STACK = MAX_DEPTH + 2
_MARGIN = 1 - 2.0**-40  # A bound sums its terms in another order than the exact distance, so it needs a margin.


@inlined
def box_key(bound: Any, tree: Tree, node: int, queries: Array, query: int) -> Any:
    """Bound from below the reduced distance between a query and any point in a node's box."""
    n_features, terms, feature = queries.shape[1], splat(0.0, 4), 0
    while feature < n_features:
        left, at = n_features - feature, 2 * node * n_features + feature
        point = load_first(queries, query * n_features + feature, left, 4)
        below = convert(load_first(tree.boxes, at, left, 4), np.float64) - point
        above = point - convert(load_first(tree.boxes, at + n_features, left, 4), np.float64)
        terms, feature = merge(bound, terms, term(bound, maximum(maximum(below, above), 0))), feature + 4
    return fold(bound, terms) * _MARGIN


@inlined
def leaf_keys(metric: Any, tree: Tree, start: int, queries: Array, query: int) -> Any:
    """Measure the reduced distances to the STEP points from position `start`, adding the terms in sequence."""
    (n_features, stride), reduced_distances, feature = tree.points.shape, splat(0.0, STEP), 0
    while feature < n_features:
        coordinates = convert(load(tree.points, feature * stride + start, STEP), np.float64)
        reduced_distances = merge(
            metric, reduced_distances, term(metric, coordinates - item(queries, query * n_features + feature))
        )
        feature += 1
    return reduced_distances


@inlined
def push_children(nodes: Array, box_bounds: Array, depth: int, child: int, left: float, right: float) -> int:
    """Push both children on the stack, with the nearer one on top."""
    store(nodes, depth, child + (left <= right))
    store(nodes, depth + 1, child + (left > right))
    store(box_bounds, depth, maximum(left, right))
    store(box_bounds, depth + 1, minimum(left, right))
    return depth + 2


@inlined
def _search_leaf(
    metric: Any,
    bound: Any,
    tree: Tree,
    node: int,
    queries: Array,
    query: int,
    heaps: Heaps,
    point: Array,
    reduced_distances: Array,
) -> None:
    (n_features, stride), copies = tree.points.shape, item(tree.nodes, 4 * node + CHILD) == COPIES
    first, stop = as_index(item(tree.nodes, 4 * node + START)), as_index(item(tree.nodes, 4 * node + STOP))
    for position in range(first, minimum(stop, first + LEAF_ROWS) + STEP - 1, STEP):
        prefetch(tree.rows, position)
        for feature in range(n_features):
            prefetch(tree.points, feature * stride + position)
    # Below eight features NumPy sums in sequence too, so a bound of the metric's own family is exact.
    bound_is_exact = n_features < 8 and metric.p == bound.p
    for start in range(first, stop, STEP):
        bounds = leaf_keys(bound, tree, start, queries, query)
        store(reduced_distances, 0, bounds)
        lanes = bits(bounds * _MARGIN <= worst_wanted(heaps, query)) & ((1 << minimum(stop - start, STEP)) - 1)
        if copies and not lanes:
            return
        while lanes:
            lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            reduced = item(reduced_distances, lane)
            if reduced * _MARGIN > worst_wanted(heaps, query):
                continue
            if not bound_is_exact:
                for feature in range(n_features):
                    store(point, feature, item(tree.points, feature * stride + start + lane))
                reduced = exact_reduced_distance(
                    metric, point, as_index(0), 1.0, queries, query * n_features, n_features
                )
            if not offer(heaps, query, reduced, as_index(item(tree.rows, start + lane))) and copies:
                return


@kernel
def _search(
    tickets: Array, piece: int, metric: Any, bound: Any, tree: Tree, queries: Array, order: Array, heaps: Heaps
) -> None:
    nodes, box_bounds = stack_array(STACK, np.int64), stack_array(STACK, np.float64)
    point, reduced_distances = stack_array(MAX_FEATURES, np.float64), stack_array(STEP, np.float64)
    while True:
        first = next_ticket(tickets) * piece
        if first >= order.size:
            return
        for turn in range(first, minimum(first + piece, order.size)):
            query = item(order, turn)
            clear(heaps, query)
            following = item(order, minimum(turn + 1, order.size - 1))
            prefetch_row(queries, following)
            prefetch(heaps.starts, item(order, minimum(turn + 2, order.size - 1)))
            for at in range(item(heaps.starts, following), item(heaps.starts, following + 1) + 7, 8):
                prefetch(heaps.reduced_distances, at)
                prefetch(heaps.rows, at)
            nodes[0], box_bounds[0], depth = 0, 0.0, 1
            while depth:
                depth -= 1
                if item(box_bounds, depth) > worst_wanted(heaps, query):
                    continue
                node = item(nodes, depth)
                child = as_index(item(tree.nodes, 4 * node + CHILD))
                if child <= 0:
                    if cancelled(tickets):
                        return
                    _search_leaf(metric, bound, tree, node, queries, query, heaps, point, reduced_distances)
                    continue
                left, right = (
                    box_key(bound, tree, child, queries, query),
                    box_key(bound, tree, child + 1, queries, query),
                )
                depth = push_children(nodes, box_bounds, depth, child, left, right)
            put_in_order(tickets, heaps, query)


def search_tree(tree: Tree, metric: Any, queries: Array, heaps: Heaps, threads: int) -> None:
    """Fill `heaps`, one for each query."""
    bound = Largest(np.inf) if isinstance(metric, Powers) else metric  # No p-norm is below the largest difference.
    typical = (len(heaps.reduced_distances) // len(queries) + 8) * 100 * 2 ** (queries.shape[1] / 2)
    piece = max(1, min(PIECE // tree.points.size, len(queries) // (4 * threads), 1024))
    args = piece, metric, bound, tree, readonly(queries), _nearby_first(tree, queries), heaps
    launch(lambda tickets, _: _search(tickets, *args), -(-len(queries) // piece), len(queries) * typical, threads)


def _nearby_first(tree: Tree, queries: Array) -> Array:
    """Order the queries by the cells of a coarse grid, so that each finds its part of the tree in the cache."""
    if len(queries) < 4096:
        return np.arange(len(queries))
    n_axes = min(queries.shape[1], 4)
    lows, highs = np.quantile(queries[:: len(queries) // 256, :n_axes], [0.01, 0.99], axis=0)
    side, cells = 2 ** (16 // n_axes), np.zeros(len(queries), np.uint16)
    for axis, (low, high) in enumerate(zip(lows, highs, strict=True)):
        fractions = (np.clip(queries[:, axis], low, high) - low) / ((high - low) or 1)
        cells = cells * np.uint16(side % 2**16) + (fractions * (side - 1)).astype(np.uint16)
    return np.argsort(cells, kind="stable")
