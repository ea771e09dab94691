"""This finds the distance from each of a k-d tree's own points to its k-th nearest, for a k too large to keep sorted.

Each lane collects the distances below its limit, unsorted. Whenever it has 2k, a selection keeps the k least and lowers
the limit. The first limit is a guess from the points before, and a lane for which that was too low starts again.
"""

from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel, subroutine
from gpuclust._kernels.cpu.kdtree.build import STEP, Tree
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
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, lowest_bit, stack_array
from gpuclust._kernels.cpu.simd.vectors import as_index, bits, item, largest, load, maximum, minimum, splat, store

_HEADROOM = 1.2  # The guess is this many times the largest answer of the points before ("density" benchmarks).


@inlined
def _partition(values: Array, start: int, stop: int, pivot: float, with_ties: bool) -> Any:
    """Move the values below the pivot to the front, with no branch on any of them, and return where they end."""
    middle = start
    for at in range(start, stop):
        value = item(values, at)
        store(values, at, item(values, middle))
        store(values, middle, value)
        middle += (value < pivot) | (with_ties & (value == pivot))
    return middle


@subroutine
def _select(values: Array, start: int, stop: int, target: int) -> Any:
    """Return the value that a sort would put at `target`, and move the smaller ones before it (Hoare, 1961)."""
    while stop - start > 1:
        a, b = item(values, (3 * start + stop) >> 2), item(values, (start + stop) >> 1)
        pivot = maximum(minimum(a, b), minimum(maximum(a, b), item(values, (start + 3 * stop) >> 2)))
        middle = _partition(values, start, stop, pivot, False)
        if middle == start:
            middle = _partition(values, start, stop, pivot, True)
            if target < middle:
                break
        start, stop = (start, middle) if target < middle else (middle, stop)
    return item(values, target)


@inlined
def _collect(metric: Any, tree: Tree, leaf: int, start: int, lane: int, k: int, lists: Any) -> None:
    (first, stop), (values, ends, limits) = span_of(tree, leaf, k), lists
    base, end, limit = lane * values.shape[1], item(ends, lane), item(limits, lane)
    for block in range(first, stop, STEP):
        distances = point_distances(metric, tree, start + lane, block)
        if bits(distances <= limit):
            store(values, end, distances)
            for at in range(end, end + minimum(stop - block, STEP)):
                distance = item(values, at)
                store(values, end, distance)
                end += distance < limit
            if end >= base + 2 * k:
                limit, end = _select(values, base, end, base + k - 1), base + k
    store(ends, lane, end)
    store(limits, lane, limit)


@kernel
def _kth(tickets: Array, metric: Any, tree: Tree, k: int, out: Array, values: Array) -> None:
    pending, ends, limits = stack_array(STACK, np.int64), stack_array(STEP, np.int64), stack_array(STEP, np.float64)
    home, start, count = next_lanes(tickets, tree, as_index(-1), as_index(0))
    guess, unsolved, width = np.inf, first_lanes(count), values.shape[1]
    while count:
        for lane in range(STEP):
            store(ends, lane, lane * width)
            store(limits, lane, guess if unsolved >> lane & 1 else -1.0)
        leaf, lanes, depth = home, unsolved, begin_descent(tree, start, pending)
        while leaf >= 0:
            if cancelled(tickets):
                return
            while lanes:
                _collect(metric, tree, leaf, start, lowest_bit(lanes), k, (values, ends, limits))
                lanes &= lanes - 1
            reach, unused = load(limits, 0, STEP), splat(as_index(0), STEP)
            leaf, lanes, depth = next_leaf(metric, tree, start, reach, unused, pending[:0], pending, depth)
        for lane in range(count):
            if item(ends, lane) >= lane * width + k:
                store(limits, lane, _select(values, lane * width, item(ends, lane), lane * width + k - 1))
                store(out, start + lane, item(limits, lane))
                unsolved &= ~(1 << lane)
        guess = np.inf if unsolved else largest(load(limits, 0, STEP)) * _HEADROOM
        if not unsolved:
            home, start, count = next_lanes(tickets, tree, home, start)
            unsolved = first_lanes(count)


def kth_nearest(tree: Tree, metric: Any, k: int, threads: int) -> Array:
    """Find each point's reduced distance to its k-th nearest, counting itself. There must be at least k points."""
    out = np.empty(len(tree.rows))

    def with_scratch(tickets: Array, metric: Any, tree: Tree) -> None:
        _kth(tickets, metric, tree, k, out, np.empty((STEP, 2 * k + STEP)))

    launch_on_leaves(with_scratch, metric, tree, threads)
    return out
