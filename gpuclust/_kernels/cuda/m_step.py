"""These kernels are the M-step of EM, as `portable.m_step` specifies it. Each program takes one component."""

from typing import NamedTuple

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._kernels import gaussians
from gpuclust._kernels.cuda.launcher import Launcher
from gpuclust._kernels.gaussians import Components, CovarianceRule, Moments, Stacking

MAX_FULL_FEATURES = 256
"""Wider matrices go to the portable body, because one program would take milliseconds to factor one."""
_CHUNK, _SIDE = tl.constexpr(128), tl.constexpr(32)
_VANISHED, _LEAST_PIVOT = tl.constexpr(gaussians.VANISHED), tl.constexpr(gaussians.LEAST_ROOT**2)
_MAX_COLLINEARITY, _FLOAT32_REACH = tl.constexpr(gaussians.MAX_COLLINEARITY), tl.constexpr(gaussians.FLOAT32_REACH)


class Stacked(NamedTuple):
    """These are the fields of `Moments` for mixtures whose components begin at `edges`."""

    masses: Array
    firsts: Array
    seconds: Array
    log_likelihoods: Array
    edges: Array
    n_fits: int
    full: int


class Update(NamedTuple):
    """These are the fields of `Components`, and the table of findings."""

    weights: Array
    means: Array
    covariances: Array
    factors: Array
    findings: Array
    n_features: int


@triton.jit
def _scatters(sums: Stacked, d: tl.tensor, component: tl.tensor, down: tl.tensor, across: tl.tensor) -> tl.tensor:
    """Compute some of a component's sums of squares about its mean, from the lower triangle or the diagonal."""
    mass, firsts = tl.load(sums.masses + component), sums.firsts + component * d
    entry = tl.where(sums.full != 0, (component * d + down) * d, component * d) + across
    shifts = tl.load(firsts + across) / tl.where(mass > 0, mass, 1.0)
    return tl.load(sums.seconds + entry) - tl.load(firsts + down) * shifts


@triton.jit
def _store_mean(
    sums: Stacked, anchors: tl.tensor, ridge: tl.tensor, limit: tl.tensor, out: Update, component: tl.tensor
) -> tl.tensor:
    """Store a component's mean, and say whether centring has blurred one of its variances beyond the ridge."""
    d, mass, blurred = out.n_features, tl.load(sums.masses + component), tl.zeros((_CHUNK,), tl.int1)
    for first in range(0, d, _CHUNK):
        feature = tl.minimum(first + tl.arange(0, _CHUNK), d - 1)
        anchor, firsts = tl.load(anchors + component * d + feature), tl.load(sums.firsts + component * d + feature)
        shifts = firsts / tl.where(mass > 0, mass, 1.0)
        mean, spread = anchor.to(tl.float64) + shifts, _scatters(sums, d, component, feature, feature)
        tl.store(out.means + component * d + feature, mean)
        blurred |= (firsts * shifts > limit * (spread + mass * tl.load(ridge + feature))) & (mean != anchor)
    return tl.max(blurred.to(tl.int32))


@triton.jit
def _maximise(sums: Stacked, anchors: tl.tensor, rule: CovarianceRule, limit: tl.tensor, out: Update) -> None:
    fit, lane, d = tl.program_id(0) % sums.n_fits, tl.arange(0, _CHUNK), out.n_features
    start, stop = tl.load(sums.edges + fit), tl.load(sums.edges + fit + 1)
    component = start + tl.program_id(0) // sums.n_fits
    if component < stop:
        masses = tl.zeros((_CHUNK,), tl.float64)
        for first in range(start, stop, _CHUNK):
            masses += tl.load(sums.masses + first + lane, mask=first + lane < stop, other=0.0)
        mass, total = tl.load(sums.masses + component), tl.sum(masses)
        dead, blurred = mass / total < _VANISHED, _store_mean(sums, anchors, rule.ridge, limit, out, component)
        tl.store(out.weights + component, mass / total)
        tl.store(out.findings + 5 * component, tl.load(sums.log_likelihoods + fit) / total)
        tl.store(out.findings + 5 * component + 1, dead.to(tl.float64))
        tl.store(out.findings + 5 * component + 2, blurred.to(tl.float64))

        pools, size, trace = dead | (rule.tied != 0), tl.where(sums.full != 0, d * d, d), tl.zeros_like(masses)
        for first in range(0, size, _CHUNK):
            entry = tl.minimum(first + lane, size - 1)
            row, column = tl.where(sums.full != 0, entry // d, entry), entry % d
            scatters = tl.zeros((_CHUNK,), tl.float64)
            for member in range(tl.where(pools, start, component), tl.where(pools, stop, component + 1)):
                scatters += _scatters(sums, d, member, tl.maximum(row, column), tl.minimum(row, column))
            entries = scatters / tl.where(pools, total, mass) + tl.load(rule.ridge + row, mask=row == column, other=0.0)
            if rule.isotropic == 0:
                tl.store(out.covariances + component * size + entry, entries)
            trace += tl.where(first + lane < size, entries, 0.0)
        if rule.isotropic != 0:
            for first in range(0, d, _CHUNK):
                tl.store(out.covariances + component * d + first + lane, tl.sum(trace) / d, mask=first + lane < d)


@triton.jit
def _scales(variances: tl.tensor) -> tl.tensor:
    return 1.0 / tl.sqrt(tl.where(variances > 0, variances, 1.0))


@triton.jit
def _too_coarse(precisions: tl.tensor, variances: tl.tensor, means: tl.tensor) -> tl.tensor:
    in_range = (tl.abs(means) < _FLOAT32_REACH) & (precisions < _FLOAT32_REACH * _FLOAT32_REACH)
    return ~(in_range & (precisions * variances < _MAX_COLLINEARITY))


@triton.jit
def _store_flags(out: Update, component: tl.tensor, singular: tl.tensor, too_coarse: tl.tensor) -> None:
    tl.store(out.findings + 5 * component + 3, tl.max(singular.to(tl.int32)).to(tl.float64))
    tl.store(out.findings + 5 * component + 4, tl.max(too_coarse.to(tl.int32)).to(tl.float64))


@triton.jit
def _factor_diagonal(out: Update) -> None:
    component, d = tl.program_id(0).to(tl.int64), out.n_features
    singular, too_coarse = tl.zeros((_CHUNK,), tl.int1), tl.zeros((_CHUNK,), tl.int1)
    for first in range(0, d, _CHUNK):
        at = component * d + tl.minimum(first + tl.arange(0, _CHUNK), d - 1)
        variances = tl.load(out.covariances + at)
        factors = _scales(variances)
        tl.store(out.factors + at, factors)
        singular |= ~(variances > 0)
        too_coarse |= _too_coarse(factors * factors, variances, tl.load(out.means + at))
    _store_flags(out, component, singular, too_coarse)


@triton.jit
def _diagonal(matrix: tl.tensor, d: tl.tensor, feature: tl.tensor) -> tl.tensor:
    return tl.load(matrix + feature * (d + 1), mask=feature < d, other=1.0)


@triton.jit
def _eliminate(matrix: tl.tensor, d: tl.tensor) -> None:
    """Run Gaussian elimination on the columns of a symmetric matrix C, in place, and on the identity beside it.

    That finds the unit upper triangular V for which V'CV is diagonal. The pivots, which are that diagonal, end on the
    matrix's diagonal, and the rest of V above it. A step reads one column, and writes only to the later ones.
    """
    side = tl.arange(0, _SIDE)
    for step in range(d - 1):
        tl.debug_barrier()
        pivot = tl.load(matrix + step * (d + 1))
        per_pivot = 1.0 / tl.where(pivot > _LEAST_PIVOT, pivot, 1.0)
        for left in range(step + 1, d, _SIDE):
            across = (left + side)[None, :]
            multiples = tl.load(matrix + across * d + step, mask=across < d, other=0.0) * per_pivot
            for top in range(0, d, _SIDE):
                down = (top + side)[:, None]
                column = tl.load(matrix + down * d + step, mask=(down < d) & (down != step), other=1.0)
                at, inside = matrix + (down * d + across), (down < d) & (across < d)
                entries = tl.load(at, mask=inside & (down != step), other=0.0)
                tl.store(at, tl.fma(-column, multiples, entries), mask=inside)
    tl.debug_barrier()


@triton.jit
def _factor_full(out: Update, scratch: tl.tensor) -> None:
    component, d, side = tl.program_id(0).to(tl.int64), tl.cast(out.n_features, tl.int32), tl.arange(0, _SIDE)
    offset = component * d * d
    covariance, factor, work = out.covariances + offset, out.factors + offset, scratch + offset
    for top in range(0, d, _SIDE):  # The correlations are factored, so that the least pivot has no unit.
        for left in range(0, d, _SIDE):
            down, across = (top + side)[:, None], (left + side)[None, :]
            entry, inside = down * d + across, (down < d) & (across < d)
            scaled = tl.load(covariance + entry, mask=inside, other=0.0) * _scales(_diagonal(covariance, d, down))
            tl.store(work + entry, scaled * _scales(_diagonal(covariance, d, across)), mask=inside)
    _eliminate(work, d)
    singular, too_coarse = tl.zeros((_SIDE,), tl.int1), tl.zeros((_SIDE,), tl.int1)
    for top in range(0, d, _SIDE):
        row, precisions = top + side, tl.zeros((_SIDE,), tl.float64)
        variances = _diagonal(covariance, d, row)
        for left in range(0, d, _SIDE):
            down, across = row[:, None], (left + side)[None, :]
            entry, inside = down * d + across, (down < d) & (across < d)
            entries = tl.load(work + entry, mask=inside & (down < across), other=0.0)
            entries = tl.where(inside & (down == across), 1.0, entries) * _scales(_diagonal(work, d, across))
            entries *= _scales(variances)[:, None]
            tl.store(factor + entry, entries, mask=inside)
            precisions += tl.sum(entries * entries, 1)
        singular |= ~(_diagonal(work, d, row) > _LEAST_PIVOT)
        too_coarse |= _too_coarse(precisions, variances, tl.load(out.means + component * d + row, row < d, 0.0))
    _store_flags(out, component, singular, too_coarse)


def update_components(
    gpu: Launcher, anchors: Array, layout: Stacking, moments: Moments, rule: CovarianceRule
) -> tuple[Components, Array]:
    """Compute the new components and their findings, in two launches."""
    backend, (k, d), shape, n_fits = gpu.backend, anchors.shape, moments.seconds.shape, len(layout.sizes)
    sums = Stacked(*vars(moments).values(), layout.edges, n_fits, len(shape) == 3)  # type: ignore[call-arg]
    out = Update(*map(backend.empty, (k, (k, d), shape, shape, (k, 5))), d)  # type: ignore[call-arg]
    rounded = anchors.dtype == backend.xp.float32
    limit = gaussians.MAX_SQUARED_SHIFT_IN_FLOAT32 if rounded else gaussians.MAX_SQUARED_SHIFT
    gpu(_maximise, (n_fits * max(layout.sizes),), sums, anchors, rule, limit, out, stages=1, registers=255)
    if sums.full:
        gpu(_factor_full, (k,), out, backend.empty(shape), stages=1, registers=255)
    else:
        gpu(_factor_diagonal, (k,), out, stages=1)
    return Components(backend.xp, *out[:4]), out.findings
