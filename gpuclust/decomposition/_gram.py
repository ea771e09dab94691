"""The Gram matrix of some rows on their shorter side, as a function that multiplies by it. Sparse rows stay sparse."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._primitives.columns import column_spreads
from gpuclust._primitives.sparse_columns import (
    column_adder,
    panel_rows,
    partly_centred,
    sparse_column_spreads,
    transposed,
)
from gpuclust._primitives.sparse_product import sparse_product
from gpuclust.decomposition._bases import combine
from gpuclust.decomposition._lanczos import Times, times_matrix
from gpuclust.decomposition._principal_axes import centred_scatter, scatter_times

_MOST_AT_ONCE = 32  # Sparse rows meet this many vectors at a time, so that no product is as large as their dense form.
# Multiplying dense rows by one vector, in a thin block, takes about as long as forming this many columns of the matrix.
_COLUMNS_PER_VECTOR = 10
_LARGEST_STREAMED = 4096  # A pass over streamed rows is slow, so their matrix is formed up to this size.


class Gram(NamedTuple):
    """This stands for X.T @ X, or for X @ X.T if X is wide."""

    size: int
    times: Times
    """This multiplies by X and by its transpose in turn, which keeps the digits of small singular values."""
    quickly: Times
    """This may multiply by the matrix itself, which keeps only half of them."""
    lift: Callable[[Array], Array] | None
    """If X is wide, this multiplies by its transpose, which takes eigenvectors to the space of its columns."""
    means: Array
    variances: Array
    """These are the columns' own, and divide by the number of rows."""


def sparse_gram(block: Block, centred: bool) -> Gram:
    """Make the Gram matrix of a sparse block's points, less their mean if they are to be `centred`."""
    backend, xp, rows, (n_rows, n_columns) = block.backend, block.backend.xp, block.points(), block.values.shape
    spreads = sparse_column_spreads(Block(backend, rows, block.magnitude))
    moments = spreads.means, spreads.deviations**2
    rows = partly_centred(rows, spreads.means)[0] if centred else rows
    if n_columns <= n_rows:
        times = _sparse_times(rows, column_adder(rows)(rows.values) / n_rows if centred else None)
        return Gram(n_columns, times, times, None, *moments)
    tall = transposed(rows)
    # Most columns of hashed features are empty, and they add nothing.
    starts = xp.concat([tall.starts[:1], tall.starts[1:][tall.lengths > 0]])
    uncentred = _sparse_times(SparseRows(backend, starts, tall.columns, tall.values, n_rows), None)

    def centre(vectors: Array) -> Array:
        return backend.minus_row(vectors, _column_sums(block, vectors) / n_rows, xp.float64) if centred else vectors

    def wide_times(vectors: Array) -> Array:
        return centre(uncentred(centre(vectors)))

    def lift(vectors: Array) -> Array:
        return sparse_product(Block(backend, tall, block.magnitude), centre(vectors))

    return Gram(n_rows, wide_times, wide_times, lift, *moments)


def _sparse_times(rows: SparseRows, shift: Array | None) -> Times:
    """Make the product with M.T @ M, where M is `rows` less `shift`. Each panel of rows is kept with its transpose."""
    backend, xp = rows.backend, rows.backend.xp
    parts = [rows[span, :] for span in spans(rows.shape[0], panel_rows(rows, 8))] if rows.n_entries else []
    panels = [(Block(backend, part, 0.0), Block(backend, transposed(part), 0.0)) for part in parts]

    def of_panel(panel: Block, flipped: Block, vectors: Array) -> Array:
        images = sparse_product(panel, vectors)
        if shift is None:
            return sparse_product(flipped, images)
        images = backend.minus_row(images, shift @ vectors, xp.float64)
        product = sparse_product(flipped, images)
        return combine(backend, shift[:, None], _column_sums(panel, images)[None, :], product, subtract=True)

    def times(vectors: Array) -> Array:
        if vectors.shape[1] > _MOST_AT_ONCE:
            return xp.concat([times(vectors[:, some]) for some in spans(vectors.shape[1], _MOST_AT_ONCE)], axis=1)
        total = of_panel(*panels[0], vectors) if panels else backend.full(vectors.shape, 0.0)
        for panel in panels[1:]:
            total += of_panel(*panel, vectors)
        return total

    return times


def _column_sums(block: Block, matrix: Array) -> Array:
    return block.backend.full(matrix.shape[0], 1.0) @ matrix


def dense_gram(data: Source, n_vectors: int) -> Gram:
    """Make the Gram matrix of dense rows, which will multiply about `n_vectors` vectors. Wide rows are held whole."""
    backend, xp, is_wide = data.backend, data.backend.xp, data.n_features > data.n_rows
    tall = Source([data.block_of(backend.transposed(data.whole().points()), None)]) if is_wide else data
    size, moments = tall.n_features, None
    times = quickly = partial(tall.reduce, scatter_times, None)
    if size <= max(_COLUMNS_PER_VECTOR * n_vectors, 0 if tall.resident else _LARGEST_STREAMED):
        mean, weight, scatter = centred_scatter(tall, xp.float64)
        quickly = partial(times_matrix, backend, scatter + mean[:, None] * (weight * mean))
        moments = mean, xp.maximum(xp.linalg.diagonal(scatter), 0.0) / weight
    if is_wide or moments is None:
        spreads = data.reduce(_spreads_of_points)
        moments = spreads.means, spreads.deviations**2

    def lift(vectors: Array) -> Array:
        return combine(backend, tall.whole().values, vectors, backend.empty((tall.n_rows, vectors.shape[1])))

    return Gram(size, times, quickly, lift if is_wide else None, *moments)


def _spreads_of_points(block: Block) -> Array:
    return column_spreads(block if block.factors is None else Block(block.backend, block.points(), block.magnitude))
