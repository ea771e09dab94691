"""These kernels find the k nearest rows by squared distance.

One screen deals the rows into groups and keeps each group's least upper bound. The k-th least of those is a limit that
at least k rows meet. A second screen lists the rows that might meet it, and their exact distances rank them.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cuda.engine import NEVER, Packed, depth_for, load_tile, lower_bounds
from gpuclust._kernels.cuda.exact import NONE, next_column, paired_squares
from gpuclust._kernels.cuda.launcher import Launcher, tiles_of
from gpuclust._kernels.cuda.rows import Rows, own_span
from gpuclust._kernels.cuda.tiles import screen_tile

MAX_K = 1024
"""A larger k goes to the portable body, because the time to rank candidates grows with the square of k."""
_GROUPS_PER_NEIGHBOR = 8  # Few of the k nearest rows then share a group, which would loosen the limit.
_PROGRAMS = 512


class Lists(NamedTuple):
    """These lists hold each query's candidates in any order. A count above `capacity` means that some are missing."""

    counts: Array
    rows: Array
    reduced_distances: Array
    capacity: int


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
    query, columns = own_span(0, ROWS), tl.arange(0, COLUMNS)
    tile = load_tile(left, query, DEPTH)
    limit = tl.load(limits + query, mask=query < left.n_points, other=-NEVER)
    for first in range(
        tl.program_id(1).to(tl.int64) * COLUMNS, right.n_points, tl.num_programs(1).to(tl.int64) * COLUMNS
    ):
        bounds = lower_bounds(left, tile, right, first + columns, DEPTH, WHOLE)
        candidates = tl.where(bounds <= limit[:, None], columns[None, :], NONE)
        column = tl.min(candidates, 1)
        while tl.min(column) < NONE:
            slot = tl.atomic_add(lists.counts + query, 1, mask=column < NONE, sem="relaxed")
            overflows = (column < NONE) & (slot >= lists.capacity)
            tl.store(lists.rows + query * lists.capacity + slot, first + column, mask=(column < NONE) & ~overflows)
            limit = tl.where(overflows, -NEVER, limit)
            column = next_column(candidates, tl.where(overflows, NONE, column))


@triton.jit
def _rank(
    rows: Rows,
    points: tl.tensor,
    lists: Lists,
    k: tl.tensor,
    reduced_distances: tl.tensor,
    found: tl.tensor,
    SIDE: tl.constexpr,
) -> None:
    query, position = tl.program_id(0).to(tl.int64), tl.arange(0, SIDE)
    count = tl.minimum(tl.load(lists.counts + query).to(tl.int64), lists.capacity)
    own_rows, own_reduced = lists.rows + query * lists.capacity, lists.reduced_distances + query * lists.capacity
    for first in range(0, count, SIDE):
        row = tl.load(own_rows + tl.minimum(first + position, count - 1))
        reduced = paired_squares(rows, row, points, query + tl.zeros((SIDE,), tl.int64))
        tl.store(own_reduced + first + position, reduced, mask=first + position < count)
    tl.debug_barrier()
    for first in range(0, count, SIDE):
        slot = tl.minimum(first + position, count - 1)
        row, reduced, rank = tl.load(own_rows + slot), tl.load(own_reduced + slot), tl.zeros((SIDE,), tl.int32)
        for first_rival in range(0, count, SIDE):
            rival = first_rival + position
            rival_row = tl.load(own_rows + rival, mask=rival < count, other=0)[None, :]
            rival_reduced = tl.load(own_reduced + rival, mask=rival < count, other=float("inf"))[None, :]
            ahead = (rival_reduced < reduced[:, None]) | (
                (rival_reduced == reduced[:, None]) & (rival_row < row[:, None])
            )
            rank += tl.sum(ahead.to(tl.int32), 1)
        kept = (first + position < count) & (rank < k)
        tl.store(reduced_distances + query * k + rank, reduced, mask=kept)
        tl.store(found + query * k + rank, row, mask=kept)


def bytes_per_query(k: int, width: int) -> int:
    return 2 * width + 4 * (_GROUPS_PER_NEIGHBOR * k + 128) + 16 * (_capacity(k) + k)


def _capacity(k: int) -> int:
    return 4 * k + 64


def top_k(gpu: Launcher, rows: Rows, right: Packed, points: Array, left: Packed, k: int) -> tuple[Array, Array, Array]:
    """Return the reduced distances and rows, and a mask of the queries whose lists overflowed and must be redone."""
    backend, xp, n_queries, tile = gpu.backend, gpu.backend.xp, left.n_points, screen_tile(gpu.architecture)
    n_tiles = tiles_of(n_queries, tile.ROWS)
    wanted = max(tiles_of(_GROUPS_PER_NEIGHBOR * k, tile.COLUMNS), _PROGRAMS // n_tiles)
    grid = n_tiles, min(wanted, tiles_of(rows.n_rows, tile.COLUMNS))
    shape, n_groups, capacity = tile._asdict() | depth_for(left.width, 32), grid[1] * tile.COLUMNS, _capacity(k)

    minima, limits = backend.empty((n_queries, n_groups), xp.float32), backend.empty(n_queries, xp.float32)
    gpu(_group_minima, grid, left, right, minima, **shape)
    gpu(_kth_least, (n_queries,), minima, n_groups, k, limits, CHUNK=1024, warps=2)
    counts, slots = backend.full(n_queries, 0, xp.int32), (n_queries, capacity)
    lists = Lists(counts, backend.empty(slots, xp.int64), backend.empty(slots), capacity)
    gpu(_list_candidates, grid, left, right, limits, lists, **shape)
    reduced_distances, found = backend.empty((n_queries, k)), backend.empty((n_queries, k), xp.int64)
    gpu(_rank, (n_queries,), rows, points, lists, k, reduced_distances, found, SIDE=32)
    return reduced_distances, found, counts > capacity
