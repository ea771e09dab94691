"""This primitive finds each row's nearest centre as float64 differences would, with ties to the lower index."""

from collections.abc import Sequence

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._data.empty_rows import split_rows
from gpuclust._kernels.request import Request
from gpuclust._primitives.router import select


def nearest_centers(block: Block, centers: Array) -> Array:
    """Give each row the int32 index of the nearest of the float64 `centers`."""
    if split_rows(block):
        return nearest_in_fits(block, [centers])[0, :]
    return select(block, Request("nearest_centers", centers.shape[0])).nearest_centers(block, centers)


def nearest_in_fits(block: Block, fits: Sequence[Array]) -> Array:
    """Label the rows by the centres of each fit, as int32 of shape (n_fits, n_rows)."""
    if split := split_rows(block):
        # An empty row is equally far from all the centres.
        labels = block.backend.full((block.n_rows, len(fits)), 0, block.backend.xp.int32)
        if split.others:
            labels[~split.is_empty] = nearest_in_fits(split.others, fits).T
        return block.backend.xp.stack([labels[:, fit] for fit in range(len(fits))])
    if len(fits) == 1:
        return nearest_centers(block, fits[0])[None, :]
    return select(block, Request("nearest_centers", max(centers.shape[0] for centers in fits))).nearest_in_fits(
        block, fits
    )
