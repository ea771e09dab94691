"""These kernels find nearest centres. A screen labels most rows and queues the rest, which a second kernel settles."""

from typing import NamedTuple

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cuda.engine import NEVER, Packed, depth_for, load_tile, lower_bounds
from gpuclust._kernels.cuda.exact import NONE, next_column, paired_squares
from gpuclust._kernels.cuda.launcher import Launcher, tiles_of
from gpuclust._kernels.cuda.rows import Rows, own_span
from gpuclust._kernels.cuda.tiles import screen_tile

_MAX_SETTLERS = 2048  # At most this many programs settle the queue. They start before the host could know its length.


class Queue(NamedTuple):
    """The queue holds the undecided rows in any order, each with an upper bound on its least squared distance."""

    length: Array
    points: Array
    limits: Array


@triton.jit
def _screen(
    left: Packed,
    right: Packed,
    labels: tl.tensor,
    queue: Queue,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    WHOLE: tl.constexpr,
) -> None:
    point, column = own_span(0, ROWS), tl.arange(0, COLUMNS)
    tile = load_tile(left, point, DEPTH)
    best, second = tl.full((ROWS,), NEVER, tl.float32), tl.full((ROWS,), NEVER, tl.float32)
    label = tl.zeros((ROWS,), tl.int32)
    for first in range(0, tl.cast(right.n_points, tl.int32), COLUMNS):
        bounds = lower_bounds(left, tile, right, (first + column).to(tl.int64), DEPTH, WHOLE)
        # Each bound carries its column in its low bits, which costs 2**-16 of it, so the least also names its centre.
        named = ((bounds.to(tl.int32, bitcast=True) & -COLUMNS) | column[None, :]).to(tl.float32, bitcast=True)
        least = tl.min(named, 1)
        runner_up = tl.min(tl.where(named == least[:, None], NEVER, named), 1)
        second = tl.minimum(tl.minimum(second, runner_up), tl.maximum(best, least))
        label = tl.where(least < best, first + (least.to(tl.int32, bitcast=True) & (COLUMNS - 1)), label)
        best = tl.minimum(best, least)
    limit = best + tl.abs(best) * 2.0**-15 + tl.load(left.gaps + point) + tl.load(right.gaps + label)
    undecided = (second - tl.abs(second) * 2.0**-15 <= limit) & (point < left.n_points)
    tl.store(labels + point, label, mask=point < left.n_points)
    counts = undecided.to(tl.int32)
    slot = tl.atomic_add(queue.length, tl.sum(counts).to(tl.int64), sem="relaxed") + tl.cumsum(counts) - 1
    tl.store(queue.points + slot, point, mask=undecided)
    tl.store(queue.limits + slot, limit, mask=undecided)


@triton.jit
def no_candidates(ROWS: tl.constexpr) -> tl.tuple:
    """Start each row's state: its least exact distance so far, that centre, and a candidate still to settle, or -1."""
    return tl.full((ROWS,), float("inf"), tl.float64), tl.zeros((ROWS,), tl.int32), tl.full((ROWS,), -1, tl.int32)


@triton.jit
def settle_held(
    rows: Rows, row: tl.tensor, centers: tl.tensor, reduced: tl.tensor, label: tl.tensor, held: tl.tensor
) -> tl.tuple:
    reduced_distances = paired_squares(rows, row, centers, tl.maximum(held, 0))
    nearer = (held >= 0) & (reduced_distances < reduced)
    return (
        tl.where(nearer, reduced_distances, reduced),
        tl.where(nearer, held, label),
        tl.full(held.shape, -1, tl.int32),
    )


@triton.jit
def offer(
    rows: Rows,
    row: tl.tensor,
    centers: tl.tensor,
    candidates: tl.tensor,
    reduced: tl.tensor,
    label: tl.tensor,
    held: tl.tensor,
) -> tl.tuple:
    """Take a tile of centres' numbers, or NONE, in rising order so that ties go to the lower.

    Settling costs the same for one row as for all, so it waits until some row would have to hold two candidates.
    """
    center = tl.min(candidates, 1)
    while tl.min(center) < NONE:
        if tl.max(tl.where(center < NONE, held, -1)) >= 0:
            reduced, label, held = settle_held(rows, row, centers, reduced, label, held)
        held = tl.where(center < NONE, center, held)
        center = next_column(candidates, center)
    return reduced, label, held


@triton.jit
def _settle(
    left: Packed,
    right: Packed,
    labels: tl.tensor,
    queue: Queue,
    rows: Rows,
    start: tl.tensor,
    centers: tl.tensor,
    SIDE: tl.constexpr,
) -> None:
    length, column = tl.load(queue.length), tl.arange(0, SIDE)
    for head in range(tl.program_id(0).to(tl.int64) * SIDE, length, tl.num_programs(0).to(tl.int64) * SIDE):
        slot = tl.minimum(head + column, length - 1)
        point, limit = tl.load(queue.points + slot), tl.load(queue.limits + slot)
        tile = load_tile(left, point, 32)
        reduced, label, held = no_candidates(SIDE)
        for first in range(0, tl.cast(right.n_points, tl.int32), SIDE):
            bounds = lower_bounds(left, tile, right, (first + column).to(tl.int64), 32, False)
            candidates = tl.where(bounds <= limit[:, None], first + column[None, :], NONE)
            reduced, label, held = offer(rows, start + point, centers, candidates, reduced, label, held)
        reduced, label, held = settle_held(rows, start + point, centers, reduced, label, held)
        tl.store(labels + point, label, mask=head + column < length)


def nearest_centers(gpu: Launcher, rows: Rows, start: int, left: Packed, centers: Array, right: Packed) -> Array:
    """Label the rows that `left` holds, which begin at row `start`."""
    backend, xp, count, tile = gpu.backend, gpu.backend.xp, left.n_points, screen_tile(gpu.architecture)
    labels = backend.empty(count, xp.int32)
    queue = Queue(backend.full(1, 0, xp.int64), backend.empty(count, xp.int64), backend.empty(count, xp.float32))
    args = left, right, labels, queue
    gpu(_screen, (tiles_of(count, tile.ROWS),), *args, **tile._asdict(), **depth_for(left.width, 128))
    gpu(_settle, (min(tiles_of(count, 64), _MAX_SETTLERS),), *args, rows, start, centers, SIDE=64)
    return labels
