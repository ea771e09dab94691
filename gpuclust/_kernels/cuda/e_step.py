"""These kernels are the E-step of EM. They subtract a mean first, so an offset costs no digits."""

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cuda.launcher import Launcher, tiles_of
from gpuclust._kernels.cuda.quads import Quads, add_product, depth_for, load_quads
from gpuclust._kernels.cuda.rows import Multipliers, load_padded, multiplier
from gpuclust._kernels.gaussians import Components

ROWS = 64
_SOME = tl.constexpr(4)  # The softmax takes this many components at a time.
_LOG_ROOT_TWO_PI = tl.constexpr(math.log(2 * math.pi) / 2)


class Whiteners(NamedTuple):
    """These are components in the working dtype. Their columns are padded with zeros to `n_chunks` whole tiles."""

    means: Array
    factors: Array
    log_constants: Array
    n_chunks: int


class Posteriors(NamedTuple):
    """These are the results for mixtures whose components begin at `edges`."""

    edges: Array
    n_fits: int
    responsibilities: Array
    """They have shape (n_components, n_rows), and are multiplied by the rows' weights."""
    log_densities: Array
    """They have shape (n_fits, n_rows)."""
    log_likelihoods: Array
    """These are the weighted sums of the log densities, with shape (n_tiles, n_fits)."""


@triton.jit
def _pad_components(
    weights: tl.tensor,
    means: tl.tensor,
    factors: tl.tensor,
    d: tl.tensor,
    full: tl.tensor,
    width: tl.tensor,
    out: Whiteners,
) -> None:
    component, side = tl.program_id(0).to(tl.int64), tl.arange(0, 16)
    height, padded_height = tl.where(full != 0, d, 1), tl.where(full != 0, width, 1)
    factor, log_scales = factors + component * height * d, tl.zeros((16,), tl.float64)
    for left in range(0, width, 16):
        column = left + side
        tl.store(out.means + component * width + column, tl.load(means + component * d + column, column < d, 0.0))
        log_scales += tl.log(tl.load(factor + column * (full * d + 1), mask=column < d, other=1.0))
        for top in range(0, padded_height, 16):
            row = (top + side)[:, None]
            at = out.factors + (component * padded_height + row) * width + column[None, :]
            tl.store(at, load_padded(factor, height, d, top + side, column), mask=row < padded_height)
    log_weight = tl.log(tl.load(weights + component))
    tl.store(out.log_constants + component, log_weight + tl.sum(log_scales) - tl.cast(d, tl.float64) * _LOG_ROOT_TWO_PI)


@triton.jit
def _squared_lengths(
    X: Quads, row: tl.tensor, head: tl.tensor, whiteners: Whiteners, component: tl.tensor, FULL: tl.constexpr
) -> tl.tensor:
    """Compute the squared lengths of the rows' whitened offsets from one mean. `head` has their first columns."""
    DEPTH: tl.constexpr = head.shape[1]
    width, depth = whiteners.n_chunks * DEPTH, tl.arange(0, DEPTH)
    mean = whiteners.means + component * width + depth[None, :]
    if FULL:
        factor = whiteners.factors + (component * width + depth[:, None]) * width + depth[None, :]
        squares = tl.zeros_like(head)
        for last in range(0, width, DEPTH):
            whitened = add_product(head - tl.load(mean), tl.load(factor + last), tl.zeros_like(head))
            for first in range(DEPTH, last + 1, DEPTH):  # The factor is upper triangular.
                offsets = load_quads(X, row[:, None], first + depth[None, :]) - tl.load(mean + first)
                whitened = add_product(offsets, tl.load(factor + (first * width + last)), whitened)
            squares = tl.fma(whitened, whitened, squares)
    else:
        scales = whiteners.factors + component * width + depth[None, :]
        whitened = (head - tl.load(mean)) * tl.load(scales)
        squares = whitened * whitened
        for first in range(DEPTH, width, DEPTH):
            offsets = load_quads(X, row[:, None], first + depth[None, :]) - tl.load(mean + first)
            whitened = offsets * tl.load(scales + first)
            squares = tl.fma(whitened, whitened, squares)
    return tl.sum(squares, 1)


@triton.jit
def _posteriors(
    X: Quads,
    weights: Multipliers,
    whiteners: Whiteners,
    out: Posteriors,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    FULL: tl.constexpr,
) -> None:
    """Each program takes one tile of rows for one mixture. The responsibilities' memory first holds the log joints."""
    dtype: tl.constexpr = X.data.dtype.element_ty
    fit, row = tl.program_id(0) % out.n_fits, tl.program_id(0) // out.n_fits * ROWS + tl.arange(0, ROWS)
    start, stop, exists = tl.load(out.edges + fit), tl.load(out.edges + fit + 1), row < X.n_rows
    head, peaks = load_quads(X, row[:, None], tl.arange(0, DEPTH)[None, :]), tl.full((ROWS,), float("-inf"), dtype)
    # Lengths are capped here, so that a row far from everything still has finite responsibilities.
    farthest = tl.full((), 1e300 if dtype == tl.float64 else 1e38, dtype)
    for component in range(start, stop):
        lengths = _squared_lengths(X, row, head, whiteners, component, FULL)
        joint = tl.load(whiteners.log_constants + component) - tl.where(lengths < farthest, lengths, farthest) * 0.5
        tl.store(out.responsibilities + component * X.n_rows + row, joint, mask=exists)
        peaks = tl.maximum(peaks, joint)
    tl.debug_barrier()
    terms, some = tl.zeros((_SOME, ROWS), dtype), tl.arange(0, _SOME)[:, None]
    for first in range(start, stop, _SOME):
        at, inside = out.responsibilities + (first + some) * X.n_rows + row, (first + some < stop) & exists
        terms += tl.exp(tl.load(at, mask=inside, other=float("-inf")) - peaks)
    totals = tl.where(exists, tl.sum(terms, 0), 1.0)
    weight = multiplier(weights, tl.minimum(row, X.n_rows - 1))
    shares = weight.to(dtype) / totals
    for first in range(start, stop, _SOME):
        at, inside = out.responsibilities + (first + some) * X.n_rows + row, (first + some < stop) & exists
        tl.store(at, tl.exp(tl.load(at, mask=inside, other=float("-inf")) - peaks) * shares, mask=inside)
    log_densities = peaks.to(tl.float64) + tl.log(totals).to(tl.float64)
    tl.store(out.log_densities + fit * X.n_rows + row, log_densities, mask=exists)
    tl.store(out.log_likelihoods + tl.program_id(0), tl.sum(tl.where(exists, log_densities * weight, 0.0)))


def whiteners_of(gpu: Launcher, components: Components, dtype: Any) -> Whiteners:
    backend, (k, d), full = gpu.backend, components.means.shape, components.full
    n_chunks = tiles_of(d, depth_for(d))
    width = n_chunks * depth_for(d)
    factors = backend.empty((k, width, width) if full else (k, width), dtype)
    out = Whiteners(backend.empty((k, width), dtype), factors, backend.empty(k, dtype), n_chunks)
    gpu(_pad_components, (k,), components.weights, components.means, components.factors, d, full, width, out, stages=1)
    return out


def posteriors(
    gpu: Launcher, X: Quads, weights: Multipliers, whiteners: Whiteners, edges: Array, log_likelihoods: Array
) -> Posteriors:
    """Run the E-step on the rows X. `log_likelihoods` is filled in, and has one row for each tile of `ROWS` rows."""
    backend, (k, width), (n_tiles, n_fits) = gpu.backend, whiteners.means.shape, log_likelihoods.shape
    responsibilities = backend.empty((k, X.n_rows), whiteners.means.dtype)
    out = Posteriors(edges, n_fits, responsibilities, backend.empty((n_fits, X.n_rows)), log_likelihoods)
    shape = {"ROWS": ROWS, "DEPTH": depth_for(width), "FULL": whiteners.factors.ndim == 3}
    # Wide float64 tiles need the registers of twice as many threads.
    warps = 8 if shape["DEPTH"] * whiteners.means.itemsize > 128 else 4
    gpu(_posteriors, (n_tiles * n_fits,), X, weights, whiteners, out, warps=warps, stages=1, registers=255, **shape)
    return out
