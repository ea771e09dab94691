"""Lloyd's iteration for k-means (Lloyd, 1982), and its spherical form (Dhillon and Modha, 2001)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from gpuclust._backend.arrays import Array
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.block import Block
from gpuclust._data.source import PerBlock, Source
from gpuclust._primitives.distances import inertia, own_distances
from gpuclust._primitives.totals import MAX_REFRESHES, ClusterTotals, Memberships
from gpuclust._primitives.weighted_sampling import LargestRows, largest_rows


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
    least_gain: float = 0.0
    """If positive, stop once the inertia is not expected to fall by more than this share."""
    stretch: float = 1.0
    """Steps go this many times the way to the means (Jancey, 1966). Below 2, each still lowers the inertia."""


@dataclass(frozen=True)
class LloydState:
    """Some centres, their clusters, and where the centres should go next."""

    centers: Array
    totals: ClusterTotals
    inertia: float
    """From the totals, so good to about nine digits."""
    means: Array
    move: float
    n_empty: int


def no_progress() -> None:
    """For a caller that does not count iterations."""


class Lloyd:
    """Lloyd's iteration under way."""

    def __init__(
        self, data: Source, centers: Array, spherical: bool, on_iteration: Callable[[], object] = no_progress
    ) -> None:
        self.data, self.spherical, self._on_iteration = data, spherical, on_iteration
        self._members = Memberships(data, centers)
        self.n_iter, self.converged = 0, False
        self.move_to(centers)

    @property
    def labels(self) -> PerBlock[Array]:
        return self._members.labels()

    def move_to(self, centers: Array) -> None:
        """One pass, and one wait for the device unless some sums have gone stale."""
        data, xp = self.data, self.data.backend.xp
        totals = self._members.reassign(centers)
        for _ in range(MAX_REFRESHES):
            means = directions(data, totals.means, centers) if self.spherical else totals.means
            moves = _squared_moves(data, means, centers)
            offsets = _squared_moves(data, totals.means, centers) if self.spherical else moves
            cost = xp.sum(totals.scatters + totals.weights * offsets)
            stale, cost, move, n_filled = data.backend.fetch(
                totals.stale, cost, xp.sum(moves), xp.count_nonzero(totals.weights)
            )
            if not stale:
                break
            totals = self._members.refresh()
        self.at = LloydState(centers, totals, cost, means, move, centers.shape[0] - int(n_filled))

    def run(self, stop: Stopping) -> Self:
        """Move each centre to the mean of its rows until the centres settle."""
        settled_move = stop.tol * self.at.totals.variance() if stop.tol else 0.0
        for n_iter in range(1, stop.max_iter + 1):
            before, moved, move, refilled = self.at, self.at.means, self.at.move, False
            if before.n_empty:
                moved, refilled = _refill_empty(self.data, self.labels, before)
                move = float(self.data.backend.xp.sum(_squared_moves(self.data, moved, before.centers)))
            elif stop.stretch != 1:
                moved = before.centers + stop.stretch * (moved - before.centers)
                moved = directions(self.data, moved, before.centers) if self.spherical else moved
            if move > 0:
                self.move_to(moved)
            self.n_iter += 1
            self._on_iteration()
            # Gains fall off about as the square of the iteration, so those to come add up to n_iter times this one.
            slowed = 0 < stop.least_gain * before.inertia > n_iter * (before.inertia - self.at.inertia)
            self.converged = move == 0 or ((move <= settled_move or slowed) and not refilled and not self.at.n_empty)
            if self.converged:
                break
        return self

    def partition(self) -> Partition:
        centers, labels = self.at.centers, self.labels
        n_filled = centers.shape[0] - self.at.n_empty
        # Where the labels would have to be worked out again, the last digits are not worth a pass.
        cost = self.data.reduce(inertia, centers, labels) if self.data.resident else self.at.inertia
        return Partition(centers, labels, cost, n_filled, self.n_iter, self.converged)


def _squared_moves(data: Source, moved: Array, centers: Array) -> Array:
    steps = moved - centers
    return row_dots(data.backend.xp, steps, steps)


def directions(data: Source, means: Array, centers: Array) -> Array:
    """`means` at unit length. A centre stays if its rows cancel out, or if only rounding would move it."""
    xp = data.backend.xp
    lengths = xp.sqrt(row_dots(xp, means, means))[:, None]
    directions = means / xp.where(lengths > 0, lengths, 1.0)
    steps = directions - centers
    return xp.where((lengths > 0) & (row_dots(xp, steps, steps)[:, None] > data.resolution), directions, centers)


def _refill_empty(data: Source, labels: PerBlock[Array], at: LloydState) -> tuple[Array, bool]:
    """Move the empty clusters' centres onto the rows farthest from their own means; say whether any moved."""
    xp, totals, centers = data.backend.xp, at.totals, at.centers
    empty = totals.weights == 0
    # Rows at one distance count as copies, so the means are nudged off any symmetry that different rows may have.
    radii = xp.sqrt(totals.scatters / xp.where(empty, 1.0, totals.weights))
    nudged = totals.means + 1e-7 * radii[:, None] * xp.sin(data.backend.arange(data.n_features, xp.float64) + 1)
    rows = data.reduce(_farthest_rows, labels, nudged, at.n_empty).rows
    spare = centers[empty]
    if rows.shape[0]:
        spare[: rows.shape[0], :] = data.take(rows)
    means = xp.asarray(at.means, copy=True)
    means[empty] = spare
    return means, rows.shape[0] > 0


def _farthest_rows(block: Block, labels: Array, means: Array, count: int) -> LargestRows:
    return largest_rows(block, block.resolved(own_distances(block, means, labels)), count)
