"""The spread of each column that a mixture's default ridge is relative to.

It depends on the weighted data alone, never on a start or the number of components, so that likelihoods compare.
"""

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._primitives.columns import column_spreads
from gpuclust._primitives.weighted_sampling import draw_rows

_STRIDE = 4
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_ROUNDING = 2.0**-49


def column_variances(data: Source) -> Array:
    """Positive, (n_features,): each column's variance, capped by how tightly its densest parts are packed.

    Without the cap, outliers or far-apart groups would set a ridge that swamps every tight cluster.
    A constant column takes the mean of the others.
    """
    xp = data.backend.xp
    overall = data.reduce(column_spreads)
    deviations = xp.where(overall.deviations > _ROUNDING * xp.abs(overall.means), overall.deviations, 0.0)
    variances = xp.minimum(deviations, 10 * _local_deviations(data, overall.weight)) ** 2
    n_varying = int(xp.count_nonzero(variances))
    typical = float(xp.sum(variances)) / n_varying if n_varying else float(xp.max(overall.means**2)) or 1.0
    return xp.where(variances > 0, variances, typical)


def _local_deviations(data: Source, weight: float) -> Array:
    """The standard deviation of a normal whose peak is as dense as the column's densest tenth; infinite if unknown."""
    backend, xp = data.backend, data.backend.xp
    n_quantiles = max(16, min(256, 2**18 // data.n_features))
    evenly_spread = (backend.arange(_STRIDE * n_quantiles, xp.float64) + 1) * _GOLDEN_RATIO % 1
    rows = draw_rows(data, data.map(Block.row_weights), weight, evenly_spread)
    quantiles = xp.sort(data.take(rows), axis=0)[::_STRIDE, :]
    gaps = quantiles[1:, :] - quantiles[:-1, :]
    distinct = gaps > _ROUNDING * xp.abs(quantiles[1:, :])
    tenths = xp.count_nonzero(distinct, axis=0)[None, :] // 10
    tight = xp.take_along_axis(xp.sort(xp.where(distinct, gaps, xp.inf), axis=0), tenths, axis=0)[0, :]
    return tight * (n_quantiles / 2.5)  # the peak of a normal's density is 1 / (2.5 sd)
