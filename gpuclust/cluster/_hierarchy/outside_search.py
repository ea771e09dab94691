"""This finds the lightest edges out of components by ordinary neighbour searches, so in any metric on either device.

An edge's length is its reduced distance, and its weight is the largest of that and its ends' core distances. The edges
from one row are ordered by weight, then by length, and then by the other row.
"""

from typing import NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._primitives.pairs import Pairs

# Lists that reach past a row's own component cost less than halving the pool if they are this short, or if together
# they have this many entries for each row of the pool and for the calls themselves ("density" benchmarks).
_SHORT_LIST, _ENTRIES_PER_ROW, _ENTRIES_PER_CALL = 32, 2, 8192
_GROWTH, _MOST_ENTRIES = 8, 2**21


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
    """This looks up rows among those of other components, halving the components until a row's own is left out."""

    def __init__(self, pairs: Pairs, components: Array, cores: Array) -> None:
        self._pairs, self._components, self._cores = pairs, components, cores

    def lightest_edges(self, asking: Array, pool: Array) -> EdgesOut:
        """Find the lightest edge from each `asking` row to another component. The `pool` includes those rows."""
        n_asking, components = len(asking), self._components
        self._found = EdgesOut(np.full(n_asking, np.inf), np.full(n_asking, np.inf), np.zeros(n_asking, np.int64))
        pool, sizes = pool[components[pool].argsort(kind="stable")], np.bincount(components[pool])
        pending = [(np.arange(n_asking), pool)]
        while pending:
            places, pool = pending.pop()
            of_pool, own = components[pool], components[asking[places]]
            if not len(places) or of_pool[0] == of_pool[-1]:
                continue
            largest = int(sizes[own].max())
            if largest <= max(_SHORT_LIST, (_ENTRIES_PER_ROW * len(pool) + _ENTRIES_PER_CALL) // len(places)):
                self._search(asking, places, pool, largest + 1)
                continue
            starts = np.flatnonzero(np.diff(of_pool)) + 1
            middle = starts[np.abs(2 * starts - len(pool)).argmin()]
            lower, upper = places[own < of_pool[middle]], places[own >= of_pool[middle]]
            self._search(asking, lower, pool[middle:], 1)
            self._search(asking, upper, pool[:middle], 1)
            pending += [(lower, pool[:middle]), (upper, pool[middle:])]
        return self._found

    def _search(self, asking: Array, places: Array, pool: Array, k: int) -> None:
        """List ever more of the nearest rows, until no other can have a lighter edge."""
        pool = np.sort(pool) if len(places) else pool
        while len(places):
            k, unsure = min(k, len(pool)), []
            for span in spans(len(places), _MOST_ENTRIES // k + 1):
                some = places[span]
                reduced, found = self._pairs.nearest(asking[some], None if len(pool) == self._pairs.n_rows else pool, k)
                edges, floors = lightest_listed(asking[some], reduced, pool[found], self._components, self._cores)
                self._keep_lighter(some, edges)
                unsure.append(some[(floors < edges.weights) & (floors <= self._found.weights[some])])
            places, k = np.concatenate(unsure) if k < len(pool) else places[:0], k * _GROWTH

    def _keep_lighter(self, places: Array, edges: EdgesOut) -> None:
        earlier = np.zeros(len(places), bool)
        for new, held in zip(edges[::-1], self._found[::-1], strict=True):
            earlier = (new < held[places]) | ((new == held[places]) & earlier)
        for new, held in zip(edges, self._found, strict=True):
            held[places[earlier]] = new[earlier]
