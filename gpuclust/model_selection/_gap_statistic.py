"""The gap statistic (Tibshirani, Walther and Hastie, 2001): how much tighter clusters are than those of plain noise.

The noise is uniform in a box along the principal axes. Of the common shapes with no clusters it is the one that k-means
fits best, so data that beats it beats a Gaussian too. The box has exactly the data's covariance, which makes for a
sharp comparison, or else the data's extent, as in the paper.
"""

import math
import statistics
from bisect import bisect_right
from dataclasses import replace

from gpuclust._backend.arrays import Array
from gpuclust._backend.draws import Draws
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.block import Block
from gpuclust._data.source import Source, joined
from gpuclust.cluster._kmeans.kmeans_path import grow
from gpuclust.decomposition._principal_axes import Axes

_ROWS, _ROWS_PER_CENTER = 2048, 16
_REFERENCES = 2
_MAX_FITS = 400
SIGNIFICANT = 3.0
"""A gap counts if it is this many standard errors."""


class _References:
    """k-means on several sets of noise, which advance together, and only as far along `ks` as is asked for."""

    def __init__(self, sets: list[Block], ks: list[int], spherical: bool, draws: Draws) -> None:
        noise = replace(joined(sets, None), magnitude=max(block.magnitude for block in sets))
        self._path = grow(Source([noise]), ks, spherical, draws, thorough=False, n_sets=len(sets))
        self._inertias: list[list[float]] = []

    def falls(self, at: int) -> list[float]:
        """List each set's fall in log inertia from one cluster to `ks[at]`."""
        while len(self._inertias) <= at:
            self._inertias.append([fit.inertia for fit in next(self._path)])
        return list(map(log_fall, self._inertias[0], self._inertias[at]))


class GapStatistic:
    """Compares k-means on some data with k-means on noise of its shape, for the ascending `ks`, which start at 1."""

    def __init__(
        self, data: Source, axes: Axes, ks: list[int], spherical: bool, draws: Draws, extents: Array | None = None
    ) -> None:
        n_rows = min(data.n_rows, max(_ROWS, _ROWS_PER_CENTER * ks[-1]))

        def draw(count: int) -> _References:
            sets = [_noise(data, axes, extents, n_rows, spherical, draws) for _ in range(count)]
            return _References(sets, ks, spherical, draws)

        self._draw, self._ks, self._batches = draw, ks, [draw(_REFERENCES)]

    def gap(self, k: int, fall: float) -> tuple[float, float]:
        """Return how far a `fall` in log inertia from one cluster to k beats the noise's, and the standard error."""
        return self._gap(bisect_right(self._ks, k) - 1, fall, n_batches=1, reach=2)

    def z(self, k: int, fall: float) -> float:
        """Return the gap in standard errors. While it is a close call, double the references, if that is cheap."""
        at, count, n_batches, (size, error) = bisect_right(self._ks, k) - 1, _REFERENCES, 1, self.gap(k, fall)
        while error and 2 * count * self._ks[at] <= _MAX_FITS:
            z = size / error
            standard_error_of_z = math.sqrt((1 + z * z / 2) / (count + 1))
            if abs(z - SIGNIFICANT) > 2.5 * standard_error_of_z:
                break
            if n_batches == len(self._batches):
                self._batches.append(self._draw(count))
            count, n_batches = 2 * count, n_batches + 1
            size, error = self._gap(at, fall, n_batches, reach=min(2, k // 8))
        return size / error if error else 0.0

    def _gap(self, at: int, fall: float, n_batches: int, reach: int) -> tuple[float, float]:
        """A few references say little about one k's spread, so it is pooled with that of `reach` more on each side."""
        around = range(max(1, at - reach), min(at + reach + 1, len(self._ks)))
        falls = {
            index: [each for batch in self._batches[:n_batches] for each in batch.falls(index)] for index in around
        }
        finite = {index: each for index, each in falls.items() if all(map(math.isfinite, each))}
        if at not in finite:
            return 0.0, 0.0
        variance = statistics.fmean(map(statistics.variance, finite.values()))
        return fall - statistics.fmean(finite[at]), math.sqrt(variance * (1 + 1 / len(finite[at])))


def log_fall(before: float, after: float) -> float:
    """Measure how far a cost has fallen, on a log scale."""
    return 0.0 if after >= before else math.log(before) - math.log(after) if after > 0 else math.inf


def extents_along(data: Source, origin: Array, directions: Array | None) -> Array:
    """Measure how far the rows stretch along each direction, or along each column."""
    xp = data.backend.xp

    def extremes(block: Block) -> list[Array]:
        points = block.points() if directions is None else (block.points() - origin) @ directions.T
        return [xp.min(points, axis=0), xp.max(points, axis=0)]

    corners = xp.stack(data.in_small_blocks(data.n_features).reduce(extremes))
    return xp.max(corners, axis=0) - xp.min(corners, axis=0)


def _noise(data: Source, axes: Axes, extents: Array | None, n_rows: int, spherical: bool, draws: Draws) -> Block:
    """Draw uniform rows in a box along the axes, with the data's covariance or else with these extents."""
    backend, xp = data.backend, data.backend.xp
    n_axes = max(1, min(n_rows - 1, sum(square > 0 for square in axes.squares)))
    points = backend.asarray(draws.uniform((n_rows, n_axes)))
    points -= xp.mean(points, axis=0)
    if extents is None:
        values, vectors = xp.linalg.eigh(points.T @ points / n_rows)
        variances = xp.asarray(axes.squares[:n_axes], dtype=xp.float64, device=backend.device) / axes.weight
        points = points @ (vectors / xp.sqrt(xp.maximum(values, 1e-12)) @ vectors.T * xp.sqrt(variances))
    else:
        points *= extents[:n_axes]
    if spherical:
        points = points @ axes.directions[:n_axes, :] + axes.mean
        points /= xp.sqrt(xp.maximum(row_dots(xp, points, points), 1e-300))[:, None]
    magnitude = 1.0 if spherical else float(xp.max(xp.abs(points)))
    values = (
        xp.astype(points, xp.float32)
        if data.stored_in_float32 and not spherical and 1e-20 < data.magnitude < 1e20 and magnitude > 1e-20
        else points
    )
    return Block(backend, values, magnitude * 1.001, resolution=data.resolution)
