"""Gap statistics (Tibshirani, Walther and Hastie, 2001): how much tighter clusters are than those of reference noise.

The score in a sweep's table uses a uniform box, as the paper does. The test of whether there are clusters uses noise
that has the data's own columns, because skewed or discrete noise is tighter than any box.
"""

import math
from dataclasses import dataclass

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._data.source import Source
from gpuclust.decomposition._principal_axes import principal_axes
from gpuclust.model_selection._host_sample import fixed_draws, host_block, kmeans_together, some_rows, unrounded

_ROWS, _ROWS_PER_CENTER = 2048, 16
_BOXES = 2
_MAX_COLUMNS = 64
_MATCHING_ROUNDS = 4
LARGE_GAP = 0.12
"""A single lump very seldom shows a gap this large."""
# References are only roughly like any one lump, and more centres show up more of the difference. So a gap must be
# large as well as sure. These are the references, standard errors and fall in log inertia that a gap needs
# (benchmark "choosing_k").
_FOR_TWO, _FOR_MORE = (24, 2.0, 0.01), (4, 3.0, LARGE_GAP)


def box_gaps(points: Array, falls: dict[int, float], spherical: bool) -> tuple[Array, Array]:
    """Compare each k's fall in log inertia with that of uniform noise, and return the gaps and their standard errors.

    The noise fills a box along the principal axes, and has the covariance of the `points`. Its curve is smooth, so it
    is fitted for every k up to 6 and then for each doubling, and the rest is interpolated.
    """
    n_rows = min(len(points), max(_ROWS, _ROWS_PER_CENTER * max(falls)))
    largest = min(max(falls), n_rows)
    ks = sorted({min(k, largest) for k in [*range(1, 6), *(6 << times for times in range(largest.bit_length()))]})
    mean, variances, axes = _principal_axes(points)
    sets = np.array([_whitened(own) for own in fixed_draws().uniform((_BOXES, n_rows, len(variances)))])
    sets *= np.sqrt(variances)
    sets = _directions(sets @ axes + mean) if spherical else sets
    noise = _falls(sets, ks, spherical)
    ks, noise = (each[np.isfinite(noise).all(axis=1)] for each in (np.array(ks), noise))
    # Two references say little about one k's spread, so it is pooled with that of its neighbours.
    spreads = [noise[max(at - 2, 1) : at + 3].var(axis=1, ddof=1).mean() if at else 0.0 for at in range(len(ks))]
    expected, errors = (
        np.interp(np.log(list(falls)), np.log(ks), each)
        for each in (noise.mean(axis=1), np.sqrt(np.multiply(spreads, 1 + 1 / _BOXES)))
    )
    return np.array(list(falls.values())) - expected, errors


@dataclass(frozen=True)
class Gap:
    """How much lower the log inertia of a fit is than that of the references, and whether that is enough to count."""

    size: float
    counts: bool


def lump_gaps(points: Array, ks: list[int], spherical: bool) -> dict[int, Gap]:
    """Compare k-means on the `points` with k-means on single lumps that have their columns and their correlations."""
    points = points[some_rows(len(points), _ROWS)]
    if points.shape[1] > _MAX_COLUMNS:
        mean, _, axes = _principal_axes(points)
        points, spherical = (points - mean) @ axes[:_MAX_COLUMNS].T, False
    points = points[:, np.ptp(points, axis=0) > 0]
    ks = [k for k in ks if 1 < k <= len(points) / 2]
    if not ks or not points.size:
        return {}
    lumps, gaps = _lumps(points, _FOR_TWO[0] if 2 in ks else _FOR_MORE[0]), {}
    lumps = _directions(lumps) if spherical else lumps
    for some, (n_lumps, n_errors, least) in ((ks[: 2 in ks], _FOR_TWO), (ks[2 in ks :], _FOR_MORE)):
        if some:
            # The data is fitted just as the references are, but twice, since a quick fit may miss the best.
            sets = np.concatenate([[points, points], lumps[:n_lumps]])
            # Several centres could use up the few values of a grid, and the log of what is left is mere luck.
            sets = np.array(list(map(unrounded, sets))) if some[0] > 2 else sets
            falls = _falls(sets, [1, *some], False)[1:]
            for k, own, noise in zip(some, falls[:, :2].max(axis=1), falls[:, 2:], strict=True):
                gaps[k] = _gap(own, noise, n_errors, least)
    return gaps


def _gap(fall: float, noise: Array, n_errors: float, least: float) -> Gap:
    if not np.isfinite(noise).all():
        return Gap(0.0, False)
    # A quick fit that went astray falls too little, so the spread is measured on the other side of the median.
    middle = float(np.median(noise))
    spread = math.sqrt(np.mean((noise[noise >= middle] - middle) ** 2))
    return Gap(fall - middle, fall - middle > max(n_errors * spread, least))


def _lumps(points: Array, count: int) -> Array:
    """Shuffle each column of the points into the order of a Gaussian's column, which makes a Gaussian copula.

    Skewed or discrete columns weaken the Gaussian's correlations, so those are first adjusted until the result has
    the correlations of the points (Ruscio and Kaczetow, 2008).
    """
    ascending, draws = np.sort(points.T, axis=1), fixed_draws()
    wanted = latent = _correlations(points)

    def draw() -> Array:
        normal, lump = _matrix_power(latent, 0.5) @ _whitened(draws.normal(points.shape)).T, np.empty_like(ascending)
        np.put_along_axis(lump, normal.argsort(axis=1), ascending, axis=1)
        return lump.T

    for _ in range(_MATCHING_ROUNDS):
        latent = latent + wanted - _correlations(draw())
    return np.array([draw() for _ in range(count)])


def _falls(sets: Array, ks: list[int], spherical: bool) -> Array:
    """Measure each set's fall in log inertia for each of `ks`, which start at 1, with shape (n_ks, n_sets)."""
    path = kmeans_together(sets.reshape(-1, sets.shape[-1]), len(sets), ks, spherical)
    inertias = np.array([[fit.inertia for fit in fits] for fits in path])
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(inertias < inertias[0], np.log(inertias[0] / inertias), 0.0)


def _principal_axes(points: Array) -> tuple[Array, Array, Array]:
    """Return the mean of the points, their variances along the principal axes, and those axes as rows."""
    axes = principal_axes(Source([host_block(points)]), len)
    count = max(1, sum(square > 0 for square in axes.squares))
    return axes.mean, np.array(axes.squares[:count]) / axes.weight, axes.directions[:count]


def _correlations(points: Array) -> Array:
    return np.atleast_2d(np.corrcoef((points / np.ptp(points, axis=0)).T))


def _whitened(points: Array) -> Array:
    centred = points - points.mean(axis=0)
    return centred @ _matrix_power(centred.T @ centred / len(points), -0.5)


def _matrix_power(symmetric: Array, power: float) -> Array:
    values, vectors = np.linalg.eigh(symmetric)
    return vectors * np.maximum(values, 1e-9) ** power @ vectors.T


def _directions(sets: Array) -> Array:
    return sets / np.maximum(np.linalg.norm(sets, axis=-1, keepdims=True), 1e-300)
