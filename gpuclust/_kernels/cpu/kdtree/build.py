"""This module builds a k-d tree with tight boxes (Friedman, Bentley and Finkel, 1977)."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._backend.threads import interruptible, ordered_map
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.engine.heaps import swap
from gpuclust._kernels.cpu.engine.rows import Rows
from gpuclust._kernels.cpu.launch import launch
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, count_bits, lowest_bit, next_ticket, stack_array
from gpuclust._kernels.cpu.simd.vectors import (
    as_index,
    bits,
    item,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    splat,
    store,
)

LEAF_ROWS = 64
MAX_DEPTH = 120
START, STOP, CHILD, DEPTH = range(4)
LEAF, COPIES = 0, -1
"""A leaf has one of these in place of a child. COPIES marks a leaf of equal points, of any size, in row order."""
STEP = 16
_STACK = MAX_DEPTH + 2
_MAX_SAMPLE = 31
_SUBTREE_ROWS = 2**18  # One ticket builds a subtree of at most this many rows.


class Tree(NamedTuple):
    """Each node of the tree owns a range of positions. Its two children are next to each other in `nodes`."""

    points: Array
    """The points are stored by position, with shape (n_features, n_rows + STEP)."""
    rows: Array
    nodes: Array
    boxes: Array
    """The boxes hold each node's least and greatest coordinates, with shape (n_nodes, 2, n_features)."""


@inlined
def _fit_box(tree: Tree, node: int, start: int, stop: int) -> Any:
    """Set a node's box, and return its widest feature (-1 if the box is a point) and that feature's top."""
    (n_features, stride), widest, width, top = tree.points.shape, -1, 0.0, 0.0
    for feature in range(n_features):
        at = feature * stride
        lows = highs = splat(item(tree.points, at + start), STEP)
        for position in range(start, stop - STEP + 1, STEP):
            coordinates = load(tree.points, at + position, STEP)
            lows, highs = minimum(lows, coordinates), maximum(highs, coordinates)
        low, high = smallest(lows), largest(highs)
        for position in range(stop - ((stop - start) & (STEP - 1)), stop):
            low, high = minimum(low, item(tree.points, at + position)), maximum(high, item(tree.points, at + position))
        store(tree.boxes, 2 * node * n_features + feature, low)
        store(tree.boxes, (2 * node + 1) * n_features + feature, high)
        if np.float64(high) - low > width:
            widest, width, top = feature, np.float64(high) - low, np.float64(high)
    return widest, top


@inlined
def _sample_median(points: Array, at: int, size: int, sample: Array) -> Any:
    """Take the median of a sample that is spread by the golden ratio, which no period in the data lines up with."""
    n_sampled = _MAX_SAMPLE if size > 1024 else 7
    for taken in range(n_sampled):
        value, place = item(points, at + ((((taken + 1) * 40503) & 0xFFFF) * size >> 16)), taken
        while place > 0 and item(sample, place - 1) > value:
            store(sample, place, item(sample, place - 1))
            place -= 1
        store(sample, place, value)
    return item(sample, n_sampled // 2)


@inlined
def _goes_right(points: Array, at: int, count: int, pivot: float, top: float) -> Any:
    """Set a bit for each of `count` points that goes right. Ties go left, unless that would leave the right empty."""
    coordinates = load(points, at, STEP)
    right = bits(coordinates >= pivot) if pivot == top else ~bits(coordinates <= pivot)
    return right & ((1 << minimum(count, STEP)) - 1)


@inlined
def _partition(tree: Tree, start: int, stop: int, feature: int, pivot: float, top: float) -> int:
    """Find the misplaced points a vector at a time and swap them in pairs, with no branch on any one of them."""
    points, (n_features, stride) = tree.points, tree.points.shape
    at, middle = feature * stride, stop
    for position in range(start, stop, STEP):
        middle -= count_bits(_goes_right(points, at + position, stop - position, pivot, top))
    left, right, left_misplaced, right_misplaced = start - STEP, middle - STEP, 0, 0
    while True:
        while left_misplaced == 0:
            left += STEP
            if left >= middle:
                return middle
            left_misplaced = _goes_right(points, at + left, middle - left, pivot, top)
        while right_misplaced == 0:
            right += STEP
            inside = (1 << minimum(stop - right, STEP)) - 1
            right_misplaced = inside & ~_goes_right(points, at + right, stop - right, pivot, top)
        while left_misplaced and right_misplaced:
            i, j = left + lowest_bit(left_misplaced), right + lowest_bit(right_misplaced)
            left_misplaced, right_misplaced = (
                left_misplaced & (left_misplaced - 1),
                right_misplaced & (right_misplaced - 1),
            )
            swap(tree.rows, i, j)
            each = 0
            while each < n_features * stride:
                swap(points, each + i, each + j)
                each += stride


@kernel
def _grow(tickets: Array, roots: Array, subtree_rows: int, tree: Tree, pairs_used: Array) -> None:
    """Split each root once, and go on to the leaves if it has at most `subtree_rows` rows."""
    nodes, pending, sample = tree.nodes, stack_array(_STACK, np.int64), stack_array(_MAX_SAMPLE, np.float64)
    while True:
        ticket = next_ticket(tickets)
        if ticket >= roots.size:
            return
        pending[0], n_pending = roots[ticket], 1
        while n_pending and not cancelled(tickets):
            n_pending -= 1
            node = item(pending, n_pending)
            start, stop = as_index(nodes[node, START]), as_index(nodes[node, STOP])
            feature, top = _fit_box(tree, node, start, stop)
            if stop - start <= LEAF_ROWS or feature < 0 or nodes[node, DEPTH] == MAX_DEPTH:
                nodes[node, CHILD] = COPIES if stop - start > LEAF_ROWS and feature < 0 else LEAF
                continue
            child = 2 * next_ticket(pairs_used) + 1
            if child + 1 >= nodes.shape[0]:
                continue
            pivot = _sample_median(tree.points, feature * tree.points.shape[1] + start, stop - start, sample)
            middle = _partition(tree, start, stop, feature, pivot, top)
            nodes[node, CHILD] = child
            nodes[child, START], nodes[child, STOP] = start, middle
            nodes[child + 1, START], nodes[child + 1, STOP] = middle, stop
            nodes[child, DEPTH] = nodes[child + 1, DEPTH] = nodes[node, DEPTH] + 1
            if stop - start <= subtree_rows:
                pending[n_pending], pending[n_pending + 1] = child, child + 1
                n_pending += 2


def build_tree(rows: Rows, threads: int) -> Tree:
    """Build a tree on fewer than 2**31 rows. Its layout may vary with the threads, but what a search finds does not."""
    (n_rows, n_features), scaled = rows.values.shape, rows.factors.size > 0
    points = np.zeros((n_features, n_rows + STEP), np.float64 if scaled else rows.values.dtype)

    def copy(span: slice) -> None:
        points[:, span] = rows.values[span].T * rows.factors[span] if scaled else rows.values[span].T

    list(ordered_map(copy, spans(n_rows, 2**17 // n_features), threads))
    # This is room for leaves of half the usual size. If it runs out, the remaining nodes stay as large leaves.
    n_nodes = 6 * n_rows // LEAF_ROWS + 2 * MAX_DEPTH
    nodes, boxes = np.zeros((n_nodes, 4), np.int32), np.empty((n_nodes, 2, n_features), points.dtype)
    tree = Tree(points, interruptible(16 * n_rows, np.arange, 0, n_rows, 1, np.int32), nodes, boxes)
    nodes[0, STOP] = n_rows
    roots, pairs_used = np.zeros(1, np.int64), np.zeros(1, np.int64)
    subtree_rows = min(_SUBTREE_ROWS, max(4096, n_rows // (4 * threads)))

    def grow(tickets: Array, worker: int) -> None:
        _grow(tickets, roots, subtree_rows, tree, pairs_used)

    while roots.size:
        sizes = (nodes[roots, STOP] - nodes[roots, START]).astype(np.int64)
        launch(grow, roots.size, 16 * n_features * sizes.sum(), threads)
        children = nodes[roots[sizes > subtree_rows], CHILD].astype(np.int64)
        roots = (children[children > 0, None] + [0, 1]).ravel()
    for start, stop in nodes[nodes[:, CHILD] == COPIES, :CHILD]:
        interruptible(32 * int(stop - start), tree.rows[start:stop].sort)
    return tree
