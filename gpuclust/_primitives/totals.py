"""The weight, mean and scatter of each cluster, kept up to date as rows change cluster."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.block import Block
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._kernels.fits import Members, Totals
from gpuclust._kernels.request import Request
from gpuclust._primitives.fit_layout import FitLayout
from gpuclust._primitives.kmeans_steps import steps_for
from gpuclust._primitives.router import select

MAX_REFRESHES = 42
"""Each fresh sum moves an anchor some 50 bits closer to the mean, and float64 spans 2,100."""


@dataclass(frozen=True)
class ClusterTotals:
    """Statistics that merge across blocks with `+`. The mean of an empty cluster is finite and meaningless."""

    backend: Backend
    weights: Array
    means: Array
    scatters: Array
    """Each cluster's weighted sum of squared distances to its mean."""
    stale: Array
    """This is not zero for a cluster whose sums rounding may have blurred, so that they should be refreshed."""

    @property
    def xp(self) -> Any:
        return self.backend.xp

    @property
    def arrays(self) -> Totals:
        return Totals(self.weights, self.means, self.scatters, self.stale)

    def __add__(self, other: "ClusterTotals") -> "ClusterTotals":
        return self.merged(other, 1.0)

    def __getitem__(self, clusters: slice) -> "ClusterTotals":
        parts = self.weights[clusters], self.means[clusters, :], self.scatters[clusters], self.stale[clusters]
        return ClusterTotals(self.backend, *parts)

    def merged(self, other: "ClusterTotals", memory: float) -> "ClusterTotals":
        """Total these rows, which keep the share `memory` of their weight, together with the other's."""
        means = Block(self.backend, self.means, math.inf)
        found = steps_for(means, "move_centers").merge(means, self.arrays, other.arrays, memory)
        return ClusterTotals(self.backend, *found)

    def inertia_about(self, centers: Array) -> Array:
        """Compute the weighted sum of the squared distances from the rows to their clusters' `centers`."""
        offsets = self.means - centers
        return self.xp.sum(self.scatters + self.weights * row_dots(self.xp, offsets, offsets))

    def between(self) -> float:
        """Compute the weighted sum of squares of the clusters' means about the mean of all the rows."""
        if isinstance(self.means, SparseRows):
            return float(self._pooled().scatters[0])
        return _between(to_host(self.weights), to_host(self.means))

    def mean(self) -> Array:
        """Compute the mean of all the rows, as a matrix of one row."""
        if isinstance(self.means, SparseRows):
            return self._pooled().means
        return ((self.weights / self.xp.sum(self.weights)) @ self.means)[None, :]

    def _pooled(self) -> "ClusterTotals":
        """Total the clusters' means as one cluster."""
        means = Block(self.backend, self.means, math.inf, self.weights)
        return label_totals(means, self.backend.full(means.n_rows, 0, self.xp.int32), 1)

    def variance(self) -> float:
        """Compute the weighted variance of all the rows, averaged over the columns."""
        if isinstance(self.means, SparseRows):
            weight, scatter = self.backend.fetch(self.xp.sum(self.weights), self.xp.sum(self.scatters))
            return (scatter + self.between()) / weight / self.means.n_columns
        table = to_host(self.xp.concat([self.weights[:, None], self.scatters[:, None], self.means], axis=1))
        weight, scatter = table[:, :2].sum(axis=0).tolist()
        return float((scatter + _between(table[:, 0], table[:, 2:])) / weight / self.means.shape[1])


def _between(weights: Array, means: Array) -> float:
    """Do `ClusterTotals.between` on the host, where the result is wanted."""
    offsets = means - means[weights.argmax()]
    offsets -= (weights / weights.sum()) @ offsets
    return float(weights @ np.vecdot(offsets, offsets))


class Membership:
    """One block's labels in each fit of a layout, and the stacked totals of their clusters.

    The totals are updated from only the rows whose label changed, and nothing here waits for the device. Rows are
    summed as offsets from an anchor near their cluster, so a large common offset costs no digits. The first anchors
    are the starting centres, usually rows themselves, which keeps sums of integers exact.
    """

    def __init__(self, block: Block, anchors: Array, layout: FitLayout | None = None) -> None:
        self._block, self._members = block, Members(anchors)
        self._layout = FitLayout(block.backend, (anchors.shape[0],)) if layout is None else layout
        self._reassigners: dict[int, Any] = {}

    @property
    def labels(self) -> Array:
        """The int32 labels, of shape (n_fits, n_rows). The next reassignment may overwrite them."""
        return self._members.labels

    def reassign(self, centers: Array, fits: Sequence[int] = (0,)) -> ClusterTotals:
        """Move each row to its nearest centre in each of `fits`. A kernel may keep bounds for the next call."""
        steps = steps_for(self._block, "nearest_centers", "tally_moves", k=max(self._layout.sizes))
        return self._kept(*steps.reassign(self._block, self._layout, fits, centers, self._members, self._reassigners))

    def relabel(self, labels: Array, fits: Sequence[int] = (0,)) -> ClusterTotals:
        """Give the rows these labels, which differ from their present ones only in `fits`."""
        steps = steps_for(self._block, "tally_moves")
        return self._kept(*steps.relabel(self._block, self._layout, fits, labels, self._members))

    def refresh(self, fits: Sequence[int] = (0,)) -> ClusterTotals:
        """Sum the stale clusters afresh, about their means. `fits` must include every fit that has one."""
        xp, (anchors, labels, sums, ledger) = self._block.backend.xp, self._members
        stale = xp.astype(self._totals.stale, xp.bool, copy=False)
        clusters = labels if len(self._layout.sizes) == 1 else self.labels + self._layout.first_clusters[:, None]
        leaving = xp.reshape(xp.take(stale, xp.reshape(clusters, (-1,))), self.labels.shape)
        self._members = Members(
            xp.where(stale[:, None], self._totals.means, anchors),
            xp.where(leaving, -1, labels),
            *(xp.where(stale[:, None], 0.0, running) for running in (sums, ledger)),
        )
        return self.relabel(labels, fits)

    def _kept(self, members: Members, totals: Totals) -> ClusterTotals:
        self._members, self._totals = members, totals
        return ClusterTotals(self._block.backend, *totals)


def label_in_fits(block: Block, centers: Array, layout: FitLayout, fits: Sequence[int]) -> Array:
    """Give each row its nearest centre in each of `fits`, as int32 of shape (n_fits, n_rows). The others get -1."""
    return steps_for(block, "nearest_centers", k=max(layout.sizes)).label(block, layout, fits, centers)


def cluster_totals(
    block: Block,
    centers: Array,
    layout: FitLayout | None = None,
    fits: Sequence[int] = (0,),
    refresh: bool = False,
) -> ClusterTotals:
    """Total the rows nearest to each centre in each of `fits`, and remember nothing.

    With `refresh`, wait for the device to see whether any sums are stale, and redo those.
    """
    layout = layout or FitLayout(block.backend, (centers.shape[0],))
    members = Membership(block, centers, layout)
    totals = members.relabel(label_in_fits(block, centers, layout, fits), fits)
    return _refreshed(members, totals, fits) if refresh else totals


def label_totals(block: Block, labels: Array, n_labels: int) -> ClusterTotals:
    """Total the rows that have each int32 label, where there are no centres to use as anchors."""
    members = Membership(block, block.backend.xp.tile(block.points(slice(0, 1)), (n_labels, 1)))
    return _refreshed(members, members.relabel(labels[None, :]), [0])


def _refreshed(members: Membership, totals: ClusterTotals, fits: Sequence[int]) -> ClusterTotals:
    for _ in range(MAX_REFRESHES):
        if not to_host(totals.stale).any():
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
