"""This module measures reduced distances by float64 differences, and gives the same bits as NumPy."""

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cuda.launcher import Launcher, tiles_of
from gpuclust._kernels.cuda.rows import Rows, multiplier, own_span

FAMILIES = ("Squares", "Absolutes", "Largest", "Mismatches")
SQUARES, _LARGEST, _MISMATCHES = tl.constexpr(0), tl.constexpr(2), tl.constexpr(3)
NONE = tl.constexpr(2**30)
"""This number is past every position in a tile."""


def alignment(rows: Rows) -> int:
    """Choose the constant `ALIGN`, which divides the number of features."""
    return 1 if rows.n_features % 4 else 4


@triton.jit
def aligned(rows: Rows, ALIGN: tl.constexpr) -> Rows:
    """Return the same rows, in a form that tells the compiler their alignment. With 4, it uses 128-bit loads."""
    return Rows(rows.data, rows.factors, rows.n_rows, rows.n_features // ALIGN * ALIGN, rows.runs, rows.n_runs)


@triton.jit
def _add_term(running: tl.tensor, difference: tl.tensor, FAMILY: tl.constexpr) -> tl.tensor:
    if FAMILY == SQUARES:
        running += difference * difference
    elif FAMILY == _LARGEST:
        running = tl.maximum(running, tl.abs(difference))
    elif FAMILY == _MISMATCHES:
        running += (difference != 0).to(tl.float64)
    else:
        running += tl.abs(difference)
    return running


@triton.jit
def exact_reduced_distances(
    rows: Rows,
    row: tl.tensor,
    others: tl.tensor,
    other: tl.tensor,
    A: tl.constexpr,
    B: tl.constexpr,
    FAMILY: tl.constexpr,
) -> tl.tensor:
    """Measure existing rows against float64 `others`. The two-dimensional `row` and `other` broadcast to (A, B)."""
    lane = tl.arange(0, 8)[None, None, :]
    left, right = rows.data + row * rows.n_features, others + other * rows.n_features
    factor = multiplier(rows.factors, row)
    reduced_distances, waiting = tl.zeros((A, B), tl.float64), tl.zeros((A, B, 8), tl.float64)
    start, n_waiting = 0, 0
    for run in range(rows.n_runs):
        stop = tl.load(rows.runs + 2 * run)
        odd, lanes = stop - (stop - start) % 8, tl.zeros((A, B, 8), tl.float64)
        for eighth in range(start // 8, odd // 8):  # Every run starts at a multiple of eight.
            feature = 8 * eighth
            points = tl.load(left[:, :, None] + (feature + lane)).to(tl.float64) * factor[:, :, None]
            lanes = _add_term(lanes, points - tl.load(right[:, :, None] + (feature + lane)), FAMILY)
        if FAMILY == _LARGEST:
            reduced_distances = tl.maximum(reduced_distances, tl.max(lanes, 2))
        else:
            fours = tl.sum(tl.reshape(lanes, (A, B, 4, 2)), 3)
            reduced_distances = tl.sum(tl.sum(tl.reshape(fours, (A, B, 2, 2)), 3), 2)
        for leftover in range(odd, stop):
            point = tl.load(left + leftover).to(tl.float64) * factor
            reduced_distances = _add_term(reduced_distances, point - tl.load(right + leftover), FAMILY)
        if FAMILY != _LARGEST:
            for _ in range(tl.load(rows.runs + 2 * run + 1)):
                n_waiting -= 1
                reduced_distances += tl.sum(tl.where(lane == n_waiting, waiting, 0.0), 2)
            waiting = tl.where(lane == n_waiting, reduced_distances[:, :, None], waiting)
            n_waiting += 1
        start = stop
    return reduced_distances


@triton.jit
def paired_squares(rows: Rows, row: tl.tensor, others: tl.tensor, other: tl.tensor) -> tl.tensor:
    """Measure the squared distance between each row and the point that `other` pairs it with."""
    return tl.sum(exact_reduced_distances(rows, row[:, None], others, other[:, None], row.shape[0], 1, SQUARES), 1)


@triton.jit
def next_column(columns: tl.tensor, after: tl.tensor) -> tl.tensor:
    """Find each row's least entry above `after`, or NONE. Kernels visit a tile's chosen entries in order this way."""
    return tl.min(tl.where(columns > after[:, None], columns, NONE), 1)


@triton.jit
def _own(
    rows: Rows, centers: tl.tensor, labels: tl.tensor, out: tl.tensor, ROWS: tl.constexpr, ALIGN: tl.constexpr
) -> None:
    rows, row = aligned(rows, ALIGN), own_span(0, ROWS)
    existing = tl.minimum(row, rows.n_rows - 1)
    tl.store(out + row, paired_squares(rows, existing, centers, tl.load(labels + existing)), mask=row < rows.n_rows)


@triton.jit
def _cross(
    rows: Rows,
    start: tl.tensor,
    count: tl.tensor,
    others: tl.tensor,
    n_others: tl.tensor,
    out: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    FAMILY: tl.constexpr,
    ALIGN: tl.constexpr,
) -> None:
    """Each thread converts its part of one stored row once, and compares it with all the tile's `others`."""
    rows, across = aligned(rows, ALIGN), tl.cdiv(n_others, COLUMNS)
    row = (tl.program_id(0) // across * ROWS + tl.arange(0, ROWS))[:, None]
    other = (tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    reduced_distances = exact_reduced_distances(
        rows, start + tl.minimum(row, count - 1), others, tl.minimum(other, n_others - 1), ROWS, COLUMNS, FAMILY
    )
    tl.store(out + row * n_others + other, reduced_distances, mask=(row < count) & (other < n_others))


def own_distances(gpu: Launcher, rows: Rows, centers: Array, labels: Array) -> Array:
    out = gpu.backend.empty(rows.n_rows)
    gpu(
        _own,
        (tiles_of(rows.n_rows, 64),),
        rows,
        centers,
        labels,
        out,
        ROWS=64,
        ALIGN=alignment(rows),
        stages=1,
        registers=168,
    )
    return out


def cross_reduced_distances(gpu: Launcher, rows: Rows, family: str, span: slice, others: Array) -> Array:
    """Measure the rows in `span` against `others`, giving shape (n_rows, n_others)."""
    count, n_others = span.stop - span.start, others.shape[0]
    out, grid = gpu.backend.empty((count, n_others)), (tiles_of(count, 64) * tiles_of(n_others, 4),)
    shape = {"ROWS": 64, "COLUMNS": 4, "FAMILY": FAMILIES.index(family), "ALIGN": alignment(rows)}
    threads = {"warps": 4 if shape["ALIGN"] == 4 else 8, "stages": 1, "registers": 255}
    gpu(_cross, grid, rows, span.start, count, others, n_others, out, **threads, **shape)
    return out
