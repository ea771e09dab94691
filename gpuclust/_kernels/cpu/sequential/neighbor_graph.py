"""The graph that links each cluster to its nearest, between the rounds of Ward's linkage. It measures no distances.

A round's work here is in proportion to the clusters that changed, and not to all of them. That keeps the time linear
when the data is a chain and each round merges only one pair.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.lazy_compiler import as_index, in_form, inlined, item, kernel, maximum, minimum, store

# These stand in place of a nearest cluster. The lookup is due in the next round, or is put off, or is never needed.
_OUTDATED, _POSTPONED, _MERGED = -1, -2, -3
# When a cluster merges, only a few of those whose nearest it was look again at once; the rest wait until one is wanted.
# Otherwise a hub, which is the nearest of most clusters and merges into another hub, would make the work cubic.
# Waiting saves lookups but takes more rounds, so more look at once when a round is small (benchmark "linkage").
_MAX_PROMPT_LOOKUPS, _SMALL_ROUND = 8, 64
_NEAREST, _FIRST_INCOMING, _NEXT_INCOMING, _MEMBER = range(4)


class Graph(NamedTuple):
    """The state of every cluster, and the merges so far."""

    links: Array
    """Each cluster has four entries: its nearest, two that thread a list of those whose nearest it is, and a row."""
    bounds: Array
    """No cluster is nearer to a cluster than its bound, which is the reduced distance that it last looked up."""
    pairs: Array
    reduced_heights: Array


@inlined
def _mark_outdated(graph: Graph, cluster: int, outdated: Array, count: int) -> int:
    store(graph.links, 4 * cluster + _NEAREST, _OUTDATED)
    store(outdated, count, cluster)
    return count + 1


@inlined
def _merge_mutual(graph: Graph, clusters: Array, n_merges: int) -> int:
    """Merge each cluster with its nearest, unless that one may have a nearer. A tie is thus no obstacle."""
    links, n_rows = graph.links, len(graph.pairs) + 1
    for cluster in clusters:
        other, reduced = item(links, 4 * cluster + _NEAREST), item(graph.bounds, cluster)
        back = item(links, 4 * other + _NEAREST) if other >= 0 else _MERGED
        if back == cluster or (back != _MERGED and reduced <= item(graph.bounds, other)):
            for side, part in enumerate((cluster, as_index(other))):
                store(links, 4 * part + _NEAREST, _MERGED)
                store(graph.pairs, 2 * n_merges + side, part)
                if part >= n_rows:  # Rounding must not put a merge below one that it builds on.
                    reduced = maximum(reduced, item(graph.reduced_heights, part - n_rows))
            store(graph.reduced_heights, n_merges, reduced)
            store(links, 4 * (n_rows + n_merges) + _MEMBER, item(links, 4 * cluster + _MEMBER))
            n_merges += 1
    return n_merges


@inlined
def _link(graph: Graph, clusters: Array, outdated: Array) -> int:
    """Put each cluster on the list of its nearest, and return how many lookups that shows to be due."""
    links = graph.links
    count: int = as_index(0)
    for cluster in clusters:
        other = item(links, 4 * cluster + _NEAREST)
        if other == _OUTDATED:
            count = _mark_outdated(graph, cluster, outdated, count)
        elif other >= 0:
            store(links, 4 * cluster + _NEXT_INCOMING, item(links, 4 * other + _FIRST_INCOMING))
            store(links, 4 * other + _FIRST_INCOMING, cluster)
            if item(links, 4 * other + _NEAREST) == _POSTPONED:
                count = _mark_outdated(graph, other, outdated, count)
    return count


@inlined
def _unlink(graph: Graph, merged: int, n_prompt: int, outdated: Array, count: int) -> int:
    """Mark the clusters whose nearest has merged, and return the new number of lookups that are due."""
    links, limit = graph.links, count + n_prompt
    cluster = item(links, 4 * merged + _FIRST_INCOMING)
    while cluster >= 0:
        if item(links, 4 * cluster + _NEAREST) == merged:
            if count < limit or item(links, 4 * cluster + _FIRST_INCOMING) >= 0:
                count = _mark_outdated(graph, cluster, outdated, count)
            else:
                store(links, 4 * cluster + _NEAREST, _POSTPONED)
        cluster = item(links, 4 * cluster + _NEXT_INCOMING)
    return count


@kernel
def _advance(graph: Graph, clusters: Array, nearest: Array, reduced: Array, n_before: int, outdated: Array) -> Any:
    for at in range(clusters.size):
        store(graph.links, 4 * item(clusters, at) + _NEAREST, item(nearest, at))
        store(graph.bounds, item(clusters, at), item(reduced, at))
    n_merges = _merge_mutual(graph, clusters, n_before)
    count = _link(graph, clusters, outdated)
    n_prompt = minimum(_SMALL_ROUND // clusters.size, _MAX_PROMPT_LOOKUPS)
    for merge in range(n_before, n_merges):
        count = _mark_outdated(graph, len(graph.pairs) + 1 + merge, outdated, count)
        for side in range(2):
            count = _unlink(graph, item(graph.pairs, 2 * merge + side), n_prompt, outdated, count)
    return n_merges, count


def plain_seconds(n_rows: int) -> float:
    """Forecast the time that the plain form takes over all the rounds."""
    return 1.5e-5 * n_rows


class NeighborGraph:
    """This starts with each row as a cluster. Each merge makes a cluster with the next number.

    Until one cluster is left, some lookup is always due, because the path of links from the newest cluster has to end
    at an outdated one. It cannot reach a postponed cluster, which no link points to. Nor can it go round in a circle:
    distances never rise along it, and the last link to be made would have merged its two ends on a tie.
    """

    def __init__(self, n_rows: int, compiled: bool) -> None:
        self._advance = in_form(_advance, compiled)
        links = np.full((2 * n_rows, 4), -1, np.int32 if n_rows < 2**28 else np.int64)
        self.outdated = links[:n_rows, _MEMBER] = np.arange(n_rows)
        """These clusters have to look up their nearest before the next round."""
        self.n_clusters = self._n_rows = n_rows
        self._graph = Graph(links, np.empty(2 * n_rows), np.empty((n_rows - 1, 2), np.int64), np.empty(n_rows - 1))
        self._buffers = self.outdated, np.empty(n_rows, np.int64)

    def merge_mutual_pairs(self, nearest: Array, reduced: Array) -> Array:
        """Take in the lookups of the `outdated` clusters, and merge and return the pairs that are each other's nearest.

        Where `nearest` is -1, the reduced distance is only a lower bound, and the cluster stays outdated.
        """
        (used, spare), n_before = self._buffers, self._n_rows - self.n_clusters
        n_merges, count = self._advance(self._graph, self.outdated, nearest, reduced, n_before, spare)
        self.outdated, self.n_clusters, self._buffers = spare[:count], self._n_rows - n_merges, (spare, used)
        if not count:
            self._forget_links()
        return self._graph.pairs[n_before:n_merges]

    def merges(self) -> tuple[Array, Array]:
        """Return a row from either side of every merge, and its reduced distance, in the order of merging."""
        return self._graph.links[:, _MEMBER][self._graph.pairs], self._graph.reduced_heights

    def _forget_links(self) -> None:
        """Break a circle of near ties. One can form only while links remain that another search has rounded."""
        links = self._graph.links[: 2 * self._n_rows - self.n_clusters]
        self.outdated = np.flatnonzero(links[:, _NEAREST] != _MERGED)
        links[self.outdated, :_MEMBER] = -1
