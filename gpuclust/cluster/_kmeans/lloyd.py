"""Lloyd's iteration for k-means (Lloyd, 1982), and its spherical form (Dhillon and Modha, 2001).

This is the only Lloyd loop. It advances any number of fits, of any k, with one pass over the data and at most one
wait for the device in each iteration. A single fit is the case of one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from gpuclust._backend.arrays import Array
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.block import Block
from gpuclust._data.source import PerBlock, Source
from gpuclust._kernels.fits import Step
from gpuclust._primitives.distances import inertia, nudged_distances
from gpuclust._primitives.fit_layout import FitLayout
from gpuclust._primitives.kmeans_steps import steps_for
from gpuclust._primitives.totals import MAX_REFRESHES, ClusterTotals
from gpuclust._primitives.weighted_sampling import LargestRows, largest_rows
from gpuclust.cluster._kmeans.assignment import assignment_for

ROUNDING = 1e-8
"""Inertias within this share of each other count as equal, so that rounding never chooses between two fits."""


@dataclass(frozen=True)
class Stopping:
    """When a fit stops iterating."""

    max_iter: int
    tol: float
    """The centres have settled when their squared moves add up to at most this share of the data's variance."""
    least_gain: float = 0.0
    """If positive, stop once the inertia is not expected to fall by more than this share."""
    stretch: float = 1.0
    """Steps go this many times the way to the means (Jancey, 1966). Below 2, each still lowers the inertia."""
    stride: int = 1
    """The fits are judged only after this many steps, which spares waits for the device. Above 1, `tol` is unused."""


@dataclass(frozen=True)
class LloydState:
    """The stacked centres of all the fits, their clusters, and a list of figures with an entry for each fit."""

    centers: Array
    totals: ClusterTotals
    means: Array
    """Where the next plain iteration puts the centres. An empty cluster's centre stays where it is."""
    inertias: list[float]
    """These come from the totals, and so are good to about nine digits."""
    scatters: list[float]
    """These are what the inertias would be about the clusters' means."""
    moves: list[float]
    """The sum of the squared distances from the centres to `means`."""
    n_empty: list[int]


@dataclass(frozen=True)
class KMeansFit:
    """One fit's centres, and the totals and inertia of the rows nearest to them."""

    centers: Array
    inertia: float
    totals: ClusterTotals
    n_iter: int

    @property
    def k(self) -> int:
        return int(self.centers.shape[0])


@dataclass(frozen=True)
class Partition:
    """Centres, and the labels and inertia that belong to exactly those centres."""

    centers: Array
    labels: PerBlock[Array]
    inertia: float
    n_filled: int
    """The number of clusters that hold some weight."""
    n_iter: int
    converged: bool


def no_progress() -> None:
    """Do nothing, for a caller that does not count iterations."""


class Lloyd:
    """Lloyd's iteration under way from each of `starts`. A fit is known by its position among them.

    With `rows_per_fit`, the data is several data sets of that size end to end, which the fits take in turn.
    """

    _totals: ClusterTotals
    # These two are worked out from the totals when they are first needed.
    _step: Step | None
    _state: LloydState | None

    def __init__(
        self,
        data: Source,
        starts: Sequence[Array],
        spherical: bool,
        on_iteration: Callable[[], object] = no_progress,
        rows_per_fit: int | None = None,
    ) -> None:
        self.data, self.spherical, self._on_iteration = data, spherical, on_iteration
        self.layout = FitLayout(data.backend, tuple(start.shape[0] for start in starts), rows_per_fit)
        self.n_iter, self.converged = [0] * len(starts), [False] * len(starts)
        self.centers, self._stretch = self.layout.stack(starts), 1.0
        self._assignment = assignment_for(data, self.centers, self.layout)
        self._assigned(self._assignment.reassign(self.centers, self.layout.fits))

    @property
    def state(self) -> LloydState:
        """Look at the fits. After they have moved, this waits for the device: once, unless some sums are stale."""
        if self._state is None:
            for _ in range(MAX_REFRESHES):
                inertias, scatters, moves, n_empty, n_stale = self.layout.fetch_row_sums(self._next_step().figures)
                if not any(n_stale):
                    break
                self._assigned(self._assignment.refresh([fit for fit in self.layout.fits if n_stale[fit]]))
            means = self._next_step().means
            self._state = LloydState(self.centers, self._totals, means, inertias, scatters, moves, [*map(int, n_empty)])
        return self._state

    def run(self, stop: Stopping, fits: Sequence[int] | None = None, resume: bool = False) -> Self:
        """Move each centre of `fits`, or of all, to the mean of its rows until each fit meets the stopping rule.

        With `resume`, the iterations of the last run count toward `stop.max_iter` and `n_iter`.
        """
        active = list(self.layout.fits if fits is None else fits)
        for fit in active:
            self.n_iter[fit], self.converged[fit] = self.n_iter[fit] if resume else 0, False
        if stop.stretch not in (1, self._stretch):
            self._step = None
        self._stretch = stop.stretch
        n_steps = 0
        while active := [fit for fit in active if not self.converged[fit] and self.n_iter[fit] < stop.max_iter]:
            n_steps += (self._iterate if stop.stride == 1 else self._stride)(stop, active, n_steps)
        return self

    def move_to(self, centers: Array, fits: Sequence[int]) -> None:
        """Give these fits their part of the stacked `centers`, and reassign their rows."""
        if fits:
            self.centers = self.layout.where(fits, centers, self.centers)
            self._assigned(self._assignment.reassign(self.centers, fits))

    def labels(self, fit: int) -> PerBlock[Array]:
        """Return each row's nearest centre in one fit."""
        return self._assignment.labels_of(fit)

    def stacked_labels(self, fits: Sequence[int]) -> PerBlock[Array]:
        """Return labels of shape (n_fits, n_rows), of which at least those of `fits` are filled in."""
        return self._assignment.labels(fits)

    def result(self, fit: int = 0) -> KMeansFit:
        """Return one fit as it now stands."""
        state, span = self.state, self.layout.spans[fit]
        return KMeansFit(state.centers[span, :], state.inertias[fit], state.totals[span], self.n_iter[fit])

    def best(self) -> int:
        """Find the fit with the lowest inertia, the first of any that tie."""
        return first_lowest(self.state.inertias)

    def partition(self, fit: int) -> Partition:
        """Return one fit with its labels."""
        found, labels = self.result(fit), self.labels(fit)
        # Where the labels would have to be worked out again, the inertia's last digits are not worth a pass.
        cost = self.data.reduce(inertia, found.centers, labels) if self.data.resident else found.inertia
        n_filled = found.k - self.state.n_empty[fit]
        return Partition(found.centers, labels, cost, n_filled, found.n_iter, self.converged[fit])

    @cached_property
    def _variance(self) -> float:
        return self.state.totals[self.layout.spans[0]].variance()

    def _assigned(self, totals: ClusterTotals) -> None:
        self._totals, self._step, self._state = totals, None, None

    def _next_step(self) -> Step:
        if self._step is None:
            centers = self.data.block_of(self.centers, None)
            steps = steps_for(centers, "move_centers")
            self._step = steps.step(centers, self._totals.arrays, self.spherical, self._stretch)
        return self._step

    def _iterate(self, stop: Stopping, fits: list[int], n_earlier: int) -> int:
        """Take one step, and judge the fits by how far it went and what it gained."""
        before, settled_move = self.state, stop.tol * self._variance if stop.tol else 0.0
        centers, moves, refilled = self._next_centers(stop.stretch, fits)
        self.move_to(centers, [fit for fit in fits if moves[fit] > 0])
        self._on_iteration()
        for fit in fits:
            # Gains fall off about as the square of the iteration, so those to come add up to that many times this.
            to_come = (n_earlier + 1) * (before.inertias[fit] - self.state.inertias[fit])
            slowed = moves[fit] <= settled_move or 0 < stop.least_gain * before.inertias[fit] > to_come
            self.converged[fit] = moves[fit] == 0 or (slowed and not (fit in refilled or self.state.n_empty[fit]))
            self.n_iter[fit] += 1
        return 1

    def _stride(self, stop: Stopping, fits: list[int], n_earlier: int) -> int:
        """Take several steps without waiting, and then judge the fits by what the next would gain."""
        n_steps = min(stop.stride, *(stop.max_iter - self.n_iter[fit] for fit in fits))
        for _ in range(n_steps):
            # Empty clusters are refilled only where they have been seen.
            seen = self._state is not None
            self.move_to(self._next_centers(stop.stretch, fits)[0] if seen else self._ahead(stop.stretch), fits)
            self._on_iteration()
        for fit in fits:
            self.n_iter[fit] += n_steps
            if self.n_iter[fit] < stop.max_iter:
                inertia, scatter = self.state.inertias[fit], self.state.scatters[fit]
                # With the rows' reassignment, a plain step gains about twice what moving the centres alone would.
                to_come = (n_earlier + n_steps) * 2 * stop.stretch * (inertia - scatter)
                self.converged[fit] = to_come <= stop.least_gain * inertia and not self.state.n_empty[fit]
        return n_steps

    def _ahead(self, stretch: float) -> Array:
        return self._next_step().means if stretch == 1 else self._next_step().stretched

    def _next_centers(self, stretch: float, fits: list[int]) -> tuple[Array, list[float], set[int]]:
        """Do the update step. Also return each fit's squared move, and the fits in which an empty cluster moved."""
        xp, state = self.data.backend.xp, self.state
        centers, moves, refilled = self._ahead(stretch), list(state.moves), set[int]()
        if not (short := [fit for fit in fits if state.n_empty[fit]]):
            return centers, moves, refilled
        parts = self.layout.unstack(centers)
        for fit in short:
            parts[fit], any_moved = self._refill_empty(fit)
            steps = parts[fit] - state.centers[self.layout.spans[fit], :]
            moves[fit] = float(xp.sum(row_dots(xp, steps, steps)))
            refilled |= {fit} if any_moved else set()
        return self.layout.stack(parts), moves, refilled

    def _refill_empty(self, fit: int) -> tuple[Array, bool]:
        """Return a fit's means, with its empty clusters moved onto the rows that are farthest from their own means."""
        data, xp, span = self.data, self.data.backend.xp, self.layout.spans[fit]
        totals, means, k = self.state.totals[span], self.state.means[span, :], self.layout.sizes[fit]
        empty = totals.weights == 0
        # Rows at one distance count as copies, so the means are nudged off any symmetry that different rows may have.
        nudges = 1e-7 * xp.sqrt(totals.scatters / xp.where(empty, 1.0, totals.weights))
        count = self.state.n_empty[fit]
        rows = data.reduce(_farthest_rows, self.layout, fit, self.labels(fit), totals.means, nudges, count).rows
        if not rows.shape[0]:
            return means, False
        turns = xp.cumulative_sum(xp.astype(empty, xp.int64)) - 1
        chosen = xp.where(empty & (turns < rows.shape[0]), k + turns, data.backend.arange(k))
        return xp.take(xp.concat([means, data.take(rows)]), chosen, axis=0), True


def first_lowest(inertias: Sequence[float]) -> int:
    """Find the first of the inertias that equal the lowest up to rounding."""
    limit = min(inertias) * (1 + ROUNDING)
    return next(at for at, own in enumerate(inertias) if own <= limit)


def directions(data: Source, means: Array, centers: Array) -> Array:
    """Scale `means` to unit length. A centre stays if its rows cancel out, or if only rounding would move it."""
    block = data.block_of(centers, None)
    return steps_for(block, "move_centers").directions(block, means)


def _farthest_rows(
    block: Block, layout: FitLayout, fit: int, labels: Array, means: Array, nudges: Array, count: int
) -> LargestRows:
    own = layout.blocks(block)[fit]
    return largest_rows(own, own.resolved(nudged_distances(own, means, nudges, labels)), count)
