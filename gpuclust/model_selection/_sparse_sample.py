"""Dips and reference noise need coordinates, so a bounded sample of sparse rows is given some dense ones."""

from dataclasses import replace

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._primitives.sparse_product import sparse_product
from gpuclust.decomposition._gram_spectrum import Accuracy
from gpuclust.decomposition._singular_axes import singular_axes

AXES = 64
_MOST_COLUMNS = 1024
_ROUGHLY = Accuracy(0.0, 3, 10)  # Any axes that hold most of the leading ones' variance will do.


def is_projected(data: Block | Source) -> bool:
    """Say whether these rows are sparse, and too wide for a sample of them to be filled in with zeros."""
    return data.is_sparse and data.n_features > _MOST_COLUMNS


def coordinates_of(sample: Block, spherical: bool = False) -> Array:
    """Bring a sample to the host as dense float64 points.

    If it `is_projected`, they lie on its leading axes, and have unit length again if they are `spherical`.
    """
    if not is_projected(sample):
        return to_host(sample.points().to_dense() if sample.is_sparse else sample.points())
    axes = singular_axes(Source([sample]), min(AXES, sample.n_rows), _ROUGHLY)
    points = to_host(sparse_product(sample, axes.directions.T))
    if spherical:
        points = points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-150)
    return points


def block_beside(data: Source, points: Array) -> Block:
    """Put dense points from the host on the device of the data."""
    block = data.block_of(data.backend.asarray(points), None)
    return replace(block, magnitude=max(block.magnitude, float(np.abs(points).max())))
