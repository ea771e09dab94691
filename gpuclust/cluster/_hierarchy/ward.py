"""Ward's linkage on many features, where a tree prunes nothing: rounds of matrix products, in linear memory.

Merging two clusters that are each other's nearest never brings them nearer to a third than the nearer of them was
(Bruynooghe, 1977). So all such pairs can merge at once, and only clusters that have lost their nearest look again.
"""

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import Backend

_MATMUL_ROWS = 128


class _Clusters:
    """By slot. A merged cluster keeps the slot of one part. The key is a squared distance over two `divisors`."""

    def __init__(self, host: Backend, points: Array, sizes: Array) -> None:
        n = len(points)
        self.host, self.points, self.divisors, self.norms = host, points, 0.5 / sizes, np.vecdot(points, points)
        self.alive, self.rows = np.ones(n, bool), np.arange(n)
        self.nearest, self.keys = np.zeros(n, np.int64), np.zeros(n)

    def look_up(self, slots: Array) -> None:
        """A product errs by at most `error` times the two norms, so pairs that near the least are measured directly."""
        error = 4 * (self.points.shape[1] + 8) * 2.0**-53
        least_norms = np.where(self.alive, (1 - error) * self.norms, np.inf)

        def search(span: slice) -> None:
            own = slots[span]
            lowest, across = (-2 * self.points[own]) @ self.points.T, np.arange(len(own))
            lowest += least_norms
            lowest += least_norms[own, None]
            lowest /= self.divisors[own, None] + self.divisors
            lowest[across, own] = np.inf
            best = lowest.argmin(axis=1)
            keys, lowest[across, best] = self._keys(own, best), np.inf
            for at in np.flatnonzero(lowest.min(axis=1) <= keys):
                rivals = np.sort(np.r_[np.flatnonzero(lowest[at] <= keys[at]), best[at]])
                exact = self._keys(own[at], rivals)
                best[at], keys[at] = rivals[exact.argmin()], exact.min()
            self.nearest[own], self.keys[own] = best, keys

        n_rows = self.host.tile_rows(2 * len(self.points), at_least=min(_MATMUL_ROWS, self.points.shape[1] // 2))
        list(self.host.map_tiles(search, len(slots), min(n_rows, max(16, -(-len(slots) // 2)))))

    def mutual(self) -> Array:
        """The lower slot of each pair that are each other's nearest; or if ties leave none, that of the least key."""
        slots = np.arange(len(self.alive))
        found = np.flatnonzero(self.alive & (self.nearest[self.nearest] == slots) & (slots < self.nearest))
        return found if len(found) else np.where(self.alive, self.keys, np.inf).argmin(0, keepdims=True)

    def merge(self, kept: Array, gone: Array) -> None:
        shares = self.divisors[kept] / (self.divisors[kept] + self.divisors[gone])
        self.points[kept] = centres = self.points[kept] + shares[:, None] * (self.points[gone] - self.points[kept])
        self.divisors[kept], self.norms[kept], self.alive[gone] = (
            shares * self.divisors[gone],
            np.vecdot(centres, centres),
            False,
        )

    def compact(self) -> None:
        alive, self.alive = self.alive, self.alive[self.alive]
        self.nearest = (np.cumsum(alive) - 1)[self.nearest[alive]]
        for name in ("points", "divisors", "norms", "rows", "keys"):
            setattr(self, name, getattr(self, name)[alive])

    def _keys(self, first: Array, second: Array) -> Array:
        differences = self.points[first] - self.points[second]
        differences *= differences
        return differences.sum(axis=1) / (self.divisors[first] + self.divisors[second])


def ward_merges(host: Backend, points: Array, sizes: Array) -> tuple[Array, Array]:
    """Pairs of rows and their squared heights, in the order of merging. `points` are overwritten."""
    clusters, pairs, squares = _Clusters(host, points, sizes), [np.empty((0, 2), np.int64)], [np.empty(0)]
    stale, n_left = np.arange(len(points)), len(points)
    while n_left > 1:
        clusters.look_up(stale)
        kept = clusters.mutual()
        gone = clusters.nearest[kept]
        pairs.append(np.stack([clusters.rows[kept], clusters.rows[gone]], axis=1))
        squares.append(clusters.keys[kept])
        changed = np.zeros(len(clusters.alive), bool)
        changed[kept] = changed[gone] = True
        clusters.merge(kept, gone)
        lost, n_left = changed[clusters.nearest] & clusters.alive, n_left - len(kept)
        if 8 * n_left < 7 * len(lost):
            lost = lost[clusters.alive]
            clusters.compact()
        stale = np.flatnonzero(lost)
    return np.concatenate(pairs), np.concatenate(squares)
