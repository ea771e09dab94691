"""This module builds the index with which a search of sparse rows skips most pairs (Anastasiu and Karypis, 2014).

Columns are ranked from the rarest to the commonest, and a query takes its own in that order. A row that it first meets
in some column shares no earlier one. Their overlap is then at most that column's term, plus the most that the two
*tails* could overlap, where a tail is the part of a row in later columns. A tail's *size* is its length for squares,
and its norm for Manhattan's distance. So two tails overlap by at most the product, or the smaller, of their sizes.
"""

from typing import NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._kernels.cpu.compiler import kernel
from gpuclust._kernels.cpu.simd.vectors import as_index, item, maximum, store
from gpuclust._kernels.cpu.sparse.overlaps import index_of
from gpuclust._kernels.portable.sparse.overlaps import Searched

LONGEST_BOUNDED = 64
"""The bounds are too loose for a query with this many entries."""
_PAIRS_PER_ENTRY = 256  # Indexing an entry takes about as long as a search without bounds takes for this many pairs.


class Prefixes(NamedTuple):
    """Each slot lists its rows between two of `starts`, roughly by falling `reaches`. Eight spare entries follow."""

    ranks: Array
    starts: Array
    rows: Array
    data: Array
    tails: Array
    """This is the size of the row's tail after the column."""
    norms: Array
    """This is the norm of the whole row."""
    reaches: Array
    """Neither this row nor a later one of the list has a larger size from the column on, that column included."""
    by_norm: Array
    """These are the rows in the order of their norms, and then of their numbers."""
    next_norms: Array
    """For each place in that order, this is the first place that has a larger norm."""


@kernel
def _sum_tails(starts: Array, rows: Array, terms: Array, ranked: Array, running: Array, tails: Array) -> None:
    for rank in range(len(ranked)):
        slot = item(ranked, len(ranked) - 1 - rank)
        for place in range(item(starts, slot), item(starts, slot + 1)):
            row = item(rows, place)
            store(tails, place, item(running, row))
            store(running, row, item(running, row) + item(terms, place))


@kernel
def _carry_back(starts: Array, reaches: Array) -> None:
    for slot in range(len(starts) - 1):
        for place in range(item(starts, slot + 1) - 2, item(starts, slot) - 1, as_index(-1)):
            store(reaches, place, maximum(item(reaches, place), item(reaches, place + 1)))


class PrefixesOncePaid:
    """This builds the index once the queries that it could have served have cost as much. Until then it is empty."""

    def __init__(self, searched: Searched) -> None:
        self._n_pairs = 0

    def for_queries(self, searched: Searched, queries: SparseRows) -> Prefixes:
        self._n_pairs += int((queries.lengths < LONGEST_BOUNDED).sum()) * searched.rows.shape[0]
        return searched.derived(_prefixes_of) if self._n_pairs > _PAIRS_PER_ENTRY * searched.rows.n_entries else _EMPTY


_EMPTY = Prefixes(*(np.empty(0, dtype) for dtype in [np.int64] * 3 + [np.float64] * 4 + [np.int64] * 2))


def _prefixes_of(searched: Searched) -> Prefixes:
    postings, squares = searched.postings, searched.distance.has_product_form
    ranked, terms = postings.lengths.argsort(stable=True), postings.values**2 if squares else abs(postings.values)
    ranks, tails = np.empty_like(ranked), np.empty_like(terms)
    ranks[ranked] = np.arange(len(ranked))
    _sum_tails(postings.starts, postings.columns, terms, ranked, np.zeros(postings.n_columns), tails)
    tails, reaches = (np.sqrt(tails), np.sqrt(tails + terms)) if squares else (tails, tails + terms)
    order = np.append((postings.rows - reaches / (2 * reaches.max(initial=0) or 1)).argsort(), [-1] * 8)
    rows, data, tails, reaches = (
        np.append(own, np.zeros(1, own.dtype))[order] for own in (postings.columns, postings.values, tails, reaches)
    )
    _carry_back(postings.starts, reaches)
    norms = searched.derived(index_of).norms[: postings.n_columns]
    by_norm = norms.argsort(stable=True)
    next_norms = np.searchsorted(ascending := norms[by_norm], ascending, side="right")
    return Prefixes(ranks, postings.starts, rows, data, tails, norms[rows], reaches, by_norm, next_norms)
