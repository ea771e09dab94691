"""Splitting every cluster of some fits in two at once, by a few steps of 2-means within each cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuclust._backend.arrays import Array
from gpuclust._backend.draws import Draws
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.block import Block
from gpuclust._primitives.distances import own_distances
from gpuclust._primitives.fit_layout import FitLayout
from gpuclust._primitives.totals import ClusterTotals, Membership, tally_moves
from gpuclust.cluster._kmeans.lloyd import Lloyd


@dataclass(frozen=True)
class Halves:
    """For each cluster, stacked: the means of its two halves, and by how much they would lower the inertia."""

    first: Array
    second: Array
    gains: Array


def bisect(lloyd: Lloyd, draws: Draws, fits: Sequence[int] | None = None, n_steps: int = 3) -> Halves:
    """Find a good split of each cluster of `fits`, or of all the fits. The clusters of other fits gain nothing.

    The first cut goes through the cluster's mean, across a random direction that favours its far rows.
    """
    data, layout, totals, xp = lloyd.data, lloyd.layout, lloyd.state.totals, lloyd.data.backend.xp
    fits = layout.fits if fits is None else fits
    labels = data.map(lambda block, *own: dict(zip(fits, own, strict=True)), *map(lloyd.labels, fits))
    means, variances = totals.means, totals.scatters / xp.where(totals.weights > 0, totals.weights, 1.0)
    phase = float(draws.uniform(1)[0])
    across = data.reduce(_cut_directions, layout, labels, means, xp.where(variances > 0, variances, 1.0), phase)
    peaks = xp.max(xp.abs(across), axis=1, keepdims=True)
    step = across / xp.where(peaks > 0, peaks, 1.0) * xp.sqrt(variances / data.n_features)[:, None]
    first, second = means - step, means + step
    # The halves of cluster j are the clusters 2 j and 2 j + 1 of a fit of twice the size.
    doubled = replace(layout, sizes=tuple(2 * size for size in layout.sizes))
    members = data.map(Membership, xp.reshape(xp.concat([means, means], axis=1), (-1, data.n_features)), doubled)
    for _ in range(n_steps):
        sides: ClusterTotals = data.reduce(_assign_to_halves, layout, members, labels, first, second)
        even, odd = sides[0::2], sides[1::2]
        gaps = even.means - odd.means
        squares = row_dots(xp, gaps, gaps)
        split = (even.weights > 0) & (odd.weights > 0) & (squares > data.resolution)
        first, second = (xp.where(split[:, None], half.means, means) for half in (even, odd))
    return Halves(
        first, second, even.weights * (odd.weights / xp.where(split, even.weights + odd.weights, xp.inf)) * squares
    )


def _cut_directions(
    block: Block, layout: FitLayout, labels: dict[int, Array], means: Array, variances: Array, phase: float
) -> Array:
    """Sum each cluster's offsets, weighted by distance and by a hash of the row so that symmetry cannot cancel them."""
    backend, xp, blocks = block.backend, block.backend.xp, layout.blocks(block)
    noise = (backend.arange(blocks[0].n_rows, xp.float64) + (block.start + 1)) * (0.3 + 0.4 * phase)
    noise -= xp.floor(noise)
    noise = noise * noise * 1e6
    noise -= xp.floor(noise)
    sums = backend.full(means.shape, 0.0)
    for fit, own in labels.items():
        span, rows = layout.spans[fit], blocks[fit]
        ratios = xp.minimum(own_distances(rows, means[span, :], own) / xp.take(variances[span], own), 1e30)
        weighted = replace(rows, weights=rows.weigh(ratios * ratios * noise))
        sums[span, :] = tally_moves(weighted, xp.full_like(own, -1), own, means[span, :])[0]
    return sums


def _assign_to_halves(
    block: Block, layout: FitLayout, members: Membership, labels: dict[int, Array], first: Array, second: Array
) -> ClusterTotals:
    blocks, halves = layout.blocks(block), {}
    for fit, own in labels.items():
        to_first, to_second = (own_distances(blocks[fit], side[layout.spans[fit], :], own) for side in (first, second))
        halves[fit] = 2 * own + block.backend.xp.astype(to_second < to_first, own.dtype)
    return members.relabel(halves)
