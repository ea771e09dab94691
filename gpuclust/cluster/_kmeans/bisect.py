"""Splitting every cluster of some fits in two at once, by a few steps of 2-means within each cluster."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuclust._backend.arrays import Array
from gpuclust._backend.draws import Draws
from gpuclust._data.block import Block
from gpuclust._kernels.fits import Totals
from gpuclust._primitives.fit_layout import FitLayout
from gpuclust._primitives.kmeans_steps import steps_for
from gpuclust._primitives.totals import ClusterTotals, Membership
from gpuclust.cluster._kmeans.lloyd import Lloyd


@dataclass(frozen=True)
class Halves:
    """A split of each of the stacked clusters."""

    means: Array
    """Rows 2 j and 2 j + 1 are the means of the halves of cluster j."""
    figures: Array
    """The two rows hold by how much each split would lower the inertia, and the squared distance between its means."""


def bisect(lloyd: Lloyd, draws: Draws, fits: Sequence[int] | None = None, n_steps: int = 3) -> Halves:
    """Find a good split of each cluster of `fits`, or of all the fits. The clusters of other fits gain nothing.

    The first cut goes through the cluster's mean, across a random direction that favours its far rows.
    """
    data, layout, totals = lloyd.data, lloyd.layout, lloyd.state.totals.arrays
    fits = layout.fits if fits is None else fits
    labels, means = lloyd.stacked_labels(fits), data.block_of(totals.means, None)
    steps, frequency = steps_for(means, "bisect"), 0.3 + 0.4 * float(draws.uniform(1)[0])
    halves = steps.first_halves(means, totals, data.reduce(_cut_directions, layout, fits, labels, totals, frequency))
    members = data.map(Membership, halves, layout.doubled)
    for _ in range(n_steps):
        sides: ClusterTotals = data.reduce(_assign_to_halves, layout, fits, labels, members, halves)
        halves = sides.means
    return Halves(*steps.split_gains(means, sides.arrays))


def _cut_directions(
    block: Block, layout: FitLayout, fits: Sequence[int], labels: Array, totals: Totals, frequency: float
) -> Array:
    return steps_for(block, "bisect").cut_directions(block, layout, fits, labels, totals, frequency)


def _assign_to_halves(
    block: Block, layout: FitLayout, fits: Sequence[int], labels: Array, members: Membership, halves: Array
) -> ClusterTotals:
    return members.relabel(steps_for(block, "bisect").nearer_halves(block, layout, fits, labels, halves), fits)
