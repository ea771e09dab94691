"""A hierarchy is kept on the host as a list of merges, which becomes SciPy's linkage matrix at the end."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.selection import resolve_backend
from gpuclust._primitives import host_routines


class Merges(NamedTuple):
    """Each merge is given by one row from either side, and by its height."""

    pairs: Array
    heights: Array

    @staticmethod
    def empty() -> "Merges":
        """Make a list with no merges."""
        return Merges(np.empty((0, 2), np.int64), np.empty(0))

    def by_height(self) -> "Merges":
        """Sort the merges by height. Those of equal height keep their order."""
        order = self.heights.argsort(kind="stable")
        return Merges(self.pairs.take(order, axis=0), self.heights[order])

    def reversed(self) -> "Merges":
        """Put the last merge first."""
        return Merges(self.pairs[::-1], self.heights[::-1])

    def renumbered(self, rows: Array) -> "Merges":
        """Translate the merges of a subset, which has these `rows`, to the numbers of the whole data."""
        return Merges(rows[self.pairs], self.heights)

    def linkage(self) -> Array:
        """Build SciPy's linkage matrix, taking the merges in their present order."""
        return _run_routine(len(self.heights), partial(host_routines.merges.linkage_from, *self))


def concatenate(*parts: Merges) -> Merges:
    """Put lists of merges end to end."""
    return Merges(*map(np.concatenate, zip(*parts, strict=True)))


def merge_copies(originals: Array) -> tuple[Array, Array, Merges]:
    """Merge the rows that are copies of one another, given the first row that lies at no distance from each row.

    Return the first row of each set of copies, the sizes of those sets, and the merges, which have height zero.
    """
    rows = np.arange(len(originals))
    if (originals == rows).all():
        return rows, np.ones(len(rows)), Merges.empty()
    while (originals[originals] != originals).any():
        originals = originals[originals]
    firsts, later = np.flatnonzero(originals == rows), np.flatnonzero(originals != rows)
    later = later[np.argsort(originals[later], kind="stable")]
    merges = Merges(np.stack([originals[later], later], axis=1), np.zeros(len(later)))
    return firsts, np.bincount(originals)[firsts].astype(np.float64), merges


def enforce_monotone(merges: Merges) -> None:
    """Raise each merge to the height of those that it builds on. A merged cluster goes by its first part's row."""
    _run_routine(len(merges.heights), partial(host_routines.merges.enforce_monotone, *merges))


def cut(linkage: Array, n_clusters: int) -> Array:
    """Cut a linkage matrix into exactly this many clusters, and return the rows' labels on the host."""
    return _run_routine(len(linkage), partial(host_routines.merges.cut, linkage, n_clusters))


def top_of_tree(linkage: Array, n_clusters: int) -> Array:
    """Return the last merges as a linkage matrix of their own, whose leaves are the labels of the cut there."""
    n_rows, labels = len(linkage) + 1, cut(linkage, n_clusters)
    top, first_above_cut = linkage[n_rows - n_clusters :].copy(), 2 * n_rows - n_clusters
    nodes = top[:, :2].astype(np.int64)
    is_leaf = nodes < first_above_cut
    first_rows = np.concatenate([np.arange(n_rows), linkage[:, 0].astype(np.int64)])
    while (first_rows[nodes[is_leaf]] >= n_rows).any():
        first_rows = first_rows[first_rows]
    top[:, :2] = nodes - first_above_cut + n_clusters
    top[:, :2][is_leaf] = labels[first_rows[nodes[is_leaf]]]
    return top


def _run_routine(n_merges: int, run: Callable[[bool], Any]) -> Any:
    """Run a host routine on a finished tree, which lies on the host wherever it was built."""
    seconds = host_routines.merges.plain_seconds(n_merges)
    return host_routines.compiled_or_plain(resolve_backend("numpy", None), "merges", seconds, run)
