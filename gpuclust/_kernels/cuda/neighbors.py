"""These kernels find the k nearest rows by squared distance.

One screen deals the rows into groups and keeps each group's least upper bound. The k-th least of those is a limit that
at least k rows meet. A second screen lists the rows that might meet it, and their exact distances rank them.

A list names 32 consecutive rows in each entry, with a bit for each. So it has room for every row at a quarter of a byte
each, and cannot overflow however many rows tie or lie too close together for the screen.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import Backend
from gpuclust._kernels.cuda.engine import NEVER, Packed, depth_for, load_tile, lower_bounds
from gpuclust._kernels.cuda.exact import NONE, aligned, alignment, paired_squares
from gpuclust._kernels.cuda.launcher import Launcher, tiles_of
from gpuclust._kernels.cuda.rows import Rows, own_span
from gpuclust._kernels.cuda.tiles import MAX_SIDE, screen_tile

MAX_K = 1024
"""A larger k goes to the portable body, because the time to rank candidates grows with the square of k."""
_GROUPS_PER_NEIGHBOR = 8  # Few of the k nearest rows then share a group, which would loosen the limit.
_PROGRAMS = 512
_SIDE = 32  # A query's candidates are measured this many at a time.


class Lists(NamedTuple):
    """These lists hold each query's candidates in any order.

    The low half of an entry has a bit for each of 32 rows, and the high half is the first of those rows over 32.
    """

    counts: Array
    entries: Array
    capacity: int


class Neighbors(NamedTuple):
    """These arrays have `width` places for each query."""

    reduced_distances: Array
    rows: Array
    width: int


@triton.jit
def _group_minima(
    left: Packed,
    right: Packed,
    minima: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    WHOLE: tl.constexpr,
) -> None:
    query, group, n_groups = own_span(0, ROWS), own_span(1, COLUMNS), tl.num_programs(1).to(tl.int64) * COLUMNS
    tile, least = load_tile(left, query, DEPTH), tl.full((ROWS, COLUMNS), NEVER, tl.float32)
    for first in range(tl.program_id(1).to(tl.int64) * COLUMNS, right.n_points, n_groups):
        other = first + tl.arange(0, COLUMNS)
        bounds = lower_bounds(left, tile, right, other, DEPTH, WHOLE)
        least = tl.minimum(least, bounds + tl.load(right.gaps + other)[None, :])
    least += tl.load(left.gaps + query)[:, None]
    tl.store(minima + query[:, None] * n_groups + group[None, :], least, mask=query[:, None] < left.n_points)


@triton.jit
def _kth_least(minima: tl.tensor, n_groups: tl.tensor, k: tl.tensor, limits: tl.tensor, CHUNK: tl.constexpr) -> None:
    """Find the k-th least value one bit at a time, which works because positive floats sort as their bits do."""
    own, limit = minima + tl.program_id(0) * n_groups, tl.zeros((), tl.int32)
    for bit in range(31):
        guess, n_below = limit | (tl.full((), NONE, tl.int32) >> bit), 0
        for first in range(0, n_groups, CHUNK):
            group = first + tl.arange(0, CHUNK)
            values = tl.load(own + group, mask=group < n_groups, other=NEVER)
            n_below += tl.sum((values.to(tl.int32, bitcast=True) < guess).to(tl.int32))
        limit = tl.where(n_below < k, guess, limit)
    tl.store(limits + tl.program_id(0), limit.to(tl.float32, bitcast=True))


@triton.jit
def _list_candidates(
    left: Packed,
    right: Packed,
    limits: tl.tensor,
    lists: Lists,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    WHOLE: tl.constexpr,
) -> None:
    query, columns, words = own_span(0, ROWS), tl.arange(0, COLUMNS), tl.arange(0, COLUMNS // 32).to(tl.int64)[None, :]
    tile = load_tile(left, query, DEPTH)
    limit = tl.load(limits + query, mask=query < left.n_points, other=-NEVER)
    for first in range(
        tl.program_id(1).to(tl.int64) * COLUMNS, right.n_points, tl.num_programs(1).to(tl.int64) * COLUMNS
    ):
        bounds = lower_bounds(left, tile, right, first + columns, DEPTH, WHOLE)
        flags = tl.where(bounds <= limit[:, None], (1 << (columns % 32))[None, :], 0)
        bits = tl.sum(tl.reshape(flags, (ROWS, COLUMNS // 32, 32)), 2).to(tl.int64) & 0xFFFFFFFF
        owner = tl.broadcast_to(query[:, None], bits.shape)
        slot = tl.atomic_add(lists.counts + owner, 1, mask=bits != 0, sem="relaxed")
        tl.store(lists.entries + owner * lists.capacity + slot, (first // 32 + words) << 32 | bits, mask=bits != 0)


@triton.jit
def _precedes(reduced: tl.tensor, row: tl.tensor, other_reduced: tl.tensor, other_row: tl.tensor) -> tl.tensor:
    return (reduced < other_reduced) | ((reduced == other_reduced) & (row < other_row))


@triton.jit
def _keep_nearest(held: Neighbors, count: tl.tensor, out: Neighbors, query: tl.tensor, SIDE: tl.constexpr) -> None:
    """Put the nearest of the query's `count` held rows into `out`, in order. A row's place is how many precede it."""
    rows, reduced_distances = held.rows + query * held.width, held.reduced_distances + query * held.width
    tl.debug_barrier()
    for first in range(0, count, SIDE):
        slot = tl.minimum(first + tl.arange(0, SIDE), count - 1)
        row, reduced, rank = tl.load(rows + slot), tl.load(reduced_distances + slot), tl.zeros((SIDE,), tl.int32)
        for first_rival in range(0, count, 8):
            rival = (first_rival + tl.arange(0, 8))[None, :]
            rival_row = tl.load(rows + rival, mask=rival < count, other=0)
            rival_reduced = tl.load(reduced_distances + rival, mask=rival < count, other=float("inf"))
            rank += tl.sum(_precedes(rival_reduced, rival_row, reduced[:, None], row[:, None]).to(tl.int32), 1)
        tl.store(out.reduced_distances + query * out.width + rank, reduced, mask=rank < out.width)
        tl.store(out.rows + query * out.width + rank, row, mask=rank < out.width)
    tl.debug_barrier()


@triton.jit
def _hold(
    held: Neighbors, query: tl.tensor, slot: tl.tensor, reduced: tl.tensor, row: tl.tensor, wanted: tl.tensor
) -> None:
    tl.store(held.reduced_distances + query * held.width + slot, reduced, mask=wanted)
    tl.store(held.rows + query * held.width + slot, row, mask=wanted)


@triton.jit
def _rank(
    rows: Rows,
    points: tl.tensor,
    lists: Lists,
    held: Neighbors,
    out: Neighbors,
    SIDE: tl.constexpr,
    ALIGN: tl.constexpr,
) -> None:
    """Measure one query's candidates, and hold those that precede its k-th nearest so far.

    Whenever the room for them runs out, all but the nearest k are dropped. So a long list takes linear time.
    """
    rows, query, lane, k = (
        aligned(rows, ALIGN),
        tl.program_id(0).to(tl.int64),
        tl.arange(0, SIDE),
        tl.cast(out.width, tl.int32),
    )
    n_entries, n_held = tl.load(lists.counts + query), tl.zeros((), tl.int32)
    kth_reduced, kth_row = tl.full((), float("inf"), tl.float64), tl.zeros((), tl.int64)
    for first in range(0, n_entries, SIDE):
        entry = tl.load(lists.entries + query * lists.capacity + first + lane, mask=first + lane < n_entries, other=0)
        bits = entry & 0xFFFFFFFF
        while tl.max(bits) != 0:
            if n_held + SIDE > held.width:
                _keep_nearest(held, n_held, out, query, SIDE)
                for first_kept in range(0, k, SIDE):
                    at = query * k + tl.minimum(first_kept + lane, k - 1)
                    kept_reduced, kept_row = tl.load(out.reduced_distances + at), tl.load(out.rows + at)
                    _hold(held, query, first_kept + lane, kept_reduced, kept_row, first_kept + lane < k)
                last = query * k + k - 1
                kth_reduced, kth_row, n_held = tl.load(out.reduced_distances + last), tl.load(out.rows + last), k
            lowest = bits & -bits  # As a float, this has the number of the bit in its exponent.
            row = (entry >> 32 << 5) + tl.maximum((lowest.to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127, 0)
            reduced = paired_squares(rows, row, points, query + tl.zeros((1,), tl.int64))
            nearer = ((bits != 0) & _precedes(reduced, row, kth_reduced, kth_row)).to(tl.int32)
            _hold(held, query, n_held + tl.cumsum(nearer) - 1, reduced, row, nearer != 0)
            n_held, bits = n_held + tl.sum(nearer), bits ^ lowest
    _keep_nearest(held, n_held, out, query, SIDE)


def queries_per_batch(backend: Backend, right: Packed, k: int) -> int:
    """Count the queries whose lists fill two of the backend's tiles, or fewer if memory is short."""
    n_entries = tiles_of(right.n_points, 32)
    n_bytes = 2 * right.width + 4 * (_GROUPS_PER_NEIGHBOR * k + MAX_SIDE) + 16 * (_room(k) + k) + 8 * n_entries
    return min(2 * MAX_SIDE * backend.tile_rows(MAX_SIDE * n_entries), backend.rows_that_fit(n_bytes))


def _room(k: int) -> int:
    """Choose how many rows a query may hold. It is seldom reached unless the screen is too coarse for the data."""
    return 2 * (k + _SIDE)


def _neighbors(backend: Backend, n_queries: int, width: int) -> Neighbors:
    return Neighbors(backend.empty((n_queries, width)), backend.empty((n_queries, width), backend.xp.int64), width)


def top_k(gpu: Launcher, rows: Rows, right: Packed, points: Array, left: Packed, k: int) -> tuple[Array, Array]:
    """Find the reduced distances and the numbers of each point's k nearest rows, without waiting for the device."""
    backend, xp, n_queries, tile = gpu.backend, gpu.backend.xp, left.n_points, screen_tile(gpu.architecture)
    n_tiles = tiles_of(n_queries, tile.ROWS)
    wanted = max(tiles_of(_GROUPS_PER_NEIGHBOR * k, tile.COLUMNS), _PROGRAMS // n_tiles)
    grid = n_tiles, min(wanted, tiles_of(rows.n_rows, tile.COLUMNS))
    shape, n_groups, capacity = (
        tile._asdict() | depth_for(left.width, 32),
        grid[1] * tile.COLUMNS,
        tiles_of(rows.n_rows, 32),
    )

    minima, limits = backend.empty((n_queries, n_groups), xp.float32), backend.empty(n_queries, xp.float32)
    gpu(_group_minima, grid, left, right, minima, **shape)
    gpu(_kth_least, (n_queries,), minima, n_groups, k, limits, CHUNK=1024, warps=2)
    lists = Lists(backend.full(n_queries, 0, xp.int32), backend.empty((n_queries, capacity), xp.int64), capacity)
    gpu(_list_candidates, grid, left, right, limits, lists, **shape)
    held, out = _neighbors(backend, n_queries, _room(k)), _neighbors(backend, n_queries, k)
    gpu(
        _rank,
        (n_queries,),
        rows,
        points,
        lists,
        held,
        out,
        SIDE=_SIDE,
        ALIGN=alignment(rows),
        warps=2,
        stages=1,
        registers=168,
    )
    return out.reduced_distances, out.rows
