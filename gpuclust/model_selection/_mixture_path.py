"""Gaussian mixtures for many k, and the uniform noise that their BIC (Schwarz, 1978) must beat."""

import math
from collections.abc import Callable

from gpuclust._backend.arrays import Array
from gpuclust._backend.draws import Draws
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust.decomposition._principal_axes import principal_axes
from gpuclust.mixture._em import MixtureFit, em
from gpuclust.mixture._m_step import MixtureModel
from gpuclust.mixture._starts import (
    SAMPLE_MAX_ITER,
    SAMPLE_TOL,
    contenders,
    standardised,
    starts_at,
    whitened,
    whitened_kmeans,
)
from gpuclust.model_selection._select_k import SampleFits


def fit_mixtures(
    data: Source,
    sample: Source,
    model: MixtureModel,
    centers: list[Array],
    draws: Draws,
    on_iteration: Callable[[], object],
) -> list[MixtureFit]:
    """Fit a mixture for each set of k-means `centers`, which are in standardised coordinates.

    As in `GaussianMixture`, k-means on whitened rows gives each a rival start. They all converge together on the
    sample, and the winners are finished together on all the rows.
    """
    standard = standardised(model)
    runs = [starts_at(sample, model, [(standard, own)]) for own in centers]
    if not model.kind.isotropic and data.n_features > 1:
        white = whitened(model, sample)
        mapped = white.of_sample(sample)
        for rivals, own in zip(runs[1:], centers[1:], strict=True):
            rivals += starts_at(sample, model, [(white, whitened_kmeans(mapped, own.shape[0], draws))])
    fits = em(sample, model, list(map(contenders, runs)), SAMPLE_MAX_ITER, SAMPLE_TOL, on_iteration)
    if sample.n_rows == data.n_rows:
        return fits
    return em(data, model, [[fit.components] for fit in fits], SAMPLE_MAX_ITER, SAMPLE_TOL, on_iteration)


def box_bic(sample_fits: SampleFits, model: MixtureModel) -> float:
    """Compute the BIC of uniform noise in a box round the rows, along their columns or along their principal axes.

    A mixture needs many components to imitate a flat density, and they would pass for clusters. The sample is in
    standardised coordinates, and the rows of its outlier clusters count as lying inside the box.
    """
    bulk, grid, units = sample_fits.without_outliers(), sample_fits.grid, standardised(model).units
    xp, axes, ridge = bulk.backend.xp, principal_axes(bulk, len), model.ridge / units / units

    def log_volume(directions: Array | None) -> float:
        widths = _extents_along(bulk, axes.mean, directions) + (grid if directions is None else abs(directions) @ grid)
        # A direction with no spread is given the density that the ridge gives it in a mixture.
        least = xp.sqrt(2 * math.pi * (ridge if directions is None else (directions * directions) @ ridge))
        return float(xp.sum(xp.log(xp.maximum(widths, least)) + xp.log(units)))

    n, d = sample_fits.n_rows, bulk.n_features
    boxes = [(log_volume(None), 2 * d)]
    if axes.directions.shape[0] == d:
        boxes.append((log_volume(axes.directions), d * (d + 3) // 2))
    return min(2 * n * volume + n_parameters * math.log(n) for volume, n_parameters in boxes)


def _extents_along(data: Source, origin: Array, directions: Array | None) -> Array:
    """Measure how far the rows stretch along each direction, or along each column."""
    xp = data.backend.xp

    def extremes(block: Block) -> list[Array]:
        points = block.points() if directions is None else (block.points() - origin) @ directions.T
        return [xp.min(points, axis=0), xp.max(points, axis=0)]

    corners = xp.stack(data.in_small_blocks(data.n_features).reduce(extremes))
    return xp.max(corners, axis=0) - xp.min(corners, axis=0)
