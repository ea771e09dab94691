"""The rows on which a sweep's fits are judged. They are few and lie on the host, so judging never waits for a GPU."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.draws import Draws
from gpuclust._backend.selection import resolve_backend
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust.cluster._kmeans.kmeans_path import grow
from gpuclust.cluster._kmeans.lloyd import KMeansFit


def fixed_draws() -> Draws:
    """Start the random numbers that judge fits. They never vary, so that a verdict does not hang on the seed."""
    return Draws(0)


def some_rows(n_rows: int, count: int) -> Array:
    """Choose `count` ascending row numbers, always the same ones, or all the rows if there are no more than that."""
    return np.arange(n_rows) if count >= n_rows else np.sort(fixed_draws().distinct_rows(n_rows, count, None))


def host_points(data: Source, rows: Array) -> Array:
    """Bring the rows with these ascending numbers to the host, as float64 points."""
    return to_host(data.subset(rows).whole().points())


def kmeans_together(sets: Array, ks: list[int], spherical: bool) -> Iterator[list[KMeansFit]]:
    """Yield, for each of the ascending `ks`, a quick k-means fit to each of the equal `sets` of points.

    The sets are small, so the portable code runs them, which needs no compiler and is the same on every backend.
    """
    backend = replace(resolve_backend("numpy", None), kernels="portable", threads=1)
    points = np.ascontiguousarray(sets.reshape(-1, sets.shape[-1]))
    block = Block(backend, points, 1.001 * float(np.abs(points).max()) or 1.0, resolution=1e-28 * spherical)
    return grow(Source([block]), ks, spherical, fixed_draws(), thorough=False, n_sets=len(sets))
