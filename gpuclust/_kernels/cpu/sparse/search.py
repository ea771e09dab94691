"""This kernel finds the nearest sparse rows of each query, or those within a radius.

A query first collects candidates by their estimates, and measures only those that are left at the end. It tries the
bounds of `prefixes.py`, which rule out nearly all the rows for short documents. If that has cost half as much as
summing its overlap with every row would, as it does for long documents, it does that instead.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel, spliced
from gpuclust._kernels.cpu.engine.heaps import Heaps, cannot_enter, clear, new_heaps, offer, put_in_order, worst_wanted
from gpuclust._kernels.cpu.launch import aligned, launch
from gpuclust._kernels.cpu.simd.intrinsics import lowest_bit, next_ticket, stack_array
from gpuclust._kernels.cpu.simd.vectors import as_index, bits, item, load, minimum, store
from gpuclust._kernels.cpu.sparse.exact import exact_distance, fetch_row
from gpuclust._kernels.cpu.sparse.overlaps import (
    Index,
    Queries,
    cycles_of,
    is_final,
    overlap_of,
    piece_of,
    sum_overlaps,
)
from gpuclust._kernels.cpu.sparse.prefixes import LONGEST_BOUNDED, Prefixes
from gpuclust._kernels.portable.sparse.overlaps import UNDERFLOW

_VISIT = 24  # Fetching a row costs about as much as adding this many terms.
_RETRY = 16  # After the bounds have failed a few times running, only one query in this many tries them.
NO_GROUPS = np.empty(0, np.int64), np.empty(0, np.int64)


class _Scratch(NamedTuple):
    """One thread works on one query at a time in these arrays."""

    table: Array
    """This holds the query's value in each slot."""
    sums: Array
    met_by: Array
    """Each row has the number of the last query that estimated it."""
    uppers: Heaps
    """This heap holds the k least upper bounds so far. Its top, or else the radius, is the query's limit."""
    rows: Array
    estimates: Array
    slacks: Array
    count: Array
    """The three arrays above hold this many candidates."""
    of_rows: Array
    of_queries: Array
    """Unless these groups are empty, a query passes over its own group and over group -1."""


@inlined
def _is_wanted(scratch: _Scratch, query: int, row: int) -> Any:
    """Say whether the query has yet to meet the row, and does not pass over its group."""
    if scratch.of_rows.size and item(scratch.of_rows, row) in (-1, item(scratch.of_queries, query)):
        return False
    return item(scratch.met_by, row) != query


@inlined
def _consider(index: Index, queries: Queries, norm: float, row: int, overlap: float, scratch: _Scratch) -> None:
    norms, rounding = norm + item(index.norms, row), index.rounding + queries.rounding
    estimate, slack = norms - 2 * overlap, 0.0 if is_final(index, queries, overlap) else rounding * norms + UNDERFLOW
    if estimate - slack <= worst_wanted(scratch.uppers, as_index(0)):
        place = item(scratch.count, 0)
        store(scratch.rows, place, row)
        store(scratch.estimates, place, estimate)
        store(scratch.slacks, place, slack)
        store(scratch.count, 0, place + 1)
        if scratch.uppers.radius < 0:
            offer(scratch.uppers, as_index(0), estimate + slack, row)


@inlined
def _overlap_with(index: Index, row: int, table: Array) -> Any:
    overlap = 0.0
    for entry in range(item(index.entries.starts, row), item(index.entries.starts, row + 1)):
        overlap += overlap_of(
            index.absolute, item(index.entries.data, entry), item(table, item(index.entries.slots, entry))
        )
    return overlap


@spliced
def _search_by_bounds(index: Index, prefixes: Prefixes, queries: Queries, query: int, scratch: _Scratch) -> Any:
    """Consider every row that the bounds leave, and say whether that was finished within the budget."""
    # Roots are rounded even where estimates are not.
    entries, absolute, rounding = queries.entries, index.absolute, index.rounding + queries.rounding + 2.0**-45
    first, norm = item(entries.starts, query), item(queries.norms, query)
    length, budget = item(entries.starts, query + 1) - first, index.n_rows // 4 + 256
    order, sizes = stack_array(LONGEST_BOUNDED, np.int64), stack_array(LONGEST_BOUNDED, np.float64)
    for entry in range(first, first + length):
        slot, place = item(entries.slots, entry), entry - first
        budget += minimum(item(prefixes.starts, slot + 1) - item(prefixes.starts, slot), index.n_rows // 8) // 2
        while place and item(prefixes.ranks, item(entries.slots, item(order, place - 1))) > item(prefixes.ranks, slot):
            store(order, place, item(order, place - 1))
            place -= 1
        store(order, place, entry)
    remaining = 0.0
    store(sizes, length, 0.0)
    for place in range(length - 1, -1, -1):
        value = item(entries.data, item(order, place))
        remaining += abs(value) if absolute else value * value
        store(sizes, place, remaining if absolute else math.sqrt(remaining))

    least_norm, visit = item(index.norms, item(prefixes.by_norm, 0)), _VISIT + len(index.entries.data) // index.n_rows
    own, keep = norm * (1 - 2 * rounding) - UNDERFLOW, 1 - 2 * rounding
    for place in range(length):
        slot, value = item(entries.slots, item(order, place)), item(entries.data, item(order, place))
        size, tail, stop = item(sizes, place), item(sizes, place + 1), item(prefixes.starts, slot + 1)
        for start in range(item(prefixes.starts, slot), stop, 8):
            limit, reach = worst_wanted(scratch.uppers, as_index(0)), item(prefixes.reaches, start)
            unshared = own - (size if absolute else size * size)  # A row that is first met here lacks all of this.
            if unshared > limit or own + least_norm * keep - 2 * overlap_of(absolute, reach, size) > limit:
                break
            most = overlap_of(absolute, load(prefixes.data, start, 8), value)
            most = most + overlap_of(absolute, load(prefixes.tails, start, 8), tail)
            passed = bits(load(prefixes.norms, start, 8) * keep - most * 2.0 + own <= limit)
            passed &= (as_index(1) << minimum(stop - start, 8)) - 1
            budget, ahead = budget - 2, passed
            while ahead:
                fetch_row(index.entries, item(prefixes.rows, start + lowest_bit(ahead)))
                ahead &= ahead - 1
            while passed:
                row, passed = item(prefixes.rows, start + lowest_bit(passed)), passed & (passed - 1)
                if _is_wanted(scratch, query, row):
                    store(scratch.met_by, row, query)
                    _consider(index, queries, norm, row, _overlap_with(index, row, scratch.table), scratch)
                    budget -= visit
            if budget < 0:
                return False

    # Rows that share no column are nearer the smaller their norms are. Of those with one norm, the first k will do.
    place, n_tied, k = as_index(0), as_index(0), len(scratch.uppers.rows)
    while place < index.n_rows and budget >= 0:
        row, following = item(prefixes.by_norm, place), item(prefixes.next_norms, place)
        if own + item(index.norms, row) * keep > worst_wanted(scratch.uppers, as_index(0)):
            return True
        if _is_wanted(scratch, query, row):
            store(scratch.met_by, row, query)
            overlap, budget = _overlap_with(index, row, scratch.table), budget - visit
            _consider(index, queries, norm, row, overlap, scratch)
            n_tied += overlap == 0 and is_final(index, queries, overlap) and scratch.uppers.radius < 0
        place = following if n_tied == k else place + 1
        n_tied *= place < following
    return place == index.n_rows


@spliced
def _search_all(index: Index, queries: Queries, query: int, scratch: _Scratch) -> None:
    sum_overlaps(index, queries.entries, query, scratch.sums)
    norm, rounding = item(queries.norms, query), index.rounding + queries.rounding
    own, keep = norm * (1 - 2 * rounding) - UNDERFLOW, 1 - 2 * rounding
    for first in range(0, index.n_rows, 8):
        lowest = load(index.norms, first, 8) * keep - load(scratch.sums, first, 8) * 2.0 + own
        passed = bits(lowest <= worst_wanted(scratch.uppers, as_index(0)))
        while passed:
            row, passed = first + lowest_bit(passed), passed & (passed - 1)
            if row < index.n_rows and _is_wanted(scratch, query, row):
                _consider(index, queries, norm, row, item(scratch.sums, row), scratch)


@spliced
def _settle(index: Index, queries: Queries, query: int, scratch: _Scratch, heaps: Heaps) -> None:
    limit, room = worst_wanted(scratch.uppers, as_index(0)), item(heaps.starts, query + 1) - item(heaps.starts, query)
    for place in range(item(scratch.count, 0)):
        row, reduced, slack = item(scratch.rows, place), item(scratch.estimates, place), item(scratch.slacks, place)
        if reduced - slack <= limit and not cannot_enter(heaps, query, row, max(reduced - slack, 0.0)):
            only_counted = item(heaps.counts, query) >= room and reduced + slack <= heaps.radius
            if slack > 0 and not only_counted:
                reduced = exact_distance(index.absolute, queries.entries, query, index.entries, row)
            offer(heaps, query, reduced, row)


@kernel
def _search(
    tickets: Array, index: Index, prefixes: Prefixes, queries: Queries, piece: int, scratch: _Scratch, heaps: Heaps
) -> None:
    entries, n_queries, n_failures = queries.entries, len(queries.norms), as_index(0)
    while True:
        begin = next_ticket(tickets) * piece
        if begin >= n_queries:
            break
        for query in range(begin, minimum(begin + piece, n_queries)):
            first, last, finished = item(entries.starts, query), item(entries.starts, query + 1), False
            clear(heaps, query)
            store(scratch.uppers.limits, 0, worst_wanted(heaps, query))
            clear(scratch.uppers, as_index(0))
            store(scratch.count, 0, 0)
            if prefixes.ranks.size and last - first < LONGEST_BOUNDED and (n_failures < 4 or query % _RETRY == 0):
                for entry in range(first, last):
                    store(scratch.table, item(entries.slots, entry), item(entries.data, entry))
                finished = _search_by_bounds(index, prefixes, queries, query, scratch)
                for entry in range(first, last):
                    store(scratch.table, item(entries.slots, entry), 0.0)
                n_failures = as_index(0) if finished else n_failures + 1
            if not finished:
                _search_all(index, queries, query, scratch)
            _settle(index, queries, query, scratch, heaps)
            put_in_order(tickets, heaps, query)


def search(
    index: Index, prefixes: Prefixes, queries: Queries, groups: tuple[Array, Array], heaps: Heaps, threads: int
) -> None:
    """Fill a heap for each query. Unless they have a radius, the heaps are of one size."""
    n_rows, piece, k = index.n_rows, piece_of(index), int(heaps.starts[1]) if heaps.radius < 0 else 1

    def run(tickets: Array, worker: int) -> None:
        table, sums, met_by = np.zeros(len(index.extents) // 2), aligned(len(index.norms), float), np.full(n_rows, -1)
        candidates = np.empty(n_rows, np.int64), np.empty(n_rows), np.empty(n_rows), aligned(8, np.int64)
        scratch = _Scratch(table, sums, met_by, new_heaps(1, k, heaps.radius, np.empty(1)), *candidates, *groups)
        _search(tickets, index, prefixes, queries, piece, scratch, heaps)

    launch(run, -(-len(queries.norms) // piece), cycles_of(index, queries), threads)
