"""Scoring the partitions of a sweep, all of them in each pass."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._backend.draws import Draws
from gpuclust._backend.record import CallRecord
from gpuclust._backend.selection import host_backend
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._data.sparse_namespace import for_sparse_rows
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._primitives.fit_layout import FitLayout
from gpuclust._primitives.metrics import Metric
from gpuclust._primitives.totals import ClusterTotals
from gpuclust.metrics._criteria import calinski_harabasz, davies_bouldin, radius_sums
from gpuclust.metrics._silhouette import Labellings, silhouettes

# This many pairs times columns take about a second on two CPU cores. A GPU has the same limit, so that results agree.
_AFFORDABLE = 2**36
_LEAST_ROWS, _MOST_ROWS = 512, 4096


def partition_scores(
    data: Source, metric: Metric, labellings: Labellings, totals: list[ClusterTotals] | None, how: Any, draws: Draws
) -> dict[str, Any]:
    """Compute each labelling's silhouette and, given its `totals` on the host, the indices that need means.

    `how` is "auto", "exact", a number of rows to sample, or None for no silhouettes. One pass serves all the scores.
    """
    layout = FitLayout(data.backend, tuple(sizes.shape[0] for sizes in labellings.sizes))
    undefined = np.array([how is None or np.count_nonzero(own) < 2 for own in all_to_host(data, labellings.sizes)])
    radii = None
    if totals:
        means = layout.unstack(_moved(totals[0].xp.concat([own.means for own in totals]), data.backend))
        radii = partial(radius_sums, means=means)
    if undefined.all():
        sums = radii and data.reduce(lambda block: radii(block, labellings.of_block(block)))
        found = np.zeros((2, len(undefined)))
    else:
        rows = sampled_rows(data, _silhouette_rows(data, how), draws)
        batches = silhouettes(data, metric, labellings, rows, radii)
        sums, found = radii and next(batches), _mean_and_error(data, batches, rows.shape[0])
    scores = dict(zip(["silhouette", "silhouette_se"], np.where(undefined, math.nan, found), strict=True))
    if not totals:
        return scores
    # The host's own record lets the few means, not the size of the data, say whether its kernels are worth loading.
    host = data.backend if data.backend.on_host else replace(totals[0].backend, record=CallRecord())
    on_host = Source([Block(host, totals[0].means, data.magnitude)])
    pairs = zip(totals, layout.unstack(to_host(sums)), strict=True)
    return scores | {
        "calinski_harabasz": [calinski_harabasz(data, own) for own in totals],
        "davies_bouldin": [davies_bouldin(on_host, *pair) for pair in pairs],
    }


def all_to_host(data: Source, parts: list[Array]) -> list[Array]:
    """Bring an array for each of several fits to the host, with one wait for the device."""
    layout = FitLayout(data.backend, tuple(part.shape[0] for part in parts))
    return layout.unstack(_moved(layout.stack(parts), _host_for(data)))


def _host_for(data: Source) -> Backend:
    return for_sparse_rows(host_backend(data.backend)) if data.is_sparse else host_backend(data.backend)


def _moved(array: Array, backend: Backend) -> Array:
    return array.on(backend) if isinstance(array, SparseRows) else backend.asarray(array)


def totals_on_host(data: Source, totals: list[ClusterTotals]) -> list[ClusterTotals]:
    """Bring the totals of several fits to the host, where small sums over them cost no launches."""
    fields = (all_to_host(data, list(parts)) for parts in zip(*(own.arrays for own in totals), strict=True))
    return [ClusterTotals(_host_for(data), *arrays) for arrays in zip(*fields, strict=True)]


def _silhouette_rows(data: Source, how: Any) -> int:
    n, affordable = data.n_rows, _AFFORDABLE // (data.n_rows * (data.n_features + 16))
    automatic = n if affordable >= n else min(max(affordable, _LEAST_ROWS), _MOST_ROWS)
    return int(min(n, {"auto": automatic, "exact": n}.get(how, how)))


def _mean_and_error(data: Source, batches: Iterator[Array], count: int) -> Array:
    xp = data.backend.xp
    means, squares = to_host(sum(xp.sum(xp.stack([widths, widths * widths]), axis=2) for widths in batches)) / count
    return np.array([means, np.sqrt(np.maximum(squares - means**2, 0) / max(count - 1, 1) * (1 - count / data.n_rows))])


def sampled_rows(data: Source, count: int, draws: Draws) -> Array:
    """Draw `count` ascending row numbers, or return them all if there are no more than that."""
    if count >= data.n_rows:
        return data.backend.arange(data.n_rows)
    return data.backend.asarray(np.sort(draws.distinct_rows(data.n_rows, count, None)))
