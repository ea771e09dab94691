"""Sums of distances for a metric that must convert each reduced distance by a formula that no kernel has."""

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._data.block import Block
from gpuclust._kernels.label_groups import Groups
from gpuclust._kernels.request import Request
from gpuclust._primitives.metrics import Metric
from gpuclust._primitives.router import select

_LEAST_TILE_ROWS = 64


def converted_label_sums(block: Block, metric: Metric, points: Array, groups: Groups) -> Array:
    """Do as `label_sums` does, by converting tiles of reduced distances and multiplying them by the memberships."""
    backend, xp = block.backend, block.backend.xp
    body = select(block, Request("cross_distances", points.shape[0], metric.reduced))

    def sums_for(some: Array) -> Array:
        reduced_of = body.reduced_distances_to(block, metric.reduced, some)

        def measure(rows: slice) -> Array:
            memberships = groups.membership(groups.columns[:, rows])
            if block.weights is not None:
                memberships *= block.weights[rows, None]
            return metric.from_reduced(xp, reduced_of(rows), 1.0, block.n_features).T @ memberships

        tile_rows = backend.tile_rows(some.shape[0] + groups.n_columns, _LEAST_TILE_ROWS)
        return sum(backend.map_tiles(measure, block.n_rows, tile_rows))

    parts = spans(points.shape[0], backend.tile_rows(_LEAST_TILE_ROWS))
    return xp.concat([sums_for(points[part, :]) for part in parts])
