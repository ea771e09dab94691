"""This kernel sums the weighted distances from each of some points to each run of rows.

Squared distances come from a float64 product about the run's first row, which errs by under (d + 8) 2**-52 of the
squared norms. It stands only for a tile in which that is under 2**-30 of every pair's; other tiles take differences.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cuda.exact import FAMILIES, SQUARES, aligned, alignment, exact_reduced_distances
from gpuclust._kernels.cuda.launcher import Launcher, tiles_of
from gpuclust._kernels.cuda.rows import Multipliers, Rows, load_padded, load_points, multiplier

_FINE = tl.constexpr(2)  # Direct differences take this many rows at a time.


class Runs(NamedTuple):
    """Run j is the rows `order[edges[j]:edges[j + 1]]`, of which there is at least one."""

    order: Array
    edges: Array
    n_runs: int
    weights: Multipliers


@triton.jit
def _weighed(
    reduced_distances: tl.tensor, rooted: tl.tensor, runs: Runs, row: tl.tensor, wanted: tl.tensor
) -> tl.tensor:
    if rooted != 0:
        reduced_distances = tl.sqrt(reduced_distances)
    return tl.sum(reduced_distances * tl.where(wanted, multiplier(runs.weights, row), 0.0)[None, :], 1)


@triton.jit
def _by_products(
    rows: Rows, row: tl.tensor, anchor: tl.tensor, points: tl.tensor, n_points: tl.tensor, point: tl.tensor
) -> tl.tuple:
    """Compute squared distances by a matrix product, and say whether all of them are precise enough."""
    products = tl.zeros((point.shape[0], row.shape[0]), tl.float64)
    point_norms, row_norms = tl.zeros(point.shape, tl.float64), tl.zeros(row.shape, tl.float64)
    for first in range(0, rows.n_features, 16):
        features = first + tl.arange(0, 16)
        origin = load_points(rows, anchor + tl.zeros((1,), tl.int64), features)
        ours = load_padded(points, n_points, rows.n_features, point, features) - origin
        theirs = load_points(rows, row, features) - origin
        products = tl.dot(ours, tl.trans(theirs), products, out_dtype=tl.float64)
        point_norms += tl.sum(ours * ours, 1)
        row_norms += tl.sum(theirs * theirs, 1)
    norms = point_norms[:, None] + row_norms[None, :]
    reduced_distances = norms - 2 * products
    return reduced_distances, tl.min(
        reduced_distances - norms * (tl.cast(rows.n_features + 8, tl.float64) * 2.0**-22)
    ) >= 0


@triton.jit
def _run_sums(
    rows: Rows,
    runs: Runs,
    points: tl.tensor,
    n_points: tl.tensor,
    rooted: tl.tensor,
    out: tl.tensor,
    SIDE: tl.constexpr,
    FAMILY: tl.constexpr,
    ALIGN: tl.constexpr,
) -> None:
    rows, across = aligned(rows, ALIGN), tl.cdiv(n_points, SIDE)
    run, point = tl.program_id(0) // across, tl.program_id(0) % across * SIDE + tl.arange(0, SIDE)
    existing, sums = tl.minimum(point, n_points - 1), tl.zeros((SIDE,), tl.float64)
    start, stop = tl.load(runs.edges + run), tl.load(runs.edges + run + 1)
    for first in range(start, stop, SIDE):
        sharp = first < start
        if FAMILY == SQUARES:
            place = first + tl.arange(0, SIDE)
            row = tl.load(runs.order + tl.minimum(place, stop - 1))
            reduced_distances, sharp = _by_products(rows, row, tl.load(runs.order + start), points, n_points, existing)
            if sharp:
                sums += _weighed(reduced_distances, rooted, runs, row, place < stop)
        if not sharp:
            for fine in range(first, tl.minimum(first + SIDE, stop), _FINE):
                places = fine + tl.arange(0, _FINE)
                few = tl.load(runs.order + tl.minimum(places, stop - 1))
                exact = exact_reduced_distances(rows, few[None, :], points, existing[:, None], SIDE, _FINE, FAMILY)
                sums += _weighed(exact, rooted, runs, few, places < stop)
    tl.store(out + point * runs.n_runs + run, sums, mask=point < n_points)


def run_sums(gpu: Launcher, rows: Rows, runs: Runs, family: str, rooted: bool, points: Array) -> Array:
    """Sum the reduced distances, or their square roots if `rooted`, into shape (n_points, n_runs)."""
    n_points = points.shape[0]
    out, grid = gpu.backend.empty((n_points, runs.n_runs)), (tiles_of(n_points, 64) * runs.n_runs,)
    # Only the products load tiles that are large enough to gain from their alignment.
    shape = {"SIDE": 64, "FAMILY": FAMILIES.index(family), "ALIGN": alignment(rows) if family == "Squares" else 1}
    gpu(_run_sums, grid, rows, runs, points, n_points, rooted, out, warps=8, stages=1, registers=255, **shape)
    return out
