"""Each query's best rows so far, by (key, row). Both neighbour searches collect into these."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined
from gpuclust._kernels.cpu.simd.intrinsics import cancelled
from gpuclust._kernels.cpu.simd.vectors import item, store

_NO_ROW = 2**62
_SHORT = 48  # up to this size a heap is kept in descending order, since shifting is then quicker than sifting


class Heaps(NamedTuple):
    """Max-heaps of fixed sizes, laid end to end. Unused places hold an infinite key."""

    starts: Array
    keys: Array
    rows: Array
    radius: float
    """If not negative, exactly the rows with keys up to this are wanted, and are counted even when they do not fit."""
    counts: Array
    limits: Array
    """If this is not empty, each heap wants only the rows that are no farther than its limit."""


def new_heaps(sizes: Array, radius: float = -1.0, limits: Array | None = None) -> Heaps:
    """Every size is at least 1. `clear` makes a heap ready."""
    starts = np.concatenate([[0], np.cumsum(sizes)])
    keys, rows, counts = np.empty(starts[-1]), np.empty(starts[-1], np.int64), np.zeros(len(sizes), np.int64)
    return Heaps(starts, keys, rows, radius, counts, np.empty(0) if limits is None else limits)


@inlined
def swap(array: Array, i: int, j: int) -> None:
    first, second = item(array, i), item(array, j)
    store(array, i, second)
    store(array, j, first)


@inlined
def clear(heaps: Heaps, heap: int) -> None:
    limit = item(heaps.limits, heap) if heaps.limits.size else np.inf
    for at in range(item(heaps.starts, heap), item(heaps.starts, heap + 1)):
        store(heaps.keys, at, limit)
        store(heaps.rows, at, _NO_ROW)


@inlined
def worst_wanted(heaps: Heaps, heap: int) -> Any:
    """No row with a larger key is of any use."""
    return heaps.radius if heaps.radius >= 0 else item(heaps.keys, item(heaps.starts, heap))


@inlined
def cannot_enter(heaps: Heaps, heap: int, row: int) -> Any:
    """Whether the heap is full of earlier copies of its query, which spares comparing the many later ones."""
    top = item(heaps.starts, heap)
    return heaps.radius < 0 and item(heaps.keys, top) == 0 and item(heaps.rows, top) < row


@inlined
def _after(key: float, row: int, other_key: float, other_row: int) -> Any:
    return (key > other_key) | ((key == other_key) & (row > other_row))


@inlined
def _sink(keys: Array, rows: Array, top: int, stop: int, key: float, row: int) -> None:
    """Put (key, row) in place of the heap's largest."""
    at = top
    while 2 * at - top + 1 < stop:
        child = 2 * at - top + 1
        sibling = child + (child + 1 < stop)
        child += _after(item(keys, sibling), item(rows, sibling), item(keys, child), item(rows, child))
        if not _after(item(keys, child), item(rows, child), key, row):
            break
        store(keys, at, item(keys, child))
        store(rows, at, item(rows, child))
        at = child
    store(keys, at, key)
    store(rows, at, row)


@inlined
def _shift(keys: Array, rows: Array, top: int, stop: int, key: float, row: int) -> None:
    """`_sink` for a heap in descending order."""
    at = top + 1
    while at < stop and (item(keys, at) > key or (item(keys, at) == key and item(rows, at) > row)):
        store(keys, at - 1, item(keys, at))
        store(rows, at - 1, item(rows, at))
        at += 1
    store(keys, at - 1, key)
    store(rows, at - 1, row)


@inlined
def offer(heaps: Heaps, heap: int, key: float, row: int) -> bool:
    """Keep or count the row if it is wanted, and say whether it was."""
    top, counted = item(heaps.starts, heap), key <= heaps.radius
    if counted:
        store(heaps.counts, heap, item(heaps.counts, heap) + 1)
    if (counted or heaps.radius < 0) and _after(item(heaps.keys, top), item(heaps.rows, top), key, row):
        stop = item(heaps.starts, heap + 1)
        if stop - top <= _SHORT:
            _shift(heaps.keys, heaps.rows, top, stop, key, row)
        else:
            _sink(heaps.keys, heaps.rows, top, stop, key, row)
        return True
    return counted


@inlined
def put_in_order(tickets: Array, heaps: Heaps, heap: int) -> None:
    keys, rows, top, stop = heaps.keys, heaps.rows, item(heaps.starts, heap), item(heaps.starts, heap + 1)
    if stop - top <= _SHORT:
        for place in range((stop - top) // 2):
            swap(keys, top + place, stop - 1 - place)
            swap(rows, top + place, stop - 1 - place)
        return
    for last in range(stop - 1, top, -1):
        if last & 0xFFFF == 0 and cancelled(tickets):
            return
        key, row = item(keys, last), item(rows, last)
        store(keys, last, item(keys, top))
        store(rows, last, item(rows, top))
        _sink(keys, rows, top, last, key, row)
