"""The scales of each column that make a mixture independent of its units: one for the ridge, and one for the start.

Both depend on the weighted data alone, never on a seed or on the number of components, so that likelihoods compare.
"""

import math
from dataclasses import dataclass

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._primitives.columns import column_spreads
from gpuclust._primitives.weighted_sampling import draw_rows

_STRIDE = 4
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_ROUNDING = 2.0**-49
_NORMAL_WIDTH = math.sqrt(2 * math.pi * math.e)  # A uniform of this width has the entropy of a standard normal.


@dataclass(frozen=True)
class ColumnScales:
    """Figures for each column, and the total weight of the rows."""

    weight: float
    means: Array
    deviations: Array
    """The standard deviations, with infinity for a constant column, so that dividing by them gives it zeros."""
    units: Array
    """What a start divides by. It is the standard deviation for a normal column, and less the further from normal.

    Groups that lie far apart along a column inflate its standard deviation, and dividing by that would bring them
    closer together than the noise in other columns. A normal with the column's entropy is narrower by some ratio, which
    gaps make large. Taking that ratio out once puts the groups about level with the noise, so it is taken out twice.
    """
    ridge_variances: Array
    """What the default ridge is relative to. It is the variance, capped by how tightly the densest parts are packed.

    Without the cap, outliers or far-apart groups would set a ridge that swamps every tight cluster. A constant column
    takes the mean of the others.
    """


def column_scales(data: Source) -> ColumnScales:
    """Measure the columns in one pass over the data, and on a fixed sample of about a thousand rows."""
    xp, overall = data.backend.xp, data.reduce(column_spreads)
    deviations = xp.where(overall.deviations > _ROUNDING * xp.abs(overall.means), overall.deviations, 0.0)
    quantiles = _quantiles(data, overall.weight)

    variances = xp.minimum(deviations, 10 * _densest_deviations(data, quantiles)) ** 2
    n_varying = int(xp.count_nonzero(variances))
    typical = float(xp.sum(variances)) / n_varying if n_varying else float(xp.max(overall.means**2)) or 1.0
    ridge_variances = xp.where(variances > 0, variances, typical)
    units = xp.where(deviations > 0, deviations / _stretches(data, quantiles, deviations), xp.sqrt(ridge_variances))
    return ColumnScales(
        overall.weight, overall.means, xp.where(deviations > 0, deviations, xp.inf), units, ridge_variances
    )


def stretches(data: Source) -> Array:
    """Find what to multiply each column by, as for `ColumnScales.units`, where the columns have unit variance."""
    weight = float(data.backend.xp.sum(data.whole().row_weights()))
    return _stretches(data, _quantiles(data, weight), data.backend.full(data.n_features, 1.0))


def _stretches(data: Source, quantiles: Array, deviations: Array) -> Array:
    return data.backend.xp.maximum(deviations / _entropy_deviations(data, quantiles[::_STRIDE, :]), 1.0) ** 2


def _quantiles(data: Source, weight: float) -> Array:
    """Estimate evenly spaced quantiles of each column, from rows that are spread evenly over the total `weight`."""
    backend, n_quantiles = data.backend, max(16, min(256, 2**18 // data.n_features))
    evenly_spread = (backend.arange(_STRIDE * n_quantiles, backend.xp.float64) + 1) * _GOLDEN_RATIO % 1
    rows = draw_rows(data, data.map(Block.row_weights), weight, evenly_spread)
    return backend.xp.sort(data.take(rows), axis=0)[::_STRIDE, :]


def _gaps(data: Source, quantiles: Array) -> tuple[Array, Array]:
    """Return the gaps between successive quantiles, and which of them are more than rounding."""
    gaps = quantiles[1:, :] - quantiles[:-1, :]
    return gaps, gaps > _ROUNDING * data.backend.xp.abs(quantiles[1:, :])


def _densest_deviations(data: Source, quantiles: Array) -> Array:
    """Find the deviation of a normal whose peak is as dense as each column's densest tenth, or infinity if unknown."""
    xp, (gaps, distinct) = data.backend.xp, _gaps(data, quantiles)
    tenths = xp.count_nonzero(distinct, axis=0)[None, :] // 10
    tight = xp.take_along_axis(xp.sort(xp.where(distinct, gaps, xp.inf), axis=0), tenths, axis=0)[0, :]
    return tight * (quantiles.shape[0] / 2.5)  # The peak of a normal's density is 1 / (2.5 sd).


def _entropy_deviations(data: Source, quantiles: Array) -> Array:
    """Find the deviation of a normal with each column's entropy (Vasicek, 1976), or infinity if it has few values."""
    xp, (gaps, distinct) = data.backend.xp, _gaps(data, quantiles)
    counts = xp.astype(xp.count_nonzero(distinct, axis=0), xp.float64)
    mean_logs = xp.sum(xp.log(xp.where(distinct, gaps, 1.0)), axis=0) / xp.maximum(counts, 1.0)
    return xp.where(2 * counts > gaps.shape[0], xp.exp(mean_logs) * counts / _NORMAL_WIDTH, xp.inf)
