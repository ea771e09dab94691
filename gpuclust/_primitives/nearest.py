"""This primitive finds each row's nearest centre as float64 differences would, with ties to the lower index."""

from collections.abc import Sequence

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels.request import Request
from gpuclust._primitives.router import select


def nearest_centers(block: Block, centers: Array) -> Array:
    """Give each row the int32 index of the nearest of the float64 `centers`."""
    return select(block, Request("nearest_centers", centers.shape[0])).nearest_centers(block, centers)


def nearest_in_fits(block: Block, fits: Sequence[Array]) -> Array:
    """Label the rows by the centres of each fit, as int32 of shape (n_fits, n_rows)."""
    if len(fits) == 1:
        return nearest_centers(block, fits[0])[None, :]
    return select(block, Request("nearest_centers", max(centers.shape[0] for centers in fits))).nearest_in_fits(
        block, fits
    )
