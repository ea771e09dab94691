"""This module computes the posteriors and moments of a Gaussian mixture, in float64 and a tile at a time."""

import functools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._backend.threads import until_cancelled
from gpuclust._data.block import Block
from gpuclust._kernels.gaussians import Components, Moments, Stacking
from gpuclust._kernels.mixture_tasks import Chunks, Responsibilities, one_at_a_time

_MATMUL_ROWS = 64
_MOST_CANCELLED = 2.0**16  # A result from products then keeps eleven digits.
_NEGLIGIBLE = 2.0**-60  # A smaller responsibility could not change the sum of a row's responsibilities.
_WORTH_A_LOOP = 2**17  # This many products take longer than the calls for one component.
_WIDE_IN_FLOAT32 = 1024  # From this many columns, float32 products pay for one covariance (benchmark "pca").
# Whitened offsets are capped here, so that a row far from everything still has finite responsibilities.
_FARTHEST = 1e150


def _tiles(block: Block, n_components: int, part: slice) -> list[slice]:
    """Cut rows into spans for work that holds a copy of them for each component."""
    return spans(part.stop, block.backend.tile_rows(2 * n_components * block.n_features, _MATMUL_ROWS), part.start)


def _chunks(block: Block, n_components: int, part: slice) -> list[slice]:
    """Cut rows into spans for work that holds one copy of them, and their responsibilities."""
    return spans(part.stop, block.backend.tile_rows(2 * (n_components + block.n_features), _MATMUL_ROWS), part.start)


def _columns(block: Block, span: slice) -> Array:
    """Copy the rows as (n_features, n_rows), so that operations run along the rows however few the features are."""
    return block.backend.transposed(block.points(span))


def _product(block: Block, left: Array, right: Array) -> Array:
    """Multiply matrices, which takes seconds for one tile if there are thousands of features."""
    return block.backend.interruptible(left.size * right.shape[-1] / 4, operator.matmul, left, right)


def posteriors(block: Block, components: Components, dtype: Any) -> Responsibilities:
    """Compute in float64, whatever `dtype` is."""
    xp, log_constants = block.backend.xp, components.log_constants()[:, None]
    squares_of = _whitened_squares(block, components)

    def chunks(part: slice) -> Chunks:
        for span in until_cancelled(_chunks(block, log_constants.shape[0], part)):
            joint = squares_of(span)
            joint *= -0.5
            joint += log_constants
            peaks = xp.max(joint, axis=0)
            joint -= peaks
            responsibilities = xp.exp(joint)
            totals = xp.sum(responsibilities, axis=0)
            responsibilities /= totals
            yield span, responsibilities, peaks + xp.log(totals)

    return chunks


def _whitened_squares(block: Block, components: Components) -> Callable[[slice], Array]:
    """Make a function from a span of rows to their (k, n_rows) squared Mahalanobis distances."""
    xp, means, factors = block.backend.xp, components.means, components.factors
    reach = xp.max(xp.abs(factors)) * (block.magnitude / _FARTHEST) * block.n_features**2
    may_overflow = block.backend.waits_to_read or reach > 1  # A wait would cost more than the clipping.
    worth_expanding = not may_overflow and _is_worth_expanding(block, means, slice(0, block.n_rows))
    if worth_expanding and (expanded := _expanded_squares(block, components)):
        return expanded

    def measure(piece: slice) -> Array:
        centred = _columns(block, piece) - means[:, :, None]
        whitened = _product(block, factors.mT, centred) if components.full else factors[:, :, None] * centred
        if may_overflow:
            whitened = xp.minimum(xp.abs(whitened), _FARTHEST)
        whitened *= whitened
        return xp.sum(whitened, axis=1)

    return partial(_in_pieces, block, means.shape[0], measure)


def _in_pieces(block: Block, n_components: int, measure: Callable[[slice], Array], span: slice) -> Array:
    """Join the results of a function that holds a copy of its rows for each component, from a few rows at a time."""
    pieces = list(map(measure, until_cancelled(_tiles(block, n_components, span))))
    return pieces[0] if len(pieces) == 1 else block.backend.xp.concat(pieces, axis=1)


def _expanded_squares(block: Block, components: Components) -> Callable[[slice], Array] | None:
    """Do as `_whitened_squares` does, with the rows centred on one mean, or return None if too much would cancel."""
    backend, xp, factors, origin = block.backend, block.backend.xp, components.factors, components.means[0, :]
    (k, d), offsets, shared = components.means.shape, components.means - origin, None
    if components.full:
        if xp.max(xp.abs(offsets)[:, None, :] @ xp.abs(factors)) ** 2 > _MOST_CANCELLED:
            return None
        if not xp.all(factors == factors[0, ...]):
            # The last column takes away each whitened mean, when it meets a row of ones.
            stacked = xp.reshape(xp.concat([factors.mT, -(offsets[:, None, :] @ factors).mT], axis=2), (k * d, d + 1))
            return partial(_in_pieces, block, k, partial(_squares_of_stacked, block, stacked, origin))
        # Rows that are whitened by the one factor of a tied mixture have unit variances.
        shared = factors[0, ...]
        offsets, factors = offsets @ shared, backend.full((k, d), 1.0)
    precisions = factors * factors
    if xp.max(constants := xp.sum(precisions * offsets * offsets, axis=1, keepdims=True)) >= _MOST_CANCELLED:
        return None
    precisions, slopes = backend.by_columns(precisions), backend.by_columns(-2 * precisions * offsets)

    def measure(span: slice) -> Array:
        rows = block.offsets(span, origin)
        rows = rows if shared is None else _product(block, rows, shared)
        squares = slopes @ rows.T
        rows *= rows
        squares += precisions @ rows.T
        squares += constants
        return squares

    return measure


def _squares_of_stacked(block: Block, stacked: Array, origin: Array, piece: slice) -> Array:
    """Whiten the rows for all the components by one product, and sum the squares by another."""
    backend, d = block.backend, block.n_features
    columns = backend.full((d + 1, piece.stop - piece.start), 1.0)
    columns[:d, :] = block.offsets(piece, origin).T
    whitened = _product(block, stacked, columns)
    whitened *= whitened
    return backend.full(d, 1.0) @ backend.xp.reshape(whitened, (-1, d, columns.shape[1]))


def _is_worth_expanding(block: Block, means: Array, part: slice) -> bool:
    """Say whether matrix products would sum the squared differences more quickly. Cancellation is checked later."""
    return not block.backend.waits_to_read and min(means.shape) > 2 and means.size * (part.stop - part.start) >= 2**14


def memberships(
    block: Block, labels: Array, n_components: int, dtype: Any, tiles: Callable[..., list[slice]] = _chunks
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
    for span, unweighted, log_densities in chunks:
        responsibilities = unweighted
        if block.weights is not None:
            responsibilities, log_densities = unweighted * block.weights[span], log_densities * block.weights[span]
        mass, log_likelihood = xp.sum(responsibilities, axis=1), log_likelihood + xp.sum(log_densities)
        masses = masses + mass
        if full:
            sums = _by_members(block, span, responsibilities, unweighted, anchors)
        else:
            sums = _by_products(block, span, responsibilities, mass, anchors)
        if sums:
            firsts, seconds = firsts + sums[0], seconds + sums[1]
            continue
        for piece in until_cancelled(_tiles(block, anchors.shape[0], span)):
            centred = _columns(block, piece) - anchors[:, :, None]
            weighted = centred * responsibilities[:, None, piece.start - span.start : piece.stop - span.start]
            firsts = firsts + xp.sum(weighted, axis=2)
            seconds = seconds + (_product(block, weighted, centred.mT) if full else row_dots(xp, weighted, centred))
    return masses, firsts, seconds, log_likelihood


def joint_moments(block: Block, layout: Stacking, components: Components, anchors: Array) -> Moments:
    return one_at_a_time(posteriors, moments, block, layout, components, anchors)


def _by_members(
    block: Block, span: slice, responsibilities: Array, unweighted: Array, anchors: Array
) -> tuple[Array, Array] | None:
    """Sum each component's full moments over only the rows that it has a part in, or return None for little work."""
    if block.backend.waits_to_read or (span.stop - span.start) * block.n_features**2 < _WORTH_A_LOOP:
        return None
    xp, firsts, seconds = block.backend.xp, [], []
    for component in until_cancelled(range(anchors.shape[0])):
        (members,) = xp.nonzero(unweighted[component, :] > _NEGLIGIBLE)
        shares = xp.take(responsibilities[component, :], members)
        centred = block.offsets(members + span.start, anchors[component, :])
        firsts.append(shares @ centred)
        seconds.append(_product(block, centred.T * shares, centred))
    return xp.stack(firsts), xp.stack(seconds)


def _by_products(
    block: Block, span: slice, responsibilities: Array, masses: Array, anchors: Array
) -> tuple[Array, Array] | None:
    """Sum the first and the diagonal second moments by matrix products, or return None if too much would cancel."""
    if not _is_worth_expanding(block, anchors, span):
        return None
    xp, rows = block.backend.xp, block.offsets(span, anchors[0, :])
    offsets = xp.astype(anchors, xp.float64) - anchors[0, :]
    sums = responsibilities @ rows
    rows *= rows
    squares = responsibilities @ rows
    firsts = sums - masses[:, None] * offsets
    seconds = squares - offsets * (sums + firsts)
    return (firsts, seconds) if xp.all(squares <= _MOST_CANCELLED * seconds) else None


def total_moments(block: Block, anchor: Array) -> Moments:
    """Sum the full moments of all the rows about one anchor, by one matrix product for each tile."""
    backend, xp, d = block.backend, block.backend.xp, block.n_features
    single = anchor.dtype == xp.float32 and backend.true_float32 and d >= _WIDE_IN_FLOAT32

    def measure(rows: slice) -> Moments:
        offsets = (
            backend.minus_row(block.values[rows, :], anchor, xp.float32) if single else block.offsets(rows, anchor)
        )
        weights = ones[: offsets.shape[0]] if block.weights is None else xp.astype(block.weights[rows], ones.dtype)
        weighted = offsets if block.weights is None else offsets * weights[:, None]
        sums = (
            xp.sum(weights, keepdims=True),
            (weights @ offsets)[None, :],
            _product(block, weighted.T, offsets)[None, ...],
        )
        return Moments(*(xp.astype(each, xp.float64, copy=False) for each in (*sums, xp.zeros_like(sums[0]))))

    tile_rows = backend.tile_rows(2 * d + 1, at_least=min(4 * d, 4096, -(-block.n_rows // 2)))
    ones = backend.full(min(tile_rows, block.n_rows), 1.0, xp.float32 if single else xp.float64)
    return functools.reduce(operator.add, backend.map_tiles(measure, block.n_rows, tile_rows))
