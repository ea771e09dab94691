"""Splitting every cluster in two at once, by a few steps of 2-means within each."""

from dataclasses import dataclass, replace

from gpuclust._backend.arrays import Array
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.block import Block
from gpuclust._data.source import PerBlock, Source
from gpuclust._primitives.distances import own_distances
from gpuclust._primitives.totals import ClusterTotals, Membership, tally_moves

_STEPS = 3


@dataclass(frozen=True)
class Halves:
    """For each cluster: the means of its two halves, and by how much they would lower the inertia."""

    first: Array
    second: Array
    gains: Array


def halve_clusters(data: Source, labels: PerBlock[Array], totals: ClusterTotals, phase: float) -> Halves:
    """The first cut is through the mean, across a direction that favours far rows; `phase` in [0, 1) varies it."""
    xp, means = data.backend.xp, totals.means
    variances = totals.scatters / xp.where(totals.weights > 0, totals.weights, 1.0)
    pull = data.reduce(_pull, labels, means, xp.where(variances > 0, variances, 1.0), phase)
    peaks = xp.max(xp.abs(pull), axis=1, keepdims=True)
    step = pull / xp.where(peaks > 0, peaks, 1.0) * xp.sqrt(variances / data.n_features)[:, None]
    first, second, k = means - step, means + step, means.shape[0]
    members = data.map(Membership, xp.concat([means, means]))
    for _ in range(_STEPS):
        sides: ClusterTotals = data.reduce(_take_sides, members, labels, first, second)
        ours, theirs = sides.weights[:k], sides.weights[k:]
        gaps = sides.means[:k, :] - sides.means[k:, :]
        both = (ours > 0) & (theirs > 0) & (row_dots(xp, gaps, gaps) > data.resolution)
        first, second = (xp.where(both[:, None], half, means) for half in (sides.means[:k, :], sides.means[k:, :]))
    gaps = first - second
    return Halves(first, second, ours * (theirs / xp.where(both, ours + theirs, 1.0)) * row_dots(xp, gaps, gaps))


def _pull(block: Block, labels: Array, means: Array, variances: Array, phase: float) -> Array:
    """Each cluster's sum of offsets, weighted by distance and by a hash of the row, lest symmetry cancel it."""
    backend, xp = block.backend, block.backend.xp
    shares = xp.minimum(own_distances(block, means, labels) / xp.take(variances, labels), 1e30)
    noise = (backend.arange(block.n_rows, xp.float64) + (block.start + 1)) * (0.3 + 0.4 * phase)
    noise -= xp.floor(noise)
    noise = noise * noise * 1e6
    weighted = replace(block, weights=block.weigh(shares * shares * (noise - xp.floor(noise))))
    return tally_moves(weighted, xp.full_like(labels, -1), labels, means)[0]


def _take_sides(block: Block, members: Membership, labels: Array, first: Array, second: Array) -> ClusterTotals:
    nearer_second = own_distances(block, second, labels) < own_distances(block, first, labels)
    return members.relabel(labels + first.shape[0] * block.backend.xp.astype(nearer_second, labels.dtype))
