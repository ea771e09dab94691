"""This kernel sums the weighted distances from each of some points to each group of rows."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import by_type, inlined, kernel
from gpuclust._kernels.cpu.engine.families import direct_reduced_distances
from gpuclust._kernels.cpu.engine.rows import Rows, one_if_absent, optional
from gpuclust._kernels.cpu.launch import PIECE, aligned, launch, readonly, round_up
from gpuclust._kernels.cpu.reductions.cross import WIDTH, transposed_tiles
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, next_ticket
from gpuclust._kernels.cpu.simd.target import TILE
from gpuclust._kernels.cpu.simd.vectors import convert, fma, item, lanes_of, load, minimum, splat, sqrt, store

# This many elements stay in the L2 cache while every tile of points is compared with them.
_ELEMENTS_PER_STRETCH = 2**16


class Runs(NamedTuple):
    """Run j is the rows `order[edges[j]:edges[j + 1]]`, and is added to the result's `columns[j]`."""

    order: Array
    edges: Array
    columns: Array
    weights: Array


class Stretch(NamedTuple):
    """A stretch is one thread's copy of some rows that are consecutive in the order, padded to a multiple of four."""

    points: Array
    weights: Array
    runs: Array


def runs_from(order: Array, edges: Array, columns: Array, weights: Array | None) -> Runs:
    return Runs(readonly(order), readonly(edges), readonly(columns.T), optional(weights))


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
        store(stretch.weights, place, one_if_absent(runs.weights, row) if place < count else 0.0)
        store(stretch.runs, place, run)
    store(stretch.runs, padded, -1)
    return run


@kernel
def _sum(
    tickets: Array,
    piece: int,
    metric: Any,
    rooted: bool,
    rows: Rows,
    runs: Runs,
    tiles: Array,
    stretch: Stretch,
    out: Array,
) -> None:
    n_rows, size = runs.order.size, stretch.weights.size
    while True:
        first = next_ticket(tickets) * piece
        if first >= len(tiles):
            break
        run = runs.edges[0]
        for start in range(0, n_rows, size):
            if cancelled(tickets):
                return
            count = minimum(size, n_rows - start)
            run = _load_stretch(rows, runs, start, count, run, stretch)
            for tile in range(first, minimum(first + piece, len(tiles))):
                total, sums = convert(_zeros(tiles), np.float64), out[tile]
                for row in range(0, count, 4):
                    a, b, c, d = direct_reduced_distances(metric, tiles[tile], stretch.points, row, _zeros(tiles))
                    if rooted:
                        a, b, c, d = sqrt(a), sqrt(b), sqrt(c), sqrt(d)
                    total = _add_row(runs, stretch, row, a, total, sums)
                    total = _add_row(runs, stretch, row + 1, b, total, sums)
                    total = _add_row(runs, stretch, row + 2, c, total, sums)
                    total = _add_row(runs, stretch, row + 3, d, total, sums)


def label_sums(metric: Any, rooted: bool, rows: Rows, runs: Runs, points: Array, n_columns: int, threads: int) -> Array:
    """Sum the reduced distances, or their square roots if `rooted`, into shape (n_points, n_columns).

    Distances are taken in the dtype of `points`, and summed in float64.
    """
    (n_rows, d), tiles = rows.values.shape, transposed_tiles(points)
    out, size = (
        aligned((len(tiles), n_columns, tiles.shape[2]), np.float64),
        round_up(_ELEMENTS_PER_STRETCH // (d + 8) + 1, 4),
    )
    cycles_per_tile = n_rows * (d + 16) * WIDTH // 8
    piece = max(1, min(16, PIECE // cycles_per_tile, len(tiles) // (2 * threads)))

    def run(tickets: Array, worker: int) -> None:
        stretch = Stretch(np.empty((size, d), points.dtype), np.empty(size), np.empty(size + 1, np.int64))
        _sum(tickets, piece, metric, rooted, rows, runs, tiles, stretch, out)

    launch(run, -(-len(tiles) // piece), len(tiles) * cycles_per_tile, threads)
    return out.transpose(1, 0, 2).reshape(n_columns, -1)[:, : len(points)].T
