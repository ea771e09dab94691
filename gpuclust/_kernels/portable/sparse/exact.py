"""This module measures pairs of sparse rows by direct differences, with the very bits that their dense form gives.

A dense row is summed in NumPy's pairwise order, which is a fixed binary tree over the columns. Adding a zero rounds
nothing, so it is enough to add the non-zero terms as that tree would. Each column has a *code* that says where it lies:

- The lowest 7 bits are its position in its *leaf*, which is a run of up to 128 columns. The lowest 3 are its lane.
- The other bits name the leaf by its path from the root. Two leaves are joined sooner the smaller their names' XOR is.
- Up to 7 last columns are added one by one after their leaf's lanes, so each counts as a leaf, named by one more bit.

Codes ascend as the columns do.
"""

from functools import lru_cache

import numpy as np

from gpuclust._backend import segments
from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import Backend, spans
from gpuclust._backend.pairwise_sum import RUN
from gpuclust._backend.selection import resolve_backend
from gpuclust._backend.threads import until_cancelled
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._kernels.portable.sparse.vocabulary import TABLE_COLUMNS
from gpuclust._kernels.reduced_distances import ReducedDistance

POSITION_BITS = _LEFTOVER_BITS = 7


def codes_of(rows: SparseRows) -> Array:
    """Give each entry the code of its column."""
    if rows.backend.on_host and rows.n_columns <= TABLE_COLUMNS:
        return code_table(rows.n_columns).take(rows.columns)
    return _codes(rows.backend, rows.columns, rows.n_columns)


@lru_cache(maxsize=2)
def code_table(n_columns: int) -> Array:
    """List the code of every column, on the host."""
    return _codes(resolve_backend("numpy", None), np.arange(n_columns), n_columns)


def _depth(n_columns: int) -> int:
    """Count the levels of halving above the leaves. The second half is never the shorter."""
    return 0 if n_columns <= RUN else 1 + _depth(n_columns - n_columns // 16 * 8)


def _codes(backend: Backend, columns: Array, n_columns: int) -> Array:
    xp = backend.xp
    paths, positions, lengths = xp.zeros_like(columns), columns, xp.full_like(columns, n_columns)
    for _ in range(_depth(n_columns)):
        halves = xp.where(lengths > RUN, lengths // 16 * 8, lengths)
        second = xp.astype(positions >= halves, xp.int64)
        paths, positions = 2 * paths + second, positions - second * halves
        lengths = halves + second * (lengths - 2 * halves)
    leftovers = (1 << xp.maximum(columns - n_columns // 8 * 8 + 1, 0)) >> 1
    return ((paths << _LEFTOVER_BITS | leftovers) << POSITION_BITS) | positions


def paired_distances(
    distance: ReducedDistance, left: SparseRows, ours: Array, right: SparseRows, theirs: Array
) -> Array:
    """Measure the reduced distance between row `ours[i]` of `left` and row `theirs[i]` of `right`."""
    backend, xp = left.backend, left.backend.xp
    reduced = backend.empty(ours.shape[0])
    if ours.shape[0]:
        n_terms = int(xp.sum(xp.take(left.lengths, ours)) + xp.sum(xp.take(right.lengths, theirs)))
        for pairs in until_cancelled(spans(ours.shape[0], backend.tile_rows(2 + 2 * n_terms // ours.shape[0]))):
            reduced[pairs] = lengths(distance, left.take(ours[pairs]) - right.take(theirs[pairs]))
    return reduced


def lengths(distance: ReducedDistance, rows: SparseRows) -> Array:
    """Measure the reduced distance from the origin to each row."""
    backend, xp = rows.backend, rows.backend.xp
    terms = rows.values * rows.values if distance.has_product_form else xp.abs(rows.values)
    codes, owners = codes_of(rows), rows.rows
    keys = (codes >> POSITION_BITS << 3) | (codes & 7)
    n_levels = 3 + _LEFTOVER_BITS + _depth(rows.n_columns)
    order = segments.sorting_order(backend, owners, keys, rows.shape[0], 2**n_levels)
    keys, terms = xp.take(keys, order), xp.take(terms, order)
    # The terms of one lane are added in order. Then at each level of the tree, at most two sums meet.
    unused = range(4 + rows.n_columns % 8, 4 + _LEFTOVER_BITS)  # There are too few leftovers to set these bits.
    for level in (level for level in range(n_levels + 1) if level not in unused):
        (firsts,) = xp.nonzero(segments.is_first(backend, owners, keys >> level))
        if firsts.shape[0] < terms.shape[0]:
            terms = _sums_in_order(backend, terms, xp.concat([firsts, backend.full(1, terms.shape[0], firsts.dtype)]))
            keys, owners = xp.take(keys, firsts), xp.take(owners, firsts)
    return segments.placed(backend, rows.shape[0], owners, terms)


def _sums_in_order(backend: Backend, terms: Array, starts: Array) -> Array:
    """Add up short segments, none of them empty, from left to right on any device."""
    xp, firsts, counts = backend.xp, starts[:-1], starts[1:] - starts[:-1]
    if backend.on_host:
        return np.bincount(segments.owners_of(backend, starts, len(terms)), terms)
    sums = xp.take(terms, firsts)
    for step in range(1, int(xp.max(counts))):
        sums += xp.where(step < counts, xp.take(terms, firsts + xp.minimum(counts - 1, step)), 0.0)
    return sums
