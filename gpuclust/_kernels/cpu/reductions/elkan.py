"""This kernel finds each row's nearest centre with a lower bound for every pair of a row and a centre (Elkan, 2003).

In many dimensions one bound for a group of centres rules out little, while most single pairs can still be skipped. Each
bound takes one byte, which counts whole units of distance in the block's frame. A tile of rows goes through four steps:

1. The bounds are loosened by how far the centres moved. A row for which no other centre is in doubt keeps its label.
2. If many pairs are in doubt, the whole tile is screened afresh, which is quicker for each pair.
3. The pairs still in doubt are listed, and screened one at a time.
4. A row that is left with several possible centres is settled by float32 differences, or if need be exactly.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel, subroutine
from gpuclust._kernels.cpu.engine.exact import call_squared_distance
from gpuclust._kernels.cpu.engine.packing import Packed, frame_row
from gpuclust._kernels.cpu.engine.pairs import difference_bounds, pair_bounds, pair_products
from gpuclust._kernels.cpu.engine.rows import prefetch_lines
from gpuclust._kernels.cpu.engine.screens import Screen, Tile
from gpuclust._kernels.cpu.engine.tiles import (
    at_least,
    at_most,
    byte_products,
    byte_scores,
    gaps,
    load_tile,
    slacks,
    stats_of_point,
    stats_of_tile,
)
from gpuclust._kernels.cpu.reductions.bounds import DOWN, INFINITY, UP
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, count_bits, gather, lowest_bit, next_ticket, prefetch
from gpuclust._kernels.cpu.simd.target import LANES, TILE
from gpuclust._kernels.cpu.simd.vectors import (
    as_index,
    bits,
    convert,
    item,
    load,
    maximum,
    minimum,
    reinterpret,
    splat,
    store,
    subtract_saturating,
    total,
)

BATCH = 64
"""This many listed pairs go through each step of screening together, so that their latencies overlap."""
LINE = 64
"""This many bounds are tested at a time. They belong to one centre, or to four if a tile has 16 rows."""
MOST_UNITS = 255
"""A bound saturates here. A row's own centre is given this bound too, so that it is not in doubt by itself."""
TILES_PER_TICKET = 256 // TILE
_NO_CENTER = 0x7F800000 << 32  # Its upper bound is infinity.
_LAST_BIT = np.int64(-(2**63))
_LANE_BITS = TILE.bit_length() - 1


class Centers(NamedTuple):
    """This holds the centres of one pass, and what their moves since the last pass do to the bounds."""

    exact: Array
    packed: Packed
    framed: Array
    """These are the centres as float32 in the frame, padded to whole vectors."""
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
    next_rival: Array
    """These positions in the list chain each row's rivals together from `first_rival`. A chain ends in -1."""
    first_rival: Array
    likeliest: Array
    """Each row has the bits of its least upper bound in the high half, and that centre in the low half."""
    limits: Array
    """These are the rows' upper bounds in whole units, repeated to fill a line."""
    rows: Array
    """This and the next four arrays describe one batch of the listed pairs."""
    centers: Array
    products: Array
    far: Array
    units: Array
    counts: Array
    """These are the numbers of pairs that were screened and that were settled."""


@inlined
def _as_bytes(units: Any) -> Any:
    return convert(convert(minimum(maximum(units, 0), MOST_UNITS), np.int32), np.uint8)


@inlined
def _in_units(centers: Centers, near: Any, credits: Any) -> Any:
    return _as_bytes(near * (centers.per_unit * DOWN) - credits)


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
        prefetch(bounds.lower, first + n_pairs + at)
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
        chosen = _in_doubt(load(bounds.lower, (start >> _LANE_BITS) * n_pairs + at, LINE), limits) & real
        end = length + count_bits(chosen)
        # Writing four at a time, past the end if need be, saves most of the mispredicted branches.
        while True:
            for _ in range(4):
                store(scratch.pairs, length, at + lowest_bit(chosen | _LAST_BIT))
                length, chosen = length + 1, chosen & (chosen - 1)
            if not chosen:
                break
        length = end
    while length and item(scratch.pairs, length - 1) >= centers.exact.shape[0] * TILE:
        length -= 1
    return length


@inlined
def _record_center(
    screen: Screen, tile: Tile, centers: Centers, bounds: Bounds, start: int, center: int, products: Any
) -> Any:
    """Set one centre's bounds for the whole tile, and return the highest scores that its distances can have."""
    rows, point = stats_of_tile(tile.stats), stats_of_point(centers.packed.stats, center)
    scores = byte_scores(products, rows, point)
    near = _in_units(centers, at_least(screen, scores, slacks(screen, tile)), item(centers.credits, center))
    store(bounds.lower, (start >> _LANE_BITS) * bounds.lower.shape[1] + center * TILE, near)
    return scores + gaps(rows, point)


@inlined
def _screen_tile(screen: Screen, tile: Tile, centers: Centers, bounds: Bounds, start: int) -> None:
    for lane in range(2 * TILE):
        store(tile.rows, lane, minimum(start + lane, screen.rows.values.shape[0] - 1))
    load_tile(screen, tile)
    least = splat(INFINITY, TILE)
    for first in range(0, centers.packed.words.shape[0], 4):
        a, b, c, d = byte_products(tile.words, centers.packed, first)
        least = minimum(least, _record_center(screen, tile, centers, bounds, start, first, a))
        least = minimum(least, _record_center(screen, tile, centers, bounds, start, first + 1, b))
        least = minimum(least, _record_center(screen, tile, centers, bounds, start, first + 2, c))
        least = minimum(least, _record_center(screen, tile, centers, bounds, start, first + 3, d))
    store(bounds.upper, start, minimum(load(bounds.upper, start, TILE), at_most(screen, least, slacks(screen, tile))))


@subroutine
def _screen_pairs(screen: Screen, centers: Centers, bounds: Bounds, scratch: Scratch, start: int, length: int) -> None:
    """Screen the listed pairs, lower the rows' upper bounds, and note each row's likeliest centre."""
    pairs, rows, others, first = (
        scratch.pairs,
        scratch.rows,
        scratch.centers,
        (start >> _LANE_BITS) * bounds.lower.shape[1],
    )
    store(pairs, length, splat(np.int32(0), BATCH))
    store(scratch.likeliest, 0, splat(_NO_CENTER, TILE))
    # The next tile's codes are fetched a few lines at a time, so that memory is busy during the arithmetic.
    n_words = screen.codes.words.shape[1]
    ahead, n_lines = (
        (start + TILE) * n_words,
        minimum(TILE * n_words // (4 * length + 1) + 1, n_words // 32) if length > TILE else 0,
    )
    for batch in range(0, length, BATCH):
        for at in range(BATCH):
            store(rows, at, start + (item(pairs, batch + at) & (TILE - 1)))
            store(others, at, item(pairs, batch + at) >> _LANE_BITS)
        count = minimum(length - batch, BATCH)
        for at in range(0, count, 4):
            ahead = prefetch_lines(screen.codes.words, minimum(ahead, (start + 2 * TILE) * n_words), n_lines)
            pair_products(screen.codes.words, centers.packed.words, rows, others, at, scratch.products)
        for at in range(0, count, LANES):
            near, far = pair_bounds(screen, centers.packed, rows, others, at, scratch.products)
            store(scratch.near, batch + at, near)
            store(scratch.far, at, far)
            store(scratch.units, at, _in_units(centers, near, gather(centers.credits, 0, others, at, LANES)))
        for at in range(count):
            pair = item(pairs, batch + at)
            store(bounds.lower, first + pair, item(scratch.units, at))
            lane, ranked = (
                pair & (TILE - 1),
                as_index(reinterpret(item(scratch.far, at), np.int32)) << 32 | item(others, at),
            )
            store(scratch.likeliest, lane, minimum(item(scratch.likeliest, lane), ranked))
    for lane in range(TILE):
        far = reinterpret(np.int32(item(scratch.likeliest, lane) >> 32), np.float32)
        store(bounds.upper, start + lane, minimum(item(bounds.upper, start + lane), far))
    store(scratch.counts, 0, item(scratch.counts, 0) + length)


@inlined
def _measure(screen: Screen, tile: Tile, centers: Centers, bounds: Bounds, row: int, center: int) -> Any:
    """Bound one pair's distance by float32 differences from the staged row, and keep the lower bound."""
    near, far = difference_bounds(screen, row, tile.staging, centers.framed, center)
    at = (row >> _LANE_BITS) * bounds.lower.shape[1] + center * TILE + (row & (TILE - 1))
    store(bounds.lower, at, _in_units(centers, near, item(centers.credits, center)))
    return total(near), total(far)


@subroutine
def _contest(
    screen: Screen, tile: Tile, centers: Centers, bounds: Bounds, scratch: Scratch, row: int, rival: int
) -> None:
    """Compare a row's likeliest centre with the chain of rivals that starts at the position `rival` in the list."""
    frame_row(screen.rows, row, screen.scale, screen.origin, tile.staging, as_index(0))
    label, settled, n_measured = as_index(item(bounds.labels, row)), -1.0, 1
    floor, upper = _measure(screen, tile, centers, bounds, row, label)
    while rival >= 0:
        if item(scratch.near, rival) <= upper:
            center, n_measured = item(scratch.pairs, rival) >> _LANE_BITS, n_measured + 1
            near, far = _measure(screen, tile, centers, bounds, row, center)
            if far < floor:
                label, floor, upper, settled = center, near, far, -1.0
            elif near <= upper:
                settled = call_squared_distance(screen.rows, row, centers.exact, label) if settled < 0 else settled
                squared, n_measured = call_squared_distance(screen.rows, row, centers.exact, center), n_measured + 2
                if squared < settled or (squared == settled and center < label):
                    label, floor, upper, settled = center, near, far, squared
        rival = as_index(item(scratch.next_rival, rival))
    store(bounds.labels, row, label)
    store(bounds.upper, row, upper)
    store(scratch.counts, 1, item(scratch.counts, 1) + n_measured)


@inlined
def _decide(
    tickets: Array,
    screen: Screen,
    tile: Tile,
    centers: Centers,
    bounds: Bounds,
    scratch: Scratch,
    start: int,
    length: int,
) -> None:
    """Give each row its likeliest centre, unless a rival among the listed pairs proves nearer."""
    for lane in range(TILE):
        store(scratch.first_rival, lane, -1)
        if item(scratch.likeliest, lane) != _NO_CENTER:
            store(bounds.labels, start + lane, item(scratch.likeliest, lane) & 0xFFFFFFFF)
    contested = 0
    for position in range(length):
        pair = item(scratch.pairs, position)
        lane = pair & (TILE - 1)
        is_open = item(scratch.near, position) <= item(bounds.upper, start + lane)
        if is_open & (pair >> _LANE_BITS != item(bounds.labels, start + lane)):
            store(scratch.next_rival, position, item(scratch.first_rival, lane))
            store(scratch.first_rival, lane, position)
            contested |= 1 << lane
    values = screen.rows.values
    n_lines = minimum(values.shape[1] * values.itemsize // 64 + 1, 64)
    while contested and not cancelled(tickets):
        lane, contested = lowest_bit(contested), contested & (contested - 1)
        if contested:
            prefetch_lines(values, (start + lowest_bit(contested)) * values.shape[1], n_lines)
        _contest(screen, tile, centers, bounds, scratch, start + lane, as_index(item(scratch.first_rival, lane)))


@inlined
def _label_tile(
    tickets: Array, screen: Screen, tile: Tile, centers: Centers, bounds: Bounds, scratch: Scratch, start: int
) -> None:
    n_rows, n_pairs, fresh = screen.rows.values.shape[0], bounds.lower.shape[1], centers.decrements.size == 0
    lanes = 0 if fresh else _age(centers, bounds, scratch, start)
    if not (fresh or lanes):
        return
    # Screening a row's own centre first tightens its upper bound, and puts that pair in doubt with the others.
    length = as_index(0)
    while lanes:
        lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
        store(scratch.pairs, length, item(bounds.labels, start + lane) * TILE + lane)
        length += start + lane < n_rows
    _screen_pairs(screen, centers, bounds, scratch, start, length)
    if fresh or _count_in_doubt(centers, bounds, scratch, start) > centers.most_listed:
        _screen_tile(screen, tile, centers, bounds, start)
        store(scratch.counts, 0, item(scratch.counts, 0) + n_pairs)
    length = _list_in_doubt(centers, bounds, scratch, start, n_rows)
    _screen_pairs(screen, centers, bounds, scratch, start, length)
    _decide(tickets, screen, tile, centers, bounds, scratch, start, length)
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
