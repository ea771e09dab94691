"""The nearest-centre reduction: bounds pick the rows worth screening, and the exact finish settles close calls.

Centres lie in slots, which form panels (screened at one go), which form groups (bounded together). Each row
keeps an upper bound on the distance to its own centre and, for each group, a lower bound on the distance to the
group's other centres (Hamerly, 2010; Ding et al., 2015). All distances are in the block's frame.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel, subroutine
from gpuclust._kernels.cpu.engine import Screen, Tile
from gpuclust._kernels.cpu.exact import call_squared_distance
from gpuclust._kernels.cpu.machine import gather, lowest_bit, next_ticket
from gpuclust._kernels.cpu.packing import Packed
from gpuclust._kernels.cpu.rows import prefetch_row
from gpuclust._kernels.cpu.target import TILE
from gpuclust._kernels.cpu.tiles import (
    BYTES,
    TWO_TILES,
    at_least,
    at_most,
    fetch_ahead,
    gap,
    highest_score,
    load_tile,
    score_four,
    slacks,
)
from gpuclust._kernels.cpu.vectors import (
    as_index,
    bits,
    item,
    load,
    maximum,
    minimum,
    reinterpret,
    select,
    splat,
    store,
)

MAX_PANEL = 256
"""A score carries its place in the panel in its low bits, so that one integer minimum finds both."""
_AHEAD = 4  # rows
_PLACE = MAX_PANEL - 1
_INFINITY = np.float32(np.inf)
_TOP = np.int32(0x7F000000)
_UP, _DOWN = np.float32(1 + 2.0**-21), np.float32(1 - 2.0**-21)  # outweigh one float32 rounding
_TINY = np.float32(2.0**-100)  # outweighs underflow
_NEAR, _FAR, _RUNNER_UP, _SLACK, _BEST = (TILE * part for part in range(5))
VERDICT_SIZE = 5 * TILE


class Centers(NamedTuple):
    exact: Array
    packed: Packed
    panel_size: int
    group_size: int
    in_slot: Array
    panel_of: Array
    group_of: Array
    drifts: Array
    """How far each centre has moved since the bounds were set, at most."""
    group_drifts: Array


class Bounds(NamedTuple):
    """Per row, padded to whole tiles. `previous` is empty if there are no bounds yet."""

    previous: Array
    labels: Array
    upper: Array
    lower: Array


class Scratch(NamedTuple):
    """One thread's notes on the rows of its ticket, and on the panel just screened."""

    queue: Array
    reach: Array
    """The upper bound of a row that is still to be screened group by group, else -1."""
    floor: Array
    """A lower bound on the distance to the row's own centre."""
    settled: Array
    """The exact squared distance to the row's own centre, or -1."""
    scores: Array
    verdict: Array
    counts: Array
    """Pairs screened, and pairs settled."""


@inlined
def _fold(score: Any, place: int, best: Any, second: Any, scores: Array) -> Any:
    """Integer order is float order, except among negative scores, all of which bound a distance by zero."""
    store(scores, place * TILE, score)
    tagged = (reinterpret(score, np.int32) & ~_PLACE) | place
    return minimum(best, tagged), minimum(second, maximum(best, tagged))


@inlined
def _screen_panel(screen: Screen, tile: Tile, points: Packed, first: int, last: int, scratch: Scratch) -> None:
    """Leave bounds on each lane's nearest centre in the panel, and on all the others, in `scratch.verdict`."""
    scores, verdict = scratch.scores, scratch.verdict
    best = second = splat(_TOP, TILE)
    per_step = 4 * TILE // (last - first) + 1 if last - first >= 24 and screen.rows.values.shape[1] > 4 else 0
    for place in range(0, last - first, 4):
        fetch_ahead(screen, tile, place // 4 * per_step, per_step)
        a, b, c, d = score_four(screen.form, tile.words, tile.facts, points, first + place)
        best, second = _fold(a, place, best, second, scores)
        best, second = _fold(b, place + 1, best, second, scores)
        best, second = _fold(c, place + 2, best, second, scores)
        best, second = _fold(d, place + 3, best, second, scores)
    slack = slacks(screen, tile)
    store(verdict, _BEST, best & _PLACE)
    store(verdict, _SLACK, slack)
    store(verdict, _FAR, slack)
    if screen.form == BYTES:
        for lane in range(TILE):
            slot = first + reinterpret(item(verdict, _BEST + lane), np.int32)
            store(verdict, _FAR + lane, item(verdict, _SLACK + lane) + gap(tile, lane, points, slot))
    store(verdict, _FAR, at_most(screen, reinterpret(best, np.float32), load(verdict, _FAR, TILE)))
    store(verdict, _NEAR, at_least(screen, reinterpret(best, np.float32), slack))
    store(verdict, _RUNNER_UP, at_least(screen, reinterpret(second, np.float32), slack))


@inlined
def _settle(screen: Screen, row: int, centers: Array, center: int) -> Any:
    """The exact squared distance, and the distance in the frame."""
    squared = call_squared_distance(screen.rows, row, centers, center)
    return squared, np.float32(np.sqrt(squared) * screen.scale)


@inlined
def _lower_to(lower: Array, group: int, row: int, distance: Any) -> None:
    at = group * lower.shape[1] + row
    store(lower, at, minimum(item(lower, at), distance))


@inlined
def _contest(
    screen: Screen, centers: Centers, bounds: Bounds, scratch: Scratch, row: int, note: int, lane: int, first: int
) -> None:
    """Let each centre of the panel that may be the nearest challenge the row's own, the likeliest first."""
    verdict, counts = scratch.verdict, scratch.counts
    best = first + reinterpret(item(verdict, _BEST + lane), np.int32)
    last = minimum(first + centers.panel_size, centers.in_slot.size)
    slack, rest = item(verdict, _SLACK + lane), item(verdict, _RUNNER_UP + lane)
    label, upper = as_index(item(bounds.labels, row)), item(bounds.upper, row)
    floor, settled = item(scratch.floor, note), item(scratch.settled, note)
    slot, following, least = best, first, _INFINITY
    near, far = item(verdict, _NEAR + lane), item(verdict, _FAR + lane)
    while slot < last:
        center = as_index(item(centers.in_slot, slot))
        if center == label:
            upper, floor = minimum(upper, far), maximum(floor, near)
        else:
            squared = -1.0
            if far >= floor:
                if settled < 0:
                    settled, distance = _settle(screen, row, centers.exact, label)
                    floor, upper = distance * _DOWN, distance * _UP + _TINY
                squared, distance = _settle(screen, row, centers.exact, center)
                store(counts, 1, item(counts, 1) + 1)
                near, far = distance * _DOWN, distance * _UP + _TINY
            if squared < 0 or squared < settled or (squared == settled and center < label):
                label, center, floor, near, upper, settled = center, label, near, floor, far, squared
            if center >= 0:
                _lower_to(bounds.lower, item(centers.group_of, center), row, near)
        if rest > upper:
            break
        limit, slot, far = highest_score(screen, upper, slack), following, _INFINITY
        while slot < last:
            score = item(scratch.scores, (slot - first) * TILE + lane)
            if score > limit:
                least = minimum(least, score)
            elif slot != best:
                break
            slot += 1
        following, near = slot + 1, rest
    if slot >= last:
        rest = np.sqrt(maximum(least - slack, 0)) * screen.shrink
    _lower_to(bounds.lower, first // centers.group_size, row, rest)
    store(bounds.labels, row, label)
    store(bounds.upper, row, upper)
    store(scratch.floor, note, floor)
    store(scratch.settled, note, settled)


@inlined
def _merge_only_panel(tile: Tile, bounds: Bounds, scratch: Scratch, start: int, count: int) -> int:
    """With all the centres in one panel, a clear verdict replaces what was known. Returns the unclear lanes."""
    verdict = scratch.verdict
    unclear = bits(load(verdict, _RUNNER_UP, TILE) <= load(verdict, _FAR, TILE))
    for lane in range(count):
        row = item(tile.rows, lane)
        store(bounds.labels, row, reinterpret(item(verdict, _BEST + lane), np.int32))
        store(bounds.upper, row, item(verdict, _FAR + lane))
        store(bounds.lower, row, item(verdict, _RUNNER_UP + lane))
    contested = 0
    while unclear:
        lane, unclear = lowest_bit(unclear), unclear & (unclear - 1)
        if lane < count:
            row, contested = item(tile.rows, lane), contested | (1 << lane)
            store(bounds.lower, row, _INFINITY)
            store(scratch.floor, row - start, 0)
            store(scratch.settled, row - start, -1)
    return contested


@inlined
def _merge_panel(
    tile: Tile, centers: Centers, bounds: Bounds, scratch: Scratch, start: int, count: int, first: int
) -> int:
    """Take in the verdicts that bounds alone decide, and return the other lanes."""
    verdict, lower, labels, upper = scratch.verdict, bounds.lower, bounds.labels, bounds.upper
    group, contested = first // centers.group_size, 0
    if first == group * centers.group_size:
        for lane in range(count):
            store(lower, group * lower.shape[1] + item(tile.rows, lane), _INFINITY)
    for lane in range(count):
        row, near, far = item(tile.rows, lane), item(verdict, _NEAR + lane), item(verdict, _FAR + lane)
        if near > item(upper, row):
            _lower_to(lower, group, row, near)
            continue
        label, runner_up = item(labels, row), item(verdict, _RUNNER_UP + lane)
        if runner_up > far and (label < 0 or item(centers.panel_of, label) == first):
            # The panel has a clear winner, and the row's own centre, if any, took part.
            winner = item(centers.in_slot, first + reinterpret(item(verdict, _BEST + lane), np.int32))
            store(labels, row, winner)
            store(upper, row, minimum(item(upper, row), far))
            store(scratch.floor, row - start, near)
            store(scratch.settled, row - start, item(scratch.settled, row - start) if winner == label else -1.0)
            _lower_to(lower, group, row, runner_up)
        else:
            contested |= 1 << lane
    return contested


@inlined
def _screen_slots(
    screen: Screen, tile: Tile, centers: Centers, bounds: Bounds, scratch: Scratch, start: int, count: int, slots: Any
) -> None:
    """Meet the tile's first `count` rows with whole groups of centres, and set their bounds for those afresh."""
    n_slots = centers.packed.words.shape[0]
    stop = minimum(slots[1], n_slots)
    store(scratch.counts, 0, item(scratch.counts, 0) + count * (stop - slots[0]))
    for first in range(slots[0], stop, centers.panel_size):
        _screen_panel(screen, tile, centers.packed, first, minimum(first + centers.panel_size, stop), scratch)
        if n_slots <= centers.panel_size:
            contested = _merge_only_panel(tile, bounds, scratch, start, count)
        else:
            contested = _merge_panel(tile, centers, bounds, scratch, start, count, first)
        lanes = contested
        while lanes:
            prefetch_row(screen.rows.values, item(tile.rows, lowest_bit(lanes)))
            lanes &= lanes - 1
        while contested:
            lane, contested = lowest_bit(contested), contested & (contested - 1)
            row = item(tile.rows, lane)
            _contest(screen, centers, bounds, scratch, row, row - start, lane, first)


@inlined
def _enqueue(queue: Array, length: int, chosen: int, first_row: int) -> int:
    while chosen:
        store(queue, length, first_row + lowest_bit(chosen))
        length, chosen = length + 1, chosen & (chosen - 1)
    return length


@inlined
def _enqueue_if_due(bounds: Bounds, scratch: Scratch, start: int, stop: int, least_groups: int) -> Any:
    """Queue the rows whose bounds let at least this many groups through."""
    (n_groups, stride), length = bounds.lower.shape, as_index(0)
    for row in range(start, stop, 32):
        upper, due = load(bounds.upper, row, 32), splat(np.int32(0), 32)
        for group in range(n_groups):
            due = select(load(bounds.lower, group * stride + row, 32) <= upper, due + 1, due)
        length = _enqueue(scratch.queue, length, bits(due >= least_groups) & ((1 << minimum(stop - row, 32)) - 1), row)
    return length


@subroutine
def _age_bounds(screen: Screen, centers: Centers, bounds: Bounds, scratch: Scratch, start: int, stop: int) -> Any:
    """Loosen the bounds by the centres' drifts, and queue the rows that must meet all or most of the groups."""
    (n_groups, stride), lower, upper, length = bounds.lower.shape, bounds.lower, bounds.upper, as_index(0)
    for row in range(start, stop, 32):
        store(bounds.labels, row, load(bounds.previous, row, 32))
        loosened = (load(upper, row, 32) + gather(centers.drifts, 0, bounds.previous, row, 32)) * _UP
        store(upper, row, loosened)
        least = splat(_INFINITY, 32)
        for group in range(n_groups):
            aged = (load(lower, group * stride + row, 32) - item(centers.group_drifts, group)) * _DOWN
            store(lower, group * stride + row, aged)
            least = minimum(least, aged)
        if n_groups == 1:
            in_doubt = bits(least <= loosened) & ((1 << minimum(stop - row, 32)) - 1)
            length = _enqueue(scratch.queue, length, in_doubt, row)
    if n_groups == 1:
        return length

    # An exact distance to its own centre often spares a row several groups, so it is worth it from two up.
    n_loose = _enqueue_if_due(bounds, scratch, start, stop, 2)
    for position in range(n_loose):
        row = item(scratch.queue, position)
        prefetch_row(screen.rows.values, item(scratch.queue, minimum(position + _AHEAD, n_loose - 1)))
        squared, distance = _settle(screen, row, centers.exact, as_index(item(bounds.labels, row)))
        store(upper, row, distance * _UP + _TINY)
        store(scratch.floor, row - start, distance * _DOWN)
        store(scratch.settled, row - start, squared)
    for row in range(start, stop):
        store(scratch.reach, row - start, item(upper, row))
    length = _enqueue_if_due(bounds, scratch, start, stop, n_groups - n_groups // 5)
    for position in range(length):
        store(scratch.reach, item(scratch.queue, position) - start, -_INFINITY)
    return length


@kernel
def assign(
    tickets: Array, begin: int, end: int, screen: Screen, centers: Centers, bounds: Bounds, tile: Tile, scratch: Scratch
) -> None:
    """Label the rows from `begin` to `end`, and leave their bounds valid for these centres."""
    (n_groups, stride), piece, queue = bounds.lower.shape, scratch.reach.size, scratch.queue
    fresh = bounds.previous.size == 0
    while True:
        start = begin + next_ticket(tickets) * piece
        if start >= end:
            break
        stop = minimum(start + piece, end)
        for note in range(piece if centers.in_slot.size > centers.panel_size else 0):
            store(scratch.floor, note, _INFINITY if fresh else np.float32(0))
            store(scratch.settled, note, -1.0)
            store(scratch.reach, note, -_INFINITY)
        if fresh:
            length = stop - start
            for row in range(start, stop):
                store(queue, row - start, row)
                store(bounds.labels, row, -1)
                store(bounds.upper, row, _INFINITY)
        else:
            length = _age_bounds(screen, centers, bounds, scratch, start, stop)

        # First the queued rows meet every group; then each group meets the other rows that its bounds let through.
        for turn in range(-1, 0 if fresh or n_groups == 1 else n_groups):
            if turn >= 0:
                length = as_index(0)
                for row in range(start, stop, 32):
                    due = load(bounds.lower, turn * stride + row, 32) <= load(scratch.reach, row - start, 32)
                    length = _enqueue(queue, length, bits(due), row)
            store(queue, length, splat(start, TWO_TILES))
            for position in range(0, length, TILE):
                store(tile.rows, 0, load(queue, position, TWO_TILES))
                load_tile(screen, tile)
                slots = maximum(turn, 0) * centers.group_size, (n_groups if turn < 0 else turn + 1) * centers.group_size
                _screen_slots(screen, tile, centers, bounds, scratch, start, minimum(length - position, TILE), slots)
