"""Squared Euclidean distances from a block's rows to float64 points, by direct float64 differences."""

from collections.abc import Callable
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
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


def all_distances(block: Block, others: Array, finish: Callable[[Array], Array], dtype: Any) -> Array:
    """(n_rows, n_others) of `dtype`: `finish(squared distances)`, applied in float64 a tile at a time."""
    backend, xp, n_others = block.backend, block.backend.xp, others.shape[0]
    if is_fused(backend, block.n_rows, n_others, block.n_features):
        from gpuclust._kernels.cpu.cross import CrossDistances
        from gpuclust._primitives.fused import rows_of

        squared: Callable[[slice], Array] = CrossDistances(rows_of(block), others).squared
        tile_rows = backend.tile_rows(2 * n_others + block.n_features, at_least=16)
    else:

        def squared(rows: slice) -> Array:
            return portable.cross_distances(block, rows, others)

        tile_rows = backend.tile_rows(n_others * block.n_features)

    out = backend.empty((block.n_rows, n_others), dtype)
    return backend.fill_tiles(out, lambda rows: xp.astype(finish(squared(rows)), dtype, copy=False), tile_rows)
