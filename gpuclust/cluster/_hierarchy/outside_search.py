"""This finds the lightest edges out of components by ordinary neighbour searches, so in any metric on either device.

An edge's length is its reduced distance, and its weight is the largest of that and its ends' core distances. The edges
from one row are ordered by weight, then by length, and then by the other row.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._primitives.pairs import Pairs

# Lists that reach past a row's own component cost less than halving the pool if they are this short, or if together
# they have this many entries for each row of the pool and for the calls themselves ("density" benchmarks).
_SHORT_LIST, _ENTRIES_PER_ROW, _ENTRIES_PER_CALL = 32, 2, 8192
_FIRST_LIST, _GROWTH, _MOST_ENTRIES = 2, 8, 2**21


class EdgesOut(NamedTuple):
    """This holds one edge for each of some rows. A row that has none has an infinite weight."""

    weights: Array
    lengths: Array
    others: Array


def lightest_listed(
    rows: Array, reduced: Array, others: Array, components: Array, cores: Array
) -> tuple[EdgesOut, Array]:
    """Choose each row's lightest edge out from its list of nearest rows, and give the least weight of one not listed.

    An edge that is no heavier than that precedes all those that are not listed.
    """
    own_cores, others = cores.take(rows), others.astype(np.intp, copy=False)
    weights = cores.take(others)
    np.maximum(np.maximum(weights, reduced, out=weights), own_cores[:, None], out=weights)
    np.putmask(weights, components.take(others) == components.take(rows)[:, None], np.inf)
    best = weights.argmin(axis=1) + np.arange(0, weights.size, weights.shape[1])
    return EdgesOut(weights.take(best), reduced.take(best), others.take(best)), np.maximum(reduced[:, -1], own_cores)


def cheapest_components(counts: Array) -> Array:
    """Choose at least half of the components that have rows to look up, leaving out those that have many more.

    These may not need a search once the others have joined them. The one with the most never does, unless it is alone.
    """
    waiting = np.sort(counts[counts > 0])
    chosen = (counts > 0) & (counts <= 4 * waiting[(len(waiting) - 1) // 2])
    chosen[counts.argmax()] = len(waiting) == 1
    return chosen


class OutsideSearch:
    """This looks up some rows among those of other components, for edges that are no heavier than their `limits`."""

    def __init__(self, pairs: Pairs, components: Array, cores: Array, asking: Array, limits: Array) -> None:
        self._pairs, self._components, self._cores = pairs, components, cores
        self._asking, self._limits = asking, limits
        self._found = EdgesOut(np.full(len(asking), np.inf), np.full(len(asking), np.inf), asking.copy())

    def lightest_edges(self, pool: Array) -> EdgesOut:
        """Find each row's lightest edge to the `pool`, which is sorted and includes the rows themselves.

        An edge that is heavier than its row's limit need not be the lightest.
        """

        def outside(places: Array, k: int) -> tuple[Array, Array] | None:
            return self._pairs.nearest_outside(self._asking[places], pool, self._components, self._limits[places], k)

        if not self._search(outside, np.arange(len(self._asking)), len(pool), _FIRST_LIST):
            self._search_halves(pool)
        return self._found

    def _search_halves(self, pool: Array) -> None:
        """Use plain searches, and halve the components until a row's own is left out."""
        asking, components = self._asking, self._components
        pool, sizes = pool[components[pool].argsort(kind="stable")], np.bincount(components[pool])
        pending = [(np.arange(len(asking)), pool)]
        while pending:
            places, pool = pending.pop()
            of_pool, own = components[pool], components[asking[places]]
            if not len(places) or of_pool[0] == of_pool[-1]:
                continue
            largest = int(sizes[own].max())
            if largest <= max(_SHORT_LIST, (_ENTRIES_PER_ROW * len(pool) + _ENTRIES_PER_CALL) // len(places)):
                self._search_among(places, pool, largest + 1)
                continue
            starts = np.flatnonzero(np.diff(of_pool)) + 1
            middle = starts[np.abs(2 * starts - len(pool)).argmin()]
            lower, upper = places[own < of_pool[middle]], places[own >= of_pool[middle]]
            self._search_among(lower, pool[middle:], 1)
            self._search_among(upper, pool[:middle], 1)
            pending += [(lower, pool[:middle]), (upper, pool[middle:])]

    def _search_among(self, places: Array, pool: Array, k: int) -> None:
        pool = np.sort(pool) if len(places) else pool

        def nearest(some: Array, k: int) -> tuple[Array, Array]:
            reduced, found = self._pairs.nearest(
                self._asking[some], None if len(pool) == self._pairs.n_rows else pool, k
            )
            return reduced, pool[found]

        self._search(nearest, places, len(pool), k)

    def _search(self, nearest: Callable[..., tuple[Array, Array] | None], places: Array, most: int, k: int) -> bool:
        """List ever more of the nearest rows, until no other can have a lighter edge. Say whether `nearest` could."""
        while len(places):
            k, unsure = min(k, most), []
            for span in spans(len(places), _MOST_ENTRIES // k + 1):
                some = places[span]
                if (found := nearest(some, k)) is None:
                    return False
                edges, floors = lightest_listed(self._asking[some], *found, self._components, self._cores)
                keep_lighter(self._found, some, edges)
                heaviest = np.minimum(self._found.weights[some], self._limits[some])
                unsure.append(some[(floors < edges.weights) & (floors <= heaviest)])
            places, k = np.concatenate(unsure) if k < most else places[:0], k * _GROWTH
        return True


def keep_lighter(held: EdgesOut, places: Array, edges: EdgesOut) -> None:
    """Replace the edges that are held at these places with those of the new ones that precede them."""
    earlier = np.zeros(len(places), bool)
    for new, old in zip(edges[::-1], held[::-1], strict=True):
        earlier = (new < old[places]) | ((new == old[places]) & earlier)
    for new, old in zip(edges, held, strict=True):
        old[places[earlier]] = new[earlier]
