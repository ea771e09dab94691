"""Mini-batch k-means (Sculley, 2010): each centre is the running mean of the rows that batches have given it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpuclust._backend.arrays import Array
from gpuclust._backend.draws import Draws
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._primitives.distances import own_distances
from gpuclust._primitives.fit_layout import FitLayout
from gpuclust._primitives.merge_means import merge_means
from gpuclust._primitives.nearest import nearest_centers
from gpuclust._primitives.sampling import even_rows, even_sample
from gpuclust._primitives.totals import ClusterTotals, cluster_totals
from gpuclust._primitives.weighted_sampling import LargestRows, largest_rows
from gpuclust.cluster._kmeans.lloyd import directions

_FIRM_ROWS_PER_CENTER = 512
_NO_GAIN = 1e-4  # of the inertia
_ELEMENTS_PER_DRAW = 2**23


@dataclass(frozen=True)
class RunningMeans:
    """Centres that are the means of the rows that they have been given. With a `layout`, those of several fits."""

    centers: Array
    masses: Array
    """The weight that each centre remembers."""
    layout: FitLayout | None = None

    def after(self, batch: Source, spherical: bool, memory: float = 1.0) -> tuple["RunningMeans", Array]:
        """Take in a batch, and also return its inertia. Earlier rows keep the share `memory` of their weight."""
        xp, fits = batch.backend.xp, self.layout.fits if self.layout else [0]
        totals: ClusterTotals = batch.reduce(cluster_totals, self.centers, self.layout, fits)
        means, _, _ = merge_means(xp, memory * self.masses, self.centers, totals.weights, totals.means)
        centers = directions(batch, means, self.centers) if spherical else means
        moved = RunningMeans(centers, memory * self.masses + totals.weights, self.layout)
        return moved, totals.inertia_about(self.centers)


def reassign_underused(means: RunningMeans, batch: Source, least_share: float) -> RunningMeans:
    """Move centres that have under `least_share` of the largest mass onto the batch's farthest rows.

    A centre moves only if that row alone outweighs giving its rows to the next centre, so small clusters stay.
    """
    xp, masses = batch.backend.xp, means.masses
    underused = masses < min(least_share, 1.0) * xp.max(masses)
    if not (count := int(xp.count_nonzero(underused))):
        return means
    all_, others = batch.block_of(means.centers, None), means.centers[~underused]
    costs = xp.where(underused, masses * own_distances(all_, others, nearest_centers(all_, others)), xp.inf)
    farthest = batch.reduce(_farthest_rows, means.centers, count)
    ranks = xp.argsort(xp.argsort(costs, stable=True), stable=True)
    gains = xp.concat([farthest.values, batch.backend.full(masses.shape[0] - farthest.values.shape[0], 0.0)])
    if not xp.any(moves := costs < xp.take(gains, ranks)):
        return means
    points = batch.take(xp.take(farthest.rows, xp.where(moves, ranks, 0)))
    return RunningMeans(xp.where(moves[:, None], points, means.centers), xp.where(moves, 0.0, masses))


def _farthest_rows(block: Block, centers: Array, count: int) -> LargestRows:
    gaps = block.resolved(own_distances(block, centers, nearest_centers(block, centers)))
    return largest_rows(block, block.weigh(gaps), count)


def batches(data: Source, size: int, draws: Draws, n_wanted: int) -> Iterator[Source]:
    """Yield even samples without end. Which rows they hold depends on the data's shape and the seed alone.

    Up to `n_wanted` are drawn at a time, because a draw from streamed data takes a pass over it.
    """
    backend, xp = data.backend, data.backend.xp
    count = max(1, min(n_wanted, data.n_rows // size, _ELEMENTS_PER_DRAW // (data.n_features * size)))
    while True:
        if count == 1:
            yield even_sample(data, size, draws)
            continue
        rows, weights = even_rows(data, size * count, draws)
        source = data
        if not data.resident:
            source, rows = data.subset(rows), backend.arange(size * count)
        # Each row of a batch is from its own stretch of `count`, at an offset that differs between stretches.
        offsets = xp.astype(backend.asarray(draws.uniform(size)) * count, xp.int64)
        starts = backend.arange(size) * count
        for turn in range(count):
            places = starts + (offsets + turn) % count
            yield source.subset(xp.take(rows, places), None if weights is None else weights[:size])


@dataclass(frozen=True)
class Schedule:
    """How large the batches are, and when to stop taking them."""

    batch_size: int
    max_epochs: int
    tol: float
    patience: int | None
    """How many batches in a row may fail to lower the smoothed inertia."""
    least_share: float
    """A centre with less than this share of the largest mass may be moved to a far row."""


def mini_batches(
    data: Source, means: RunningMeans, plan: Schedule, spherical: bool, draws: Draws, on_step: Callable[[], object]
) -> tuple[RunningMeans, int]:
    """Take batches until the centres settle or the inertia stops falling, and say how many were taken."""
    xp, k, size = data.backend.xp, means.centers.shape[0], min(plan.batch_size, data.n_rows)
    settled_move = plan.tol * data.reduce(cluster_totals, means.centers[:1, :]).variance() if plan.tol else -1.0
    smoothed, least, n_stalled, n_steps = 0.0, math.inf, 0, 0
    for n_steps, batch in zip(
        range(1, plan.max_epochs * data.n_rows // size + 1),
        batches(data, size, draws, max(64, 1024 * k // size)),
        strict=False,
    ):
        before, (means, inertia) = means.centers, means.after(batch, spherical)
        steps = means.centers - before
        inertia, move = data.backend.fetch(inertia, xp.sum(row_dots(xp, steps, steps)))
        if is_due(n_steps, size, k):
            means = reassign_underused(means, batch, plan.least_share)
        on_step()
        smoothed += min(1.0, max(1 / n_steps, 2 * size / (data.n_rows + 1))) * (inertia - smoothed)
        # From a good start the inertia falls by less than its noise, so a stall means nothing until the means are firm.
        if n_steps * size >= min(_FIRM_ROWS_PER_CENTER * k, 2 * data.n_rows):
            least, n_stalled = (smoothed, 0) if smoothed < least * (1 - _NO_GAIN) else (least, n_stalled + 1)
        # A batch of all the rows has no noise, so one stall is as telling as many.
        stalled = plan.patience is not None and n_stalled >= (1 if size == data.n_rows else max(1, plan.patience))
        if move <= settled_move or stalled:
            break
    return means, n_steps


def is_due(n_steps: int, batch_size: int, k: int) -> bool:
    """Say whether to look for underused centres, as is done each time that ten rows for each centre have gone by."""
    return n_steps % -(-10 * k // batch_size) == 0
