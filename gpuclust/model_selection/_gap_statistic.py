"""The gap statistic (Tibshirani, Walther and Hastie, 2001): how much tighter clusters are than those of plain noise.

The noise is uniform in a box along the principal axes. Of the common shapes with no clusters it is the one that k-means
fits best, so data that beats it beats a Gaussian too. The box has exactly the data's covariance, which makes for a
sharp comparison, or else the data's extent, as in the paper.
"""

import math
import statistics
from bisect import bisect_right

from gpuclust._backend.arrays import Array
from gpuclust._backend.draws import Draws
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust.cluster._kmeans.kmeans_path import KMeansFit, grow
from gpuclust.decomposition._principal_axes import Axes

_ROWS, _ROWS_PER_CENTER = 2048, 16
_REFERENCES = 2
_MAX_FITS = 400
SIGNIFICANT = 3.0
"""Standard errors."""


class _Reference:
    """k-means on one set of noise, fitted only as far up as is asked for."""

    def __init__(self, data: Source, ks: list[int], spherical: bool, draws: Draws) -> None:
        self._path = grow(data, ks, spherical, draws, thorough=False)
        self._fits: list[KMeansFit] = []

    def fit_(self, at: int) -> KMeansFit:
        while len(self._fits) <= at:
            self._fits.append(next(self._path))
        return self._fits[at]

    def fall(self, at: int) -> float:
        return log_fall(self.fit_(0).inertia, self.fit_(at).inertia)


class GapStatistic:
    """For the ascending `ks`, which start at 1."""

    def __init__(
        self, data: Source, axes: Axes, ks: list[int], spherical: bool, draws: Draws, extents: Array | None = None
    ) -> None:
        n_rows = min(data.n_rows, max(_ROWS, _ROWS_PER_CENTER * ks[-1]))

        def new() -> _Reference:
            return _Reference(_noise(data, axes, extents, n_rows, spherical, draws), ks, spherical, draws)

        self._new = new
        self._ks = ks
        self._references = [self._new() for _ in range(_REFERENCES)]

    def gap(self, k: int, fall: float) -> tuple[float, float]:
        """For a `fall` in log inertia from one cluster to k: how far it beats the noise's, and the standard error."""
        return self._gap(bisect_right(self._ks, k) - 1, fall, self._references[:_REFERENCES], reach=2)

    def z(self, k: int, fall: float) -> float:
        """The gap in standard errors. While it is a close call, more references are drawn, as many as are cheap."""
        at, count, (size, error) = bisect_right(self._ks, k) - 1, _REFERENCES, self.gap(k, fall)
        while error and 2 * count * self._ks[at] <= _MAX_FITS:
            z = size / error
            if abs(z - SIGNIFICANT) > 2.5 * math.sqrt((1 + z * z / 2) / (count + 1)):  # its own standard error
                break
            count *= 2
            self._references += [self._new() for _ in range(count - len(self._references))]
            size, error = self._gap(at, fall, self._references[:count], reach=min(2, k // 8))
        return size / error if error else 0.0

    def _gap(self, at: int, fall: float, references: list[_Reference], reach: int) -> tuple[float, float]:
        """A few references say little about one k's spread, so it is pooled with that of `reach` more on each side."""
        around = range(max(1, at - reach), min(at + reach + 1, len(self._ks)))
        falls = {index: [reference.fall(index) for reference in references] for index in around}
        finite = {index: each for index, each in falls.items() if all(map(math.isfinite, each))}
        if at not in finite:
            return 0.0, 0.0
        variance = statistics.fmean(map(statistics.variance, finite.values()))
        return fall - statistics.fmean(finite[at]), math.sqrt(variance * (1 + 1 / len(references)))


def log_fall(before: float, after: float) -> float:
    return 0.0 if after >= before else math.log(before) - math.log(after) if after > 0 else math.inf


def extents_along(data: Source, origin: Array, directions: Array | None) -> Array:
    """How far the rows stretch along each direction, or along each column."""
    xp = data.backend.xp

    def extremes(block: Block) -> list[Array]:
        points = block.points() if directions is None else (block.points() - origin) @ directions.T
        return [xp.min(points, axis=0), xp.max(points, axis=0)]

    corners = xp.stack(data.in_small_blocks(data.n_features).reduce(extremes))
    return xp.max(corners, axis=0) - xp.min(corners, axis=0)


def _noise(data: Source, axes: Axes, extents: Array | None, n_rows: int, spherical: bool, draws: Draws) -> Source:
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
        if data.stored_in_float32 and not spherical and 1e-20 < magnitude < 1e20
        else points
    )
    return Source([Block(backend, values, magnitude * 1.001, resolution=data.resolution)])
