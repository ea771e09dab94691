"""Distances from a block's rows to float64 points, by direct float64 differences; squared unless a metric is given."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._backend.memory import checked_matrix
from gpuclust._data.block import Block
from gpuclust._primitives.metrics import Metric, Minkowski
from gpuclust._primitives.portable import distances as portable
from gpuclust._primitives.routing import is_fused


def own_distances(block: Block, centers: Array, labels: Array) -> Array:
    """(n_rows,): from each row to `centers[label]`."""
    if is_fused(block.backend, block.n_rows, 1, block.n_features):
        from gpuclust._kernels.cpu import exact
        from gpuclust._primitives.fused import rows_of

        return exact.own_distances(rows_of(block), centers, labels, block.backend.threads)
    return portable.own_distances(block, centers, labels)


def inertia(block: Block, centers: Array, labels: Array) -> float:
    """The weighted sum of `own_distances`."""
    return float(block.backend.xp.sum(block.weigh(own_distances(block, centers, labels))))


def capped_distances(block: Block, others: Array, caps: Array) -> Array:
    """(n_others, n_rows): to a few `others`, but at most each row's cap, so that most pairs need only a screen."""
    if is_fused(block.backend, block.n_rows, others.shape[0], block.n_features):
        from gpuclust._kernels.cpu import capped
        from gpuclust._primitives.fused import engine_of

        return capped.capped_distances(block.derived(engine_of), others, caps)
    return portable.capped_distances(block, others, caps)


def all_distances(block: Block, metric: Metric, others: Array, scale: float, dtype: Any) -> Array:
    """(n_rows, n_others) of `dtype`, in any metric, between points that were multiplied by `scale`."""
    backend, xp, n_others = block.backend, block.backend.xp, others.shape[0]
    alternative = "Pass fewer rows at a time, or ask only for the nearest, with predict or kneighbors."
    out = checked_matrix(backend, (block.n_rows, n_others), dtype, "distances", alternative)
    # NumPy's powers are vectorised already, and a kernel's would not be.
    if is_fused(backend, block.n_rows, n_others, block.n_features) and not isinstance(metric, Minkowski):
        from gpuclust._kernels.cpu.cross import CrossKeys
        from gpuclust._primitives.fused import family_of, rows_of

        keys: Callable[[slice], Array] = CrossKeys(family_of(metric), rows_of(block), others)
        tile_rows = backend.tile_rows(2 * n_others + block.n_features, at_least=32)
    else:
        keys = partial(portable.cross_keys, block, metric, others=others)
        tile_rows = backend.tile_rows(n_others * block.n_features)

    def measure(rows: slice) -> Array:
        return xp.astype(metric.finish(xp, keys(rows), scale, block.n_features), dtype, copy=False)

    return backend.fill_tiles(out, measure, tile_rows)
