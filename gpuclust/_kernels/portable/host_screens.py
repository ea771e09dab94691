"""These screens let the portable search use SciPy's compiled loops on the CPU, where array operations would be slow.

SciPy adds up a distance in another order, so its results only choose the candidates, which are then measured exactly.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels.portable.distances import paired_reduced_distances
from gpuclust._kernels.reduced_distances import ReducedDistance

MARGIN = 1 + 2.0**-30
"""This factor outweighs the rounding of a sum of up to a million terms, in any order."""
TREE_FEATURES = 7
"""Up to this many columns, SciPy's k-d tree is quicker than a scan."""

_UNDERFLOW = 2.0**-960
_LEAST_TREE_WORK = 2**8  # A tree repays its building from about this many queries, if it has as many rows.
_QUERIES_PER_TILE = 2**13
_MINKOWSKI_POWERS = {"Squares": 2, "Absolutes": 1, "Largest": np.inf}
_CDIST_NAMES = {"Absolutes": "cityblock", "Largest": "chebyshev"}


def has_estimator(block: Block, distance: ReducedDistance) -> bool:
    return block.backend.on_host and distance.family in _CDIST_NAMES and block.n_features <= 2**20


def estimator(block: Block, distance: ReducedDistance, points: Array) -> Callable[[slice], Array]:
    """Make a function from some rows to their (n_points, n_rows) reduced distances, to within `MARGIN`."""
    from scipy.spatial.distance import cdist

    return lambda rows: cdist(points, block.points(rows), _CDIST_NAMES[distance.family])


def tree_suits(block: Block, distance: ReducedDistance, algorithm: str, n_queries: int) -> bool:
    narrow = block.n_features <= TREE_FEATURES and distance.family in _MINKOWSKI_POWERS
    return (
        narrow and block.backend.on_host and algorithm != "brute" and min(n_queries, block.n_rows) >= _LEAST_TREE_WORK
    )


def _tree_of(block: Block) -> Any:
    from scipy.spatial import KDTree

    return block.backend.interruptible(1000 * block.n_rows, lambda: KDTree(block.points(), balanced_tree=False))


def top_k_by_tree(
    block: Block, distance: ReducedDistance, points: Array, k: int, scan: Callable[[Array], tuple[Array, Array]]
) -> tuple[Array, Array]:
    """Take k + 1 rows from a tree. Where the last may tie with the k-th, take more, and in the end `scan`."""
    tree, power = block.derived(_tree_of), _MINKOWSKI_POWERS[distance.family]
    reduced, rows, unsettled = np.empty((len(points), k)), np.empty((len(points), k), np.int64), np.arange(len(points))

    def settle(waiting: Array, count: int, span: slice) -> Array:
        """Answer those of some waiting queries for which `count` rows are enough, and return the others."""
        queries = waiting[span]
        found = np.sort(tree.query(points[queries], count, p=power)[1], axis=1)
        exact = paired_reduced_distances(block, distance, found.ravel(), points, queries.repeat(count))
        order = exact.reshape(found.shape).argsort(axis=1, stable=True)
        exact, found = (np.take_along_axis(each, order, axis=1) for each in (exact.reshape(found.shape), found))
        reduced[queries], rows[queries] = exact[:, :k], found[:, :k]
        return queries[exact[:, -1] <= exact[:, k - 1] * MARGIN + _UNDERFLOW]

    for count in (k + 1, 4 * k + 16):
        if count < block.n_rows and len(unsettled):
            size = min(_QUERIES_PER_TILE, block.backend.tile_rows(count))
            tiles = block.backend.map_tiles(partial(settle, unsettled, count), len(unsettled), size)
            unsettled = np.concatenate(list(tiles))
    if len(unsettled):
        reduced[unsettled], rows[unsettled] = scan(points[unsettled])
    return reduced, rows
