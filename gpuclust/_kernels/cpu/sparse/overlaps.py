"""This module sums one query's overlap with every searched row, and builds the inverted index that it reads.

A column that many of the rows use is stored densely, and is added with vectors. Any other has a list of its rows.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._kernels.cpu.compiler import inlined, kernel, subroutine
from gpuclust._kernels.cpu.launch import aligned, readonly, round_up
from gpuclust._kernels.cpu.simd.vectors import as_index, item, load, maximum, minimum, splat, store
from gpuclust._kernels.cpu.sparse.exact import Entries, entries_of
from gpuclust._kernels.portable.sparse.overlaps import Searched, norms_of, rounding_of

_DENSE_FROM = 8  # A column that one row in this many uses is stored densely.


class Index(NamedTuple):
    """This is an inverted index of the searched rows. Their number is padded to `len(norms)`, a multiple of 8."""

    entries: Entries
    n_rows: int
    norms: Array
    """The padding has huge norms, and so is near to nothing."""
    absolute: bool
    trusts_norms: bool
    rounding: float
    starts: Array
    """Each slot's list lies between two of these in `rows` and `data`. A dense column's is empty."""
    rows: Array
    data: Array
    offsets: Array
    """A dense column starts here in `table`. Any other has -1."""
    table: Array


class Queries(NamedTuple):
    """These rows are to be compared with those of an index, and have their slots in its vocabulary."""

    entries: Entries
    norms: Array
    rounding: float


@kernel
def _invert(entries: Entries, cursors: Array, rows: Array, data: Array, offsets: Array, table: Array) -> None:
    for row in range(len(entries.starts) - 1):
        for entry in range(item(entries.starts, row), item(entries.starts, row + 1)):
            slot, value = item(entries.slots, entry), item(entries.data, entry)
            offset = item(offsets, slot)
            if offset >= 0:
                store(table, offset + row, value)
            else:
                place = item(cursors, slot)
                store(rows, place, row)
                store(data, place, value)
                store(cursors, slot, place + 1)


def index_of(searched: Searched) -> Index:
    entries, n_rows = entries_of(searched.rows, searched.vocabulary), searched.rows.shape[0]
    norms, counts = np.full(round_up(n_rows, 8), 1e300), np.bincount(entries.slots, minlength=searched.vocabulary.size)
    norms[:n_rows] = searched.norms
    (dense,) = np.nonzero(counts >= max(2, len(norms) // _DENSE_FROM))
    offsets, starts = np.full(len(counts), -1), np.zeros(len(counts) + 1, np.int64)
    offsets[dense], counts[dense] = np.arange(len(dense)) * len(norms), 0
    np.cumsum(counts, out=starts[1:])
    rows, data, table = np.empty(starts[-1], np.int64), np.empty(starts[-1]), aligned(len(dense) * len(norms), float)
    _invert(entries, starts.copy(), rows, data, offsets, table)
    flags = not searched.distance.has_product_form, searched.trusts_norms, searched.rounding
    return Index(entries, n_rows, norms, *flags, starts, rows, data, offsets, table)


def queries_of(searched: Searched, rows: SparseRows) -> Queries:
    norms = readonly(norms_of(searched.distance, rows))
    return Queries(entries_of(rows, searched.vocabulary), norms, rounding_of(rows))


@inlined
def overlap_of(absolute: bool, theirs: Any, value: float) -> Any:
    """Compute what one column adds to an overlap. `theirs` is a number or a vector."""
    if absolute:
        return maximum(minimum(theirs, value), 0.0) - minimum(maximum(theirs, value), 0.0)
    return theirs * value


@subroutine
def sum_overlaps(index: Index, queries: Entries, query: int, sums: Array) -> None:
    """Set `sums` to the query's overlap with each row. Columns are added in order, as the portable body adds them."""
    width, absolute = as_index(len(index.norms)), index.absolute
    for row in range(0, width, 8):
        store(sums, row, splat(0.0, 8))
    for entry in range(item(queries.starts, query), item(queries.starts, query + 1)):
        slot, value = item(queries.slots, entry), item(queries.data, entry)
        offset = item(index.offsets, slot)
        if offset >= 0:
            for row in range(0, width, 8):
                store(sums, row, load(sums, row, 8) + overlap_of(absolute, load(index.table, offset + row, 8), value))
        else:
            for place in range(item(index.starts, slot), item(index.starts, slot + 1)):
                row = item(index.rows, place)
                store(sums, row, item(sums, row) + overlap_of(absolute, item(index.data, place), value))


def cycles_of(index: Index, queries: Queries) -> float:
    """Roughly count the cycles that all the queries take."""
    return float((len(queries.norms) + len(queries.entries.data) / 4) * (len(index.norms) + 64))


def piece_of(index: Index) -> int:
    """Choose how many queries a thread takes at a time."""
    return max(1, min(256, 2**22 // (len(index.norms) + len(index.entries.data) // 8)))
