"""A weighted sample on which k-means gives about the answer that it would on all the rows, for every k."""

from collections.abc import Callable

from gpuclust._backend.arrays import Array
from gpuclust._backend.draws import Draws
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._primitives.distances import own_distances
from gpuclust._primitives.nearest import nearest_centers
from gpuclust._primitives.sampling import even_sample, rows_by_chance
from gpuclust._primitives.totals import ClusterTotals, cluster_totals
from gpuclust.cluster._kmeans.seeding import spread_out

_CELLS, _ROUNDS = 128, 2


def coreset(data: Source, size: int, draws: Draws) -> Source:
    """Draw about `size` weighted rows that keep far rows and small groups (Feldman and Langberg, 2011).

    Half of the probability is spread evenly. A quarter goes by squared distance from some points that cover the data,
    and a quarter equally to each point's cell. The second round's points include the far rows, which would otherwise
    take all of the probability that goes by distance.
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
