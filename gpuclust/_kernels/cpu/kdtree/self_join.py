"""This finds the nearest others of each of a k-d tree's own points, by distance and then by row."""

from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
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
from gpuclust._kernels.cpu.simd.vectors import as_index, bits, item, load, load_first, select, splat, store

MAX_K = 16  # For more neighbours than this, selecting is quicker than keeping them sorted ("density" benchmarks).
_SCRATCH = (MAX_K + 1) * STEP  # What falls off the end of a list lands in a spare place.
NO_TAG, POSITION_BITS = 2**62, 2**31 - 1


@inlined
def tag_of(tree: Tree, position: int) -> Any:
    """Put a point's row above its position in one integer, so that points sort by row."""
    return as_index(item(tree.rows, position)) << 31 | position


@inlined
def _insert(distance: Any, tag: Any, k: int, distances: Array, tags: Array) -> Any:
    """Put one point into each lane's sorted list, and return the lists' last distances."""
    worst = distance
    for at in range(0, k * STEP, STEP):
        held_distance, held_tag = load(distances, at, STEP), load(tags, at, STEP)
        stays = (held_distance <= distance) & ((held_distance != distance) | (held_tag <= tag))
        worst = select(stays, held_distance, distance)
        store(distances, at, worst)
        store(tags, at, select(stays, held_tag, tag))
        distance, tag = select(stays, distance, held_distance), select(stays, tag, held_tag)
    return worst


@inlined
def _search_leaf(metric: Any, tree: Tree, leaf: int, start: int, lane: int, k: int, lists: Any, found: Array) -> None:
    """Put the nearer points of another leaf into one lane's list."""
    (first, stop), (distances, tags), last = span_of(tree, leaf, k), lists, (k - 1) * STEP + lane
    for block in range(first, stop, STEP):
        measured = point_distances(metric, tree, start + lane, block)
        near = bits(measured <= item(distances, last)) & first_lanes(stop - block)
        store(found, 0, measured)
        while near:
            place, near = lowest_bit(near), near & (near - 1)
            distance, tag, at = item(found, place), tag_of(tree, block + place), last
            while at >= 0 and (
                item(distances, at) > distance or (item(distances, at) == distance and item(tags, at) > tag)
            ):
                store(distances, at + STEP, item(distances, at))
                store(tags, at + STEP, item(tags, at))
                at -= STEP
            store(distances, at + STEP, distance)
            store(tags, at + STEP, tag)


@kernel
def _join(tickets: Array, metric: Any, tree: Tree, k: int, reduced: Array, others: Array, kth: Array) -> None:
    distances, tags = stack_array(_SCRATCH, np.float64), stack_array(_SCRATCH, np.int64)
    pending, found, length = stack_array(STACK, np.int64), stack_array(STEP, np.float64), reduced.shape[1]
    home, start, count = next_lanes(tickets, tree, as_index(-1), as_index(0))
    while count and not cancelled(tickets):
        for lane in range(STEP):
            store(distances, lane, np.inf if lane < count else -1.0)
        worst, mine = load(distances, 0, STEP), load_first(tree.rows, start, count, STEP)
        for at in range(0, k * STEP, STEP):
            store(distances, at, worst)
            store(tags, at, splat(NO_TAG, STEP))
        first, stop = span_of(tree, home, k + 1)
        for position in range(first, stop):
            distance = point_distances(metric, tree, position, start)
            if bits(distance <= worst):
                distance = select(mine != item(tree.rows, position), distance, np.inf)
                worst = _insert(distance, splat(tag_of(tree, position), STEP), k, distances, tags)
        leaf, depth = home, begin_descent(tree, start, pending)
        while leaf >= 0:
            worst = load(distances, (k - 1) * STEP, STEP)
            leaf, lanes, depth = next_leaf(metric, tree, start, worst, mine, pending[:0], pending, depth)
            while lanes:
                _search_leaf(metric, tree, leaf, start, lowest_bit(lanes), k, (distances, tags), found)
                lanes &= lanes - 1
        for lane in range(count):
            store(kth, start + lane, item(distances, (k - 1) * STEP + lane))
            for rank in range(length):
                store(reduced, (start + lane) * length + rank, item(distances, rank * STEP + lane))
                store(others, (start + lane) * length + rank, item(tags, rank * STEP + lane) & POSITION_BITS)
        home, start, count = next_lanes(tickets, tree, home, start)


def nearest_others(tree: Tree, metric: Any, length: int, k: int, threads: int) -> tuple[Array, Array, Array]:
    """List the reduced distances and positions of each point's `length` nearest others, and its distance to the k-th.

    `length` is at most k, which is at most MAX_K and less than the number of points.
    """
    n = len(tree.rows)
    found = np.empty((n, length)), np.empty((n, length), np.int32), np.empty(n)
    launch_on_leaves(_join, metric, tree, threads, k, *found)
    return found
