"""Samples that stand in for large data. They depend on its shape, its weights and the seed, never on its blocks."""

from collections.abc import Callable

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.draws import Draws
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._primitives.weighted_sampling import draw_rows


def even_sample(data: Source, size: int, draws: Draws) -> Source:
    """Copy the rows that `even_rows` draws into memory, or all the rows if there are no more than `size`."""
    return data.in_memory() if size >= data.n_rows else data.subset(*even_rows(data, size, draws))


def even_rows(data: Source, size: int, draws: Draws) -> tuple[Array, Array | None]:
    """Draw one row from each of `size` equal stretches of the weight, which covers sorted data as well as shuffled.

    Return the ascending row numbers and, if the data is weighted, the mean weight for each.
    """
    backend, xp = data.backend, data.backend.xp
    places = np.arange(size) + draws.uniform(size)
    if not data.weighted:
        return backend.asarray(np.minimum((places * (data.n_rows / size)).astype(np.int64), data.n_rows - 1)), None
    weights = data.map(Block.row_weights)
    total = data.reduce(lambda block, own: float(xp.sum(own)), weights)
    return draw_rows(data, weights, total, places / size), backend.full(size, total / data.n_rows)


def rows_by_chance(data: Source, chances: Callable[[Block], Array], draws: Draws) -> tuple[Array, Array]:
    """Draw each row with its own probability. Return the ascending rows, and weights that make them stand for all."""
    xp, uniforms = data.backend.xp, draws.for_rows()

    def choose(block: Block) -> list[tuple[Array, Array]]:
        own = chances(block)
        (rows,) = xp.nonzero(block.backend.asarray(uniforms.uniform(block.start, block.n_rows)) < own)
        return [(rows + block.start, xp.take(block.row_weights(), rows) / xp.minimum(xp.take(own, rows), 1.0))]

    rows, weights = map(xp.concat, zip(*data.reduce(choose), strict=True))
    return rows, weights


def mostly_zeros(sample: Block) -> bool:
    """Say whether at most one value in twenty is not zero, as in text. How the rows are stored plays no part."""
    stored = sample.values.values if sample.is_sparse else sample.values
    return 20 * int(sample.backend.xp.count_nonzero(stored)) <= sample.n_rows * sample.n_features
