"""Gaussian mixtures for many k, and the BIC (Schwarz, 1978) that chooses among them."""

import math
from collections.abc import Callable

from gpuclust._backend.arrays import Array
from gpuclust._data.source import Source
from gpuclust.cluster._kmeans.lloyd import no_progress
from gpuclust.mixture._em import MixtureFit, Model, em, em_together, start_at
from gpuclust.model_selection._gap_statistic import extents_along
from gpuclust.model_selection._select_k import SampleFits

_MAX_ITER, _TOL = 100, 1e-3


def fit_mixtures(
    data: Source, sample_fits: SampleFits, model: Model, ks: list[int], on_fit: Callable[[], object]
) -> list[MixtureFit]:
    """Each starts from the survey's k-means, converges on its sample, and is finished on all the rows."""
    fits = []
    for k in ks:
        start = start_at(sample_fits.sample, model, sample_fits.path[k].centers)
        fits.append(em(sample_fits.sample, model, start, _MAX_ITER, _TOL, no_progress))
        on_fit()
    return fits if sample_fits.sample.n_rows == data.n_rows else em_together(data, model, fits, _MAX_ITER, _TOL)


def box_bic(sample_fits: SampleFits, model: Model) -> float:
    """Of uniform noise in the box round the rows, along their columns or their principal axes; strays count as inside.

    A mixture needs many components to imitate a flat density, and they would pass for clusters.
    """
    bulk, xp = sample_fits.bulk, sample_fits.bulk.backend.xp

    def log_volume(directions: Array | None) -> float:
        widths = extents_along(bulk, sample_fits.axes.mean, directions) + (
            sample_fits.grid if directions is None else abs(directions) @ sample_fits.grid
        )
        ridge = model.ridge if directions is None else (directions * directions) @ model.ridge
        # A direction with no spread is given the density that the ridge gives it in a mixture.
        return float(xp.sum(xp.log(xp.maximum(widths, xp.sqrt(2 * math.pi * ridge)))))

    n, d, axes = sample_fits.n_rows, bulk.n_features, sample_fits.axes.directions
    boxes = [(log_volume(None), 2 * d), *([(log_volume(axes), d * (d + 3) // 2)] if axes.shape[0] == d else [])]
    return min(2 * n * volume + count * math.log(n) for volume, count in boxes)
