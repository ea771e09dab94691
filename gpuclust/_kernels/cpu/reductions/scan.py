"""This kernel finds neighbours by screening rows against each query's limit, and shortlisting those that pass.

The searched rows lie across the lanes and the queries are broadcast, so one query fills the vectors as well as a
million do. When the rows are their own queries, one score serves both rows of a pair.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.engine import families
from gpuclust._kernels.cpu.engine.heaps import put_in_order
from gpuclust._kernels.cpu.engine.packing import Packed
from gpuclust._kernels.cpu.engine.screens import Screen, Tile
from gpuclust._kernels.cpu.engine.tiles import BYTES, fetch_ahead, fetch_pace, gap, load_tile
from gpuclust._kernels.cpu.reductions.cells import BUNDLE, Bounds, in_reach
from gpuclust._kernels.cpu.reductions.rounds import ONE_WAY, partner_span
from gpuclust._kernels.cpu.reductions.shortlists import (
    Queries,
    Shortlists,
    add,
    number_at,
    open_list,
    prefetch_list,
    settle,
)
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, lowest_bit, next_ticket, stack_array
from gpuclust._kernels.cpu.simd.target import TILE
from gpuclust._kernels.cpu.simd.vectors import as_index, bits, item, load, maximum, minimum, store

MAX_GROUP = 512  # At most this many queries share the loading of a tile.
TILES, SCREENED, LISTED, MEASURED, WASTED = range(5)
"""A scan counts the tiles loaded, and the pairs screened, shortlisted, measured, and measured but not wanted."""
N_COUNTS = 5
_MAX_FOURS, _TILE_SCORES, _SLACKS = MAX_GROUP // 4, 5 * TILE, 4 * TILE
_NEAR = 3  # A query first visits the cells that are at most this far from its own in their order.


class Plan(NamedTuple):
    """A ticket is one group of queries and one shard of the rows, and each shard has its own heaps."""

    n_queries: int
    group_size: int
    n_shards: int
    run_rows: int
    leap: int
    """Rows are read in runs, and turn t takes run `t * leap % n_runs`."""
    round: int
    """Unless this is ONE_WAY, the rows are their own queries, and this is the number of one of their `rounds`."""
    closing: bool
    """This says whether the shortlists are settled at the end. They are opened in the first round."""


class Scratch(NamedTuple):
    """This is the memory that one thread needs besides the shortlists."""

    tile: Tile
    point: Array


class _Ticket(NamedTuple):
    first: int
    last: int
    heap_0: int
    slot_0: int
    """The query at a place uses the slot `place - slot_0`."""
    both_ways: bool


@inlined
def _settle_and_count(
    metric: Any,
    screen: Screen,
    queries: Queries,
    lists: Shortlists,
    job: _Ticket,
    place: int,
    own: Array,
    counts: Array,
) -> None:
    n_measured, n_wasted = settle(metric, screen, queries, job.heap_0, lists, place, place - job.slot_0, own)
    store(counts, MEASURED, item(counts, MEASURED) + n_measured)
    store(counts, WASTED, item(counts, WASTED) + n_wasted)


@inlined
def _shortlist_four(
    metric: Any,
    screen: Screen,
    packed: Packed,
    queries: Queries,
    lists: Shortlists,
    job: _Ticket,
    scratch: Scratch,
    four: int,
    start: int,
    scores: Array,
    counts: Array,
) -> None:
    """Shortlist the pairs of four queries and the tile from position `start` whose scores pass either one's limit."""
    limits, slacks, growth = lists.limits, load(scores, _SLACKS, TILE), screen.grow * screen.grow
    real_lanes = ~(-2 << minimum(screen.rows.values.shape[0] - start, TILE) - 1)
    # Set 4 + j holds the lanes that may want query j. Finding the sets first spares a mispredicted branch on each.
    sets, filled = stack_array(8, np.int64), 0
    for index in range(4):
        lowers = load(scores, index * TILE, TILE) - slacks
        lanes = bits(lowers <= item(limits, four + index)) & real_lanes
        store(sets, index, lanes)
        filled |= (lanes != 0) << index
        if job.both_ways:
            lanes = bits(lowers <= load(limits, start, TILE)) & real_lanes
            store(sets, 4 + index, lanes)
            filled |= (lanes != 0) << 4 + index
    filled &= 0x11 * ((1 << minimum(job.last - four, 4)) - 1)
    while filled:
        index, filled = lowest_bit(filled), filled & (filled - 1)
        lanes, query = item(sets, index), four + (index & 3)
        query_row = number_at(queries.order, query)
        while lanes:
            lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            score, slack = item(scores, (index & 3) * TILE + lane), item(scores, _SLACKS + lane)
            place, row = (start + lane, query_row) if index >= 4 else (query, item(scratch.tile.rows, lane))
            if score - slack > item(limits, place):
                continue
            margin = slack + gap(scratch.tile, lane, packed, query) if screen.form == BYTES else slack
            store(counts, LISTED, item(counts, LISTED) + 1)
            if add(lists, place, place - job.slot_0, row, score - slack, (score + margin) * growth * growth):
                _settle_and_count(metric, screen, queries, lists, job, place, scratch.point, counts)


@inlined
def _any_near(homes: Array, first: int, last: int, cell: int) -> Any:
    """Say whether a cell may be near the queries in a range of places. For one four, the answer is exact."""
    return (item(homes, first >> 2) - _NEAR <= cell) & (cell <= item(homes, (last - 1) >> 2) + _NEAR)


@inlined
def _choose_fours(bounds: Bounds, limits: Array, job: _Ticket, cell: int, near: bool, fours: Array) -> Any:
    """List the fours of queries that must visit a cell, among those to which it is `near` or those to which not."""
    count = as_index(0)
    for place in range(job.first, job.last, BUNDLE):
        if near and not _any_near(bounds.homes, place, minimum(place + BUNDLE, job.last), cell):
            continue
        lanes = in_reach(bounds, limits, cell, place, job.both_ways)
        for four in range(place, minimum(place + BUNDLE, job.last), 4):
            is_near = bounds.homes.size > 0 and _any_near(bounds.homes, four, four + 4, cell)
            store(fours, count, four)
            count += (lanes >> four - place & 15 != 0) & (is_near == near)
    return count


@inlined
def _name_rows(order: Array, n_rows: int, start: int, following: int, tile: Tile) -> None:
    for lane in range(TILE):
        store(tile.rows, lane, number_at(order, minimum(start + lane, n_rows - 1)))
        store(tile.rows, TILE + lane, number_at(order, minimum(following + lane, n_rows - 1)))


@inlined
def _passes(limits: Array, four: int, start: int, both_ways: bool, scores: Any, slacks: Any) -> Any:
    """Say whether any score may pass. A difference of floats never rounds past a float, and the slack has room."""
    a, b, c, d = scores
    excess = minimum(
        minimum(a - item(limits, four), b - item(limits, four + 1)),
        minimum(c - item(limits, four + 2), d - item(limits, four + 3)),
    )
    if both_ways:
        excess = minimum(excess, minimum(minimum(a, b), minimum(c, d)) - load(limits, start, TILE))
    return bits(excess <= slacks) != 0


@inlined
def _turns(plan: Plan, ticket: int, n_runs: int) -> tuple[int, int]:
    """Return the range of turns that a ticket takes."""
    if plan.round == ONE_WAY:
        shard = ticket % plan.n_shards
        return shard * n_runs // plan.n_shards, (shard + 1) * n_runs // plan.n_shards
    return partner_span(ticket, plan.round, plan.group_size // plan.run_rows, n_runs)


@kernel
def scan(
    tickets: Array,
    metric: Any,
    screen: Screen,
    packed: Packed,
    queries: Queries,
    bounds: Bounds,
    plan: Plan,
    lists: Shortlists,
    scratch: Scratch,
    counts: Array,
) -> None:
    """Scan the rows for the queries of each ticket, and add the work done to `counts`."""
    n_rows, tile, limits, one_way = screen.rows.values.shape[0], scratch.tile, lists.limits, plan.round == ONE_WAY
    n_runs, n_groups = -(-n_rows // plan.run_rows), -(-plan.n_queries // plan.group_size)
    scores, fours = stack_array(_TILE_SCORES, np.float32), stack_array(_MAX_FOURS, np.int64)
    while True:
        ticket = next_ticket(tickets)
        if ticket >= n_groups * plan.n_shards:
            return
        first = ticket // plan.n_shards * plan.group_size
        last, heap_0 = minimum(first + plan.group_size, plan.n_queries), ticket % plan.n_shards * plan.n_queries
        job, n_fours = _Ticket(first, last, heap_0, first if one_way else 0, plan.round > 0), (last - first + 3) >> 2
        (first_turn, last_turn), near_stop, n_near = _turns(plan, ticket, n_runs), as_index(0), as_index(0)
        for place in range(first, last if plan.round <= 0 else first):
            heap = heap_0 + number_at(queries.order, place)
            open_list(metric, screen, queries.heaps, heap, lists, place, place - job.slot_0)
        for place in range(first, last if job.both_ways and first_turn < last_turn else first):
            prefetch_list(lists, place)
        for index in range(n_fours):
            store(fours, index, first + 4 * index)
        if bounds.homes.size:
            near_stop = minimum(item(bounds.homes, (last - 1) >> 2) + _NEAR + 1, n_runs)
            n_near = near_stop - maximum(item(bounds.homes, first >> 2) - _NEAR, 0)
        for turn in range(first_turn - n_near, last_turn):
            run = near_stop + turn if turn < 0 else turn * plan.leap % n_runs
            begin, next_run = run * plan.run_rows, run + 1 if turn < 0 else (turn + 1) * plan.leap % n_runs
            if bounds.rows.order.size:
                n_fours = _choose_fours(bounds, limits, job, run, turn < 0, fours)
            if cancelled(tickets):
                return
            for start in range(begin, minimum(begin + plan.run_rows, n_rows) if n_fours else begin, TILE):
                following = start + TILE if start + TILE < begin + plan.run_rows else next_run * plan.run_rows
                _name_rows(bounds.rows.order, n_rows, start, following, tile)
                for place in range(start, start + TILE if job.both_ways else start):
                    prefetch_list(lists, place)
                load_tile(screen, tile)
                store(scores, _SLACKS, families.slack(metric, screen, tile))
                store(counts, TILES, item(counts, TILES) + 1)
                store(counts, SCREENED, item(counts, SCREENED) + 4 * TILE * n_fours)
                per_step = fetch_pace(screen, 4 * n_fours)
                for index in range(n_fours):
                    fetch_ahead(screen, tile, index * per_step, per_step)
                    four = item(fours, index)
                    found = families.scores(metric, screen, tile, packed, four, limits, load(scores, _SLACKS, TILE))
                    if _passes(limits, four, start, job.both_ways, found, load(scores, _SLACKS, TILE)):
                        store(scores, 0, found[0])
                        store(scores, TILE, found[1])
                        store(scores, 2 * TILE, found[2])
                        store(scores, 3 * TILE, found[3])
                        _shortlist_four(
                            metric, screen, packed, queries, lists, job, scratch, four, start, scores, counts
                        )
        for place in range(first, last if plan.closing else first):
            if cancelled(tickets):
                return
            _settle_and_count(metric, screen, queries, lists, job, place, scratch.point, counts)
            put_in_order(tickets, queries.heaps, heap_0 + number_at(queries.order, place))
