"""This kernel finds neighbours by screening rows against each query's limit, and shortlisting those that pass.

The searched rows lie across the lanes and the queries are broadcast, so one query fills the vectors as well as a
million do. When the rows are their own queries, one score serves both rows of a pair.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel, spliced
from gpuclust._kernels.cpu.engine import families
from gpuclust._kernels.cpu.engine.heaps import cannot_enter, only_counts, put_in_order
from gpuclust._kernels.cpu.engine.packing import Packed
from gpuclust._kernels.cpu.engine.screens import Screen, Tile
from gpuclust._kernels.cpu.engine.tiles import BYTES, fetch_ahead, fetch_pace, gap, load_tile
from gpuclust._kernels.cpu.reductions.cells import (
    BUNDLE,
    CELL_ROWS,
    FACE_SIZE,
    TILES_PER_CELL,
    Bounds,
    face_cell,
    in_reach,
)
from gpuclust._kernels.cpu.reductions.exclusions import Exclusions, queries_outside, rows_outside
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
_TILE_SCORES, _SLACKS = 5 * TILE, 4 * TILE
_MAX_ENTRIES = 2 * MAX_GROUP // BUNDLE
_IN_EVERY_TILE = sum(1 << tile * BUNDLE for tile in range(TILES_PER_CELL))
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


class Work(NamedTuple):
    """This holds the two sides of a search, which all its threads and rounds share."""

    screen: Screen
    queries: Queries
    packed: Packed
    bounds: Bounds
    exclusions: Exclusions


class Scratch(NamedTuple):
    """This is the memory that one thread needs besides the shortlists."""

    tile: Tile
    point: Array
    fours: Array
    """This lists the first places of the fours of queries that visit the present run."""


class _Ticket(NamedTuple):
    first: int
    last: int
    heap_0: int
    slot_0: int
    """The query at a place uses the slot `place - slot_0`."""
    both_ways: bool
    lists: Shortlists
    counts: Array


@inlined
def _count(job: _Ticket, which: int, amount: int) -> None:
    store(job.counts, which, item(job.counts, which) + amount)


@inlined
def _settle(metric: Any, work: Work, job: _Ticket, place: int, scratch: Scratch) -> None:
    slot = place - job.slot_0
    n_measured, n_wasted = settle(metric, work.screen, work.queries, job.heap_0, job.lists, place, slot, scratch.point)
    _count(job, MEASURED, n_measured)
    _count(job, WASTED, n_wasted)


@inlined
def _shortlist_four(
    metric: Any, work: Work, job: _Ticket, scratch: Scratch, four: int, start: int, scores: Array
) -> None:
    """Shortlist the pairs of four queries and the tile from position `start` whose scores pass either one's limit."""
    screen, lists, heaps, order = work.screen, job.lists, work.queries.heaps, work.queries.order
    limits, slacks, growth = lists.limits, load(scores, _SLACKS, TILE), screen.grow * screen.grow
    row_order, real_lanes = work.bounds.rows.order, ~(-2 << minimum(screen.rows.values.shape[0] - start, TILE) - 1)
    # Set 4 + j holds the lanes that may want query j. Finding the sets first spares a mispredicted branch on each.
    sets, filled = stack_array(8, np.int64), 0
    for index in range(4):
        lowers = load(scores, index * TILE, TILE) - slacks
        lanes = bits(lowers <= item(limits, four + index)) & real_lanes
        if work.exclusions.of_rows.size:
            lanes &= rows_outside(work.exclusions, start, four + index)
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
        query_row = number_at(order, query)
        while lanes:
            lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            score, slack = item(scores, (index & 3) * TILE + lane), item(scores, _SLACKS + lane)
            place, row = (start + lane, query_row) if index >= 4 else (query, number_at(row_order, start + lane))
            if score - slack > item(limits, place):
                continue
            least, heap = families.known_least(metric, score), job.heap_0 + number_at(order, place)
            if (least > 0 or item(limits, place) == 0) and cannot_enter(heaps, heap, row, least):
                continue
            margin = slack + gap(scratch.tile, lane, work.packed, query) if screen.form == BYTES else slack
            upper = (score + margin) * growth * growth
            surely_within = heaps.radius >= 0 and lists.has_uppers and upper * growth < item(limits, place)
            if surely_within and only_counts(heaps, heap):
                store(heaps.counts, heap, item(heaps.counts, heap) + 1)
                continue
            _count(job, LISTED, as_index(1))
            if add(lists, place, place - job.slot_0, row, score - slack, upper):
                _settle(metric, work, job, place, scratch)


@inlined
def _any_near(homes: Array, first: int, last: int, cell: int) -> Any:
    """Say whether a cell may be near the queries in a range of places. For one four, the answer is exact."""
    return (item(homes, first >> 2) - _NEAR <= cell) & (cell <= item(homes, (last - 1) >> 2) + _NEAR)


@inlined
def _choose_bundles(work: Work, job: _Ticket, cell: int, near: bool, visitors: Array) -> Any:
    """List the bundles that must visit a cell, for those of their queries to which it is `near` or else is not.

    Each bundle takes two entries: its place, and the bits of `in_reach`. Return the number of entries.
    """
    bounds, homes, count, face = work.bounds, work.bounds.homes, as_index(0), stack_array(FACE_SIZE, np.float32)
    for place in range(job.first, job.last, BUNDLE):
        stop = minimum(place + BUNDLE, job.last)
        wanted = (1 << stop - place) - 1
        if homes.size and _any_near(homes, place, stop, cell):
            for four in range(place, stop, 4):
                wanted &= ~((15 << four - place) * (_any_near(homes, four, four + 4, cell) != near))
        elif near:
            continue
        if work.exclusions.of_rows.size:
            wanted &= queries_outside(work.exclusions, cell, place)
        if homes.size or place % CELL_ROWS == 0:  # In a self-search, the bundles of a cell share their mean.
            face_cell(bounds, job.lists.limits, cell, place, job.both_ways, face)
        lanes = in_reach(bounds, job.lists.limits, place, face) & wanted * _IN_EVERY_TILE
        store(visitors, count, place)
        store(visitors, count + 1, lanes)
        count += 2 * (lanes != 0)
    return count


@inlined
def _list_fours(visitors: Array, n_entries: int, tile: int, fours: Array) -> Any:
    """List the fours of queries that must visit one of a cell's tiles, and count them."""
    count = as_index(0)
    for at in range(0, n_entries, 2):
        place, lanes = item(visitors, at), item(visitors, at + 1) >> tile * BUNDLE
        for offset in range(0, BUNDLE, 4):
            store(fours, count, place + offset)
            count += lanes >> offset & 15 != 0
    return count


@inlined
def _name_rows(order: Array, is_sorted: bool, n_rows: int, start: int, following: int, tile: Tile) -> None:
    for lane in range(TILE):
        first, second = minimum(start + lane, n_rows - 1), minimum(following + lane, n_rows - 1)
        store(tile.rows, lane, first if is_sorted else number_at(order, first))
        store(tile.rows, TILE + lane, second if is_sorted else number_at(order, second))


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


@spliced
def _sweep_tile(metric: Any, work: Work, job: _Ticket, scratch: Scratch, start: int, n_fours: int) -> None:
    """Screen the tile, whose rows are named already, against the first `n_fours` of the listed fours of queries."""
    screen, tile, limits, scores = work.screen, scratch.tile, job.lists.limits, stack_array(_TILE_SCORES, np.float32)
    for place in range(start, start + TILE if job.both_ways else start):
        prefetch_list(job.lists, place)
    load_tile(screen, tile)
    store(scores, _SLACKS, families.slack(metric, screen, tile))
    _count(job, TILES, as_index(1))
    _count(job, SCREENED, 4 * TILE * n_fours)
    per_step = fetch_pace(screen, 4 * n_fours)
    for index in range(n_fours):
        fetch_ahead(screen, tile, index * per_step, per_step)
        four = item(scratch.fours, index)
        found = families.scores(metric, screen, tile, work.packed, four, limits, load(scores, _SLACKS, TILE))
        if _passes(limits, four, start, job.both_ways, found, load(scores, _SLACKS, TILE)):
            store(scores, 0, found[0])
            store(scores, TILE, found[1])
            store(scores, 2 * TILE, found[2])
            store(scores, 3 * TILE, found[3])
            _shortlist_four(metric, work, job, scratch, four, start, scores)


@spliced
def _take_turns(
    tickets: Array, metric: Any, work: Work, plan: Plan, ticket: int, job: _Ticket, scratch: Scratch
) -> None:
    """Visit a ticket's runs of rows. With cells, those near the queries come first, in turns with negative numbers."""
    n_rows, homes, order = work.screen.rows.values.shape[0], work.bounds.homes, work.bounds.rows.order
    n_runs, n_fours = -(-n_rows // plan.run_rows), (job.last - job.first + 3) >> 2
    (first_turn, last_turn), near_stop, n_near = _turns(plan, ticket, n_runs), as_index(0), as_index(0)
    visitors = stack_array(_MAX_ENTRIES, np.int64)
    is_sorted = work.screen.form == BYTES and plan.round != ONE_WAY  # These codes are in the order of the scan.
    if homes.size:
        near_stop = minimum(item(homes, (job.last - 1) >> 2) + _NEAR + 1, n_runs)
        n_near = near_stop - maximum(item(homes, job.first >> 2) - _NEAR, 0)
    for index in range(n_fours):
        store(scratch.fours, index, job.first + 4 * index)
    for place in range(job.first, job.last if job.both_ways and first_turn < last_turn else job.first):
        prefetch_list(job.lists, place)
    for turn in range(first_turn - n_near, last_turn):
        run = near_stop + turn if turn < 0 else turn * plan.leap % n_runs
        begin, next_run = run * plan.run_rows, run + 1 if turn < 0 else (turn + 1) * plan.leap % n_runs
        n_entries = _choose_bundles(work, job, run, turn < 0, visitors) if order.size else as_index(0)
        for start in range(begin, minimum(begin + plan.run_rows, n_rows), TILE):
            if cancelled(tickets):
                return
            if order.size:
                n_fours = _list_fours(visitors, n_entries, (start - begin) // TILE, scratch.fours)
            if n_fours:
                following = start + TILE if start + TILE < begin + plan.run_rows else next_run * plan.run_rows
                _name_rows(order, is_sorted, n_rows, start, following, scratch.tile)
                _sweep_tile(metric, work, job, scratch, start, n_fours)


@kernel
def scan(
    tickets: Array, metric: Any, work: Work, plan: Plan, lists: Shortlists, scratch: Scratch, counts: Array
) -> None:
    """Scan the rows for the queries of each ticket, and add the work done to `counts`."""
    heaps, order = work.queries.heaps, work.queries.order
    while True:
        ticket = next_ticket(tickets)
        if ticket >= -(-plan.n_queries // plan.group_size) * plan.n_shards:
            return
        first, heap_0 = ticket // plan.n_shards * plan.group_size, ticket % plan.n_shards * plan.n_queries
        last, slot_0 = minimum(first + plan.group_size, plan.n_queries), first if plan.round == ONE_WAY else 0
        job = _Ticket(first, last, heap_0, slot_0, plan.round > 0, lists, counts)
        for place in range(first, last if plan.round <= 0 else first):
            open_list(metric, work.screen, heaps, heap_0 + number_at(order, place), lists, place, place - slot_0)
        _take_turns(tickets, metric, work, plan, ticket, job, scratch)
        for place in range(first, last if plan.closing else first):
            if cancelled(tickets):
                return
            _settle(metric, work, job, place, scratch)
            put_in_order(tickets, heaps, heap_0 + number_at(order, place))
