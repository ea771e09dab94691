"""These kernels are the E-step and the M-step of EM. Both subtract a mean first, so an offset costs no digits."""

from typing import NamedTuple

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cuda.launcher import Launcher, tiles_of
from gpuclust._kernels.cuda.rows import load_padded, own_span

_DEPTH = tl.constexpr(32)
_STRETCH = tl.constexpr(256)  # This many rows are summed in the working dtype before they join a float64 sum.
_PROGRAMS = 4096  # This many programs fill any GPU. The number is fixed, because it decides the order of the sums.
_COMPONENTS = 8


class Matrix(NamedTuple):
    data: Array
    n_rows: int
    n_columns: int


class Sums(NamedTuple):
    """These are the sums of w, w y and w y y', where y = x - anchor, for each part of the rows and each component."""

    part_rows: int
    masses: Array
    firsts: Array
    seconds: Array


@triton.jit
def _tile(matrix: Matrix, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    return load_padded(matrix.data, matrix.n_rows, matrix.n_columns, row, column)


@triton.jit
def _add_product(left: tl.tensor, right: tl.tensor, running: tl.tensor) -> tl.tensor:
    if left.dtype == tl.float64:
        running = tl.dot(left, right, running, out_dtype=tl.float64)
    else:
        running += tl.dot(left, right, input_precision="tf32x3")
    return running


@triton.jit
def _squared_lengths(
    X: Matrix, row: tl.tensor, means: Matrix, factors: tl.tensor, component: tl.tensor, FULL: tl.constexpr
) -> tl.tensor:
    """Compute the squared lengths of the rows' whitened offsets from one component's mean."""
    d, one, depth = X.n_columns, component + tl.zeros((1,), tl.int64), tl.arange(0, _DEPTH)
    squares = tl.zeros((row.shape[0], _DEPTH), X.data.dtype.element_ty)
    for last in range(0, d, _DEPTH):
        if FULL:
            whitened = tl.zeros_like(squares)
            for first in range(0, last + 1, _DEPTH):  # The factor is upper triangular.
                factor = load_padded(factors + component * d * d, d, d, first + depth, last + depth)
                whitened = _add_product(
                    _tile(X, row, first + depth) - _tile(means, one, first + depth), factor, whitened
                )
        else:
            scales = load_padded(factors, means.n_rows, d, one, last + depth)
            whitened = (_tile(X, row, last + depth) - _tile(means, one, last + depth)) * scales
        squares = tl.fma(whitened, whitened, squares)
    return tl.sum(squares, 1)


@triton.jit
def _posteriors(
    X: Matrix,
    means: Matrix,
    factors: tl.tensor,
    log_constants: tl.tensor,
    responsibilities: tl.tensor,
    log_densities: tl.tensor,
    ROWS: tl.constexpr,
    FULL: tl.constexpr,
) -> None:
    row = own_span(0, ROWS)
    dtype: tl.constexpr = X.data.dtype.element_ty
    exists, peaks = row < X.n_rows, tl.full((ROWS,), float("-inf"), dtype)
    # Lengths are capped here, so that a row far from everything still has finite responsibilities.
    farthest = tl.full((), 1e300 if dtype == tl.float64 else 1e38, dtype)
    for component in range(means.n_rows):
        lengths = _squared_lengths(X, row, means, factors, component, FULL)
        joint = tl.load(log_constants + component) - tl.where(lengths < farthest, lengths, farthest) * 0.5
        tl.store(responsibilities + component * X.n_rows + row, joint, mask=exists)
        peaks = tl.maximum(peaks, joint)
    tl.debug_barrier()
    totals = tl.zeros((ROWS,), dtype)
    for component in range(means.n_rows):
        totals += tl.exp(
            tl.load(responsibilities + component * X.n_rows + row, mask=exists, other=float("-inf")) - peaks
        )
    totals = tl.where(exists, totals, 1.0)
    for first in range(0, means.n_rows, 16):
        some = (first + tl.arange(0, 16))[:, None]
        at, inside = responsibilities + some * X.n_rows + row[None, :], (some < means.n_rows) & exists[None, :]
        joints = tl.load(at, mask=inside, other=float("-inf"))
        tl.debug_barrier()
        tl.store(at, tl.exp(joints - peaks[None, :]) / totals[None, :], mask=inside)
    tl.store(log_densities + row, peaks.to(tl.float64) + tl.log(totals.to(tl.float64)), mask=exists)


@triton.jit
def _diagonal_sums(
    X: Matrix, responsibilities: Matrix, anchors: Matrix, out: Sums, ROWS: tl.constexpr, SOME: tl.constexpr
) -> None:
    chunks, part = tl.cdiv(X.n_columns, _DEPTH), tl.program_id(1)
    component = tl.program_id(0) // chunks * SOME + tl.arange(0, SOME)
    features = tl.program_id(0) % chunks * _DEPTH + tl.arange(0, _DEPTH)
    anchor, masses = _tile(anchors, component, features)[:, None, :], tl.zeros((SOME,), tl.float64)
    firsts, seconds = tl.zeros((SOME, _DEPTH), tl.float64), tl.zeros((SOME, _DEPTH), tl.float64)
    for start in range(part * out.part_rows, tl.minimum((part + 1) * out.part_rows, X.n_rows), _STRETCH):
        mass, first = tl.zeros((SOME, ROWS), anchor.dtype), tl.zeros((SOME, ROWS, _DEPTH), anchor.dtype)
        second = tl.zeros_like(first)
        for top in range(start, tl.minimum(start + _STRETCH, X.n_rows), ROWS):
            row = top + tl.arange(0, ROWS)
            responsibility, offsets = (
                _tile(responsibilities, component, row),
                _tile(X, row, features)[None, :, :] - anchor,
            )
            weighted = offsets * responsibility[:, :, None]
            mass, first, second = mass + responsibility, first + weighted, tl.fma(weighted, offsets, second)
        masses += tl.sum(mass, 1).to(tl.float64)
        firsts += tl.sum(first, 1).to(tl.float64)
        seconds += tl.sum(second, 1).to(tl.float64)
    own, real = part * anchors.n_rows + component, component < anchors.n_rows
    at, inside = own[:, None] * X.n_columns + features[None, :], real[:, None] & (features[None, :] < X.n_columns)
    tl.store(out.masses + own, masses, mask=real)  # Every chunk of features writes the same masses.
    tl.store(out.firsts + at, firsts, mask=inside)
    tl.store(out.seconds + at, seconds, mask=inside)


@triton.jit
def _full_sums(X: Matrix, responsibilities: Matrix, anchors: Matrix, out: Sums, ROWS: tl.constexpr) -> None:
    """Sum the full moments. Each program takes one square of one matrix, and squares above the diagonal stay zero."""
    d, chunks, part = X.n_columns, tl.cdiv(X.n_columns, _DEPTH), tl.program_id(1)
    component, square = tl.program_id(0) // (chunks * chunks), tl.program_id(0) % (chunks * chunks)
    if square % chunks <= square // chunks:
        down, across = square // chunks * _DEPTH + tl.arange(0, _DEPTH), square % chunks * _DEPTH + tl.arange(0, _DEPTH)
        one = component + tl.zeros((1,), tl.int64)
        masses, firsts = tl.zeros((ROWS,), tl.float64), tl.zeros((_DEPTH,), tl.float64)
        seconds = tl.zeros((_DEPTH, _DEPTH), tl.float64)
        for top in range(part * out.part_rows, tl.minimum((part + 1) * out.part_rows, X.n_rows), ROWS):
            row = top + tl.arange(0, ROWS)
            responsibility = tl.load(responsibilities.data + component * X.n_rows + row, mask=row < X.n_rows, other=0.0)
            weighted = (_tile(X, row, down) - _tile(anchors, one, down)) * responsibility[:, None]
            offsets = _tile(X, row, across) - _tile(anchors, one, across)
            masses += responsibility.to(tl.float64)
            firsts += tl.sum(weighted, 0).to(tl.float64)
            seconds += _add_product(tl.trans(weighted), offsets, tl.zeros((_DEPTH, _DEPTH), responsibility.dtype)).to(
                tl.float64
            )
        own = part * anchors.n_rows + component
        tl.store(out.masses + own, tl.sum(masses))  # Several squares write the same masses and first moments.
        tl.store(out.firsts + own * d + down, firsts, mask=down < d)
        inside = (down[:, None] < d) & (across[None, :] < d)
        tl.store(out.seconds + (own * d + down[:, None]) * d + across[None, :], seconds, mask=inside)


def _matrix(values: Array) -> Matrix:
    return Matrix(values, *values.shape)


def posteriors(gpu: Launcher, X: Array, means: Array, factors: Array, log_constants: Array) -> tuple[Array, Array]:
    """Compute the (k, n_rows) responsibilities, in the dtype that all arguments have, and float64 log densities."""
    n_rows = X.shape[0]
    responsibilities, log_densities = gpu.backend.empty((means.shape[0], n_rows), X.dtype), gpu.backend.empty(n_rows)
    args = _matrix(X), _matrix(means), factors, log_constants, responsibilities, log_densities
    gpu(_posteriors, (tiles_of(n_rows, 64),), *args, ROWS=64, FULL=factors.ndim == 3)
    return responsibilities, log_densities


def moments(gpu: Launcher, X: Array, responsibilities: Array, anchors: Array, full: bool) -> tuple[Array, ...]:
    """Compute the float64 totals of `Sums`. If `full`, at least the lower triangles are right."""
    backend, n_rows, (k, d) = gpu.backend, X.shape[0], anchors.shape
    chunks, stretch = tiles_of(d, _DEPTH.value), _STRETCH.value
    per_part = k * chunks * chunks if full else tiles_of(k, _COMPONENTS) * chunks
    part_rows = stretch * tiles_of(n_rows, stretch * tiles_of(_PROGRAMS, per_part))
    n_parts = tiles_of(n_rows, part_rows)
    seconds = backend.full((n_parts, k, d, d) if full else (n_parts, k, d), 0.0)
    out = Sums(part_rows, backend.empty((n_parts, k)), backend.empty((n_parts, k, d)), seconds)
    args = (per_part, n_parts), _matrix(X), _matrix(responsibilities), _matrix(anchors), out
    if full:
        gpu(_full_sums, *args, ROWS=64)
    else:
        gpu(_diagonal_sums, *args, ROWS=16, SOME=_COMPONENTS, warps=8)
    return tuple(backend.xp.sum(parts, axis=0) for parts in out[1:])
