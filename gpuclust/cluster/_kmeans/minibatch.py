"""Mini-batch k-means (Sculley, 2010): each centre is the running mean of the rows that batches have given it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import spans
from gpuclust._backend.draws import Draws
from gpuclust._data.block import Block
from gpuclust._data.chosen_rows import select_rows
from gpuclust._data.source import Source
from gpuclust._primitives.distances import own_distances
from gpuclust._primitives.fit_layout import FitLayout
from gpuclust._primitives.kmeans_steps import steps_for
from gpuclust._primitives.nearest import nearest_centers
from gpuclust._primitives.sampling import even_rows
from gpuclust._primitives.totals import ClusterTotals, cluster_totals
from gpuclust._primitives.weighted_sampling import LargestRows, largest_rows
from gpuclust.cluster._kmeans.lloyd import directions

_FIRM_ROWS_PER_CENTER = 512
_NO_GAIN = 1e-4  # of the inertia
_ELEMENTS_PER_READ = 2**23


@dataclass(frozen=True)
class RunningMeans:
    """Centres that are the means of the rows that they have been given. With a `layout`, those of several fits."""

    centers: Array
    masses: Array
    """The weight that each centre remembers."""
    layout: FitLayout | None = None

    def merged(self, batch: Source, totals: ClusterTotals, spherical: bool, memory: float) -> "RunningMeans":
        """Take in a batch by its totals. Earlier rows keep the share `memory` of their weight."""
        earlier = ClusterTotals(batch.backend, self.masses, self.centers, totals.scatters, totals.stale)
        joint = earlier.merged(totals, memory)  # Only the weights and the means of this mean anything.
        centers = directions(batch, joint.means, self.centers) if spherical else joint.means
        return RunningMeans(centers, joint.weights, self.layout)


def take_batch(
    means: RunningMeans, batch: Source, spherical: bool, least_share: float, n_steps: int
) -> tuple[RunningMeans, float]:
    """Take in the batch that makes `n_steps` for a single fit, and also return its inertia.

    Underused centres are looked for each time that ten rows for each centre have gone by.
    """
    xp, k, centers = batch.backend.xp, means.centers.shape[0], batch.block_of(means.centers, None)
    totals = batch.reduce(cluster_totals, means.centers)
    costs = steps_for(centers, "move_centers").step(centers, totals.arrays, False, 1.0).figures[0, :]
    means = means.merged(batch, totals, spherical, 1.0)
    figures = to_host(xp.concat([costs, means.masses]))
    if n_steps % -(-10 * k // batch.n_rows) == 0 and figures[k:].min() < least_share * figures[k:].max():
        means = _reassign_underused(means, batch, least_share)
    return means, float(figures[:k].sum())


def _reassign_underused(means: RunningMeans, batch: Source, least_share: float) -> RunningMeans:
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
    """Yield even samples without end. They are drawn up to `n_wanted` at a time, and those share no row."""
    while True:
        if size >= data.n_rows:
            yield data.in_memory()
        else:
            yield from _read_batches(data, *_draw_batches(data, size, draws, n_wanted))


def _draw_batches(data: Source, size: int, draws: Draws, n_wanted: int) -> tuple[Array, Array | None]:
    """Draw the ascending rows of up to `n_wanted` batches that share none, one batch to a row, and a batch's weights.

    Which rows they hold depends on the data's shape, its weights and the seed alone.
    """
    backend, xp, count = data.backend, data.backend.xp, max(1, min(n_wanted, data.n_rows // size))
    rows, weights = even_rows(data, size * count, draws)
    # Each row of a batch is from its own stretch of `count`, at an offset that differs between stretches.
    offsets = xp.astype(backend.asarray(draws.uniform(size)) * count, xp.int64)
    places = backend.arange(size) * count + (offsets + backend.arange(count)[:, None]) % count
    rows = xp.reshape(xp.take(rows, xp.reshape(places, (-1,))), (count, size))
    return rows, None if weights is None else weights[:size]


def _read_batches(data: Source, rows: Array, weights: Array | None) -> Iterator[Source]:
    """Copy the batches that `_draw_batches` gave into memory. One pass reads several from streamed data."""
    xp, (count, size) = data.backend.xp, rows.shape
    for turns in spans(count, max(1, _ELEMENTS_PER_READ // (data.width * size))):
        source, chosen = data, rows[turns, :]
        if not data.resident and chosen.shape[0] > 1:
            read = xp.sort(xp.reshape(chosen, (-1,)))
            source, chosen = data.subset(read), xp.searchsorted(read, chosen)
        for turn in range(chosen.shape[0]):
            yield select_rows(source, chosen[turn, :], weights)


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
    settled_move = plan.tol * data.reduce(cluster_totals, means.centers[:1, :]).variance() if plan.tol else 0.0
    smoothed, least, n_stalled, n_steps = 0.0, math.inf, 0, 0
    for n_steps, batch in zip(
        range(1, plan.max_epochs * data.n_rows // size + 1),
        batches(data, size, draws, max(64, 1024 * k // size)),
        strict=False,
    ):
        before, (means, inertia) = means.centers, take_batch(means, batch, spherical, plan.least_share, n_steps)
        on_step()
        smoothed += min(1.0, max(1 / n_steps, 2 * size / (data.n_rows + 1))) * (inertia - smoothed)
        # From a good start the inertia falls by less than its noise, so a stall means nothing until the means are firm.
        if n_steps * size >= min(_FIRM_ROWS_PER_CENTER * k, 2 * data.n_rows):
            least, n_stalled = (smoothed, 0) if smoothed < least * (1 - _NO_GAIN) else (least, n_stalled + 1)
        # A batch of all the rows has no noise, so one stall is as telling as many.
        stalled = plan.patience is not None and n_stalled >= (1 if size == data.n_rows else max(1, plan.patience))
        if stalled or (plan.tol and xp.sum((means.centers - before) ** 2) <= settled_move):
            break
    return means, n_steps
