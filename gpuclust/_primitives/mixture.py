"""One pass of EM over a block, and each row's posterior. No array of rows x components is kept unless asked for."""

import functools
from collections.abc import Callable
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._backend.memory import checked_matrix
from gpuclust._data.block import Block
from gpuclust._primitives.gaussians import Components, Moments, diagonals, outer
from gpuclust._primitives.portable import mixture as portable
from gpuclust._primitives.routing import is_fused

Shares = Callable[[slice], portable.Chunks]

# Sums are taken about the old means. Where a mean has moved by more than the root of this many standard deviations,
# centring them afterwards would cost that many roundings, so the pass is repeated about the new means.
_MAX_SQUARED_SHIFT, _MAX_SQUARED_SHIFT_IN_FLOAT32 = 2.0**12, 2.0**4
_MAX_PASSES = 4
_FLOAT32_PAYS_FROM = 2**25  # products in a pass
_PRODUCTS_PER_TASK = 2**28


def expected_moments(block: Block, components: Components, floors: Array, may_round: bool) -> Moments:
    """The moments of the rows, shared among `components` by their posteriors.

    Variances below `floors` (n_features,) need not be resolved. With `may_round`, a kernel may do the arithmetic
    within a tile of float32 rows in float32.
    """
    xp = block.backend.xp
    dtype = xp.float32 if may_round and _float32_will_do(block, components) else xp.float64
    return _centred(
        block, lambda dtype: _posteriors(block, components, dtype), components.means, components.full, floors, dtype
    )


def labelled_moments(block: Block, labels: Array, centers: Array, full: bool) -> Moments:
    """The moments of the rows that have each label. `centers` should lie near their means."""
    if _fused(block, centers, full):
        from gpuclust._kernels.cpu import mixture

        shares = functools.partial(mixture.memberships, labels, *centers.shape)
    else:
        shares = functools.partial(portable.memberships, block, labels, centers.shape[0])
    return _centred(block, lambda dtype: shares, centers, full, 0.0, block.backend.xp.float64)


def log_densities(block: Block, components: Components) -> Array:
    """(n_rows,)."""
    return _for_each_row(block, components, block.backend.empty(block.n_rows), lambda shares, densities: densities)


def likeliest_components(block: Block, components: Components) -> Array:
    """(n_rows,) int32, the lower index on a tie."""
    xp = block.backend.xp
    out = block.backend.empty(block.n_rows, xp.int32)
    return _for_each_row(block, components, out, lambda shares, densities: xp.argmax(shares, axis=0))


def posterior_shares(block: Block, components: Components) -> Array:
    """(n_rows, k), in the block's dtype."""
    shape, alternative = (block.n_rows, components.means.shape[0]), "Use predict, or fewer rows at a time."
    out = checked_matrix(block.backend, shape, block.values.dtype, "probabilities", alternative)
    return _for_each_row(block, components, out, lambda shares, densities: shares.T)


def uses_kernels(block: Block, components: Components) -> bool:
    return _fused(block, components.means, components.full)


def _fused(block: Block, means: Array, full: bool) -> bool:
    return is_fused(block.backend, block.n_rows, means.shape[0] * (block.n_features if full else 1), block.n_features)


def _part_rows(block: Block, means: Array, full: bool) -> int:
    """Rows in one task. It fixes the order of the sums, so it depends on the shape alone."""
    if block.backend.name == "cupy":
        return block.n_rows
    products_per_row = means.shape[0] * (block.n_features + 16) * (block.n_features if full else 4)
    return 256 * max(1, min(_PRODUCTS_PER_TASK // (256 * products_per_row), block.n_rows // 4096 + 4))


def _posteriors(block: Block, components: Components, dtype: Any) -> Shares:
    if uses_kernels(block, components):
        from gpuclust._kernels.cpu.mixture import Posteriors

        return Posteriors(block.values, components.means, components.factors, components.log_constants(), dtype)
    return functools.partial(portable.posteriors, block, components)


def _for_each_row(block: Block, components: Components, out: Array, pick: Callable[[Array, Array], Array]) -> Array:
    xp, posteriors = block.backend.xp, _posteriors(block, components, block.backend.xp.float64)

    def fill(part: slice) -> None:
        for span, shares, densities in posteriors(part):
            out[span, ...] = xp.astype(pick(shares[:, : span.stop - span.start], densities), out.dtype, copy=False)

    for _ in block.backend.map_tiles(fill, block.n_rows, _part_rows(block, components.means, components.full)):
        pass
    return out


def _float32_will_do(block: Block, components: Components) -> bool:
    """Whether float32 pays, stays in range, and keeps about five digits of every direction's variance."""
    xp = block.backend.xp
    if block.values.dtype != xp.float32 or not uses_kernels(block, components):
        return False
    if block.n_rows * components.factors.size < _FLOAT32_PAYS_FROM:
        return False
    precisions = xp.vecdot(components.factors, components.factors) if components.full else components.factors**2
    collinearity = xp.max(precisions * diagonals(xp, components.covariances))
    largest = max(block.magnitude, float(xp.max(xp.abs(components.means))), float(xp.max(precisions)) ** 0.5)
    return bool(collinearity < 2**10 and largest < 2**26)


def _centred(
    block: Block, shares: Callable[[Any], Shares], anchors: Array, full: bool, floors: Array, dtype: Any
) -> Moments:
    xp = block.backend.xp
    for _ in range(_MAX_PASSES):
        anchors = xp.astype(anchors, dtype)
        masses, firsts, seconds, log_likelihood = _sums(block, shares(dtype), anchors, full)
        shifts = firsts / xp.where(masses > 0, masses, 1.0)[:, None]
        means, scatters = anchors + shifts, seconds - outer(firsts, shifts, full)
        limit = _MAX_SQUARED_SHIFT if dtype == xp.float64 else _MAX_SQUARED_SHIFT_IN_FLOAT32
        blurred = firsts * shifts > limit * (diagonals(xp, scatters) + masses[:, None] * floors)
        if not xp.any(blurred & (means != anchors)):
            break
        anchors, dtype = means, xp.float64
    if full:
        scatters = xp.tril(scatters) + xp.tril(scatters, k=-1).mT
    return Moments(xp, masses, means, scatters, float(log_likelihood))


def _sums(block: Block, shares: Shares, anchors: Array, full: bool) -> list[Array]:
    """Of w, w y and w y y' (the lower triangle at least) for y = x - anchor, and of w times the log density."""
    if _fused(block, anchors, full):
        from gpuclust._kernels.cpu import mixture

        moments: Callable[..., Any] = functools.partial(mixture.moments, block.values, block.weights)
    else:
        moments = functools.partial(portable.moments, block)
    parts = block.backend.map_tiles(
        lambda part: moments(shares(part), anchors, full), block.n_rows, _part_rows(block, anchors, full)
    )
    totals = list(next(parts))
    for part in parts:
        for position, addend in enumerate(part):
            totals[position] += addend
    return totals
