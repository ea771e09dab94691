"""Each row's nearest centre, exactly: as by float64 differences, with ties to the lower index."""

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels.request import Request
from gpuclust._primitives.router import select


def nearest_centers(block: Block, centers: Array) -> Array:
    """(n_rows,) int32 labels, for float64 `centers`."""
    return select(block, Request("nearest_centers", centers.shape[0])).nearest_centers(block, centers)
