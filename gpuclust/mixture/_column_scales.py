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
    """What a start divides by. It is the standard deviation, or less if the column has gaps or long tails.

    Groups that lie far apart along a column inflate its standard deviation, and dividing by that would bring them
    closer together than the noise in other columns. The width that the values really fill does not grow with gaps.
    """
    ridge_variances: Array
    """What the default ridge is relative to. It is the variance, capped by how tightly the densest parts are packed.

    Without the cap, outliers or far-apart groups would set a ridge that swamps every tight cluster. A constant column
    takes the mean of the others.
    """


def column_scales(data: Source) -> ColumnScales:
    """Measure the columns in one pass over the data, and on a fixed sample of about a thousand rows."""
    backend, xp, overall = data.backend, data.backend.xp, data.reduce(column_spreads)
    deviations = xp.where(overall.deviations > _ROUNDING * xp.abs(overall.means), overall.deviations, 0.0)
    n_quantiles = max(16, min(256, 2**18 // data.n_features))
    evenly_spread = (backend.arange(_STRIDE * n_quantiles, xp.float64) + 1) * _GOLDEN_RATIO % 1
    rows = draw_rows(data, data.map(Block.row_weights), overall.weight, evenly_spread)
    quantiles = xp.sort(data.take(rows), axis=0)[::_STRIDE, :]

    variances = xp.minimum(deviations, 10 * _densest_deviations(data, quantiles)) ** 2
    n_varying = int(xp.count_nonzero(variances))
    typical = float(xp.sum(variances)) / n_varying if n_varying else float(xp.max(overall.means**2)) or 1.0
    ridge_variances = xp.where(variances > 0, variances, typical)
    units = xp.minimum(deviations, _entropy_deviations(data, quantiles[::_STRIDE, :]))
    units = xp.where(units > 0, units, xp.sqrt(ridge_variances))
    return ColumnScales(
        overall.weight, overall.means, xp.where(deviations > 0, deviations, xp.inf), units, ridge_variances
    )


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
