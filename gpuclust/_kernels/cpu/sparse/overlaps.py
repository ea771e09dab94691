"""This module sums one query's overlap with every searched row, and builds the inverted index that it reads.

A column that many of the rows use is stored densely, and is added with vectors. Any other has a list of its rows.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.launch import aligned, round_up
from gpuclust._kernels.cpu.simd.intrinsics import prefetch
from gpuclust._kernels.cpu.simd.vectors import as_index, item, load, maximum, minimum, splat, store
from gpuclust._kernels.cpu.sparse.exact import Entries, entries_of
from gpuclust._kernels.portable.sparse.overlaps import LARGEST_COUNT, UNIT, Searched, rounding_for

_FEW_ROWS = 512
_DENSE_FROM_FEW, _DENSE_FROM_MANY = 16, 3
"""A column is stored densely if one row in this many uses it. Among many rows, what counts is the bytes to be read."""
_ALL_DENSE = 32  # Up to this many rows, every column is stored densely, and the sums stay in registers.
_AHEAD = 8  # A column's place is fetched twice this many entries before it is needed, and its values this many before.


class Index(NamedTuple):
    """This is an inverted index of the searched rows. Their number is padded to `len(norms)`, a multiple of 8."""

    entries: Entries
    n_rows: int
    norms: Array
    """The padding has huge norms, and so is near to nothing."""
    absolute: bool
    trusts_norms: bool
    rounding: float
    extents: Array
    """Each slot has two of these. If the second is -1, its dense column starts at the first in `data`. Otherwise its
    list lies between the two, in `rows` and `data`."""
    rows: Array
    data: Array


class Queries(NamedTuple):
    """These rows are to be compared with those of an index, and have their slots in its vocabulary."""

    entries: Entries
    norms: Array
    rounding: float


@kernel
def _sum_norms(entries: Entries, absolute: bool, norms: Array) -> tuple[int, bool]:
    """Do as the portable `norms_of` does, and return the arguments of `rounding_for`."""
    longest, whole = as_index(0), True
    for row in range(len(entries.starts) - 1):
        first, last, norm = item(entries.starts, row), item(entries.starts, row + 1), 0.0
        for entry in range(first, last):
            value = item(entries.data, entry)
            norm += abs(value) if absolute else value * value
            whole &= np.rint(minimum(abs(value), LARGEST_COUNT)) == abs(value)
        store(norms, row, 1.0 if abs(norm - 1) <= UNIT else norm)
        longest = maximum(longest, last - first)
    return longest, whole


@kernel
def _lay_out(entries: Entries, width: int, least_dense: int, extents: Array) -> tuple[int, int]:
    """Make each list empty where it will start, with the dense columns after them. Return where both kinds end.

    If all are dense, the unused slots share a first column of zeros.
    """
    n_listed = as_index(0)
    for entry in range(len(entries.slots)):
        store(extents, 2 * item(entries.slots, entry), item(extents, 2 * item(entries.slots, entry)) + 1)
    for slot in range(0, len(extents), 2):
        n_listed += item(extents, slot) * (item(extents, slot) < least_dense)
    listed, dense = as_index(0), width if least_dense == 1 else (n_listed + 7) & -8
    for slot in range(0, len(extents), 2):
        count = item(extents, slot)
        is_dense = count >= least_dense
        store(extents, slot, dense if is_dense else listed)
        store(extents, slot + 1, -1 if is_dense else listed)
        listed, dense = listed + count * (not is_dense), dense + width * is_dense
    return listed, dense


@kernel
def _invert(entries: Entries, extents: Array, rows: Array, data: Array) -> None:
    for row in range(len(entries.starts) - 1):
        for entry in range(item(entries.starts, row), item(entries.starts, row + 1)):
            slot = 2 * item(entries.slots, entry)
            place = item(extents, slot + 1)
            store(data, item(extents, slot) + row if place < 0 else place, item(entries.data, entry))
            store(rows, len(rows) - 1 if place < 0 else place, row)
            store(extents, slot + 1, place + (place >= 0))


def index_of(searched: Searched) -> Index:
    entries, n_rows = entries_of(searched.rows, searched.vocabulary), searched.rows.shape[0]
    width, absolute = round_up(n_rows, 8), not searched.distance.has_product_form
    norms, extents = np.full(width, 1e300), np.zeros(2 * searched.vocabulary.size, np.int64)
    rounding = rounding_for(*_sum_norms(entries, absolute, norms))
    one_in = _ALL_DENSE if width <= _ALL_DENSE else _DENSE_FROM_FEW if width <= _FEW_ROWS else _DENSE_FROM_MANY
    least_dense = -(-width // one_in)
    n_listed, size = _lay_out(entries, width, least_dense, extents)
    rows, data = np.empty(n_listed + 1, np.int32 if n_rows < 2**31 else np.int64), aligned(size, float)
    _invert(entries, extents, rows, data)
    return Index(entries, n_rows, norms, absolute, searched.trusts_norms, rounding, extents, rows, data)


def queries_of(searched: Searched, rows: SparseRows) -> Queries:
    entries, norms = entries_of(rows, searched.vocabulary), np.empty(rows.shape[0])
    return Queries(entries, norms, rounding_for(*_sum_norms(entries, not searched.distance.has_product_form, norms)))


@inlined
def overlap_of(absolute: bool, theirs: Any, value: float) -> Any:
    """Compute what one column adds to an overlap. `theirs` is a number or a vector."""
    if absolute:
        return maximum(minimum(theirs, value), 0.0) - minimum(maximum(theirs, value), 0.0)
    return theirs * value


@inlined
def sum_overlaps(index: Index, queries: Entries, query: int, sums: Array) -> None:
    """Set `sums` to the query's overlap with each row. Columns are added in order, as the portable body adds them."""
    width, absolute, last = as_index(len(index.norms)), index.absolute, len(queries.slots) - 1
    if width <= _ALL_DENSE:
        for row in range(0, width, 8):
            summed = splat(0.0, 8)
            for entry in range(item(queries.starts, query), item(queries.starts, query + 1)):
                theirs = load(index.data, item(index.extents, 2 * item(queries.slots, entry)) + row, 8)
                summed = summed + overlap_of(absolute, theirs, item(queries.data, entry))
            store(sums, row, summed)
        return
    for row in range(0, width, 8):
        store(sums, row, splat(0.0, 8))
    for entry in range(item(queries.starts, query), item(queries.starts, query + 1)):
        prefetch(index.extents, 2 * item(queries.slots, minimum(entry + 2 * _AHEAD, last)))
        prefetch(index.data, item(index.extents, 2 * item(queries.slots, minimum(entry + _AHEAD, last))))
        slot, value = 2 * item(queries.slots, entry), item(queries.data, entry)
        start, stop = item(index.extents, slot), item(index.extents, slot + 1)
        if stop < 0:
            for row in range(0, width, 8):
                store(sums, row, load(sums, row, 8) + overlap_of(absolute, load(index.data, start + row, 8), value))
        else:
            for place in range(start, stop):
                listed = item(index.rows, place)
                store(sums, listed, item(sums, listed) + overlap_of(absolute, item(index.data, place), value))


@inlined
def is_final(index: Index, queries: Queries, overlap: float) -> Any:
    """Say whether the estimate for a pair with this overlap stands as the answer."""
    return index.rounding + queries.rounding == 0 or (index.trusts_norms and overlap == 0)


def cycles_of(index: Index, queries: Queries) -> float:
    """Roughly count the cycles that all the queries take."""
    return float((len(queries.norms) + len(queries.entries.data) / 4) * (len(index.norms) + 64))


def piece_of(index: Index) -> int:
    """Choose how many queries a thread takes at a time."""
    return max(1, min(256, 2**22 // (len(index.norms) + len(index.entries.data) // 8)))
