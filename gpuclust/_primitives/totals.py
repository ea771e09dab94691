"""The weight, mean and scatter of each cluster, kept up to date as rows change cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.block import Block
from gpuclust._kernels.portable.moves import Reassign, RunningSums
from gpuclust._kernels.request import Request
from gpuclust._primitives.fit_layout import FitLayout
from gpuclust._primitives.merge_means import merge_means
from gpuclust._primitives.nearest import nearest_in_fits
from gpuclust._primitives.router import select

MAX_REFRESHES = 42
"""Each fresh sum moves an anchor some 50 bits closer to the mean, and float64 spans 2,100."""


@dataclass(frozen=True)
class ClusterTotals:
    """Statistics that merge across blocks with `+`. The mean of an empty cluster is finite and meaningless."""

    xp: Any
    weights: Array
    means: Array
    scatters: Array
    """Each cluster's weighted sum of squared distances to its mean."""
    stale: Array
    """For each cluster, whether rounding may have blurred its sums, so that they should be refreshed before use."""

    def __add__(self, other: "ClusterTotals") -> "ClusterTotals":
        means, gap, gap_weights = merge_means(self.xp, self.weights, self.means, other.weights, other.means)
        scatters = self.scatters + other.scatters + gap_weights * row_dots(self.xp, gap, gap)
        return ClusterTotals(self.xp, self.weights + other.weights, means, scatters, self.stale | other.stale)

    def __getitem__(self, clusters: slice) -> "ClusterTotals":
        parts = self.weights[clusters], self.means[clusters, :], self.scatters[clusters], self.stale[clusters]
        return ClusterTotals(self.xp, *parts)

    def inertia_about(self, centers: Array) -> Array:
        """Compute the weighted sum of the squared distances from the rows to their clusters' `centers`."""
        offsets = self.means - centers
        return self.xp.sum(self.scatters + self.weights * row_dots(self.xp, offsets, offsets))

    def between(self) -> float:
        """Compute the weighted sum of squares of the clusters' means about the mean of all the rows."""
        xp = self.xp
        offsets = self.means - xp.take(self.means, xp.argmax(self.weights, keepdims=True), axis=0)
        offsets -= (self.weights / xp.sum(self.weights)) @ offsets
        return float(xp.sum(self.weights * row_dots(xp, offsets, offsets)))

    def variance(self) -> float:
        """Compute the weighted variance of all the rows, averaged over the columns."""
        scatter = float(self.xp.sum(self.scatters)) + self.between()
        return scatter / float(self.xp.sum(self.weights)) / int(self.means.shape[1])


class Membership:
    """One block's labels in each fit of a layout, and the stacked totals of their clusters.

    The totals are updated from only the rows whose label changed, and nothing here waits for the device. Rows are
    summed as offsets from an anchor near their cluster, so a large common offset costs no digits. The first anchors
    are the starting centres, usually rows themselves, which keeps sums of integers exact.
    """

    def __init__(self, block: Block, anchors: Array, layout: FitLayout | None = None) -> None:
        backend, n_clusters = block.backend, anchors.shape[0]
        self._layout = FitLayout(backend, (n_clusters,)) if layout is None else layout
        self._xp, self._blocks = backend.xp, self._layout.blocks(block)
        self._body = select(self._blocks[0], Request("update_totals"))
        self.labels = [backend.full(self._blocks[0].n_rows, -1, backend.xp.int32)] * len(self._blocks)
        self._running = RunningSums(backend.full(anchors.shape, 0.0), backend.full((n_clusters, 4), 0.0), anchors)
        self._means, self._stale = anchors, backend.full(n_clusters, True, backend.xp.bool)
        self._reassigners: dict[int, Reassign] = {}

    def reassign(self, centers: Array, fits: Sequence[int] = (0,)) -> ClusterTotals:
        """Move each row to its nearest centre in each of `fits`. A kernel may keep bounds for the next call."""
        changes = {}
        for fit in fits:
            block, span, k = self._blocks[fit], self._layout.spans[fit], self._layout.sizes[fit]
            if fit not in self._reassigners:
                self._reassigners[fit] = select(block, Request("nearest_centers", k)).reassigner(block, k)
            found = self._reassigners[fit](centers[span, :], self.labels[fit], self._running.anchors[span, :])
            self.labels[fit], changes[fit] = found[0], found[1:]
        return self._add(changes)

    def relabel(self, labels: dict[int, Array]) -> ClusterTotals:
        """Give the rows these int32 labels, in each of the fits that are named."""
        changes = {}
        for fit, own in labels.items():
            anchors = self._running.anchors[self._layout.spans[fit], :]
            self.labels[fit], changes[fit] = own, tally_moves(self._blocks[fit], self.labels[fit], own, anchors)
        return self._add(changes)

    def refresh(self, fits: Sequence[int] = (0,)) -> ClusterTotals:
        """Sum the stale clusters afresh, about their means. `fits` must include every fit that has one."""
        xp, stale, labels = self._xp, self._stale[:, None], {fit: self.labels[fit] for fit in fits}
        fresh = 0.0, 0.0, self._means
        self._running = RunningSums(*(xp.where(stale, *pair) for pair in zip(fresh, self._running, strict=True)))
        for fit, own in labels.items():
            self.labels[fit] = xp.where(xp.take(self._stale[self._layout.spans[fit]], own), -1, own)
        return self.relabel(labels)

    def _add(self, changes: dict[int, tuple[Array, Array]]) -> ClusterTotals:
        """Add what `tally_moves` gave for some fits, and derive the totals of all."""
        xp, layout = self._xp, self._layout
        if len(changes) < len(layout.sizes):
            zeros = xp.zeros_like(self._running.sums), xp.zeros_like(self._running.ledger)
            changes = {fit: (zeros[0][span, :], zeros[1][span, :]) for fit, span in enumerate(layout.spans)} | changes
        added, entries = (layout.stack([changes[fit][side] for fit in layout.fits]) for side in range(2))
        found = self._body.update_totals(self._blocks[0], self._running, added, entries)
        _, self._means, _, self._stale = found
        return ClusterTotals(xp, *found)


def cluster_totals(
    block: Block,
    centers: Array,
    layout: FitLayout | None = None,
    fits: Sequence[int] = (0,),
    refresh: bool = False,
) -> ClusterTotals:
    """Total the rows nearest to each centre in each of `fits`, and remember nothing. All the fits see all the rows.

    With `refresh`, wait for the device to see whether any sums are stale, and redo those.
    """
    layout = layout or FitLayout(block.backend, (centers.shape[0],))
    members = Membership(block, centers, layout)
    stacked = nearest_in_fits(block, [centers[layout.spans[fit], :] for fit in fits])
    totals = members.relabel({fit: stacked[at, :] for at, fit in enumerate(fits)})
    return _refreshed(members, totals, fits) if refresh else totals


def label_totals(block: Block, labels: Array, n_labels: int) -> ClusterTotals:
    """Total the rows that have each int32 label, where there are no centres to use as anchors."""
    members = Membership(block, block.backend.xp.tile(block.points(slice(0, 1)), (n_labels, 1)))
    return _refreshed(members, members.relabel({0: labels}), [0])


def _refreshed(members: Membership, totals: ClusterTotals, fits: Sequence[int]) -> ClusterTotals:
    for _ in range(MAX_REFRESHES):
        if not totals.xp.any(totals.stale):
            break
        totals = members.refresh(fits)
    return totals


def tally_moves(block: Block, previous: Array, labels: Array, anchors: Array) -> tuple[Array, Array]:
    """Sum what the rows that changed label add to each cluster, as `Body.tally_moves` describes."""
    return select(block, Request("tally_moves")).tally_moves(block, previous, labels, anchors)


def label_weights(block: Block, labels: Array, n_labels: int) -> Array:
    """Sum the weight of the rows that have each label, in float64."""
    backend, xp = block.backend, block.backend.xp
    if backend.on_host:  # A GPU's `bincount` uses float atomics, whose results vary from run to run.
        return xp.astype(xp.bincount(labels, block.weights, n_labels), xp.float64)
    ones = Block(backend, backend.full((block.n_rows, 1), 1.0), 1.0, block.weights)
    sums, _ = tally_moves(ones, xp.full_like(labels, -1), labels, backend.full((n_labels, 1), 0.0))
    return sums[:, 0]
