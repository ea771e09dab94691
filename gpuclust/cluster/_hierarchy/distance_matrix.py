"""The complete, average and weighted linkages work on the matrix of distances, which is built here on the host."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.memory import checked_matrix, require_memory
from gpuclust._primitives import host_routines
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._hierarchy.merge_list import Merges, concatenate, enforce_monotone
from gpuclust.cluster._hierarchy.neighbor_lists import neighbor_lists

# Within these limits, merging mutually nearest rows first saves more than it costs (benchmark "linkage").
_PAIRING_FEATURES, _PAIRING_ROWS = 7, 1000
_ALTERNATIVE = 'linkage="ward" and "single" need only linear memory, and so does DivisiveClustering.'


class ClusterMatrix(NamedTuple):
    """These are the distances among the starting clusters, each of which is a row or a pair of rows."""

    matrix: Array
    rows: Array
    """This holds the first row of each cluster."""
    sizes: Array
    earlier: Merges
    """These merges made the pairs."""

    def of_all_rows(self, pairs: Array, heights: Array) -> Merges:
        """Turn the merges of these clusters, in the order of merging, into those of all the rows, by height."""
        merges = concatenate(self.earlier, Merges(self.rows[pairs], heights))
        # Rounding may put a merge just below one that it builds on, and sorting would then reverse them.
        enforce_monotone(merges)
        return merges.by_height()


def check_matrix_fits(pairs: Pairs) -> None:
    """Refuse, before any distance is measured, a matrix that cannot fit in memory."""
    n_bytes = (4 if _pairing_pays(pairs) else 8) * pairs.n_rows**2
    require_memory(pairs.host, n_bytes, f"The distances among {pairs.n_rows:,} rows", _ALTERNATIVE)


def cluster_matrix(pairs: Pairs, farthest: bool) -> ClusterMatrix:
    """Build the matrix. The distance to a pair is the larger of those to its rows if `farthest`, or else their mean.

    Rows that are each other's nearest merge whatever the others do. In few dimensions most rows are such, so merging
    them first halves the matrix.
    """
    check_matrix_fits(pairs)
    every = np.arange(pairs.n_rows)
    if not _pairing_pays(pairs):
        return ClusterMatrix(pairs.matrix(_ALTERNATIVE), every, np.ones(pairs.n_rows), Merges.empty())
    lists = neighbor_lists(pairs, 1, 1)
    nearest = lists.rows[:, 0]
    is_paired = nearest[nearest] == every
    firsts = np.flatnonzero(is_paired & (every < nearest))
    rows = np.concatenate([firsts, np.flatnonzero(~is_paired)])
    matrix = _matrix_of_pairs(pairs.subset(np.concatenate([rows, nearest[firsts]])), len(firsts), farthest)
    earlier = Merges(np.stack([firsts, nearest[firsts]], axis=1), pairs.distances(lists.reduced[firsts, 0]))
    return ClusterMatrix(matrix, rows, 1.0 + is_paired[rows], earlier)


def _pairing_pays(pairs: Pairs) -> bool:
    return pairs.has_coordinates and pairs.block.n_features <= _PAIRING_FEATURES and pairs.n_rows >= _PAIRING_ROWS


def _matrix_of_pairs(pairs: Pairs, n_pairs: int, farthest: bool) -> Array:
    """Build the matrix in which each of the first `n_pairs` rows has merged with its partner among the last."""
    backend, host, size = pairs.block.backend, pairs.host, pairs.n_rows - n_pairs
    out = checked_matrix(host, (size, size), np.float64, "distances", _ALTERNATIVE)

    def fill(span: slice) -> None:
        own = np.arange(span.start, span.stop)
        distances = pairs.from_rows(np.concatenate([own, own[own < n_pairs] + size]))
        fold = partial(host_routines.chain.fold_pairs, farthest, distances, n_pairs, out[span])
        host_routines.compiled_or_plain(host, "fold_pairs", host_routines.chain.plain_seconds(size), fold)

    list(backend.map_tiles(fill, size, backend.tile_rows(4 * pairs.n_rows, at_least=4)))
    return out
