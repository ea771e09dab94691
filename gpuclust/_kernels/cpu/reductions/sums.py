"""This kernel sums the weighted distances from each of some points to each group of rows.

When the points are the rows themselves, each pair is measured once and added to the sums of both. The order of the
additions then depends on the shape and the labels, and never on the threads.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import by_type, inlined, kernel
from gpuclust._kernels.cpu.engine.families import direct_reduced_distances
from gpuclust._kernels.cpu.engine.rows import Rows, one_if_absent, optional
from gpuclust._kernels.cpu.launch import PIECE, aligned, launch, readonly, round_up
from gpuclust._kernels.cpu.reductions.cross import WIDTH, transposed_tiles
from gpuclust._kernels.cpu.reductions.rounds import FROM_ROWS, ONE_WAY, partner_span, plan_rounds
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, next_ticket
from gpuclust._kernels.cpu.simd.shuffles import total_by_halves
from gpuclust._kernels.cpu.simd.target import TILE
from gpuclust._kernels.cpu.simd.vectors import convert, fma, item, lanes_of, load, minimum, splat, sqrt, store

# This many elements stay in the L2 cache while every tile of points is compared with them.
_ELEMENTS_PER_STRETCH = 2**16
_LARGEST_GROUP = 1024
_MOST_PADDING = 1.2  # Padding every run to whole tiles may multiply the rows by this, and symmetry still pays.
_MOST_ELEMENTS = 2**24  # Symmetry holds a copy of all the rows, and all their sums, in at most this many elements.


class Runs(NamedTuple):
    """Run j is the rows `order[edges[j]:edges[j + 1]]`, and is added to the result's `columns[j]`."""

    order: Array
    edges: Array
    columns: Array
    weights: Array
    """The weights are in the same order as the rows. If all are 1, there are none."""
    of_tiles: Array
    """If the points are the rows, this gives the one run that each tile of them lies in."""


class Stretch(NamedTuple):
    """A stretch is one thread's copy of some rows that are consecutive in the order, padded to a multiple of four."""

    points: Array
    weights: Array
    runs: Array
    sums: Array
    """These are the rows' own sums of distances to the points of one run."""


def runs_from(order: Array, edges: Array, columns: Array, weights: Array | None) -> Runs:
    in_order = optional(None if weights is None else weights[order])
    return Runs(readonly(order), readonly(edges), readonly(columns.T), in_order, np.empty(0, np.int64))


def _padded_to_tiles(runs: Runs, lanes: int) -> tuple[Runs, Array]:
    """Pad each run to whole tiles with rows of no weight, and return the position that each row then has."""
    lengths = np.diff(runs.edges)
    n_tiles = -(-lengths // lanes)
    edges = np.concatenate([[0], np.cumsum(n_tiles * lanes)])
    positions = np.arange(len(runs.order)) + np.repeat(edges[:-1] - runs.edges[:-1], lengths)
    order, weights, of_rows = np.zeros(edges[-1], runs.order.dtype), np.zeros(edges[-1]), np.empty_like(positions)
    order[positions], weights[positions] = runs.order, runs.weights if runs.weights.size else 1
    of_rows[runs.order], of_tiles = positions, np.repeat(np.arange(len(lengths), dtype=np.int64), n_tiles)
    return Runs(readonly(order), readonly(edges), runs.columns, readonly(weights), of_tiles), of_rows


@by_type
def _zeros(tiles: Any) -> Any:
    """Make a vector of zeros with as many lanes as the tiles' dtype allows."""
    if tiles.dtype.bitwidth == 32:
        return lambda tiles: splat(np.float32(0), TILE)
    return lambda tiles: splat(0.0, WIDTH)


@inlined
def _add_run(runs: Runs, run: int, total: Any, sums: Array) -> None:
    for labelling in range(runs.columns.shape[1]):
        at = item(runs.columns, run * runs.columns.shape[1] + labelling) * lanes_of(total)
        store(sums, at, load(sums, at, lanes_of(total)) + total)


@inlined
def _add_row(runs: Runs, stretch: Stretch, row: int, distances: Any, total: Any, sums: Array) -> Any:
    total = fma(convert(distances, np.float64), item(stretch.weights, row), total)
    if item(stretch.runs, row) == item(stretch.runs, row + 1):
        return total
    _add_run(runs, item(stretch.runs, row), total, sums)
    return splat(0.0, lanes_of(total))


@inlined
def _load_stretch(rows: Rows, runs: Runs, start: int, count: int, run: int, stretch: Stretch) -> int:
    """Copy rows into the stretch, padded with the last row at no weight, and return the run that the last row is in."""
    d, padded = rows.values.shape[1], (count + 3) & -4
    for place in range(padded):
        position = start + minimum(place, count - 1)
        run += item(runs.edges, run + 1) <= position
        row = item(runs.order, position)
        factor = one_if_absent(rows.factors, row)
        for feature in range(d):
            store(stretch.points, place * d + feature, item(rows.values, row * d + feature) * factor)
        store(stretch.weights, place, one_if_absent(runs.weights, position) if place < count else 0.0)
        store(stretch.runs, place, run)
    store(stretch.runs, padded, -1)
    return run


@inlined
def _add_reverse(runs: Runs, tile: int, stretch: Stretch, row: int, distances: Any) -> None:
    weights = load(runs.weights, tile * lanes_of(distances), lanes_of(distances))
    store(stretch.sums, row, item(stretch.sums, row) + total_by_halves(convert(distances, np.float64) * weights))


@inlined
def _hand_over(runs: Runs, run: int, stretch: Stretch, start: int, count: int, out: Array) -> None:
    """Move the stretch's own sums to a run's columns of the result."""
    _, n_columns, lanes = out.shape
    for labelling in range(runs.columns.shape[1]):
        column = item(runs.columns, run * runs.columns.shape[1] + labelling)
        for row in range(count):
            lane = (start + row) & (lanes - 1)
            at = (start + row - lane) * n_columns + column * lanes + lane
            store(out, at, item(out, at) + item(stretch.sums, row))
    for row in range(count):
        store(stretch.sums, row, 0.0)


@kernel
def _sum(
    tickets: Array,
    piece: int,
    round_number: int,
    metric: Any,
    rooted: bool,
    rows: Rows,
    runs: Runs,
    tiles: Array,
    stretch: Stretch,
    out: Array,
) -> None:
    n_rows, size, lanes = runs.order.size, stretch.weights.size, tiles.shape[2]
    while True:
        ticket = next_ticket(tickets)
        first, last = ticket * piece, minimum((ticket + 1) * piece, len(tiles))
        if first >= last:
            break
        begin, end, run = runs.edges[0], n_rows, runs.edges[0]
        if round_number != ONE_WAY:
            begin, end = partner_span(ticket, round_number, piece * lanes, n_rows)
            run = item(runs.of_tiles, minimum(begin, n_rows - 1) // lanes)
        for start in range(begin, end, size):
            if cancelled(tickets):
                return
            count = minimum(size, end - start)
            run = _load_stretch(rows, runs, start, count, run, stretch)
            for tile in range(first, last):
                total, sums = convert(_zeros(tiles), np.float64), out[tile]
                for row in range(0, count, 4):
                    a, b, c, d = direct_reduced_distances(metric, tiles[tile], stretch.points, row, _zeros(tiles))
                    if rooted:
                        a, b, c, d = sqrt(a), sqrt(b), sqrt(c), sqrt(d)
                    total = _add_row(runs, stretch, row, a, total, sums)
                    total = _add_row(runs, stretch, row + 1, b, total, sums)
                    total = _add_row(runs, stretch, row + 2, c, total, sums)
                    total = _add_row(runs, stretch, row + 3, d, total, sums)
                    if round_number > 0:
                        _add_reverse(runs, tile, stretch, row, a)
                        _add_reverse(runs, tile, stretch, row + 1, b)
                        _add_reverse(runs, tile, stretch, row + 2, c)
                        _add_reverse(runs, tile, stretch, row + 3, d)
                if round_number > 0 and (tile + 1 == last or runs.of_tiles[tile + 1] != runs.of_tiles[tile]):
                    _hand_over(runs, item(runs.of_tiles, tile), stretch, start, count, out)


def label_sums(metric: Any, rooted: bool, rows: Rows, runs: Runs, points: Array, n_columns: int, threads: int) -> Array:
    """Sum the reduced distances, or their square roots if `rooted`, into shape (n_points, n_columns).

    Distances are taken in the dtype of `points`, and summed in float64.
    """
    tiles = transposed_tiles(points)
    piece = max(1, min(16, PIECE // _cycles_per_tile(rows, len(runs.order)), len(tiles) // (2 * threads)))
    out = _run_rounds(metric, rooted, rows, runs, tiles, n_columns, piece, [ONE_WAY], threads)
    return out.transpose(1, 0, 2).reshape(n_columns, -1)[:, : len(points)].T


def self_label_sums(
    metric: Any, rooted: bool, rows: Rows, runs: Runs, dtype: Any, n_columns: int, threads: int
) -> Array | None:
    """Do as `label_sums` does for the rows themselves, in `dtype`, or return None if symmetry would not pay."""
    (n_rows, d), lanes = rows.values.shape, 8 * WIDTH // np.dtype(dtype).itemsize
    n_padded = int(np.sum(-(-np.diff(runs.edges) // lanes))) * lanes
    if n_rows < FROM_ROWS or n_padded > _MOST_PADDING * n_rows or n_padded * (d + n_columns) > _MOST_ELEMENTS:
        return None
    runs, positions = _padded_to_tiles(runs, lanes)
    tiles = transposed_tiles(rows.values[runs.order].astype(dtype, copy=False))
    if rows.factors.size:
        tiles *= rows.factors[runs.order].reshape(-1, 1, lanes)
    group_size, n_rounds = plan_rounds(n_padded, _LARGEST_GROUP, lanes)
    out = _run_rounds(metric, rooted, rows, runs, tiles, n_columns, group_size // lanes, range(n_rounds), threads)
    return out[positions // lanes, :, positions % lanes]


def _cycles_per_tile(rows: Rows, n_met: int) -> int:
    return int(n_met * (rows.values.shape[1] + 16) * WIDTH // 8)


def _run_rounds(
    metric: Any,
    rooted: bool,
    rows: Rows,
    runs: Runs,
    tiles: Array,
    n_columns: int,
    piece: int,
    rounds: Sequence[int],
    threads: int,
) -> Array:
    """Run the kernel once for each round, and return sums of shape (n_tiles, n_columns, lanes)."""
    n_tiles, d, lanes = tiles.shape
    out, size = aligned((n_tiles, n_columns, lanes), np.float64), round_up(_ELEMENTS_PER_STRETCH // (d + 8) + 1, 4)
    cycles = n_tiles * _cycles_per_tile(rows, len(runs.order)) // (2 * len(rounds) - 1)

    def run(number: int, tickets: Array, worker: int) -> None:
        stretch = Stretch(
            np.empty((size, d), tiles.dtype), np.empty(size), np.empty(size + 1, np.int64), np.zeros(size)
        )
        _sum(tickets, piece, number, metric, rooted, rows, runs, tiles, stretch, out)

    for number in rounds:
        launch(partial(run, number), -(-n_tiles // piece), cycles, threads)
    return out
