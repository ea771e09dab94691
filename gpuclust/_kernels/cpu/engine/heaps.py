"""Both neighbour searches keep each query's best rows in these heaps, ordered by reduced distance and then row."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined
from gpuclust._kernels.cpu.simd.intrinsics import cancelled
from gpuclust._kernels.cpu.simd.vectors import as_index, item, minimum, store

_NO_ROW = 2**62
_NO_LIMITS = np.empty(0)
_SHORT = 48  # A heap of up to this size is kept in descending order, since shifting is then quicker than sifting.


class Heaps(NamedTuple):
    """These max-heaps have fixed sizes and lie end to end. Unused places hold the heap's limit, or infinity."""

    starts: Array
    reduced_distances: Array
    rows: Array
    radius: float
    """If this is not negative, the rows within it are appended, and counted even if they do not fit."""
    counts: Array
    limits: Array
    """If this is not empty, each heap wants only the rows that are no farther than its limit."""


def new_heaps(n_heaps: int, sizes: Array | int, radius: float = -1.0, limits: Array | None = None) -> Heaps:
    """Allocate heaps of one size or of these sizes, which are at least 1. Each must be cleared before it is used."""
    if isinstance(sizes, np.ndarray):
        starts = np.concatenate([[0], np.cumsum(sizes)])
    else:
        starts = np.arange(0, (n_heaps + 1) * sizes, sizes, dtype=np.int64)
    n_entries, counts = int(starts[-1]), np.zeros(n_heaps, np.int64)
    reduced_distances, rows = np.empty(n_entries), np.empty(n_entries, np.int64)
    return Heaps(starts, reduced_distances, rows, radius, counts, _NO_LIMITS if limits is None else limits)


@inlined
def swap(array: Array, i: int, j: int) -> None:
    first, second = item(array, i), item(array, j)
    store(array, i, second)
    store(array, j, first)


@inlined
def clear(heaps: Heaps, heap: int) -> None:
    limit = item(heaps.limits, heap) if heaps.limits.size else np.inf
    for at in range(item(heaps.starts, heap), item(heaps.starts, heap + 1)):
        store(heaps.reduced_distances, at, limit)
        store(heaps.rows, at, _NO_ROW)


@inlined
def worst_wanted(heaps: Heaps, heap: int) -> Any:
    """Return the largest reduced distance that the heap may still accept."""
    return heaps.radius if heaps.radius >= 0 else item(heaps.reduced_distances, item(heaps.starts, heap))


@inlined
def cannot_enter(heaps: Heaps, heap: int, row: int, least: float = 0.0) -> Any:
    """Say whether the heap is full of earlier rows that are no farther than `least`, the least that this row can be."""
    top = item(heaps.starts, heap)
    return heaps.radius < 0 and item(heaps.reduced_distances, top) <= least and item(heaps.rows, top) < row


@inlined
def _after(reduced: float, row: int, other_reduced: float, other_row: int) -> Any:
    return (reduced > other_reduced) | ((reduced == other_reduced) & (row > other_row))


@inlined
def _sink(reduced_distances: Array, rows: Array, top: int, stop: int, at: int, reduced: float, row: int) -> None:
    """Replace the heap's entry `at`, and sift the new one down."""
    while 2 * at - top + 1 < stop:
        child = 2 * at - top + 1
        sibling = child + (child + 1 < stop)
        child += _after(
            item(reduced_distances, sibling), item(rows, sibling), item(reduced_distances, child), item(rows, child)
        )
        if not _after(item(reduced_distances, child), item(rows, child), reduced, row):
            break
        store(reduced_distances, at, item(reduced_distances, child))
        store(rows, at, item(rows, child))
        at = child
    store(reduced_distances, at, reduced)
    store(rows, at, row)


@inlined
def _shift(reduced_distances: Array, rows: Array, top: int, stop: int, reduced: float, row: int) -> None:
    """Do as `_sink` does, for a heap that is kept in descending order."""
    at = top + 1
    while at < stop and (
        item(reduced_distances, at) > reduced or (item(reduced_distances, at) == reduced and item(rows, at) > row)
    ):
        store(reduced_distances, at - 1, item(reduced_distances, at))
        store(rows, at - 1, item(rows, at))
        at += 1
    store(reduced_distances, at - 1, reduced)
    store(rows, at - 1, row)


@inlined
def offer(heaps: Heaps, heap: int, reduced: float, row: int) -> bool:
    """Keep or count the row if it is wanted, and say whether it was."""
    top, stop = item(heaps.starts, heap), item(heaps.starts, heap + 1)
    if heaps.radius >= 0:
        at = top + item(heaps.counts, heap)
        if at < stop:
            store(heaps.reduced_distances, at, reduced)
            store(heaps.rows, at, row)
        store(heaps.counts, heap, at - top + (reduced <= heaps.radius))
        return reduced <= heaps.radius
    if not _after(item(heaps.reduced_distances, top), item(heaps.rows, top), reduced, row):
        return False
    if stop - top <= _SHORT:
        _shift(heaps.reduced_distances, heaps.rows, top, stop, reduced, row)
    else:
        _sink(heaps.reduced_distances, heaps.rows, top, stop, top, reduced, row)
    return True


@inlined
def only_counts(heaps: Heaps, heap: int) -> Any:
    """Say whether more rows lie within the radius than the heap holds, so that nothing but their number is wanted."""
    return item(heaps.counts, heap) > item(heaps.starts, heap + 1) - item(heaps.starts, heap)


@inlined
def put_in_order(tickets: Array, heaps: Heaps, heap: int) -> None:
    reduced_distances, rows, top, stop = (
        heaps.reduced_distances,
        heaps.rows,
        item(heaps.starts, heap),
        item(heaps.starts, heap + 1),
    )
    n_unordered = as_index(0)
    if heaps.radius >= 0:
        stop = top if only_counts(heaps, heap) else top + item(heaps.counts, heap)
        n_unordered = (stop - top) // 2
    elif stop - top <= _SHORT:
        for place in range((stop - top) // 2):
            swap(reduced_distances, top + place, stop - 1 - place)
            swap(rows, top + place, stop - 1 - place)
        return
    # This is heapsort. Its first steps make a heap of entries that were only appended.
    for step in range(stop - 1 + n_unordered, top, -1):
        if step & 0xFFFF == 0 and cancelled(tickets):
            return
        source, target = (top + step - stop, top + step - stop) if step >= stop else (step, top)
        reduced, row = item(reduced_distances, source), item(rows, source)
        store(reduced_distances, source, item(reduced_distances, target))
        store(rows, source, item(rows, target))
        _sink(reduced_distances, rows, top, minimum(step, stop), target, reduced, row)
