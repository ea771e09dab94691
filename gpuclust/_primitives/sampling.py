"""Samples that stand in for large data."""

from collections.abc import Callable

from gpuclust._backend.arrays import Array
from gpuclust._backend.draws import Draws
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._primitives.distances import own_distances
from gpuclust._primitives.nearest import nearest_centers
from gpuclust._primitives.totals import ClusterTotals, cluster_totals
from gpuclust._primitives.weighted_sampling import draw_rows
from gpuclust.cluster._kmeans.seeding import spread_out

_CELLS, _ROUNDS = 128, 2


def even_sample(data: Source, size: int, draws: Draws) -> Source:
    """One row from each of `size` equal stretches of the weight, so that sorted data is covered as well as shuffled.

    Each has the mean weight.
    """
    backend, xp = data.backend, data.backend.xp
    if size >= data.n_rows:
        return data.in_memory()
    places = backend.arange(size, xp.float64) + backend.asarray(draws.uniform(size))
    if not data.weighted:
        return data.subset(xp.minimum(xp.astype(places * (data.n_rows / size), xp.int64), data.n_rows - 1))
    weights = data.map(Block.row_weights)
    total = data.reduce(lambda block, own: float(xp.sum(own)), weights)
    return data.subset(draw_rows(data, weights, total, places / size), backend.full(size, total / data.n_rows))


def coreset(data: Source, size: int, draws: Draws) -> Source:
    """About `size` weighted rows that keep far rows and small groups (Feldman and Langberg, 2011), for every k.

    Half the chances are even. The rest go by distance from some points that cover the data, and equally to each one's
    cell. The second round's points include the far rows that would otherwise take all of those chances.
    """
    if 2 * size > data.n_rows:
        return data.in_memory()
    sample = even_sample(data, min(size, 32 * _CELLS), draws)
    for _ in range(_ROUNDS):
        points = spread_out(sample, min(_CELLS, sample.n_rows), draws)
        sample = data.subset(*rows_by_chance(data, _chances(data, size, points), draws))
    return sample


def _chances(data: Source, size: int, points: Array) -> Callable[[Block], Array]:
    xp = data.backend.xp
    cells: ClusterTotals = data.reduce(cluster_totals, points)
    weight = xp.sum(cells.weights)
    potential = float(cells.inertia_about(points)) or 1.0
    per_cell = 1 / (int(xp.count_nonzero(cells.weights)) * xp.where(cells.weights > 0, cells.weights, 1.0))

    def chances(block: Block) -> Array:
        labels = nearest_centers(block, points)
        return (
            size
            / 4
            * block.weigh(2 / weight + own_distances(block, points, labels) / potential + xp.take(per_cell, labels))
        )

    return chances


def rows_by_chance(data: Source, chances: Callable[[Block], Array], draws: Draws) -> tuple[Array, Array]:
    """The ascending rows that win at these chances, and weights that make them stand for all."""
    xp, uniforms = data.backend.xp, draws.for_rows()

    def choose(block: Block) -> list[tuple[Array, Array]]:
        own = chances(block)
        (rows,) = xp.nonzero(block.backend.asarray(uniforms.uniform(block.start, block.n_rows)) < own)
        return [(rows + block.start, xp.take(block.row_weights(), rows) / xp.minimum(xp.take(own, rows), 1.0))]

    rows, weights = map(xp.concat, zip(*data.reduce(choose), strict=True))
    return rows, weights
