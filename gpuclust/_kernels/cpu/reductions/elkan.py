"""This kernel finds each row's nearest centre with a lower bound for every pair of a row and a centre (Elkan, 2003).

In many dimensions one bound for a group of centres rules out little, while most single pairs can still be skipped. Each
bound takes one byte, which counts whole units of distance in the block's frame. A tile of rows goes through four steps:

1. The bounds are loosened by how far the centres moved. A row for which no other centre is in doubt keeps its label.
2. If many pairs are in doubt, the whole tile is screened afresh, which is quicker for each pair.
3. The pairs still in doubt are listed, and screened one at a time.
4. A row that is left with several possible centres is settled by exact distances.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel, subroutine
from gpuclust._kernels.cpu.engine.packing import Packed
from gpuclust._kernels.cpu.engine.rows import prefetch_row
from gpuclust._kernels.cpu.engine.screens import Screen, Tile
from gpuclust._kernels.cpu.engine.tiles import (
    at_least,
    at_most,
    byte_products,
    byte_scores,
    gaps,
    load_byte_stats,
    load_byte_words,
    pair_product,
    slacks,
)
from gpuclust._kernels.cpu.reductions.bounds import DOWN, INFINITY, TINY, UP, enqueue, settle
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, count_bits, lowest_bit, next_ticket
from gpuclust._kernels.cpu.simd.target import TILE
from gpuclust._kernels.cpu.simd.vectors import (
    as_index,
    bits,
    convert,
    fma,
    item,
    lanes_of,
    load,
    maximum,
    minimum,
    smallest,
    splat,
    store,
    subtract_saturating,
)

LINE = 64
"""This many bounds are tested at a time. They belong to one centre, or to four if a tile has 16 rows."""
MOST_UNITS = 255
"""A bound saturates here. A row's own centre is given this bound too, so that it is not in doubt by itself."""
TILES_PER_TICKET = 256 // TILE
_LANE_BITS = TILE.bit_length() - 1


class Centers(NamedTuple):
    """This holds the centres of one pass, and what their moves since the last pass do to the bounds."""

    exact: Array
    packed: Packed
    drifts: Array
    decrements: Array
    """Each of a tile's bounds falls by this many units. This is empty in the first pass."""
    credits: Array
    """Decrements are rounded up, so a centre may move this much more for free. A new bound has to allow for that."""
    per_unit: np.float32
    most_listed: int
    """With more pairs in doubt than this, a whole tile is screened."""


class Bounds(NamedTuple):
    """These arrays are padded to whole tiles. `lower` has the shape (n_tiles, padded n_centers * TILE)."""

    labels: Array
    upper: Array
    lower: Array


class Scratch(NamedTuple):
    """This is one thread's working memory. A pair is known by its position among the tile's bounds."""

    pairs: Array
    near: Array
    """These are the lower bounds of the listed pairs, before they are rounded to bytes."""
    slack: Array
    limits: Array
    """These are the rows' upper bounds in whole units, repeated to fill a line."""
    least_far: Array
    likeliest: Array
    """This is the centre whose upper bound is the least, which is `least_far`."""
    settled: Array
    """This is the exact squared distance to the best centre so far."""
    counts: Array
    """These are the numbers of pairs that were screened and that were settled."""


@inlined
def _as_bytes(units: Any) -> Any:
    return convert(convert(minimum(maximum(units, 0), MOST_UNITS), np.int32), np.uint8)


@inlined
def _set_lower(centers: Centers, bounds: Bounds, at: int, center: int, near: Any) -> None:
    store(bounds.lower, at, _as_bytes(fma(near, centers.per_unit * DOWN, -item(centers.credits, center))))


@inlined
def _limits(centers: Centers, bounds: Bounds, scratch: Scratch, start: int) -> Any:
    """Round the rows' upper bounds down to bytes. A pair is in doubt if its lower bound is at most its row's limit."""
    limits = _as_bytes(load(bounds.upper, start, TILE) * (centers.per_unit * UP))
    for at in range(0, LINE, TILE):
        store(scratch.limits, at, limits)
    return load(scratch.limits, 0, LINE)


@inlined
def _in_doubt(lower: Any, limits: Any) -> Any:
    return ~bits(subtract_saturating(lower, limits) != 0)


@inlined
def _age(centers: Centers, bounds: Bounds, scratch: Scratch, start: int) -> Any:
    """Loosen the tile's bounds, and return a mask of the rows for which some other centre is in doubt."""
    n_pairs, lanes = bounds.lower.shape[1], 0
    first = (start >> _LANE_BITS) * n_pairs
    for row in range(start, start + TILE):
        store(bounds.upper, row, (item(bounds.upper, row) + item(centers.drifts, item(bounds.labels, row))) * UP)
    limits = _limits(centers, bounds, scratch, start)
    for at in range(0, n_pairs, LINE):
        aged = subtract_saturating(load(bounds.lower, first + at, LINE), load(centers.decrements, at, LINE))
        store(bounds.lower, first + at, aged)
        lanes |= _in_doubt(aged, limits)
    if TILE < LINE:
        lanes = (lanes | lanes >> 16 | lanes >> 32 | lanes >> 48) & 0xFFFF
    return lanes


@inlined
def _count_in_doubt(centers: Centers, bounds: Bounds, scratch: Scratch, start: int) -> Any:
    n_pairs, limits, count = bounds.lower.shape[1], _limits(centers, bounds, scratch, start), 0
    for at in range(0, n_pairs, LINE):
        count += count_bits(_in_doubt(load(bounds.lower, (start >> _LANE_BITS) * n_pairs + at, LINE), limits))
    return count


@inlined
def _list_in_doubt(centers: Centers, bounds: Bounds, scratch: Scratch, start: int, n_rows: int) -> Any:
    n_pairs, limits, length = bounds.lower.shape[1], _limits(centers, bounds, scratch, start), as_index(0)
    real = -1 if n_rows - start >= TILE else ((1 << n_rows - start) - 1) * (1 if TILE == LINE else 0x1000100010001)
    for at in range(0, n_pairs, LINE):
        lower = load(bounds.lower, (start >> _LANE_BITS) * n_pairs + at, LINE)
        length = enqueue(scratch.pairs, length, _in_doubt(lower, limits) & real, at)
    while length and item(scratch.pairs, length - 1) >= centers.exact.shape[0] * TILE:
        length -= 1
    return length


@inlined
def _record(
    screen: Screen, tile: Tile, centers: Centers, bounds: Bounds, scratch: Scratch, start: int, pair: int, products: Any
) -> Any:
    """Bound the distances of the pairs from `pair` on, given their integer products, and return both bounds."""
    center, lane, width = pair >> _LANE_BITS, pair & (TILE - 1), lanes_of(products)
    scores, slack = byte_scores(tile.stats, lane, products, centers.packed, center), load(scratch.slack, lane, width)
    near = at_least(screen, scores, slack)
    _set_lower(centers, bounds, (start >> _LANE_BITS) * bounds.lower.shape[1] + pair, center, near)
    return near, scores + slack + gaps(tile.stats, lane, scores, centers.packed, center)


@inlined
def _screen_tile(screen: Screen, tile: Tile, centers: Centers, bounds: Bounds, scratch: Scratch, start: int) -> None:
    load_byte_words(screen.codes, tile)
    least = splat(INFINITY, TILE)
    for first in range(0, centers.packed.words.shape[0], 4):
        a, b, c, d = byte_products(tile.words, centers.packed, first)
        least = minimum(least, _record(screen, tile, centers, bounds, scratch, start, first * TILE, a)[1])
        least = minimum(least, _record(screen, tile, centers, bounds, scratch, start, (first + 1) * TILE, b)[1])
        least = minimum(least, _record(screen, tile, centers, bounds, scratch, start, (first + 2) * TILE, c)[1])
        least = minimum(least, _record(screen, tile, centers, bounds, scratch, start, (first + 3) * TILE, d)[1])
    store(bounds.upper, start, minimum(load(bounds.upper, start, TILE), at_most(screen, least, 0)))


@subroutine
def _screen_pairs(
    screen: Screen, tile: Tile, centers: Centers, bounds: Bounds, scratch: Scratch, start: int, length: int
) -> None:
    """Screen the listed pairs, lower the rows' upper bounds, and note each row's likeliest centre."""
    store(scratch.least_far, 0, splat(INFINITY, TILE))
    for position in range(length):
        pair = item(scratch.pairs, position)
        center, lane = pair >> _LANE_BITS, pair & (TILE - 1)
        product = splat(pair_product(screen.codes, start + lane, centers.packed, center), 1)
        near, squared_far = _record(screen, tile, centers, bounds, scratch, start, pair, product)
        store(scratch.near, position, near)
        far, least = smallest(squared_far), item(scratch.least_far, lane)
        store(scratch.likeliest, lane, center if far < least else item(scratch.likeliest, lane))
        store(scratch.least_far, lane, minimum(far, least))
    least_far = at_most(screen, load(scratch.least_far, 0, TILE), 0)
    store(bounds.upper, start, minimum(load(bounds.upper, start, TILE), least_far))
    store(scratch.counts, 0, item(scratch.counts, 0) + length)


@subroutine
def _settle_pair(screen: Screen, centers: Centers, bounds: Bounds, scratch: Scratch, start: int, pair: int) -> None:
    """Measure one pair exactly, and make its centre the row's own if it is the best so far."""
    center, lane = pair >> _LANE_BITS, pair & (TILE - 1)
    squared, distance = settle(screen, start + lane, centers.exact, center)
    _set_lower(centers, bounds, (start >> _LANE_BITS) * bounds.lower.shape[1] + pair, center, splat(distance * DOWN, 1))
    best = item(scratch.settled, lane)
    if squared < best or (squared == best and center < item(bounds.labels, start + lane)):
        store(scratch.settled, lane, squared)
        store(bounds.labels, start + lane, center)
        store(bounds.upper, start + lane, minimum(item(bounds.upper, start + lane), distance * UP + TINY))
    store(scratch.counts, 1, item(scratch.counts, 1) + 1)


@inlined
def _decide(
    tickets: Array, screen: Screen, centers: Centers, bounds: Bounds, scratch: Scratch, start: int, length: int
) -> None:
    """Give each row its likeliest centre, unless a rival among the listed pairs proves nearer."""
    n_rivals, contested = 0, 0
    for position in range(length):
        pair, near = item(scratch.pairs, position), item(scratch.near, position)
        lane = pair & (TILE - 1)
        is_rival = (near <= item(bounds.upper, start + lane)) & (pair >> _LANE_BITS != item(scratch.likeliest, lane))
        store(scratch.pairs, n_rivals, pair)
        store(scratch.near, n_rivals, near)
        n_rivals, contested = n_rivals + is_rival, contested | as_index(is_rival) << lane
    for lane in range(TILE):
        if item(scratch.least_far, lane) < INFINITY:
            store(bounds.labels, start + lane, item(scratch.likeliest, lane))
    if contested:
        prefetch_row(screen.rows.values, start + lowest_bit(contested))
    while contested:
        lane, contested = lowest_bit(contested), contested & (contested - 1)
        prefetch_row(screen.rows.values, start + (lowest_bit(contested) if contested else lane))
        store(scratch.settled, lane, np.inf)
        _settle_pair(screen, centers, bounds, scratch, start, item(scratch.likeliest, lane) * TILE + lane)
    for position in range(n_rivals):
        pair = item(scratch.pairs, position)
        if item(scratch.near, position) <= item(bounds.upper, start + (pair & (TILE - 1))):
            if cancelled(tickets):
                return
            _settle_pair(screen, centers, bounds, scratch, start, pair)


@inlined
def _label_tile(
    tickets: Array, screen: Screen, tile: Tile, centers: Centers, bounds: Bounds, scratch: Scratch, start: int
) -> None:
    n_rows, n_pairs, fresh = screen.rows.values.shape[0], bounds.lower.shape[1], centers.decrements.size == 0
    lanes = 0 if fresh else _age(centers, bounds, scratch, start)
    if not (fresh or lanes):
        return
    for lane in range(2 * TILE):
        store(tile.rows, lane, minimum(start + lane, n_rows - 1))
    load_byte_stats(screen.codes, tile)
    store(scratch.slack, 0, slacks(screen, tile))
    # Screening a row's own centre first tightens its upper bound, and puts that pair in doubt with the others.
    length = as_index(0)
    while lanes:
        lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
        prefetch_row(screen.codes.words, start + lane)
        store(scratch.pairs, length, item(bounds.labels, start + lane) * TILE + lane)
        length += start + lane < n_rows
    _screen_pairs(screen, tile, centers, bounds, scratch, start, length)
    if fresh or _count_in_doubt(centers, bounds, scratch, start) > centers.most_listed:
        _screen_tile(screen, tile, centers, bounds, scratch, start)
        store(scratch.counts, 0, item(scratch.counts, 0) + n_pairs)
    length = _list_in_doubt(centers, bounds, scratch, start, n_rows)
    _screen_pairs(screen, tile, centers, bounds, scratch, start, length)
    _decide(tickets, screen, centers, bounds, scratch, start, length)
    for lane in range(TILE):
        own = item(bounds.labels, start + lane) * TILE + lane
        store(bounds.lower, (start >> _LANE_BITS) * n_pairs + own, MOST_UNITS)


@kernel
def assign(
    tickets: Array, begin: int, end: int, screen: Screen, centers: Centers, bounds: Bounds, tile: Tile, scratch: Scratch
) -> None:
    """Label the rows from `begin`, which starts a tile, to `end`, and leave their bounds valid for these centres."""
    piece = TILES_PER_TICKET * TILE
    while True:
        first = begin + next_ticket(tickets) * piece
        if first >= end:
            break
        for start in range(first, minimum(first + piece, end), TILE):
            _label_tile(tickets, screen, tile, centers, bounds, scratch, start)
