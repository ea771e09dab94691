"""The Ward, centroid and median linkages start from the distinct rows, each of which is a cluster of its copies."""

from typing import NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._hierarchy.merge_list import Merges, concatenate, merge_copies
from gpuclust.cluster._hierarchy.neighbor_lists import neighbor_lists

MAX_TREE_FEATURES = 47
"""With more features than this, Ward's linkage does not search a k-d tree of the centres."""
_FEW_VALUES = 10_000  # Up to here, setting up a neighbour search costs more than the tree's own lookups.
# From this many rows in few features, the clusters' state outgrows the cache unless neighbours are stored together.
_SORTED_ROWS, _SORTED_FEATURES = 2**15, 7


class DistinctRows(NamedTuple):
    """These are the starting clusters. Only `points` lie on the block's device."""

    rows: Array
    points: Array
    """These are a float64 copy, moved toward the origin so that an offset costs the centres no digits."""
    sizes: Array
    nearest: Array
    """This holds each cluster's nearest, or -1 if that still has to be looked up."""
    bounds: Array
    """This is at most the reduced distance to the nearest cluster, and equals it where that is known."""
    copies: Merges

    def of_all_rows(self, pairs: Array, squared_heights: Array) -> Merges:
        """Turn the merges of these clusters into the merges of all the rows, in which the copies come first."""
        return concatenate(self.copies, Merges(self.rows[pairs], np.sqrt(squared_heights)))


def distinct_rows(pairs: Pairs) -> DistinctRows:
    """Merge the copies of each row, and find each cluster's nearest unless a k-d tree will do that for less."""
    n_rows = pairs.n_rows
    is_small = n_rows * pairs.block.n_features <= _FEW_VALUES and pairs.block.n_features <= MAX_TREE_FEATURES
    if is_small and _surely_differ(to_host(pairs.block.points())):
        rows, unknown = np.arange(n_rows), (np.full(n_rows, -1), np.zeros(n_rows))
        return DistinctRows(rows, _points(pairs, rows), np.ones(n_rows), *unknown, Merges.empty())
    lists = neighbor_lists(pairs, 1, 1)
    rows, sizes, copies = merge_copies(lists.originals())
    if len(rows) >= _SORTED_ROWS and pairs.block.n_features <= _SORTED_FEATURES:
        order = _grid_order(to_host(pairs.block.points()).take(rows, axis=0))
        rows, sizes = rows[order], sizes[order]
    places = np.full(n_rows, -1)
    places[rows] = np.arange(len(rows))
    nearest, bounds = places[lists.rows[:, 0][rows]], lists.reduced[:, 0][rows]
    if len(rows) < n_rows:
        nearest[(bounds == 0) | (sizes[nearest] > 1)] = -1
    return DistinctRows(rows, _points(pairs, rows), sizes, nearest, bounds, copies)


def _surely_differ(points: Array) -> bool:
    """Say whether the rows' weighted sums all differ, which proves that no row is a copy of another."""
    sums = np.sort((points * np.log(np.arange(2, points.shape[1] + 2))).sum(axis=1))
    return bool((sums[1:] != sums[:-1]).all())


def _grid_order(points: Array) -> Array:
    """Order the points by the cells of a coarse grid over their first few features."""
    n_axes = min(points.shape[1], 4)
    side, cells = 2 ** (15 // n_axes), np.zeros(len(points), np.uint16)
    for column in points.T[:n_axes]:
        low, high = np.quantile(column[:: len(column) // 256], [0.001, 0.999])
        shares = (np.clip(column, low, high) - low) / ((high - low) or 1)
        cells = cells * np.uint16(side) + (shares * (side - 1)).astype(np.uint16)
    return np.argsort(cells, kind="stable")


def _points(pairs: Pairs, rows: Array) -> Array:
    """Copy these rows, less each column's median unless that would round some value, as it would one far nearer 0."""
    xp, points = pairs.block.backend.xp, pairs.block.points(pairs.block.backend.asarray(rows))
    sample = xp.sort(points[:: points.shape[0] // 32 + 1, :], axis=0)
    medians = sample[sample.shape[0] // 2, :]
    restored = points - medians
    restored += medians
    points -= xp.where(xp.all(restored == points, axis=0), medians, 0.0)
    return points
