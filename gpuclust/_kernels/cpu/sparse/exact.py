"""This module measures a pair of sparse rows by direct differences, in the order of `portable/sparse/exact.py`."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.launch import launch, readonly
from gpuclust._kernels.cpu.simd.intrinsics import next_ticket, prefetch, stack_array
from gpuclust._kernels.cpu.simd.vectors import as_index, item, load, minimum, select, splat, store, total
from gpuclust._kernels.portable.sparse.exact import POSITION_BITS, code_table, codes_of
from gpuclust._kernels.portable.sparse.vocabulary import TABLE_COLUMNS, Vocabulary

_PAST_THE_END = 2**63 - 1
_LANES = np.arange(8)
_PIECE = 1024
_BATCH, _BATCH_LANES = 32, 8 * 32


class Entries(NamedTuple):
    """Kernels read sparse rows in this form. Each entry has the slot of its column, a value, and a place in `codes`."""

    starts: Array
    slots: Array
    data: Array
    places: Array
    codes: Array


def entries_of(rows: SparseRows, vocabulary: Vocabulary) -> Entries:
    tabled = rows.n_columns <= TABLE_COLUMNS
    codes = (rows.columns, code_table(rows.n_columns)) if tabled else (np.arange(rows.n_entries), codes_of(rows))
    return Entries(*map(readonly, (rows.starts, vocabulary.slots(rows), rows.values, *codes)))


@inlined
def _entry_at(rows: Entries, at: int, stop: int) -> Any:
    """Return an entry's code and value. Past the end of its row, the code follows every other."""
    if at < stop:
        return item(rows.codes, item(rows.places, at)), item(rows.data, at)
    return _PAST_THE_END, 0.0


@inlined
def exact_distance(absolute: bool, left: Entries, ours: int, right: Entries, theirs: int) -> Any:
    """Merge two rows, and sum their squared or `absolute` differences. Row -1 on the right is the origin.

    Nothing can predict which row has the next column, or where a leaf ends. So a batch of leaves is filled with no
    branch on either, and only then are its leaves joined.
    """
    at, stop = item(left.starts, ours), item(left.starts, ours + 1)
    other, other_stop = item(right.starts, theirs + (theirs < 0)), item(right.starts, theirs + 1)
    leaves, leaf_lanes = stack_array(_BATCH, np.int64), stack_array(_BATCH_LANES, np.float64)
    # Each waiting sum is kept with the XOR of the names of the leaves on either side of its right end.
    waiting, joints, n_waiting = stack_array(64, np.float64), stack_array(64, np.int64), as_index(0)
    lanes, numbers, last_leaf = splat(0.0, 8), load(_LANES, 0, 8), _PAST_THE_END >> POSITION_BITS
    leaf = minimum(_entry_at(left, at, stop)[0], _entry_at(right, other, other_stop)[0]) >> POSITION_BITS
    summed = 0.0
    while leaf != last_leaf:
        n_filled = as_index(0)
        while n_filled < _BATCH - 1 and leaf != last_leaf:
            (code, value), (other_code, other_value) = _entry_at(left, at, stop), _entry_at(right, other, other_stop)
            first = minimum(code, other_code)
            store(leaves, n_filled, leaf)
            store(leaf_lanes, 8 * n_filled, lanes)
            is_new, leaf = first >> POSITION_BITS != leaf, first >> POSITION_BITS
            difference = value * (code == first) - other_value * (other_code == first)
            term = abs(difference) if absolute else difference * difference
            lanes = select(numbers >= 8 * is_new, lanes, splat(0.0, 8))
            lanes = lanes + select(numbers != (first & 7), splat(0.0, 8), term)
            at, other, n_filled = at + (code == first), other + (other_code == first), n_filled + is_new
        store(leaves, n_filled, leaf)
        for place in range(n_filled):
            summed, following = total(load(leaf_lanes, 8 * place, 8)), item(leaves, place + 1)
            joint = _PAST_THE_END if following == last_leaf else following ^ item(leaves, place)
            while n_waiting and item(joints, n_waiting - 1) < joint:
                n_waiting -= 1
                summed += item(waiting, n_waiting)
            store(waiting, n_waiting, summed)
            store(joints, n_waiting, joint)
            n_waiting += 1
    return summed


@inlined
def fetch_row(entries: Entries, row: int) -> None:
    """Start bringing a row's first entries into the cache."""
    first = item(entries.starts, row)
    for entry in (first, first + 7):
        prefetch(entries.slots, entry)
        prefetch(entries.data, entry)


@kernel
def _measure_lengths(tickets: Array, rows: Entries, absolute: bool, out: Array) -> None:
    while True:
        begin = next_ticket(tickets) * _PIECE
        if begin >= len(out):
            break
        for row in range(begin, minimum(begin + _PIECE, len(out))):
            store(out, row, exact_distance(absolute, rows, row, rows, as_index(-1)))


def squared_lengths(rows: SparseRows) -> Array:
    entries, out = entries_of(rows, Vocabulary(rows.n_columns, None)), np.empty(rows.shape[0])
    n_pieces, threads = -(-len(out) // _PIECE), rows.backend.threads
    launch(lambda tickets, _: _measure_lengths(tickets, entries, False, out), n_pieces, 30 * rows.n_entries, threads)
    return out
