"""The weight, mean and scatter of each cluster, kept up to date as rows change cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.block import Block
from gpuclust._data.source import PerBlock, Source
from gpuclust._kernels.portable.moves import Reassign
from gpuclust._kernels.request import Request
from gpuclust._primitives.merge_means import merge_means
from gpuclust._primitives.nearest import nearest_centers
from gpuclust._primitives.router import select

# A cluster is summed afresh once this many times its present weight or scatter has passed through its sums.
# Until then, the rounding error of its mean is of the order of 1e-12 of its radius at worst.
_MAX_TURNOVER = 2.0**12
MAX_REFRESHES = 42
"""Each fresh sum moves an anchor some 50 bits closer to the mean, and float64 spans 2,100."""


@dataclass(frozen=True)
class ClusterTotals:
    """Statistics that merge across blocks with `+`. The mean of an empty cluster is finite and meaningless."""

    xp: Any
    weights: Array
    means: Array
    scatters: Array
    """Weighted sums of squared distances to the means."""
    stale: Array
    """Whether rounding may have blurred some of these, so that they should be refreshed before use."""

    def __add__(self, other: "ClusterTotals") -> "ClusterTotals":
        means, gap, gap_weights = merge_means(self.xp, self.weights, self.means, other.weights, other.means)
        scatters = self.scatters + other.scatters + gap_weights * row_dots(self.xp, gap, gap)
        return ClusterTotals(self.xp, self.weights + other.weights, means, scatters, self.stale | other.stale)

    def inertia_about(self, centers: Array) -> Array:
        """The weighted sum of squared distances to one centre for each cluster."""
        offsets = self.means - centers
        return self.xp.sum(self.scatters + self.weights * row_dots(self.xp, offsets, offsets))

    def between(self) -> float:
        """The weighted sum of squares of the means about the mean of all the rows."""
        xp = self.xp
        offsets = self.means - xp.take(self.means, xp.argmax(self.weights, keepdims=True), axis=0)
        offsets -= (self.weights / xp.sum(self.weights)) @ offsets
        return float(xp.sum(self.weights * row_dots(xp, offsets, offsets)))

    def variance(self) -> float:
        """The weighted variance of all the rows, averaged over the columns."""
        scatter = float(self.xp.sum(self.scatters)) + self.between()
        return scatter / float(self.xp.sum(self.weights)) / int(self.means.shape[1])


class Membership:
    """One block's labels and totals, updated from only the rows whose label changed. It never waits for the device.

    Rows are summed as offsets from an anchor near their cluster, so a large common offset costs no digits.
    The first anchors are the starting centres, usually rows themselves, which keeps sums of integers exact.
    """

    def __init__(self, block: Block, anchors: Array) -> None:
        backend, n_clusters = block.backend, anchors.shape[0]
        self._block, self._anchors = block, anchors
        self.labels = backend.full(block.n_rows, -1, backend.xp.int32)
        self._sums, self._ledger = backend.full(anchors.shape, 0.0), backend.full((n_clusters, 4), 0.0)
        self._means, self._stale = anchors, backend.full(n_clusters, True, backend.xp.bool)

    @cached_property
    def _reassign(self) -> Reassign:
        n_clusters = self._anchors.shape[0]
        return select(self._block, Request("nearest_centers", n_clusters)).reassigner(self._block, n_clusters)

    def reassign(self, centers: Array) -> ClusterTotals:
        """Move each row to its nearest centre."""
        self.labels, sums, ledger = self._reassign(centers, self.labels, self._anchors)
        return self._add(sums, ledger)

    def relabel(self, labels: Array) -> ClusterTotals:
        previous, self.labels = self.labels, labels
        return self._add(*tally_moves(self._block, previous, labels, self._anchors))

    def refresh(self) -> ClusterTotals:
        """Sum the stale clusters afresh, about their means."""
        xp, stale = self._block.backend.xp, self._stale[:, None]
        self._anchors = xp.where(stale, self._means, self._anchors)
        self._sums, self._ledger = xp.where(stale, 0.0, self._sums), xp.where(stale, 0.0, self._ledger)
        labels, self.labels = self.labels, xp.where(xp.take(self._stale, self.labels), -1, self.labels)
        return self.relabel(labels)

    def _add(self, sums: Array, ledger: Array) -> ClusterTotals:
        xp = self._block.backend.xp
        self._sums += sums
        self._ledger = self._ledger + ledger
        weights, squares, weight_turnover, square_turnover = (self._ledger[:, column] for column in range(4))
        unreliable = weight_turnover >= _MAX_TURNOVER * weights
        means = self._sums / xp.where(unreliable, xp.inf, weights)[:, None]
        scatters = squares - row_dots(xp, means, self._sums)
        means += self._anchors
        # Nothing is gained where the sums hold no removed row and the anchor is the mean to the last bit.
        improvable = (square_turnover != squares) | xp.any(means != self._anchors, axis=1)
        blurred = (square_turnover > _MAX_TURNOVER * scatters) & improvable
        self._means, self._stale = means, xp.where(unreliable, weight_turnover > 0, blurred)
        return ClusterTotals(xp, weights, means, xp.maximum(scatters, 0.0), xp.any(self._stale))


class Memberships:
    """Every block's clusters for a series of centres. Resident blocks remember them, which makes small moves cheap."""

    def __init__(self, data: Source, centers: Array) -> None:
        self._data, self._centers = data, centers
        self._members = data.map(Membership, centers) if data.resident else None

    def reassign(self, centers: Array) -> ClusterTotals:
        self._centers = centers
        if self._members is None:
            return self._data.reduce(cluster_totals, centers, True)
        return self._each(lambda own: own.reassign(centers))

    def refresh(self) -> ClusterTotals:
        if self._members is None:
            return self.reassign(self._centers)
        return self._each(Membership.refresh)

    def labels(self) -> PerBlock[Array]:
        if self._members is None:
            return self._data.map(nearest_centers, self._centers)
        return self._data.map(lambda block, own: own.labels, self._members)

    def _each(self, update: Callable[[Membership], ClusterTotals]) -> ClusterTotals:
        return self._data.reduce(lambda block, own: update(own), self._members)


def cluster_totals(block: Block, centers: Array, fresh: bool = False) -> ClusterTotals:
    """Of the rows nearest to each centre, remembering nothing. If `fresh`, it waits to see that none is stale."""
    members = Membership(block, centers)
    totals = members.relabel(nearest_centers(block, centers))
    return _refreshed(members, totals) if fresh else totals


def label_totals(block: Block, labels: Array, n_labels: int) -> ClusterTotals:
    """Of the rows that have each int32 label, with no centres to go by."""
    members = Membership(block, block.backend.xp.tile(block.points(slice(0, 1)), (n_labels, 1)))
    return _refreshed(members, members.relabel(labels))


def _refreshed(members: Membership, totals: ClusterTotals) -> ClusterTotals:
    for _ in range(MAX_REFRESHES):
        if not totals.stale:
            break
        totals = members.refresh()
    return totals


def tally_moves(block: Block, previous: Array, labels: Array, anchors: Array) -> tuple[Array, Array]:
    """Take each row whose label changed out of its `previous` cluster (-1 for none) and into its new one.

    Returns each cluster's change in the sum of w (x - anchor), and a ledger of four columns: the changes in the
    sums of w and of w |x - anchor|^2, then their turnovers, in which leaving rows count positive too.
    """
    return select(block, Request("tally_moves")).tally_moves(block, previous, labels, anchors)


def label_weights(block: Block, labels: Array, n_labels: int) -> Array:
    """(n_labels,) float64: the weight of the rows that have each label."""
    backend, xp = block.backend, block.backend.xp
    if backend.on_host:
        return xp.astype(xp.bincount(labels, block.weights, n_labels), xp.float64)
    ones = Block(backend, backend.full((block.n_rows, 1), 1.0), 1.0, block.weights)
    sums, _ = tally_moves(ones, xp.full_like(labels, -1), labels, backend.full((n_labels, 1), 0.0))
    return sums[:, 0]
