"""This primitive finds each row's nearest centre as float64 differences would, with ties to the lower index."""

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels.request import Request
from gpuclust._primitives.router import select


def nearest_centers(block: Block, centers: Array) -> Array:
    """Give each row the int32 index of the nearest of the float64 `centers`."""
    return select(block, Request("nearest_centers", centers.shape[0])).nearest_centers(block, centers)
