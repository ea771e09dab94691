"""Lloyd's iteration for k-means (Lloyd, 1982), and its spherical form (Dhillon and Modha, 2001)."""

from collections.abc import Callable
from dataclasses import dataclass

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._data.source import PerBlock, Source
from gpuclust._primitives.distances import inertia, own_distances
from gpuclust._primitives.nearest import center_tracker
from gpuclust._primitives.picking import Largest, largest_rows
from gpuclust._primitives.totals import ClusterTotals, RunningTotals


@dataclass(frozen=True)
class Partition:
    """Centres, and the labels and inertia that belong to exactly those centres."""

    centers: Array
    labels: PerBlock[Array]
    inertia: float
    n_filled: int
    """Clusters that hold some weight."""
    n_iter: int
    converged: bool


@dataclass(frozen=True)
class Stopping:
    max_iter: int
    tol: float
    """The centres have settled when their squared moves add up to at most this share of the data's variance."""


class _Membership:
    """What a block remembers between iterations."""

    def __init__(self, block: Block, centers: Array) -> None:
        self._nearest = center_tracker(block, centers.shape[0])
        self._totals = RunningTotals(block, centers)
        self.labels: Array = None

    def reassign(self, centers: Array) -> ClusterTotals:
        self.labels = self._nearest(centers)
        return self._totals.update(self.labels)


def lloyd(
    data: Source, centers: Array, stop: Stopping, spherical: bool, on_iteration: Callable[[], object]
) -> Partition:
    """Move each centre to the mean of its rows until the centres settle."""
    xp = data.backend.xp
    members = data.map(_Membership, centers)
    totals = data.reduce(_reassign, members, centers)
    settled_move = stop.tol * totals.variance() if stop.tol else 0.0
    n_iter, converged = 0, False
    while n_iter < stop.max_iter and not converged:
        means = _directions(data, totals.means, centers) if spherical else totals.means
        moved, refilled = _refill_empty(data, members, totals, means, centers)
        steps = moved - centers
        move = float(xp.sum(xp.vecdot(steps, steps)))
        if move > 0:
            centers, totals = moved, data.reduce(_reassign, members, moved)
        n_iter += 1
        converged = move == 0 or (move <= settled_move and not refilled and bool(xp.all(totals.weights > 0)))
        on_iteration()
    labels = data.map(lambda block, own: own.labels, members)
    n_filled = int(xp.count_nonzero(totals.weights))
    return Partition(centers, labels, data.reduce(inertia, centers, labels), n_filled, n_iter, converged)


def _reassign(block: Block, members: _Membership, centers: Array) -> ClusterTotals:
    return members.reassign(centers)


def _directions(data: Source, means: Array, centers: Array) -> Array:
    """`means` at unit length. A centre stays if its rows cancel out, or if only rounding would move it."""
    xp = data.backend.xp
    lengths = xp.sqrt(xp.vecdot(means, means))[:, None]
    directions = means / xp.where(lengths > 0, lengths, 1.0)
    steps = directions - centers
    return xp.where((lengths > 0) & (xp.vecdot(steps, steps)[:, None] > data.resolution), directions, centers)


def _refill_empty(
    data: Source, members: PerBlock[_Membership], totals: ClusterTotals, means: Array, centers: Array
) -> tuple[Array, bool]:
    """Move the empty clusters' centres onto the rows farthest from their own means; say whether any moved."""
    xp = data.backend.xp
    empty = totals.weights == 0
    n_empty = int(xp.count_nonzero(empty))
    if not n_empty:
        return means, False
    # Rows at one distance count as copies, so the means are nudged off any symmetry that different rows may have.
    radii = xp.sqrt(totals.scatters / xp.where(empty, 1.0, totals.weights))
    nudged = totals.means + 1e-7 * radii[:, None] * xp.sin(data.backend.arange(data.n_features, xp.float64) + 1)
    rows = data.reduce(_farthest_rows, members, nudged, n_empty).rows
    spare = centers[empty]
    if rows.shape[0]:
        spare[: rows.shape[0], :] = data.take(rows)
    means = xp.asarray(means, copy=True)
    means[empty] = spare
    return means, rows.shape[0] > 0


def _farthest_rows(block: Block, members: _Membership, means: Array, count: int) -> Largest:
    return largest_rows(block, block.resolved(own_distances(block, means, members.labels)), count)
