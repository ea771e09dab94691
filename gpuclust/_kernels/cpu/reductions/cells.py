"""This module sorts rows into cells, and bounds a query's distance to a whole cell so that a scan can skip it.

The rows are projected on a few leading principal axes V, and halved again and again along the axis on which they vary
most. Each cell keeps the box around its projections. Let g be the distance from a query's projection to a box, and r
the distance from the query q to a row x of that cell, in the frame. A float32 projection of x is within c|x| of the
true one, where c = 1.01 sqrt(N_AXES) (d + 4) u covers the rounding of x and of each sum, and u = 2**-24. The axes are
orthonormal up to their own rounding, so |V| <= 1 + c. Since |x| <= |q| + r,

    g <= (1 + c) r + c (|q| + |x|) <= (1 + 2c) r + 2c |q|,
    g^2 <= (1 + t) (1 + 2c)^2 r^2 + (1 + 1/t) 4 c^2 |q|^2    for any t > 0.

`stretch` is the first factor and a query's `slack` is the second term, for t = 2**-8 and with room for rounding.
The cells decide only how fast a search is, and never what it finds.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._backend.threads import ordered_map
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.engine.heaps import swap
from gpuclust._kernels.cpu.engine.rows import Rows
from gpuclust._kernels.cpu.engine.screens import UNDERFLOW, Screen
from gpuclust._kernels.cpu.launch import launch
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, lowest_bit, stack_array
from gpuclust._kernels.cpu.simd.vectors import (
    as_index,
    bits,
    fma,
    item,
    largest,
    load,
    maximum,
    minimum,
    reinterpret,
    splat,
    store,
)

CELL_ROWS = 64  # This is a whole number of tiles on every CPU.
N_AXES = 16
BOX_LANES = 16  # This many queries are compared with a box at once.
_ROW_MASK = 2**32 - 1
_SPREAD_ROWS = 32  # A split takes its axis from this many rows.
_N_SAMPLED, _N_PROBES, _PROBED_AXES = 384, 32, 6
_MOST_IN_REACH = 0.4  # If more of the sample than this is within a probe's reach, boxes rule out too few cells.


class Cells(NamedTuple):
    """Cell j holds the rows `order[CELL_ROWS * j : CELL_ROWS * (j + 1)]`."""

    axes: Array
    """The axes have shape (n_features, N_AXES). With fewer features than that, the last ones are zero."""
    order: Array
    boxes: Array
    """The boxes hold each cell's least and greatest projections, with shape (n_cells, 2, N_AXES)."""
    split_axes: Array
    split_values: Array
    """The split that falls just before cell j is along `split_axes[j]`, at `split_values[j]`."""


class Bounds(NamedTuple):
    """This holds what a scan needs to skip cells. With no boxes, it skips none and takes the rows as they are."""

    order: Array
    boxes: Array
    stretch: np.float32
    projections: Array
    """For each BOX_LANES places, this has the queries' projections and then their slacks, one query in each lane."""
    homes: Array
    """For each four places, this names the cell in which their queries lie. It is empty in a self-search."""


_NO_NUMBERS, _NO_FLOATS = np.empty(0, np.int64), np.empty((0, 0, 0), np.float32)
NO_BOUNDS = Bounds(_NO_NUMBERS, _NO_FLOATS, np.float32(1), _NO_FLOATS, _NO_NUMBERS)


def _framed(screen: Screen, rows: Rows, chosen: Any) -> Array:
    """Move some rows into the frame, with a single rounding to float32."""
    values, origin = rows.values[chosen], screen.origin[: rows.values.shape[1]]
    if screen.narrow and values.dtype == np.float32:
        framed = values * np.float32(screen.scale)
        return np.subtract(framed, origin.astype(np.float32), out=framed)
    points = values * rows.factors[chosen, None] if rows.factors.size else values
    return (np.multiply(points, screen.scale, dtype=np.float64) - origin).astype(np.float32)


def useful_axes(screen: Screen) -> Array | None:
    """Find the leading principal axes of a sample, or return None if distances along them rule out too little."""
    n_rows, n_features = screen.rows.values.shape
    sample = _framed(screen, screen.rows, (np.arange(_N_SAMPLED) * 0.6180339887 % 1 * n_rows).astype(np.intp))
    sample -= sample.mean(axis=0)
    sample /= max(np.abs(sample).max(), UNDERFLOW)
    basis = sample[:N_AXES].T
    for _ in range(2):
        basis = np.linalg.qr((sample.T @ (sample @ basis)).astype(np.float64))[0].astype(np.float32)
    basis, projected = np.linalg.qr(basis.astype(np.float64))[0], (sample @ basis).astype(np.float64)
    rotation = np.linalg.eigh(projected.T @ projected)[1][:, ::-1]
    reaches = _probe_distances(sample).min(axis=1, keepdims=True)
    if np.mean(_probe_distances(projected @ rotation[:, :_PROBED_AXES]) <= reaches) > _MOST_IN_REACH:
        return None
    axes = np.zeros((n_features, N_AXES), np.float32)
    axes[:, : len(rotation)] = basis @ rotation
    return axes


def _probe_distances(sample: Array) -> Array:
    """Estimate the squared distances from the last few points of the sample to the others."""
    norms = np.vecdot(sample, sample)
    return norms[-_N_PROBES:, None] + norms[:-_N_PROBES] - 2 * sample[-_N_PROBES:] @ sample[:-_N_PROBES].T


def _rounding(n_features: int) -> float:
    return float(1.01 * N_AXES**0.5 * (n_features + 4) * 2.0**-24)


def project(screen: Screen, rows: Rows, axes: Array, threads: int) -> Array:
    """Compute each row's projections, followed by the slack that it needs as a query."""
    n_rows, n_features = rows.values.shape
    out = np.empty((n_rows, N_AXES + 1), np.float32)

    def fill(span: slice) -> None:
        framed = _framed(screen, rows, span)
        np.matmul(framed, axes, out=out[span, :N_AXES])
        out[span, N_AXES] = np.vecdot(framed, framed) * (1100 * _rounding(n_features) ** 2) + UNDERFLOW

    list(ordered_map(fill, spans(n_rows, 2**17 // n_features + 1), threads))
    return out


@inlined
def _widest_axis(projections: Array, keys: Array, start: int, stop: int) -> Any:
    origin = load(projections, (item(keys, start) & _ROW_MASK) * (N_AXES + 1), N_AXES)
    sums = squares = splat(np.float32(0), N_AXES)
    for taken in range(_SPREAD_ROWS):
        row = item(keys, start + taken * (stop - start) // _SPREAD_ROWS) & _ROW_MASK
        offsets = load(projections, row * (N_AXES + 1), N_AXES) - origin
        sums, squares = sums + offsets, fma(offsets, offsets, squares)
    spreads = squares - sums * sums / _SPREAD_ROWS
    return lowest_bit(bits(spreads >= largest(spreads)))


@inlined
def _select(tickets: Array, keys: Array, start: int, stop: int, middle: int) -> None:
    """Put the key that belongs at `middle` there, with the smaller ones before it (Hoare, 1961). No two are equal."""
    turn = 0
    while stop - start > 1 and not cancelled(tickets):
        turn += 40503
        swap(keys, start + ((turn & 0xFFFF) * (stop - start) >> 16), stop - 1)
        pivot, below = item(keys, stop - 1), start
        for at in range(start, stop - 1):
            smaller = item(keys, at) < pivot
            swap(keys, at, below)
            below += smaller
        swap(keys, below, stop - 1)
        start, stop = below + 1 if below <= middle else start, below if below >= middle else stop


@kernel
def _split(tickets: Array, projections: Array, cells: Cells) -> None:
    """Fill in the cells. Meanwhile each element of the order holds a sortable projection above its row number."""
    keys, stops, first, depth = cells.order, stack_array(64, np.int64), 0, 1
    store(stops, 0, len(cells.boxes))
    while depth and not cancelled(tickets):
        last = item(stops, depth - 1)
        start, stop, middle = first * CELL_ROWS, minimum(last * CELL_ROWS, keys.size), (first + last) // 2
        if last - first > 1:
            axis = _widest_axis(projections, keys, start, stop)
            for at in range(start, stop):
                row = item(keys, at) & _ROW_MASK
                word = np.int64(reinterpret(item(projections, row * (N_AXES + 1) + axis), np.int32))
                store(keys, at, (word ^ (word >> 31 & 0x7FFFFFFF)) << 32 | row)
            _select(tickets, keys, start, stop, middle * CELL_ROWS)
            median = item(keys, middle * CELL_ROWS) & _ROW_MASK
            store(cells.split_axes, middle, axis)
            store(cells.split_values, middle, item(projections, median * (N_AXES + 1) + axis))
            store(stops, depth, middle)
            depth += 1
            continue
        lows, highs = splat(np.float32(np.inf), N_AXES), splat(np.float32(-np.inf), N_AXES)
        for at in range(start, stop):
            store(keys, at, item(keys, at) & _ROW_MASK)
            point = load(projections, item(keys, at) * (N_AXES + 1), N_AXES)
            lows, highs = minimum(lows, point), maximum(highs, point)
        store(cells.boxes, 2 * first * N_AXES, lows)
        store(cells.boxes, (2 * first + 1) * N_AXES, highs)
        first, depth = last, depth - 1


def build_cells(axes: Array, projections: Array) -> Cells:
    """Sort fewer than 2**31 rows into cells."""
    n_rows, n_cells = len(projections), -(-len(projections) // CELL_ROWS)
    boxes = np.empty((n_cells, 2, N_AXES), np.float32)
    cells = Cells(axes, np.arange(n_rows, dtype=np.int64), boxes, np.empty(n_cells, np.int64), np.empty(n_cells))
    launch(lambda tickets, _: _split(tickets, projections, cells), 1, 200 * n_rows, 1)
    return cells


@kernel
def _find_homes(projections: Array, cells: Cells, homes: Array) -> None:
    for query in range(homes.size):
        first, last = as_index(0), len(cells.boxes)
        while last - first > 1:
            middle = (first + last) // 2
            value = item(projections, query * (N_AXES + 1) + item(cells.split_axes, middle))
            first, last = (middle, last) if value >= item(cells.split_values, middle) else (first, middle)
        store(homes, query, first)


def bounds_for(cells: Cells, projections: Array, own_rows: bool) -> tuple[Bounds, Array]:
    """Order some queries by the cells that they lie in, and return their bounds and that order."""
    n_queries, order, homes = len(projections), cells.order, _NO_NUMBERS
    if not own_rows:
        _find_homes(projections, cells, homes := np.empty(n_queries, np.int64))
        order = np.argsort(homes).astype(np.int64, copy=False)
        homes = homes[order.take(np.arange(0, n_queries, 4) + 2, mode="clip")]
    padded = order.take(np.arange(n_queries + -n_queries % BOX_LANES), mode="clip")
    in_lanes = np.ascontiguousarray(projections.take(padded, axis=0).reshape(-1, BOX_LANES, N_AXES + 1).mT)
    stretch = np.float32((1 + 2.0**-7) * (1 + 2 * _rounding(len(cells.axes))) ** 2)
    return Bounds(cells.order, cells.boxes, stretch, in_lanes, homes), order


@inlined
def in_reach(bounds: Bounds, cell: int, place: int, limits: Any) -> Any:
    """Set a bit for each of BOX_LANES queries that may be within its limit of a row of the cell."""
    at, box = place * (N_AXES + 1), 2 * cell * N_AXES
    squares = splat(np.float32(0), BOX_LANES)
    for axis in range(N_AXES):
        along = load(bounds.projections, at + axis * BOX_LANES, BOX_LANES)
        gaps = along - minimum(maximum(along, item(bounds.boxes, box + axis)), item(bounds.boxes, box + N_AXES + axis))
        squares = fma(gaps, gaps, squares)
    return bits(squares <= fma(limits, bounds.stretch, load(bounds.projections, at + N_AXES * BOX_LANES, BOX_LANES)))
