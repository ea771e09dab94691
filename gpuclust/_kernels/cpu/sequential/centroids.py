"""The centroid and median linkages, in linear memory (Müllner, 2011).

A merge can bring a cluster nearer to others than its parts were, so merges must be made one at a time, the nearest
pair first. Each cluster waits in a priority queue with a lower bound on the squared distance to its nearest. It is
looked up again only if it reaches the front after that neighbour has merged.
"""

from bisect import bisect
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.launch import PIECE
from gpuclust._kernels.cpu.lazy_compiler import as_index, in_form, inlined, item, kernel, plain_form_of
from gpuclust._kernels.cpu.sequential.centers import Centers, CenterStore, find_nearest, merge_centers


class Queue(NamedTuple):
    """A binary heap of clusters, ordered by their bounds and then by their numbers."""

    bounds: Array
    clusters: Array
    length: Array


class History(NamedTuple):
    """The merges so far, and what is known about each cluster."""

    nearest: Array
    """This holds each cluster's nearest, or -1 if the queue has only a bound."""
    members: Array
    """This holds one row of each cluster."""
    pairs: Array
    squared_heights: Array


@inlined
def _precedes(bound: float, cluster: int, queue: Queue, at: int) -> Any:
    return bound < item(queue.bounds, at) or (bound == item(queue.bounds, at) and cluster < item(queue.clusters, at))


@inlined
def _sift_down(queue: Queue, bound: float, cluster: int) -> None:
    at, length = as_index(0), queue.length[0]
    while 2 * at + 1 < length:
        child = 2 * at + 1
        if child + 1 < length and _precedes(
            item(queue.bounds, child + 1), item(queue.clusters, child + 1), queue, child
        ):
            child += 1
        if _precedes(bound, cluster, queue, child):
            break
        queue.bounds[at], queue.clusters[at] = item(queue.bounds, child), item(queue.clusters, child)
        at = child
    queue.bounds[at], queue.clusters[at] = bound, cluster


@plain_form_of(_sift_down)
def _replace_front(queue: Queue, bound: float, cluster: int) -> None:
    """Drop the queue's first entry, and add this one. The plain form keeps the heap fully sorted."""
    bounds, clusters, length = queue
    at = bisect(range(1, length[0]), (float(bound), int(cluster)), key=lambda at: (bounds.item(at), clusters.item(at)))
    bounds[:at], clusters[:at] = bounds[1 : at + 1], clusters[1 : at + 1]
    bounds[at], clusters[at] = bound, cluster


@kernel
def _merge_some(
    centers: Centers, queue: Queue, history: History, point: Array, by_size: bool, n_merges: int, wanted: int
) -> int:
    """Merge until there are `wanted` merges, or for as long as Ctrl-C can wait. Return the number made in all."""
    n_rows, members, cycles = len(history.pairs) + 1, history.members, 0
    while n_merges < wanted and cycles < PIECE:
        own, cycles = queue.clusters[0], cycles + 512
        if centers.positions[own] < 0:
            queue.length[0] -= 1
            _replace_front(queue, queue.bounds[queue.length[0]], queue.clusters[queue.length[0]])
            continue
        other = history.nearest[own]
        if other < 0 or centers.positions[other] < 0:
            squared, history.nearest[own], spent = find_nearest(centers, own, point)
            _replace_front(queue, squared, own)
            cycles += spent
            continue
        new = n_rows + n_merges
        history.pairs[n_merges, 0], history.pairs[n_merges, 1] = members[own], members[other]
        history.squared_heights[n_merges], members[new] = queue.bounds[0], members[own]
        merge_centers(centers, own, other, new, by_size)
        queue.clusters[0], queue.bounds[0] = new, -1.0  # The new cluster stays in front, so it is looked up next.
        n_merges += 1
    return n_merges


def centroid_merges(
    points: Array, sizes: Array, nearest: Array, bounds: Array, by_size: bool, threads: int, compiled: bool
) -> tuple[Array, Array]:
    """Return pairs of rows and their squared heights, in the order of merging.

    The float64 `points` are distinct, and stand for `sizes` rows. `bounds` are at most the squared distance from each
    to its nearest, and equal it wherever `nearest` is not -1. A new centre is weighted by size if `by_size` is true.
    """
    n_rows, order, kept = len(points), np.argsort(bounds, kind="stable"), CenterStore(points, sizes, threads, compiled)
    queue, point = Queue(bounds[order], order, np.array([n_rows], np.int64)), np.empty((1, points.shape[1]))
    pairs, squared_heights = np.empty((n_rows - 1, 2), np.int64), np.empty(n_rows - 1)
    history = History(np.concatenate([nearest, np.full(n_rows, -1)]), np.arange(2 * n_rows), pairs, squared_heights)
    n_merges, merge_some = 0, in_form(_merge_some, compiled)
    while n_merges < n_rows - 1:
        if n_rows - n_merges <= kept.rebuild_at:
            kept.rebuild()
        n_merges = merge_some(kept.centers, queue, history, point, by_size, n_merges, n_rows - kept.rebuild_at)
    return pairs, squared_heights
