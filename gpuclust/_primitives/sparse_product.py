"""The product of sparse rows and a dense matrix."""

from typing import cast

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels.portable.sparse.body import SparseBody
from gpuclust._kernels.request import Request
from gpuclust._primitives.router import select
from gpuclust._primitives.sparse_columns import partly_centred


def sparse_product(block: Block, dense: Array) -> Array:
    """Multiply the points of a sparse block by a float64 matrix that has a row for each of their columns."""
    body = cast(SparseBody, select(block, Request("sparse_product", dense.shape[1])))
    return body.sparse_product(block, dense)


def sparse_offsets_product(block: Block, origin: Array, dense: Array) -> Array:
    """Do as `sparse_product` does for the points less `origin`, keeping the digits of a column with a large offset."""
    rows, left = partly_centred(block.points(), origin)
    product = sparse_product(Block(block.backend, rows, block.magnitude), dense)
    product -= left @ dense
    return product
