"""This module sorts rows into cells, and bounds a query's distance to a whole cell so that a scan can skip it.

The rows are projected on a few leading principal axes V, and split in two again and again by 2-means. To compare some
queries with a cell, the scan takes the unit vector v from their mean to the cell's mean. Along v, a row x lies ahead of
a query q by g = v.Vx - v.Vq, which is at most their distance r in the frame, but for rounding.

A float32 value of v.Vx is within c|x| of the true one, for u = 2**-24 and c = 1.01 (sqrt(N_AXES) (d + 4) + 32) u. That
covers the rounding of x, of both products and of the comparison. The axes are orthonormal up to their own rounding, so
|V| <= 1 + c. Since |x| <= |q| + r,

    g <= (1 + c) r + c (|q| + |x|) <= (1 + 2c) r + 2c |q|.

The right side is the query's reach, with `stretch` for the factor and its slack for the last term. A query skips any
tile of the cell whose rows all lie beyond its reach. The cells decide how fast a search is, and never what it finds.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._backend.threads import ordered_map
from gpuclust._kernels.cpu.compiler import inlined
from gpuclust._kernels.cpu.engine.rows import Rows
from gpuclust._kernels.cpu.engine.screens import UNDERFLOW, Screen
from gpuclust._kernels.cpu.launch import round_up
from gpuclust._kernels.cpu.reductions.splits import N_AXES, Splits, find_parts, split_rows
from gpuclust._kernels.cpu.simd.shuffles import total_by_halves
from gpuclust._kernels.cpu.simd.target import TILE
from gpuclust._kernels.cpu.simd.vectors import (
    as_index,
    bits,
    fma,
    item,
    load,
    maximum,
    minimum,
    smallest,
    splat,
    sqrt,
    store,
)

CELL_ROWS = 64  # This is a whole number of tiles on every CPU.
BUNDLE = 16  # This many consecutive points are kept together, one in each lane, and share a direction to each cell.
TILES_PER_CELL = CELL_ROWS // TILE
_LENGTH, _NEAREST, _REACHED, FACE_SIZE = N_AXES, N_AXES + 1, N_AXES + 5, N_AXES + 9  # These are places in a face.
_WIDTH = N_AXES + 1  # A point's projections are followed by its slack.
BYTES_PER_ROW = 8 * _WIDTH + 32  # Building the cells takes this much memory, and about half of it is kept.
_TINY = np.float32(2.0**-50)  # This outweighs any underflow in a length.
_N_SAMPLED, _N_PROBES, _PROBED_AXES = 384, 32, 2
# The share of pairs that cells skip is roughly this, less the share of a sample that the first axes leave in reach.
# That was fitted to Fashion-MNIST, letter, embeddings, and mixtures and noise of 7 to 128 columns.
MOST_SKIPPED = 0.85


class Bundles(NamedTuple):
    """These are the projections of some points, in an order that keeps near ones together."""

    order: Array
    projections: Array
    """The shape is (n_bundles, N_AXES + 1, BUNDLE). The last point is repeated up to a whole cell."""
    means: Array


class Cells(NamedTuple):
    """Cell j holds the rows `rows.order[CELL_ROWS * j : CELL_ROWS * (j + 1)]`."""

    axes: Array
    """The axes have shape (n_features, N_AXES). With fewer features than that, the last ones are zero."""
    splits: Splits
    rows: Bundles


class Bounds(NamedTuple):
    """This holds what a scan needs to skip cells. With no bundles, it takes the rows and the queries as they are."""

    rows: Bundles
    queries: Bundles
    stretch: np.float32
    homes: Array
    """For each four places, this names the cell in which their queries lie. It is empty in a self-search."""


_NO_NUMBERS = np.empty(0, np.int64)
_NO_BUNDLES = Bundles(_NO_NUMBERS, np.empty((0, 0, 0), np.float32), np.empty((0, 0), np.float32))
NO_BOUNDS = Bounds(_NO_BUNDLES, _NO_BUNDLES, np.float32(1), _NO_NUMBERS)


def _framed(screen: Screen, rows: Rows, chosen: Any) -> Array:
    """Move some rows into the frame, with a single rounding to float32."""
    values, origin = rows.values[chosen], screen.origin.exact[: rows.values.shape[1]]
    if screen.origin.narrow.size and values.dtype == np.float32:
        framed = values * np.float32(screen.scale)
        return np.subtract(framed, origin.astype(np.float32), out=framed)
    points = values * rows.factors[chosen, None] if rows.factors.size else values
    return (np.multiply(points, screen.scale, dtype=np.float64) - origin).astype(np.float32)


def leading_axes(screen: Screen) -> tuple[Array, float]:
    """Find the leading principal axes of a sample, and estimate the share of pairs that cells on them would skip."""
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
    left_in_reach = float(np.mean(_probe_distances(projected @ rotation[:, :_PROBED_AXES]) <= reaches))
    axes = np.zeros((n_features, N_AXES), np.float32)
    axes[:, : len(rotation)] = basis @ rotation
    return axes, MOST_SKIPPED - left_in_reach


def _probe_distances(sample: Array) -> Array:
    """Estimate the squared distances from the last few points of the sample to the others."""
    norms = np.vecdot(sample, sample)
    return norms[-_N_PROBES:, None] + norms[:-_N_PROBES] - 2 * sample[-_N_PROBES:] @ sample[:-_N_PROBES].T


def _rounding(n_features: int) -> float:
    return float(1.01 * (N_AXES**0.5 * (n_features + 4) + 32) * 2.0**-24)


def project(screen: Screen, rows: Rows, axes: Array, threads: int) -> Array:
    """Compute each row's projections, followed by the slack that it needs as a query."""
    n_rows, n_features = rows.values.shape
    out = np.empty((n_rows, _WIDTH), np.float32)

    def fill(span: slice) -> None:
        framed = _framed(screen, rows, span)
        np.matmul(framed, axes, out=out[span, :N_AXES])
        out[span, N_AXES] = np.sqrt(np.vecdot(framed, framed)) * (2.1 * _rounding(n_features)) + _TINY

    list(ordered_map(fill, spans(n_rows, 2**16 // n_features + 1), threads))
    return out


def build_cells(axes: Array, projections: Array) -> Cells:
    """Sort fewer than 2**31 rows into cells."""
    order, splits = split_rows(projections, CELL_ROWS)
    return Cells(axes, splits, _bundles(projections, order, CELL_ROWS))


def _bundles(projections: Array, order: Array, rows_per_mean: int) -> Bundles:
    padded = order.take(np.arange(round_up(len(order), CELL_ROWS)), mode="clip")
    in_lanes = np.empty((len(padded) // BUNDLE, _WIDTH, BUNDLE), np.float32)
    means = np.empty((len(padded) // rows_per_mean, _WIDTH), np.float32)
    for span in spans(len(padded), 64 * CELL_ROWS):
        some = projections.take(padded[span], axis=0)
        in_lanes[span.start // BUNDLE : span.stop // BUNDLE] = some.reshape(-1, BUNDLE, _WIDTH).mT
        sums = np.einsum("ijk->ik", some.reshape(-1, rows_per_mean, _WIDTH))
        means[span.start // rows_per_mean : span.stop // rows_per_mean] = sums / rows_per_mean
    return Bundles(order, in_lanes, means)


def bounds_for(cells: Cells, projections: Array | None) -> Bounds:
    """Order some queries by the cells that they lie in, and make their bounds. None stands for the rows themselves."""
    stretch = np.float32(1 + 2.1 * _rounding(len(cells.axes)))
    if projections is None:
        means = np.repeat(cells.rows.means, CELL_ROWS // BUNDLE, axis=0)
        return Bounds(cells.rows, cells.rows._replace(means=means), stretch, _NO_NUMBERS)
    homes = find_parts(cells.splits, projections)
    order = np.argsort(homes).astype(np.int64, copy=False)
    middle_of_each_four = order.take(np.arange(0, len(order), 4) + 2, mode="clip")
    return Bounds(cells.rows, _bundles(projections, order, BUNDLE), stretch, homes[middle_of_each_four])


@inlined
def _reaches(bounds: Bounds, bundles: Bundles, limits: Array, place: int) -> Any:
    slacks = load(bundles.projections, place * _WIDTH + N_AXES * BUNDLE, BUNDLE)
    return fma(sqrt(maximum(load(limits, place, BUNDLE), 0)), bounds.stretch, slacks)


@inlined
def _along(bundles: Bundles, place: int, direction: Array) -> Any:
    evens = odds = splat(np.float32(0), BUNDLE)
    for axis in range(0, N_AXES, 2):
        at = place * _WIDTH + axis * BUNDLE
        evens = fma(load(bundles.projections, at, BUNDLE), item(direction, axis), evens)
        odds = fma(load(bundles.projections, at + BUNDLE, BUNDLE), item(direction, axis + 1), odds)
    return evens + odds


@inlined
def face_cell(bounds: Bounds, limits: Array, cell: int, place: int, both_ways: bool, face: Array) -> None:
    """Describe in `face` how a cell looks from the mean of the bundle at a place.

    That is the direction to the cell, its length, and for each tile how far toward the bundle its rows lie and reach.
    The direction is not scaled to unit length, so the reaches are multiplied by its length instead.
    """
    between = load(bounds.rows.means, cell * _WIDTH, N_AXES) - load(
        bounds.queries.means, place // BUNDLE * _WIDTH, N_AXES
    )
    length = np.sqrt(total_by_halves(between * between)) + _TINY
    store(face, 0, between)
    store(face, _LENGTH, length)
    for tile in range(TILES_PER_CELL):
        nearest = reached = splat(np.float32(np.inf), BUNDLE)
        for bundle in range(TILE // BUNDLE):
            position = cell * CELL_ROWS + tile * TILE + bundle * BUNDLE
            rows = _along(bounds.rows, position, face)
            nearest = minimum(nearest, rows)
            if both_ways:
                reached = minimum(reached, fma(_reaches(bounds, bounds.rows, limits, position), -length, rows))
        store(face, _NEAREST + tile, smallest(nearest))
        store(face, _REACHED + tile, smallest(reached) if both_ways else np.float32(np.inf))


@inlined
def in_reach(bounds: Bounds, limits: Array, place: int, face: Array) -> Any:
    """Set BUNDLE bits for each tile of a cell, one for each query that may reach a row of it or be reached by one."""
    queries, lanes = _along(bounds.queries, place, face), as_index(0)
    ends = fma(_reaches(bounds, bounds.queries, limits, place), item(face, _LENGTH), queries)
    for tile in range(TILES_PER_CELL):
        meet = bits(ends >= item(face, _NEAREST + tile)) | bits(queries >= item(face, _REACHED + tile))
        lanes |= meet << tile * BUNDLE
    return lanes
