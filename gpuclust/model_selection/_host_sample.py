"""The rows on which a sweep's fits are judged. They are few and lie on the host, so judging never waits for a GPU."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.draws import Draws
from gpuclust._backend.selection import resolve_backend
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._data.sparse_namespace import for_sparse_rows
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._primitives.nearest import nearest_centers
from gpuclust.cluster._kmeans.kmeans_path import grow
from gpuclust.cluster._kmeans.lloyd import KMeansFit
from gpuclust.model_selection._elbow import is_outlier_cluster

_GLANCE = 256  # A column with no repeats among this many rows is not rounded enough to matter.


def fixed_draws() -> Draws:
    """Start the random numbers that judge fits. They never vary, so that a verdict does not hang on the seed."""
    return Draws(0)


def some_rows(n_rows: int, count: int) -> Array:
    """Choose `count` ascending row numbers, always the same ones, or all the rows if there are no more than that."""
    return np.arange(n_rows) if count >= n_rows else np.sort(fixed_draws().distinct_rows(n_rows, count, None))


def host_points(sample: Block) -> Array:
    """Bring a sample to the host as float64 points, which are sparse if it is."""
    return sample.on_host().points() if sample.is_sparse else to_host(sample.points())


def taken(points: Array, rows: Array) -> Array:
    """Take these rows of dense or sparse points."""
    return points.take(rows) if isinstance(points, SparseRows) else points[rows]


def host_block(points: Array, magnitude: float = 0.0) -> Block:
    """Wrap points for the CPU, so that the result is the same whatever the sweep's backend."""
    backend = replace(resolve_backend("numpy", None), threads=1)
    magnitude = 1.001 * max(_magnitude(points), magnitude) or 1.0
    if isinstance(points, SparseRows):
        return Block(backend := for_sparse_rows(backend), points.on(backend), magnitude)
    return Block(backend, np.ascontiguousarray(points), magnitude)


def _magnitude(points: Array) -> float:
    return float(np.abs(points.values if isinstance(points, SparseRows) else points).max(initial=0))


def nearest_labels(points: Array, centers: Array) -> Array:
    """Label each point by its nearest centre."""
    return nearest_centers(host_block(points, _magnitude(centers)), centers)


def real_clusters(labels: Array) -> Array:
    """List the labels of the clusters that hold more than outliers."""
    sizes = np.bincount(labels)
    return np.flatnonzero([not is_outlier_cluster(size, len(labels), len(sizes)) for size in sizes.tolist()])


def kmeans_together(points: Array, n_sets: int, ks: list[int], spherical: bool) -> Iterator[list[KMeansFit]]:
    """Yield, for each of the ascending `ks`, a quick k-means fit to each of `n_sets` equal runs of the points."""
    block = replace(host_block(points), resolution=1e-28 * spherical)
    return grow(Source([block]), ks, spherical, fixed_draws(), thorough=False, n_sets=n_sets)


def unrounded(points: Array) -> Array:
    """Spread each repeated value evenly over the interval that rounds to it, so that a grid is no set of clusters.

    The interval reaches half way to the next value, and a gap counts as at most twice the one on the other side.
    Half way would blur a rare flag by many of its standard deviations, and so drown the other columns. So a common
    value is blurred by at most about one of them, and its rare neighbour fills the rest of the gap.
    """
    glance = np.sort(points[some_rows(len(points), _GLANCE)], axis=0)
    spread, draws = points.copy(), fixed_draws()
    for column in np.flatnonzero((glance[1:] == glance[:-1]).any(axis=0)):
        values, places, counts = np.unique(points[:, column], return_inverse=True, return_counts=True)
        if len(values) > 1:
            # The least and the greatest value reach outward as far as they reach inward.
            own = np.arange(len(values))
            neighbors = np.array([np.r_[1, own[:-1]], np.r_[own[1:], own[-2]]])
            gaps, ratios = np.abs(values[neighbors] - values), counts / counts[neighbors]
            of_commoner = np.minimum(np.sqrt(3 * np.minimum(ratios, 1 / ratios)), 0.5)
            shares = np.where(ratios > 1, of_commoner, 1 - of_commoner)
            below, above = (np.minimum(gaps, 2 * gaps[::-1]) * shares * (counts > 1))[:, places]
            spread[:, column] += draws.uniform(len(points)) * (below + above) - below
    return spread
