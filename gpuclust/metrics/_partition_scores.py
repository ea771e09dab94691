"""Scoring the partitions of a sweep, all of them in each pass."""

import math
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.draws import Draws
from gpuclust._data.block import Block
from gpuclust._data.source import PerFit, Source
from gpuclust._primitives.metrics import Metric
from gpuclust._primitives.totals import ClusterTotals
from gpuclust.metrics._criteria import calinski_harabasz, davies_bouldin, radius_sums
from gpuclust.metrics._silhouette import Labellings, silhouettes

# This many pairs times columns take about a second on two CPU cores. A GPU has the same limit, so that results agree.
_AFFORDABLE = 2**36
_LEAST_ROWS, _MOST_ROWS = 512, 4096


def geometric_scores(data: Source, labellings: Labellings, totals: list[ClusterTotals]) -> dict[str, list[float]]:
    """Compute the Calinski-Harabasz and Davies-Bouldin indices of each labelling."""

    def radii(block: Block) -> PerFit:
        labels = labellings.of_block(block)
        return PerFit(radius_sums(block, labels[index, :], own.means) for index, own in enumerate(totals))

    return {
        "calinski_harabasz": [calinski_harabasz(data, own) for own in totals],
        "davies_bouldin": [davies_bouldin(data, *pair) for pair in zip(totals, data.reduce(radii), strict=True)],
    }


def silhouette_scores(data: Source, metric: Metric, labellings: Labellings, how: Any, draws: Draws) -> dict[str, Array]:
    """Compute the mean silhouette of each labelling, and its standard error.

    `how` is "auto", "exact", a number of rows to sample, or None for no silhouettes.
    """
    n, xp = data.n_rows, data.backend.xp
    undefined = np.array([how is None or int(xp.count_nonzero(sizes)) < 2 for sizes in labellings.sizes])
    means, errors = np.zeros((2, len(undefined)))
    if not undefined.all():
        affordable = _AFFORDABLE // (n * (data.n_features + 16))
        automatic = n if affordable >= n else min(max(affordable, _LEAST_ROWS), _MOST_ROWS)
        count = min(n, {"auto": automatic, "exact": n}.get(how, how))
        squares = np.zeros(len(undefined))
        for widths in silhouettes(data, metric, labellings, sampled_rows(data, count, draws)):
            means += to_host(xp.sum(widths, axis=1)) / count
            squares += to_host(xp.sum(widths * widths, axis=1)) / count
        errors = np.sqrt(np.maximum(squares - means**2, 0) / max(count - 1, 1) * (1 - count / n))
    return {"silhouette": np.where(undefined, math.nan, means), "silhouette_se": np.where(undefined, math.nan, errors)}


def sampled_rows(data: Source, count: int, draws: Draws) -> Array:
    """Draw `count` ascending row numbers, or return them all if there are no more than that."""
    if count >= data.n_rows:
        return data.backend.arange(data.n_rows)
    return data.backend.asarray(np.sort(draws.distinct_rows(data.n_rows, count, None)))
