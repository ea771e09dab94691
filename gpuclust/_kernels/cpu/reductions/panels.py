"""Screening a tile of rows against panels of centres, and turning the verdicts into labels and bounds."""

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
_PLACE = MAX_PANEL - 1
_TOP = np.int32(0x7F000000)
_NEAR, _FAR, _RUNNER_UP, _SLACK, _BEST = (TILE * part for part in range(5))
VERDICT_SIZE = 5 * TILE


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
    per_step = fetch_pace(screen, last - first)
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
    slot, following, least = best, first, INFINITY
    near, far = item(verdict, _NEAR + lane), item(verdict, _FAR + lane)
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
            store(bounds.lower, row, INFINITY)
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
            store(lower, group * lower.shape[1] + item(tile.rows, lane), INFINITY)
    for lane in range(count):
        row, near, far = item(tile.rows, lane), item(verdict, _NEAR + lane), item(verdict, _FAR + lane)
        if near > item(upper, row):
            lower_to(lower, group, row, near)
            continue
        label, runner_up = item(labels, row), item(verdict, _RUNNER_UP + lane)
        if runner_up > far and (label < 0 or item(centers.panel_of, label) == first):
            # The panel has a clear winner, and the row's own centre, if any, took part.
            winner = item(centers.in_slot, first + reinterpret(item(verdict, _BEST + lane), np.int32))
            store(labels, row, winner)
            store(upper, row, minimum(item(upper, row), far))
            store(scratch.floor, row - start, near)
            store(scratch.settled, row - start, item(scratch.settled, row - start) if winner == label else -1.0)
            lower_to(lower, group, row, runner_up)
        else:
            contested |= 1 << lane
    return contested


@inlined
def screen_slots(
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
