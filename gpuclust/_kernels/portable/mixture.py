"""This module computes the posteriors and moments of a Gaussian mixture, in float64 and a tile at a time."""

import functools
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._backend.threads import until_cancelled
from gpuclust._data.block import Block
from gpuclust._kernels.gaussians import Components, Moments

Chunks = Iterator[tuple[slice, Array, Array]]
"""Each chunk has the span of a few rows, their (k, at least that many) responsibilities, and their log densities."""
Responsibilities = Callable[[slice], Chunks]

_MATMUL_ROWS = 64
_MOST_CANCELLED = 2.0**16  # A result from products then keeps eleven digits.
_WIDE_IN_FLOAT32 = 1024  # From this many columns, float32 products pay for one covariance (benchmark "pca").
# Whitened offsets are capped here, so that a row far from everything still has finite responsibilities.
_FARTHEST = 1e150


def _tiles(block: Block, n_components: int, part: slice) -> list[slice]:
    return spans(part.stop, block.backend.tile_rows(2 * n_components * block.n_features, _MATMUL_ROWS), part.start)


def _columns(block: Block, span: slice) -> Array:
    """Copy the rows as (n_features, n_rows), so that operations run along the rows however few the features are."""
    return block.backend.transposed(block.points(span))


def _product(block: Block, left: Array, right: Array) -> Array:
    """Multiply matrices, which takes seconds for one tile if there are thousands of features."""
    return block.backend.interruptible(left.size * right.shape[-1] / 4, operator.matmul, left, right)


def posteriors(block: Block, components: Components, dtype: Any) -> Responsibilities:
    """Compute in float64, whatever `dtype` is."""
    return partial(_posteriors, block, components)


def _posteriors(block: Block, components: Components, part: slice) -> Chunks:
    xp, log_constants = block.backend.xp, components.log_constants()[:, None]
    for span, squares in _whitened_squares(block, components, part):
        joint = log_constants - squares / 2
        peaks = xp.max(joint, axis=0)
        responsibilities = xp.exp(joint - peaks)
        totals = xp.sum(responsibilities, axis=0)
        yield span, responsibilities / totals, peaks + xp.log(totals)


def _whitened_squares(block: Block, components: Components, part: slice) -> Iterator[tuple[slice, Array]]:
    """Yield the span of a few rows at a time, with their (k, n_rows) squared Mahalanobis distances."""
    xp, means, factors = block.backend.xp, components.means, components.factors
    reach = xp.max(xp.abs(factors)) * (block.magnitude / _FARTHEST) * block.n_features**2
    may_overflow = block.backend.waits_to_read or reach > 1  # A wait would cost more than the clipping.
    if not (components.full or may_overflow) and _is_worth_expanding(block, means, part):
        offsets = means - means[0, :]
        if xp.max(constants := xp.sum((offsets * factors) ** 2, axis=1)) < _MOST_CANCELLED:
            precisions = factors * factors
            for span in _tiles(block, 2 + means.shape[0] // block.n_features, part):
                rows = block.points(span) - means[0, :]
                yield span, precisions @ (rows * rows).T - (2 * precisions * offsets) @ rows.T + constants[:, None]
            return
    for span in until_cancelled(_tiles(block, means.shape[0], part)):
        centred = _columns(block, span) - means[:, :, None]
        whitened = _product(block, factors.mT, centred) if components.full else factors[:, :, None] * centred
        if may_overflow:
            whitened = xp.minimum(xp.abs(whitened), _FARTHEST)
        whitened *= whitened
        yield span, xp.sum(whitened, axis=1)


def _is_worth_expanding(block: Block, means: Array, part: slice) -> bool:
    """Say whether matrix products would sum the squared differences more quickly. Cancellation is checked later."""
    return not block.backend.waits_to_read and min(means.shape) > 2 and means.size * (part.stop - part.start) >= 2**14


def memberships(
    block: Block, labels: Array, n_components: int, dtype: Any, tiles: Callable[..., list[slice]] = _tiles
) -> Responsibilities:
    """Make the responsibilities a tile at a time. Another body can pass its own `tiles`."""
    backend, xp = block.backend, block.backend.xp

    def chunks(part: slice) -> Chunks:
        for span in tiles(block, n_components, part):
            responsibilities = xp.astype(backend.arange(n_components, xp.int32)[:, None] == labels[span], dtype)
            yield span, responsibilities, backend.full(span.stop - span.start, 0.0)

    return chunks


def moments(block: Block, chunks: Chunks, anchors: Array, full: bool) -> tuple[Array, Array, Array, Array]:
    xp = block.backend.xp
    masses = firsts = seconds = log_likelihood = 0.0
    for span, responsibilities, log_densities in chunks:
        if block.weights is not None:
            responsibilities, log_densities = (
                responsibilities * block.weights[span],
                log_densities * block.weights[span],
            )
        mass, log_likelihood = xp.sum(responsibilities, axis=1), log_likelihood + xp.sum(log_densities)
        masses = masses + mass
        if not full and (sums := _by_products(block, span, responsibilities, mass, anchors)):
            firsts, seconds = firsts + sums[0], seconds + sums[1]
            continue
        for piece in until_cancelled(_tiles(block, anchors.shape[0], span)):
            centred = _columns(block, piece) - anchors[:, :, None]
            weighted = centred * responsibilities[:, None, piece.start - span.start : piece.stop - span.start]
            firsts = firsts + xp.sum(weighted, axis=2)
            seconds = seconds + (_product(block, weighted, centred.mT) if full else row_dots(xp, weighted, centred))
    return masses, firsts, seconds, log_likelihood


def _by_products(
    block: Block, span: slice, responsibilities: Array, masses: Array, anchors: Array
) -> tuple[Array, Array] | None:
    """Sum the first and the diagonal second moments by matrix products, or return None if too much would cancel."""
    if not _is_worth_expanding(block, anchors, span):
        return None
    xp, rows = block.backend.xp, block.points(span) - anchors[0, :]
    offsets = xp.astype(anchors, xp.float64) - anchors[0, :]
    sums, squares = responsibilities @ rows, responsibilities @ (rows * rows)
    firsts = sums - masses[:, None] * offsets
    seconds = squares - offsets * (sums + firsts)
    return (firsts, seconds) if xp.all(squares <= _MOST_CANCELLED * seconds) else None


def total_moments(block: Block, anchor: Array) -> Moments:
    """Sum the full moments of all the rows about one anchor, by one matrix product for each tile."""
    backend, xp, d = block.backend, block.backend.xp, block.n_features
    single = anchor.dtype == xp.float32 and backend.true_float32 and d >= _WIDE_IN_FLOAT32

    def measure(rows: slice) -> Moments:
        offsets = (block.values[rows, :] if single else block.points(rows)) - anchor
        weights = xp.astype(block.subset(rows).row_weights(), offsets.dtype, copy=False)
        weighted = offsets if block.weights is None else offsets * weights[:, None]
        sums = (
            xp.sum(weights, keepdims=True),
            (weights @ offsets)[None, :],
            _product(block, weighted.T, offsets)[None, ...],
        )
        return Moments(*(xp.astype(each, xp.float64, copy=False) for each in (*sums, xp.zeros_like(sums[0]))))

    tile_rows = backend.tile_rows(2 * d + 1, at_least=min(4 * d, 4096, -(-block.n_rows // 2)))
    return functools.reduce(operator.add, backend.map_tiles(measure, block.n_rows, tile_rows))
