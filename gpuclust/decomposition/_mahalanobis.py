"""Squared Mahalanobis distances under the probabilistic PCA model, for dense and sparse rows."""

from typing import NamedTuple

from gpuclust._backend.arrays import Array
from gpuclust._backend.segments import placed
from gpuclust._data.block import Block
from gpuclust._primitives.sparse_columns import partly_centred
from gpuclust._primitives.sparse_product import sparse_offsets_product
from gpuclust.decomposition._projection import product

_FEW_DIGITS = 2.0**-20  # A difference that is under this share of its terms is measured directly.


class Precision(NamedTuple):
    """A Gaussian about `mean` has these precisions `along` its orthonormal `components`, and one `across` them."""

    mean: Array
    components: Array
    along: Array
    across: float


def squared_distances(block: Block, model: Precision) -> Array:
    """Measure each row's distance from the mean. A sparse row's part across the components is found as a difference."""
    backend, xp, axes = block.backend, block.backend.xp, block.backend.transposed(model.components)
    if not block.is_sparse:
        return _measured_directly(block, model, axes)
    along = sparse_offsets_product(block, model.mean, axes) ** 2
    if not model.across:
        return along @ model.along
    rows, left = partly_centred(block.points(), model.mean)
    terms = rows.row_sums(rows.values * rows.values) + left @ left
    across = terms - 2 * rows.row_sums(rows.values * xp.take(left, rows.columns)) - xp.sum(along, axis=1)
    distances, is_doubtful = along @ model.along + across * model.across, across < _FEW_DIGITS * terms
    if not (doubtful := xp.nonzero(is_doubtful)[0]).shape[0]:
        return distances
    measured = _measured_directly(block.subset(doubtful), model, axes)
    return xp.where(is_doubtful, placed(backend, block.n_rows, doubtful, measured), distances)


def _measured_directly(block: Block, model: Precision, axes: Array) -> Array:
    """Subtract each row's projection from it, a tile at a time."""
    backend, across = block.backend, block.backend.full(block.n_features, model.across)

    def measure(rows: slice) -> Array:
        tile = block.values[rows, :]
        offsets = backend.minus_row(tile.to_dense() if block.is_sparse else tile, model.mean, backend.xp.float64)
        along = product(offsets, axes)
        squares = product(along * along, model.along[:, None])[:, 0]
        if model.across:
            offsets -= product(along, model.components)
            offsets *= offsets
            squares += offsets @ across
        return squares

    return backend.fill_tiles(backend.empty(block.n_rows), measure, backend.tile_rows(2 * block.n_features))
