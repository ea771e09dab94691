"""This module screens a tile of rows against panels of centres, and turns the results into labels and bounds."""

from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined
from gpuclust._kernels.cpu.engine.packing import Packed
from gpuclust._kernels.cpu.engine.rows import prefetch_row
from gpuclust._kernels.cpu.engine.screens import Screen, Tile
from gpuclust._kernels.cpu.engine.tiles import (
    BYTES,
    at_least,
    at_most,
    fetch_ahead,
    fetch_pace,
    gap,
    highest_score,
    score_four,
    slacks,
)
from gpuclust._kernels.cpu.reductions.bounds import DOWN, INFINITY, TINY, UP, Bounds, Centers, Scratch, lower_to, settle
from gpuclust._kernels.cpu.simd.intrinsics import lowest_bit
from gpuclust._kernels.cpu.simd.target import TILE
from gpuclust._kernels.cpu.simd.vectors import (
    as_index,
    bits,
    item,
    load,
    maximum,
    minimum,
    reinterpret,
    splat,
    store,
)

MAX_PANEL = 256
"""A score carries its place in the panel in its low bits, so that one integer minimum finds both."""
PLACE = MAX_PANEL - 1
_TOP = np.int32(0x7F000000)
_NEAR, _FAR, _RUNNER_UP, _SLACK, _BEST = (TILE * part for part in range(5))
PANEL_BOUNDS_SIZE = 5 * TILE


@inlined
def _fold(score: Any, place: int, best: Any, second: Any, scores: Array) -> Any:
    """Update the two least scores. They are compared as integers, which misorders only negative scores, and those all
    bound a distance by zero.
    """
    store(scores, place * TILE, score)
    tagged = (reinterpret(score, np.int32) & ~PLACE) | place
    return minimum(best, tagged), minimum(second, maximum(best, tagged))


@inlined
def two_least_scores(
    screen: Screen, tile: Tile, points: Packed, first: int, last: int, scores: Array, pace: int
) -> Any:
    """Keep a panel's scores, and return each lane's two least as integers that end in their places.

    `pace` rows of the next tile are prefetched for every four centres.
    """
    best = second = splat(_TOP, TILE)
    for place in range(0, last - first, 4):
        fetch_ahead(screen, tile, place // 4 * pace, pace)
        a, b, c, d = score_four(screen.form, tile.words, tile.stats, points, first + place)
        best, second = _fold(a, place, best, second, scores)
        best, second = _fold(b, place + 1, best, second, scores)
        best, second = _fold(c, place + 2, best, second, scores)
        best, second = _fold(d, place + 3, best, second, scores)
    return best, second


@inlined
def _screen_panel(screen: Screen, tile: Tile, points: Packed, first: int, last: int, scratch: Scratch) -> None:
    """Bound each lane's distance to its nearest centre in the panel, and to the others, in `scratch.panel_bounds`."""
    panel_bounds, pace = scratch.panel_bounds, fetch_pace(screen, last - first)
    best, second = two_least_scores(screen, tile, points, first, last, scratch.scores, pace)
    slack = slacks(screen, tile)
    store(panel_bounds, _BEST, best & PLACE)
    store(panel_bounds, _SLACK, slack)
    store(panel_bounds, _FAR, slack)
    if screen.form == BYTES:
        for lane in range(TILE):
            slot = first + reinterpret(item(panel_bounds, _BEST + lane), np.int32)
            store(panel_bounds, _FAR + lane, item(panel_bounds, _SLACK + lane) + gap(tile, lane, points, slot))
    store(panel_bounds, _FAR, at_most(screen, reinterpret(best, np.float32), load(panel_bounds, _FAR, TILE)))
    store(panel_bounds, _NEAR, at_least(screen, reinterpret(best, np.float32), slack))
    store(panel_bounds, _RUNNER_UP, at_least(screen, reinterpret(second, np.float32), slack))


@inlined
def _settle_close_call(
    screen: Screen, centers: Centers, bounds: Bounds, scratch: Scratch, row: int, note: int, lane: int, first: int
) -> None:
    """Compare the row's own centre with each centre of the panel that may be nearer, the likeliest first."""
    panel_bounds, counts = scratch.panel_bounds, scratch.counts
    best = first + reinterpret(item(panel_bounds, _BEST + lane), np.int32)
    last = minimum(first + centers.panel_size, centers.in_slot.size)
    slack, rest = item(panel_bounds, _SLACK + lane), item(panel_bounds, _RUNNER_UP + lane)
    label, upper = as_index(item(bounds.labels, row)), item(bounds.upper, row)
    floor, settled = item(scratch.floor, note), item(scratch.settled, note)
    slot, following, least = best, first, INFINITY
    near, far = item(panel_bounds, _NEAR + lane), item(panel_bounds, _FAR + lane)
    while slot < last:
        center = as_index(item(centers.in_slot, slot))
        if center == label:
            upper, floor = minimum(upper, far), maximum(floor, near)
        else:
            squared = -1.0
            if far >= floor:
                if settled < 0:
                    settled, distance = settle(screen, row, centers.exact, label)
                    floor, upper = distance * DOWN, distance * UP + TINY
                squared, distance = settle(screen, row, centers.exact, center)
                store(counts, 1, item(counts, 1) + 1)
                near, far = distance * DOWN, distance * UP + TINY
            if squared < 0 or squared < settled or (squared == settled and center < label):
                label, center, floor, near, upper, settled = center, label, near, floor, far, squared
            if center >= 0:
                lower_to(bounds.lower, item(centers.group_of, center), row, near)
        if rest > upper:
            break
        limit, slot, far = highest_score(screen, upper, slack), following, INFINITY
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
    lower_to(bounds.lower, first // centers.group_size, row, rest)
    store(bounds.labels, row, label)
    store(bounds.upper, row, upper)
    store(scratch.floor, note, floor)
    store(scratch.settled, note, settled)


@inlined
def _merge_only_panel(tile: Tile, bounds: Bounds, scratch: Scratch, start: int, count: int) -> int:
    """Record the results when one panel holds all the centres, and return a mask of the undecided lanes."""
    panel_bounds = scratch.panel_bounds
    unclear = bits(load(panel_bounds, _RUNNER_UP, TILE) <= load(panel_bounds, _FAR, TILE))
    for lane in range(count):
        row = item(tile.rows, lane)
        store(bounds.labels, row, reinterpret(item(panel_bounds, _BEST + lane), np.int32))
        store(bounds.upper, row, item(panel_bounds, _FAR + lane))
        store(bounds.lower, row, item(panel_bounds, _RUNNER_UP + lane))
    undecided = 0
    while unclear:
        lane, unclear = lowest_bit(unclear), unclear & (unclear - 1)
        if lane < count:
            row, undecided = item(tile.rows, lane), undecided | (1 << lane)
            store(bounds.lower, row, INFINITY)
            store(scratch.floor, row - start, 0)
            store(scratch.settled, row - start, -1)
    return undecided


@inlined
def _merge_panel(
    tile: Tile, centers: Centers, bounds: Bounds, scratch: Scratch, start: int, count: int, first: int
) -> int:
    """Record the results that the bounds alone decide, and return a mask of the other lanes."""
    panel_bounds, lower, labels, upper = scratch.panel_bounds, bounds.lower, bounds.labels, bounds.upper
    group, undecided = first // centers.group_size, 0
    if first == group * centers.group_size:
        for lane in range(count):
            store(lower, group * lower.shape[1] + item(tile.rows, lane), INFINITY)
    for lane in range(count):
        row, near, far = item(tile.rows, lane), item(panel_bounds, _NEAR + lane), item(panel_bounds, _FAR + lane)
        if near > item(upper, row):
            lower_to(lower, group, row, near)
            continue
        label, runner_up = item(labels, row), item(panel_bounds, _RUNNER_UP + lane)
        if runner_up > far and (label < 0 or item(centers.panel_of, label) == first):
            # The panel has a clear winner, and the row's own centre, if any, took part.
            winner = item(centers.in_slot, first + reinterpret(item(panel_bounds, _BEST + lane), np.int32))
            store(labels, row, winner)
            store(upper, row, minimum(item(upper, row), far))
            store(scratch.floor, row - start, near)
            store(scratch.settled, row - start, item(scratch.settled, row - start) if winner == label else -1.0)
            lower_to(lower, group, row, runner_up)
        else:
            undecided |= 1 << lane
    return undecided


@inlined
def screen_slots(
    screen: Screen, tile: Tile, centers: Centers, bounds: Bounds, scratch: Scratch, start: int, count: int, slots: Any
) -> None:
    """Compare the tile's first `count` rows with whole groups of centres, and reset their bounds for those groups."""
    n_slots = centers.packed.words.shape[0]
    stop = minimum(slots[1], n_slots)
    store(scratch.counts, 0, item(scratch.counts, 0) + count * (stop - slots[0]))
    for first in range(slots[0], stop, centers.panel_size):
        _screen_panel(screen, tile, centers.packed, first, minimum(first + centers.panel_size, stop), scratch)
        if n_slots <= centers.panel_size:
            undecided = _merge_only_panel(tile, bounds, scratch, start, count)
        else:
            undecided = _merge_panel(tile, centers, bounds, scratch, start, count, first)
        lanes = undecided
        while lanes:
            prefetch_row(screen.rows.values, item(tile.rows, lowest_bit(lanes)))
            lanes &= lanes - 1
        while undecided:
            lane, undecided = lowest_bit(undecided), undecided & (undecided - 1)
            row = item(tile.rows, lane)
            _settle_close_call(screen, centers, bounds, scratch, row, row - start, lane, first)
