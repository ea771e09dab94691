"""These kernels find nearest centres. A screen labels most rows and queues the rest, which a second kernel settles."""

from functools import partial
from typing import NamedTuple

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._kernels.cuda import engine
from gpuclust._kernels.cuda.engine import NEVER, Framing, Packed, load_tile, lower_bounds, pack_tile
from gpuclust._kernels.cuda.exact import paired_squares
from gpuclust._kernels.cuda.launcher import Launcher, tiles_of
from gpuclust._kernels.cuda.layout import Labels, Layout, own_fit, previous_labels
from gpuclust._kernels.cuda.rows import Rows, own_span
from gpuclust._kernels.cuda.tiles import ALL_REGISTERS, MAX_SIDE, screen_tile

_MAX_SETTLERS = 2048  # At most this many programs settle the queue. They start before the host could know its length.
_MAX_QUEUED = 2**26  # A launch takes at most this many rows between its fits, which bounds the queues' memory.
_RIGHT = tl.constexpr(engine.RIGHT)


class Queue(NamedTuple):
    """Each fit's queue holds its undecided rows in any order, with upper bounds on their least squared distances."""

    lengths: Array
    places: Array
    limits: Array


class Span(NamedTuple):
    """A launch labels `count` of each fit's rows from `start`. Each fit has `room` of the packed centres."""

    start: int
    count: int
    first_packed: int
    """The packed rows hold the row `start` at this place."""
    room: int


@triton.jit
def _pack_centers(
    centers: Rows, framing: Framing, layout: Layout, span: Span, right: Packed, queue: Queue, ROWS: tl.constexpr
) -> None:
    """Pack each fit's centres, with padding to fill its room, and empty its queue."""
    first, size, _, takes_part = own_fit(layout)
    if takes_part:
        cluster, fit = own_span(0, ROWS), tl.program_id(1)
        row = first + tl.minimum(cluster, size - 1)
        pack_tile(centers, framing, row, cluster < size, _RIGHT, right, fit * span.room + cluster)
        tl.store(queue.lengths + fit, 0)


@triton.jit
def _screen(
    left: Packed,
    right: Packed,
    layout: Layout,
    span: Span,
    labels: Labels,
    queue: Queue,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    WHOLE: tl.constexpr,
) -> None:
    _, size, first_row, takes_part = own_fit(layout)
    place, column, fit = own_span(0, ROWS), tl.arange(0, COLUMNS), tl.program_id(1)
    at, exists = fit * layout.n_rows + span.start + place, place < span.count
    if takes_part:
        point, base = (
            first_row + span.first_packed + tl.minimum(place, span.count - 1),
            fit * (span.room // COLUMNS * COLUMNS),
        )
        tile = load_tile(left, point, DEPTH)
        best, second = tl.full((ROWS,), NEVER, tl.float32), tl.full((ROWS,), NEVER, tl.float32)
        label = tl.zeros((ROWS,), tl.int32)
        for first in range(0, size, COLUMNS):
            bounds = lower_bounds(left, tile, right, base + first + column, DEPTH, WHOLE)
            # Each bound carries its column in its low bits, which costs 2**-16 of it, so the least names its centre.
            named = ((bounds.to(tl.int32, bitcast=True) & -COLUMNS) | column[None, :]).to(tl.float32, bitcast=True)
            least = tl.min(named, 1)
            runner_up = tl.min(tl.where(named == least[:, None], NEVER, named), 1)
            second = tl.minimum(tl.minimum(second, runner_up), tl.maximum(best, least))
            label = tl.where(least < best, first + (least.to(tl.int32, bitcast=True) & (COLUMNS - 1)), label)
            best = tl.minimum(best, least)
        limit = best + tl.abs(best) * 2.0**-15 + tl.load(left.gaps + point) + tl.load(right.gaps + base + label)
        undecided = (second - tl.abs(second) * 2.0**-15 <= limit) & exists
        counts = undecided.to(tl.int32)
        slot = tl.atomic_add(queue.lengths + fit, tl.sum(counts).to(tl.int64), sem="relaxed") + tl.cumsum(counts) - 1
        tl.store(queue.places + fit * span.count + slot, place, mask=undecided)
        tl.store(queue.limits + fit * span.count + slot, limit, mask=undecided)
    else:
        label = previous_labels(labels, at, exists)
    tl.store(labels.found + at, label, mask=exists)


@triton.jit
def _lowest_mark(marks: tl.tensor) -> tl.tensor:
    """Find the place of each lowest bit that is set, from the exponent of that bit as a float."""
    return ((marks & -marks).to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 255) - 127


@triton.jit
def _nearer(
    rows: Rows, row: tl.tensor, centers: tl.tensor, offered: tl.tensor, least: tl.tensor, label: tl.tensor
) -> tl.tuple:
    """Measure each row against the centre that it is offered, unless that is -1, and keep the nearer."""
    squared = paired_squares(rows, row, centers, tl.maximum(offered, 0))
    nearer = (offered >= 0) & (squared < least)
    return tl.where(nearer, squared, least), tl.where(nearer, offered, label)


@triton.jit
def settle_marked(rows: Rows, row: tl.tensor, centers: tl.tensor, marks: tl.tensor) -> tl.tensor:
    """Find each row's nearest among the centres whose bits are set in its `marks`, the lower one on a tie."""
    least, label = tl.full(row.shape, float("inf"), tl.float64), tl.zeros(row.shape, tl.int32)
    while tl.max((marks != 0).to(tl.int32)) > 0:
        least, label = _nearer(rows, row, centers, tl.where(marks != 0, _lowest_mark(marks), -1), least, label)
        marks &= marks - 1
    return label


@triton.jit
def _settle(
    left: Packed,
    right: Packed,
    layout: Layout,
    span: Span,
    labels: Labels,
    queue: Queue,
    rows: Rows,
    centers: tl.tensor,
    SIDE: tl.constexpr,
) -> None:
    """Screen the queued rows again, and measure their candidates in rising order so that ties go to the lower.

    Measuring costs the same for one row as for all, so it waits until some row would have to hold two candidates.
    """
    first_center, size, first_row, takes_part = own_fit(layout)
    fit, column = tl.program_id(1), tl.arange(0, SIDE)
    length, base = tl.load(queue.lengths + fit, mask=takes_part, other=0), fit * (span.room // SIDE * SIDE)
    centers += first_center * rows.n_features
    for head in range(tl.program_id(0).to(tl.int64) * SIDE, length, tl.num_programs(0).to(tl.int64) * SIDE):
        slot = fit * span.count + tl.minimum(head + column, length - 1)
        place, limit = tl.load(queue.places + slot), tl.load(queue.limits + slot)
        tile, row = load_tile(left, first_row + span.first_packed + place, 32), first_row + span.start + place
        least, label = tl.full((SIDE,), float("inf"), tl.float64), tl.zeros((SIDE,), tl.int32)
        held = tl.full((SIDE,), -1, tl.int32)
        for first in range(0, size, SIDE):
            is_open = lower_bounds(left, tile, right, base + first + column, 32, False) <= limit[:, None]
            marks = tl.sum(tl.where(is_open, tl.full((1, SIDE), 1, tl.int32) << column[None, :], 0), 1)
            while tl.max((marks != 0).to(tl.int32)) > 0:
                if tl.max(tl.where(marks != 0, held, -1)) >= 0:
                    least, label = _nearer(rows, row, centers, held, least, label)
                    held = tl.full((SIDE,), -1, tl.int32)
                held, marks = tl.where(marks != 0, first + _lowest_mark(marks), held), marks & (marks - 1)
        least, label = _nearer(rows, row, centers, held, least, label)
        tl.store(labels.found + fit * layout.n_rows + span.start + place, label, mask=head + column < length)


def label(
    gpu: Launcher,
    rows: Rows,
    framing: Framing,
    centers: Array,
    layout: Layout,
    labels: Labels,
    left: Packed,
    own: slice,
) -> None:
    """Label the rows `own` of each fit that takes part, which `left` holds. The others keep their previous labels."""
    backend, xp, n_fits, tile = gpu.backend, gpu.backend.xp, layout.n_fits, screen_tile(gpu.architecture)
    room, points = MAX_SIDE * tiles_of(layout.largest, MAX_SIDE), engine.points_like(gpu, rows, centers)
    right, launch = engine.new_packed(gpu, n_fits * room, rows.n_features), partial(gpu, registers=ALL_REGISTERS)
    for part in spans(own.stop, max(1, _MAX_QUEUED // n_fits), own.start):
        span = Span(part.start, part.stop - part.start, part.start - own.start, room)
        shape = n_fits, span.count
        queue = Queue(backend.empty(n_fits, xp.int64), backend.empty(shape, xp.int32), backend.empty(shape, xp.float32))
        grid = room // engine.PACKING["ROWS"], n_fits
        gpu(_pack_centers, grid, points, framing, layout, span, right, queue, **engine.PACKING)
        args, depth = (left, right, layout, span, labels, queue), engine.depth_for(left.width, 128)
        launch(_screen, (tiles_of(span.count, tile.ROWS), n_fits), *args, **tile._asdict(), **depth)
        grid = min(tiles_of(span.count, 32), tiles_of(_MAX_SETTLERS, n_fits)), n_fits
        launch(_settle, grid, *args, rows, centers, SIDE=32, stages=1)
