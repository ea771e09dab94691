"""These routines keep the centres of clusters, and find each cluster's nearest while clusters merge.

Clusters are numbered as in SciPy: the rows come first, and each merge takes the next number. The reduced distance
between two clusters is the squared distance between their centres, divided by the sum of their two divisors. A divisor
is 1 / (2 size) for Ward's linkage, and 1 / 2 for the centroid and median linkages.

The compiled form searches a k-d tree (`center_tree.py`), and the plain form measures every centre. Either way, the
centres are stored afresh when a third of them have merged away.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.lazy_compiler import (
    as_index,
    compiled_as,
    in_form,
    inlined,
    item,
    kernel,
    lazy_module,
    store,
)

_SMALLEST_REBUILT = 300  # A smaller tree costs more to rebuild than to search.


@lazy_module
def _center_tree() -> Any:
    from gpuclust._kernels.cpu.sequential import center_tree

    return center_tree


class Centers(NamedTuple):
    """The centres, with the arrays that say which cluster lies at each position."""

    points: Array
    """This holds a feature in each row and a position in each column. An empty position's first feature is infinite."""
    clusters: Array
    """This holds the cluster at each position, or -1 if there is none any longer."""
    divisors: Array
    """This holds the divisor at each position."""
    positions: Array
    """This holds each cluster's position, or -1 if it has merged."""
    sizes: Array
    index: Any
    """This is the k-d tree of the compiled form, which shares the `points`."""


def plain_seconds(n_rows: int, n_features: int) -> float:
    """Forecast the time that the plain form takes to look up all the nearest clusters of a hierarchy."""
    return n_rows * (4e-5 + 1e-9 * n_rows * (n_features + 2))


@compiled_as(lambda: _center_tree().find_nearest)
def find_nearest(centers: Centers, cluster: int, point: Array) -> Any:
    """Return the reduced distance to the nearest cluster, its number (the lower on a tie), and the cycles spent.

    `point` is scratch space. The squares are added in sequence, which is what NumPy does down the columns.
    """
    own = centers.positions[cluster]
    squares = centers.points - centers.points[:, own, None]
    squares *= squares
    reduced = np.add.reduce(squares, axis=0)
    reduced /= centers.divisors + centers.divisors[own]
    reduced[own] = np.inf
    best = reduced[reduced.argmin()]
    return best, min(centers.clusters[reduced == best].tolist()), squares.size


@compiled_as(lambda: _center_tree().note_merge)
def _note_merge(index: Any, kept: int, gone: int) -> None:
    """Tell the index that one centre has moved and another has gone. The plain form has no index."""


@inlined
def merge_centers(centers: Centers, first: int, second: int, new: int, by_size: bool) -> Any:
    """Put the `new` cluster in the place of the larger of its two parts, and return that position.

    Its centre is the mean of theirs, which is weighted by their sizes if `by_size` is true.
    """
    points, sizes, positions = centers.points, centers.sizes, centers.positions
    if item(sizes, first) < item(sizes, second):
        first, second = second, first
    kept, gone, (n_features, stride) = item(positions, first), item(positions, second), points.shape
    size = item(sizes, first) + item(sizes, second)
    share = item(sizes, second) / size if by_size else 0.5
    for at in range(0, n_features * stride, stride):
        center = item(points, at + kept)
        store(points, at + kept, center + share * (item(points, at + gone) - center))
    store(points, gone, np.inf)
    positions[first] = positions[second] = centers.clusters[gone] = -1
    positions[new], sizes[new], centers.clusters[kept] = kept, size, new
    _note_merge(centers.index, kept, gone)
    return as_index(kept)


class CenterStore:
    """This keeps the `centers` of distinct float64 `points`, which stand for `sizes` rows."""

    def __init__(self, points: Array, sizes: Array, threads: int, compiled: bool) -> None:
        self._threads, self._compiled, n_rows = threads, compiled, len(points)
        self._build(points, np.arange(n_rows), np.empty(2 * n_rows, np.int64), np.concatenate([sizes, sizes]))

    def rebuild(self) -> None:
        """Store only the clusters that are left."""
        old = self.centers
        left = np.flatnonzero(old.clusters >= 0)
        self._build(old.points.T[left], old.clusters[left], old.positions, old.sizes)

    def _divisors(self, sizes: Array) -> Array:
        return np.full(len(sizes), 0.5)

    def _build(self, points: Array, clusters: Array, positions: Array, sizes: Array) -> None:
        count, divisors = len(clusters), self._divisors(sizes[clusters])
        if self._compiled:
            index, divisors = _center_tree().build_index(points, divisors, self._threads)
            points, clusters = index.tree.points, clusters[index.tree.rows]
        else:
            index, points = None, points.T.copy()
        positions[clusters] = np.arange(count)
        self.centers = Centers(points, clusters, divisors, positions, sizes, index)
        self.rebuild_at = 2 * count // 3 if count >= _SMALLEST_REBUILT else 1
        """The centres should be stored afresh once this few clusters are left."""


@kernel
def _merge_all(centers: Centers, pairs: Array, first_new: int) -> None:
    for merge in range(len(pairs)):
        position = merge_centers(centers, pairs[merge, 0], pairs[merge, 1], first_new + merge, True)
        store(centers.divisors, position, 0.5 / item(centers.sizes, first_new + merge))


class WardCenters(CenterStore):
    """This finds the nearest clusters for Ward's rounds, when there are few features."""

    def __init__(self, points: Array, sizes: Array, threads: int, compiled: bool) -> None:
        super().__init__(points, sizes, threads, compiled)
        self._n_left = self._n_numbered = len(points)
        self._point = np.empty((1, points.shape[1]))

    def merge(self, pairs: Array) -> None:
        """Replace each pair of clusters with a new one, which takes the next number."""
        in_form(_merge_all, self._compiled)(self.centers, pairs, self._n_numbered)
        self._n_left, self._n_numbered = self._n_left - len(pairs), self._n_numbered + len(pairs)
        if self._n_left <= self.rebuild_at:
            self.rebuild()

    def nearest(self, clusters: Array) -> tuple[Array, Array]:
        """Return the nearest to each of these clusters, and the reduced distance to it."""
        nearest, reduced = np.empty(len(clusters), np.int64), np.empty(len(clusters))
        if self._compiled:
            _center_tree().find_each(self.centers, clusters, self._point, nearest, reduced, self._n_left, self._threads)
        else:
            for at, cluster in enumerate(clusters):
                reduced[at], nearest[at], _ = find_nearest(self.centers, cluster, self._point)
        return nearest, reduced

    def _divisors(self, sizes: Array) -> Array:
        return 0.5 / sizes
