"""Scores of a partition that need only its clusters' totals and means."""

import math
from itertools import accumulate

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._primitives.distances import all_distances, own_distances
from gpuclust._primitives.metrics import metric_named
from gpuclust._primitives.totals import ClusterTotals, label_weights


def calinski_harabasz(data: Source, totals: ClusterTotals) -> float:
    """Compute the variance between clusters over that within them (Calinski and Harabasz, 1974), or NaN for one."""
    xp = totals.xp
    k, within, between = int(xp.count_nonzero(totals.weights)), float(xp.sum(totals.scatters)), totals.between()
    if k < 2:
        return math.nan
    if not within:
        return math.inf if between else 0.0
    return float(between / within * (data.n_rows - k) / (k - 1))


def radius_sums(block: Block, labels: Array, means: list[Array]) -> Array:
    """Add up the distances from each cluster's rows to its mean, for each labelling, and stack the results."""
    backend, xp = block.backend, block.backend.xp
    *firsts, n_clusters = accumulate((own.shape[0] for own in means), initial=0)
    distances = xp.sqrt(xp.concat([own_distances(block, own, labels[at, :]) for at, own in enumerate(means)]))
    clusters = xp.reshape(labels + xp.astype(backend.indices(firsts), labels.dtype)[:, None], (-1,))
    return label_weights(Block(backend, distances[:, None], block.magnitude, distances), clusters, n_clusters)


def davies_bouldin(data: Source, totals: ClusterTotals, radius_sums: Array) -> float:
    """Average each cluster's worst ratio of two radii to the distance between means (Davies and Bouldin, 1979)."""
    backend, xp, filled = data.backend, data.backend.xp, totals.weights > 0
    means, radii = totals.means[filled], radius_sums[filled] / totals.weights[filled]
    if (k := radii.shape[0]) < 2:
        return math.nan
    total: float = 0.0
    for span in spans(k, 16 * backend.tile_rows(k)):
        apart = all_distances(data.block_of(means[span, :], None), metric_named("euclidean"), means, 1.0, xp.float64)
        spreads = xp.where(backend.arange(k)[span, None] == backend.arange(k), 0.0, radii[span, None] + radii)
        ratios = xp.where(apart > 0, spreads / xp.where(apart > 0, apart, 1.0), xp.where(spreads > 0, xp.inf, spreads))
        total += float(xp.sum(xp.max(ratios, axis=1)))
    return total / int(k)


def spherical_bic(data: Source, totals: ClusterTotals, scale: float) -> float:
    """Compute the BIC of k round Gaussians of a common variance, with each row wholly in one (Pelleg and Moore, 2000).

    The data has been multiplied by `scale`.
    """
    xp, n, d = totals.xp, data.n_rows, data.n_features
    sizes, within = totals.weights[totals.weights > 0], float(xp.sum(totals.scatters))
    if not within:
        return -math.inf
    log_variance = math.log(within) - math.log(n * d) - 2 * math.log(scale)
    log_likelihood = float(xp.sum(sizes * xp.log(sizes / n))) - n * d / 2 * (math.log(2 * math.pi) + log_variance + 1)
    return float(-2 * log_likelihood + sizes.shape[0] * (d + 1) * math.log(n))
