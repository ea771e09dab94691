"""A first look at how many clusters some data has: k-means for a range of k on a sample, beside the same on noise."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, partial

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.draws import Draws
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._primitives.nearest import nearest_centers
from gpuclust.cluster._kmeans.kmeans_path import grow, improve_by_merging
from gpuclust.cluster._kmeans.lloyd import KMeansFit
from gpuclust.decomposition._principal_axes import principal_axes
from gpuclust.model_selection._elbow import (
    STRONG,
    Elbow,
    Step,
    elbows,
    first_real,
    is_outlier_cluster,
    is_steepening,
    steps_of,
)
from gpuclust.model_selection._gap_statistic import SIGNIFICANT, GapStatistic, extents_along

_LEAST_SAMPLE = 16_384
_SAMPLE_PRODUCTS = 2**27  # Up to here a larger sample is cheap, and spares reads of all the rows.
_EVERY_K_UP_TO = 32
_BEYOND = 3
_GRID_ROWS, _GRID_VALUES = 2048, 5


@dataclass(frozen=True)
class Finding:
    """`step` is None if nothing beats noise, and `elbow` is None if the curve has no real bend."""

    step: Step | None
    elbow: Elbow | None
    runner_up: int | None
    """Another k at which the curve has a strong bend."""
    beyond: int | None = None
    """A k outside the range that has a sharper real bend."""


def sample_size_for(n_features: int, largest_k: int) -> int:
    """Choose how many rows a sweep fits first."""
    affordable = _SAMPLE_PRODUCTS // (n_features * largest_k)
    return max(_LEAST_SAMPLE, 64 * largest_k, min(affordable, 2**15, 512 * largest_k))


class SampleFits:
    """k-means for each of `ks`, as `with_margins` gives them, on a sample of `n_rows` rows; and what that shows."""

    def __init__(
        self, sample: Source, n_rows: int, ks: list[int], spherical: bool, draws: Draws, on_fit: Callable[[], object]
    ) -> None:
        self.sample, self.n_rows, path = sample, n_rows, []
        for (fit,) in grow(sample, ks, spherical, draws):
            path.append(fit)
            on_fit()
        self.path = {fit.k: fit for fit in improve_by_merging(sample, path, spherical)}
        sizes = [to_host(fit.totals.weights).tolist() for fit in self.path.values()]
        self.grid = _grid_steps(self.sample)
        # What rounding took out is put back (Sheppard, 1898), or each point of the grid would pass for a cluster.
        blur = n_rows * float(sample.backend.xp.sum(self.grid * self.grid)) / 12
        self.steps = steps_of([fit.inertia + blur for fit in self.path.values()], sizes)
        bends = elbows(self.steps, n_rows)
        self.bulk = self._without_outlier_clusters(self.path[bends[0].step.k if bends else ks[-1]])
        self.axes = principal_axes(self.bulk, len)
        self._new_gap = partial(GapStatistic, sample, self.axes, ks, spherical, draws)
        self._gap = self._new_gap()
        self._evidence: dict[Step, float] = {}

    def gap(self, k: int) -> tuple[float, float]:
        """Return the gap statistic of k and its standard error. Splitting off outliers counts for nothing."""
        step = [step for step in self.steps if step.k <= k][-1]
        return self._gap.gap(step.n_real, step.fall)

    def evidence(self, step: Step) -> float:
        """Say by how many standard errors a fit's clusters are tighter than those of noise, in either kind of box."""
        if step not in self._evidence:
            z = self._gap.z(step.n_real, step.fall)
            if -1 < z <= SIGNIFICANT:
                z = max(z, self._gap_by_extent.z(step.n_real, step.fall))
            self._evidence[step] = z
        return self._evidence[step]

    def find(self, ks: Collection[int]) -> Finding:
        """Choose among `ks`."""
        bends = elbows(self.steps, self.n_rows)
        inside = [bend for bend in bends if bend.step.k in ks]
        # A bend that strong stands on its own: as the answer if it lies outside the range, else as the runner-up.
        strong = [bend for bend in bends if bend.beyond_smooth > STRONG]
        elbow, beyond = first_real(inside, self.evidence), None
        step = elbow.step if elbow else self._tightest(ks)
        if (
            strong
            and strong[0] is bends[0]
            and strong[0].step.k not in ks
            and max(ks) > 1
            and first_real(strong[:1], self.evidence)
        ):
            elbow, beyond = None, strong[0].step.k
            nearest = min((k for k in ks if k > 1), key=lambda k: abs(k - strong[0].step.k))
            step = next((step for step in self.steps if step.k == nearest), Step(nearest, nearest, 0.0))
        second = first_real([bend for bend in strong if bend.step.k in ks and bend.step != step][:1], self.evidence)
        return Finding(step, elbow, second.step.k if second else None, beyond)

    @cached_property
    def _gap_by_extent(self) -> GapStatistic:
        return self._new_gap(extents_along(self.bulk, self.axes.mean, self.axes.directions))

    def _tightest(self, ks: Collection[int]) -> Step | None:
        """For a curve with no elbow, find the step with the largest gap, if it is beyond doubt as the best of many.

        Along a continuum the gap never stops rising, so there it is the coarsest step that is beyond doubt.
        """
        steps = [step for step in self.steps[1:] if step.k in ks]
        best = max(steps, key=lambda step: self.gap(step.k)[0], default=None)
        if not best or self.evidence(best) <= 2 * SIGNIFICANT:
            return None
        last, error = self.gap(self.steps[-1].k)
        if self.gap(best.k)[0] > last + SIGNIFICANT * error or is_steepening(self.steps):
            return best
        return next(step for step in steps if step is best or self.evidence(step) > 2 * SIGNIFICANT)

    def _without_outlier_clusters(self, fit: KMeansFit) -> Source:
        xp, sizes = self.sample.backend.xp, to_host(fit.totals.weights).tolist()
        real = [not is_outlier_cluster(size, sum(sizes), fit.k) for size in sizes]
        if all(real):
            return self.sample
        is_real = xp.asarray(real, device=self.sample.backend.device)

        def kept(block: Block) -> Array:
            return xp.take(is_real, nearest_centers(block, fit.centers))

        return self.sample.subset(xp.nonzero(self.sample.collect(self.sample.map(kept)))[0])


def _grid_steps(sample: Source) -> Array:
    """Find the step that each column is rounded to, or zero if it has too few values to be a measurement."""
    xp, block = sample.backend.xp, sample.whole()
    ascending = xp.sort(block.points(slice(None, None, -(-block.n_rows // _GRID_ROWS))), axis=0)
    gaps = ascending[1:, :] - ascending[:-1, :]
    n_gaps = xp.count_nonzero(gaps, axis=0)
    rounded = (n_gaps >= _GRID_VALUES - 1) & (n_gaps < gaps.shape[0] - gaps.shape[0] // 10)
    return xp.where(rounded, xp.min(xp.where(gaps > 0, gaps, xp.inf), axis=0), 0.0)


def with_margins(ks: list[int], n_rows: int) -> list[int]:
    """Add to `ks` the neighbours that tell whether each is an elbow, and smaller k in case the elbow lies there."""
    doublings = [_EVERY_K_UP_TO << times for times in range(32) if _EVERY_K_UP_TO << times < 0.7 * ks[0]]
    below = [*doublings, max(1, ks[0] - (1 if ks[0] <= 2 * _EVERY_K_UP_TO else ks[0] // 10))]
    coarse = ks[-1] > _EVERY_K_UP_TO and (len(ks) == 1 or ks[-2] < ks[-1] - 1)
    above = [ks[-1] + max(1, ks[-1] // 10)] if coarse else range(ks[-1] + 1, ks[-1] + _BEYOND + 1)
    between = range(1, min(ks[-1], _EVERY_K_UP_TO + 1))
    return sorted({k for k in (*below, *between, *ks, *above) if k <= n_rows})


def plausible_ks(n_rows: int) -> list[int]:
    """List the k that are searched when no range is given."""
    return list(range(2, max(2, min(128, 2 * math.isqrt(n_rows), max(n_rows // 3, min(n_rows // 2, 5)))) + 1))
