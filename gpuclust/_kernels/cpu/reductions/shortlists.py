"""A scan keeps each query's candidates on a shortlist, and measures exactly only those that are still open at the end.

A pair with score S and reduced distance D in the frame has, by the bounds in `screens` and `families`,

    lower = S - slack <= D grow^2    and    D <= (S + slack + gap) grow^2.

So `upper` = (S + slack + gap) grow^4 is at least the `lower` of every pair that is no farther apart, and the k-th
smallest `upper` is a limit that none of the k nearest rows exceeds. No row has to be read to keep that limit.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, subroutine
from gpuclust._kernels.cpu.engine import families
from gpuclust._kernels.cpu.engine.exact import exact_reduced_distance
from gpuclust._kernels.cpu.engine.heaps import Heaps, cannot_enter, clear, offer, worst_wanted
from gpuclust._kernels.cpu.engine.rows import one_if_absent, prefetch_row
from gpuclust._kernels.cpu.engine.screens import Screen
from gpuclust._kernels.cpu.launch import aligned, round_up
from gpuclust._kernels.cpu.simd.intrinsics import prefetch
from gpuclust._kernels.cpu.simd.shuffles import shift_up
from gpuclust._kernels.cpu.simd.vectors import (
    as_index,
    item,
    load,
    maximum,
    minimum,
    reinterpret,
    select,
    smallest,
    splat,
    store,
)

MAX_UPPERS = 256  # With more neighbours than this, keeping the upper bounds in order costs more than it saves.
NO_LIMIT = np.float32(2.0**126)
_UPPERS_STEP, _ENTRIES_STEP = 16, 8
_ROW_BITS = 40
_LAST_ROW, _NO_ENTRY = 2**_ROW_BITS - 1, 2**63 - 1


class Queries(NamedTuple):
    """A scan takes the queries in an order of its own, and calls a query's position in that order its place."""

    points: Array
    """The points are float64. If there are none, the queries are the searched rows themselves."""
    order: Array
    """This gives the number of the query at each place. If it is empty, the two are the same."""
    heaps: Heaps


class Shortlists(NamedTuple):
    """`limits` has an element for each place. The other arrays have a slot for each query that is being searched."""

    limits: Array
    uppers: Array
    """Each slot holds the smallest upper bounds in ascending order, as their bits, which sort as the floats do.

    With floats, LLVM would update them by a masked store, from which the next load cannot be forwarded.
    """
    entries: Array
    """An entry holds the leading bits of a lower bound above a row number, so that entries sort by both."""
    counts: Array
    k: int
    """The limit is this one of the upper bounds. If it is 0, none are kept and only exact distances set the limit."""
    has_uppers: bool
    """This says whether scores bound distances from above too, as they do for all the families but Powers."""


def _widths(k: int) -> tuple[int, int]:
    return round_up(k, _UPPERS_STEP), round_up(4 * k + 16, _ENTRIES_STEP) + _ENTRIES_STEP


def bytes_per_slot(k: int) -> int:
    n_uppers, n_entries = _widths(k)
    return 4 * n_uppers + 8 * n_entries + 8


def new_shortlists(n_places: int, n_slots: int, k: int, has_uppers: bool = True) -> Shortlists:
    """Allocate shortlists. No score passes the limit of a place until `open_list` has been called for it."""
    (n_uppers, n_entries), limits = _widths(k), np.empty(n_places, np.float32)
    limits.fill(-NO_LIMIT)
    uppers, entries = aligned((n_slots, n_uppers), np.int32), np.empty((n_slots, n_entries), np.int64)
    return Shortlists(limits, uppers, entries, np.empty(n_slots, np.int32), k, has_uppers)


@inlined
def number_at(order: Array, place: int) -> Any:
    return item(order, place) if order.size else place


@inlined
def _bits_of(bound: Any) -> Any:
    return reinterpret(maximum(bound, 0), np.int32)


@inlined
def _entry(lower: Any, row: int) -> Any:
    """Make an entry. Dropping the low bits of a bound that is not negative keeps the order of any two bounds."""
    return np.int64(_bits_of(lower)) >> 8 << _ROW_BITS | row


@inlined
def open_list(metric: Any, screen: Screen, heaps: Heaps, heap: int, lists: Shortlists, place: int, slot: int) -> None:
    clear(heaps, heap)
    store(lists.limits, place, minimum(families.limit(metric, screen, worst_wanted(heaps, heap)), NO_LIMIT))
    store(lists.counts, slot, 0)
    width = lists.uppers.shape[1]
    for at in range(slot * width, (slot + 1) * width, _UPPERS_STEP):
        store(lists.uppers, at, splat(NO_LIMIT, _UPPERS_STEP))


@inlined
def prefetch_list(lists: Shortlists, slot: int) -> None:
    prefetch(lists.uppers, slot * lists.uppers.shape[1])


@inlined
def add(lists: Shortlists, place: int, slot: int, row: int, lower: Any, upper: Any) -> Any:
    """Put a row on a shortlist, and say whether the list must now be settled to make room."""
    if lists.k:
        at = first = slot * lists.uppers.shape[1]
        below = splat(np.int32(0), _UPPERS_STEP)
        while at < first + lists.k:
            held = load(lists.uppers, at, _UPPERS_STEP)
            store(lists.uppers, at, minimum(held, maximum(shift_up(below, held), _bits_of(upper))))
            below, at = held, at + _UPPERS_STEP
        kth = reinterpret(item(lists.uppers, first + lists.k - 1), np.float32)
        store(lists.limits, place, minimum(item(lists.limits, place), kth))
    count, capacity = item(lists.counts, slot) + 1, lists.entries.shape[1] - _ENTRIES_STEP
    store(lists.entries, slot * lists.entries.shape[1] + count - 1, _entry(lower, row))
    store(lists.counts, slot, count)
    return count == capacity and 4 * _drop_closed(lists, place, slot) > 3 * capacity


@inlined
def _drop_closed(lists: Shortlists, place: int, slot: int) -> Any:
    """Drop the entries that the limit has since ruled out, and count those that are left."""
    first, kept, last_open = slot * lists.entries.shape[1], 0, _entry(item(lists.limits, place), _LAST_ROW)
    for at in range(first, first + item(lists.counts, slot)):
        entry = item(lists.entries, at)
        store(lists.entries, first + kept, entry)
        kept += entry <= last_open
    store(lists.counts, slot, kept)
    return kept


@inlined
def _least_from(entries: Array, first: int, stop: int, floor: int) -> Any:
    least = splat(np.int64(_NO_ENTRY), _ENTRIES_STEP)
    while first < stop:
        some = load(entries, first, _ENTRIES_STEP)
        least, first = minimum(least, select(some >= floor, some, _NO_ENTRY)), first + _ENTRIES_STEP
    return smallest(least)


@subroutine
def settle(
    metric: Any, screen: Screen, queries: Queries, heap_0: int, lists: Shortlists, place: int, slot: int, own: Array
) -> tuple[int, int]:
    """Empty a shortlist into its heap, nearest first. Count the rows that were measured, and those not wanted.

    `own` is room for one float64 point.
    """
    (values, factors), heaps, query = screen.rows, queries.heaps, number_at(queries.order, place)
    n_features, heap, first = values.shape[1], heap_0 + query, slot * lists.entries.shape[1]
    stop, n_measured, n_wasted = first + _drop_closed(lists, place, slot), 0, 0
    store(lists.entries, stop, splat(np.int64(_NO_ENTRY), _ENTRIES_STEP))
    store(lists.counts, slot, 0)
    following = _least_from(lists.entries, first, stop, as_index(0))
    for feature in range(n_features if queries.points.size else 0):
        store(own, feature, item(queries.points, query * n_features + feature))
    for feature in range(0 if queries.points.size else n_features):
        store(own, feature, item(values, query * n_features + feature) * one_if_absent(factors, query))
    while following <= _entry(item(lists.limits, place), _LAST_ROW):
        row, following = following & _LAST_ROW, _least_from(lists.entries, first, stop, following + 1)
        if cannot_enter(heaps, heap, row):
            continue
        if following != _NO_ENTRY:
            prefetch_row(values, following & _LAST_ROW)
        factor, n_measured = one_if_absent(factors, row), n_measured + 1
        reduced = exact_reduced_distance(metric, values, row * n_features, factor, own, as_index(0), n_features)
        if offer(heaps, heap, reduced, row):
            limit = families.limit(metric, screen, worst_wanted(heaps, heap))
            store(lists.limits, place, minimum(item(lists.limits, place), limit))
        else:
            n_wasted += 1
    return n_measured, n_wasted
