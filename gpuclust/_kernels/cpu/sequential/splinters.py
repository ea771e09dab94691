"""These routines make one split of DIANA (Macnaughton-Smith et al., 1964). Running sums keep its time quadratic.

The row farthest from the rest starts a splinter group. While some row is on average nearer to that group than to the
others that remain, the one for which the difference is largest joins it.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.launch import readonly
from gpuclust._kernels.cpu.lazy_compiler import as_index, in_form, inlined, item, kernel, maximum, plain_form_of, store

_ROUNDING = 1e-12
_TILE = 2**15  # The plain form gathers this many distances at a time, which stay in the cache.


class Split(NamedTuple):
    """The state of each member of a cluster that is being split. The members are in ascending order."""

    members: Array
    to_all: Array
    to_splinter: Array
    """These two hold the sums of its distances to all the members, and to those of the splinter group."""
    gains: Array
    """This says how much nearer it is to the splinter group than to the rest. It is minus infinity once it moves."""


def plain_seconds(sizes: Array) -> float:
    """Forecast the time that the plain form takes to split clusters of these sizes once each."""
    return 5e-5 * len(sizes) + 1.2e-8 * int(sizes.dot(sizes))


@kernel
def _scan_for_first_mover(to_all: Array) -> int:
    largest = 0.0
    for total in to_all:
        largest = maximum(largest, total)
    mover = 0
    while to_all[mover] < largest * (1 - _ROUNDING):
        mover += 1
    return mover


@plain_form_of(_scan_for_first_mover)
def _first_mover(to_all: Array) -> int:
    """Find the member that is farthest from the others, or the first of those that differ only by rounding."""
    return int((to_all >= to_all[to_all.argmax()] * (1 - _ROUNDING)).argmax())


@inlined
def _scan_for_next_mover(table: Array, row: int, split: Split, per_other: float, per_moved: float) -> int:
    at, best_gain = row * table.shape[1], 0.0
    mover: int = as_index(-1)
    for place in range(split.members.size):
        moved = item(split.to_splinter, place) + item(table, at + item(split.members, place))
        store(split.to_splinter, place, moved)
        gain = (item(split.to_all, place) - moved) * per_other - moved * per_moved
        gain = gain if item(split.gains, place) > -np.inf else -np.inf
        store(split.gains, place, gain)
        if gain > best_gain + _ROUNDING * moved * per_moved:
            mover, best_gain = place, gain
    return mover


@plain_form_of(_scan_for_next_mover)
def _next_mover(table: Array, row: int, split: Split, per_other: float, per_moved: float) -> int:
    """Add a row of the table to the sums, and return the member that then gains most, or -1 if none gains.

    A member displaces an earlier one only if it gains more by a margin that rounding cannot explain.
    """
    members, to_all, moved, gains = split
    moved += table[row][members]
    np.putmask(gains, gains > -np.inf, (to_all - moved) * per_other - moved * per_moved)
    (places,), mover, best_gain = (gains > 0).nonzero(), -1, 0.0
    for place, gain in zip(places.tolist(), gains[places].tolist(), strict=True):
        if gain > best_gain and gain > best_gain + _ROUNDING * item(moved, place) * per_moved:
            mover, best_gain = place, gain
    return mover


@kernel
def _grow(table: Array, rows_of: Array, split: Split, n_moved: int, mover: int) -> Any:
    """Move members for as long as `rows_of[member]` names a row of `table`, whose columns are the members.

    Return the number moved so far, and the next member to move, which is -1 if the split is done.
    """
    members, size = split.members, split.members.size
    while mover >= 0 and item(rows_of, item(members, mover)) >= 0:
        row, n_moved = as_index(item(rows_of, item(members, mover))), n_moved + 1
        store(split.gains, mover, -np.inf)
        mover = _next_mover(table, row, split, 1 / maximum(size - n_moved - 1, 1), 1 / n_moved)
    return n_moved, mover


@inlined
def _measure_each_pair(matrix: Array, split: Split) -> float:
    members, diameter = split.members, 0.0
    for place in range(members.size):
        at, total, farthest = item(members, place) * len(matrix), 0.0, 0.0
        for other in range(place):
            distance = item(matrix, at + item(members, other))
            store(split.to_all, other, item(split.to_all, other) + distance)
            total, farthest = total + distance, maximum(farthest, distance)
        split.to_all[place], split.to_splinter[place], split.gains[place] = total, 0.0, 0.0
        diameter = maximum(diameter, farthest)
    return diameter


@plain_form_of(_measure_each_pair)
def _measure(matrix: Array, split: Split) -> float:
    """Start a split from the matrix of distances, and return the cluster's diameter.

    The matrix is symmetric, with a zero diagonal. Each member's distances are added in sequence, which is what
    NumPy does down the columns.
    """
    members, to_all, diameter = split.members, split.to_all, 0.0
    to_all[:] = split.to_splinter[:] = split.gains[:] = 0.0
    height = _TILE // members.size + 1
    for first in range(0, members.size, height):
        among = matrix.take(members[first : first + height, None] * len(matrix) + members)
        diameter = maximum(diameter, item(among, among.argmax()))
        among[0] += to_all
        np.add.reduce(among, axis=0, out=to_all)
    return diameter


@inlined
def _partition(split: Split, n_moved: int) -> None:
    n_left, n_right = 0, n_moved
    for place in range(split.members.size):
        in_splinter = split.gains[place] == -np.inf
        split.to_all[n_left if in_splinter else n_right] = split.members[place]
        n_left, n_right = n_left + in_splinter, n_right + (not in_splinter)
    for place in range(split.members.size):
        split.members[place] = split.to_all[place]


@plain_form_of(_partition)
def _move_splinter_first(split: Split, n_moved: int) -> None:
    """Put the splinter group's members before the others, keeping the order of each. `to_all` may be overwritten."""
    split.members[:] = split.members[(split.gains > -np.inf).argsort(kind="stable")]


@kernel
def _split_each(
    matrix: Array, rows: Array, rows_of: Array, whole: Split, ranges: Array, parts: Array, pairs: Array, heights: Array
) -> Any:
    n_parts, n_splits = 0, 0
    for cluster in range(len(ranges)):
        start, stop = ranges[cluster, 0], ranges[cluster, 1]
        members, size = whole.members[start:stop], stop - start
        split = Split(members, whole.to_all[:size], whole.to_splinter[:size], whole.gains[:size])
        diameter = _measure(matrix, split)
        if diameter == 0:
            for place in range(size - 1, 0, -1):
                pairs[n_splits, 0], pairs[n_splits, 1], heights[n_splits] = rows[members[0]], rows[members[place]], 0.0
                n_splits += 1
            continue
        n_moved = _grow(matrix, rows_of, split, as_index(0), _first_mover(split.to_all))[0]
        _move_splinter_first(split, n_moved)
        pairs[n_splits, 0], pairs[n_splits, 1], heights[n_splits] = rows[members[0]], rows[members[n_moved]], diameter
        n_splits += 1
        for first, last in ((start, start + n_moved), (start + n_moved, stop)):
            if last - first > 1:
                parts[n_parts, 0], parts[n_parts, 1] = first, last
                n_parts += 1
    return n_parts, n_splits


def first_mover(to_all: Array, compiled: bool) -> int:
    """Find the member that starts the splinter group, from each member's sum of distances."""
    return in_form(_first_mover, compiled)(to_all)


def grow(table: Array, rows_of: Array, split: Split, n_moved: int, mover: int, compiled: bool) -> Any:
    """Call `_grow` from Python."""
    return in_form(_grow, compiled)(readonly(table), rows_of, split, n_moved, mover)


def new_split(size: int) -> Split:
    """Make the state for a cluster whose members are numbered from zero."""
    return Split(np.arange(size), *np.zeros((3, size)))


class MatrixSplitter:
    """This splits clusters of `rows`, whose distances are all in `matrix`. It starts with one cluster of them all."""

    def __init__(self, matrix: Array, rows: Array) -> None:
        size = len(rows)
        self._state = readonly(matrix), rows, np.arange(size), new_split(size)
        self._pairs, self._heights = np.empty((size - 1, 2), np.int64), np.empty(size - 1)
        self._ranges = np.array([[0, size]])

    @property
    def sizes(self) -> Array:
        """These are the sizes of the clusters that are left to split."""
        return self._ranges[:, 1] - self._ranges[:, 0]

    def split_each(self, compiled: bool) -> tuple[Array, Array, int]:
        """Split every cluster once, in one pass over the matrix. A cluster of copies falls apart at height zero.

        Return a row from either side of each split, its height, and the number of clusters left to split. Each call may
        take either form, and one that fails to compile has changed nothing.
        """
        pairs, heights, parts = self._pairs, self._heights, np.empty((2 * len(self._ranges), 2), np.int64)
        n_parts, n_splits = in_form(_split_each, compiled)(*self._state, self._ranges, parts, pairs, heights)
        self._ranges, self._pairs, self._heights = parts[:n_parts], pairs[n_splits:], heights[n_splits:]
        return pairs[:n_splits], heights[:n_splits], n_parts
