"""A first look at how many clusters some data has: k-means for a range of k on a sample."""

import math
from collections.abc import Callable

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.draws import Draws
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._primitives.nearest import nearest_centers
from gpuclust.cluster._kmeans.kmeans_path import grow, improve_by_merging
from gpuclust.metrics._partition_scores import all_to_host
from gpuclust.model_selection._elbow import elbows, is_outlier_cluster, steps_of

_LEAST_SAMPLE = 16_384
_SAMPLE_PRODUCTS = 2**27  # Up to here a larger sample is cheap, and spares reads of all the rows.
_EVERY_K_UP_TO = 32
_BEYOND = 3
_GRID_ROWS, _GRID_VALUES = 2048, 5


def sample_size_for(n_features: int, largest_k: int) -> int:
    """Choose how many rows a sweep fits first."""
    affordable = _SAMPLE_PRODUCTS // (n_features * largest_k)
    return max(_LEAST_SAMPLE, 64 * largest_k, min(affordable, 2**15, 512 * largest_k))


class SampleFits:
    """k-means for each of `ks`, as `with_margins` gives them, on a sample of `n_rows` rows."""

    def __init__(
        self, sample: Source, n_rows: int, ks: list[int], spherical: bool, draws: Draws, on_fit: Callable[[], object]
    ) -> None:
        self.sample, self.n_rows, self.spherical, path = sample, n_rows, spherical, []
        for (fit,) in grow(sample, ks, spherical, draws):
            path.append(fit)
            on_fit()
        self.path = {fit.k: fit for fit in improve_by_merging(sample, path, spherical)}
        sizes = [own.tolist() for own in all_to_host(sample, [fit.totals.weights for fit in self.path.values()])]
        self.host_centers = dict(zip(ks, all_to_host(sample, [fit.centers for fit in self.path.values()]), strict=True))
        self.grid = _grid_steps(self.sample)
        # What rounding took out is put back (Sheppard, 1898), or each point of the grid would pass for a cluster.
        blur = n_rows * float(sample.backend.xp.sum(self.grid * self.grid)) / 12
        self.steps = steps_of([fit.inertia + blur for fit in self.path.values()], sizes)
        self.elbows = elbows(self.steps, n_rows)
        self.outlier_k = self.elbows[0].step.k if self.elbows else ks[-1]
        """The outlier clusters of the fit for this k hold the rows that say nothing of the data's shape."""

    def without_outliers(self) -> Source:
        """Return the sample, less the rows of its outlier clusters."""
        fit = self.path[self.outlier_k]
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
    points = block.points(slice(None, None, -(-block.n_rows // _GRID_ROWS)))
    ascending = xp.sort(points.to_dense() if block.is_sparse else points, axis=0)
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
