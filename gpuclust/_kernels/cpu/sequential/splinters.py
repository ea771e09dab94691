"""DIANA's split (Macnaughton-Smith et al., 1964), with running sums, so that it takes quadratic time.

The row farthest from the rest starts a splinter group. While some row is on average nearer to that group than to the
others that remain, the one for which the difference is largest joins it.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import kernel
from gpuclust._kernels.cpu.launch import PIECE, readonly
from gpuclust._kernels.cpu.simd.vectors import as_index, item, maximum, store

_ROUNDING = 1e-12


class Split(NamedTuple):
    """For each member of a cluster, in ascending order."""

    members: Array
    to_all: Array
    to_splinter: Array
    """Sums of distances."""
    pulls: Array
    """How much nearer it is to the splinter group, or minus infinity once it is in it."""


@kernel
def first_mover(to_all: Array) -> int:
    largest = 0.0
    for total in to_all:
        largest = maximum(largest, total)
    mover = 0
    while to_all[mover] < largest * (1 - _ROUNDING):
        mover += 1
    return mover


@kernel
def grow(table: Array, rows_of: Array, split: Split, n_moved: int, mover: int) -> Any:
    """Move members for as long as `rows_of[member]` names a row of `table`, whose columns are the members.

    Returns the number moved, and the next mover, or -1 if the split is done.
    """
    members, size = split.members, split.members.size
    while mover >= 0 and item(rows_of, item(members, mover)) >= 0:
        at, n_moved = item(rows_of, item(members, mover)) * table.shape[1], n_moved + 1
        store(split.pulls, mover, -np.inf)
        per_other, per_moved = 1 / maximum(size - n_moved - 1, 1), 1 / n_moved
        mover, strongest = as_index(-1), 0.0
        for place in range(size):
            moved = item(split.to_splinter, place) + item(table, at + item(members, place))
            store(split.to_splinter, place, moved)
            pull = (item(split.to_all, place) - moved) * per_other - moved * per_moved
            pull = pull if item(split.pulls, place) > -np.inf else -np.inf
            store(split.pulls, place, pull)
            if pull > strongest + _ROUNDING * moved * per_moved:
                mover, strongest = place, pull
    return n_moved, mover


@kernel
def _divide(
    matrix: Array, rows_of: Array, whole: Split, pending: Array, progress: Array, pairs: Array, heights: Array
) -> None:
    """Split the pending ranges of `whole.members`, for as long as Ctrl-C can wait."""
    n_pending, n_splits, work = progress[0], progress[1], 0
    while n_pending and work < PIECE // 4:
        n_pending -= 1
        start, stop = pending[n_pending, 0], pending[n_pending, 1]
        members, size = whole.members[start:stop], stop - start
        split, diameter = Split(members, whole.to_all[:size], whole.to_splinter[:size], whole.pulls[:size]), 0.0
        for place in range(size):
            split.to_all[place] = split.to_splinter[place] = split.pulls[place] = 0
        for place in range(size):
            at, total, farthest = item(members, place) * len(matrix), 0.0, 0.0
            for other in range(place):
                distance = item(matrix, at + item(members, other))
                store(split.to_all, other, item(split.to_all, other) + distance)
                total, farthest = total + distance, maximum(farthest, distance)
            split.to_all[place], diameter = total, maximum(diameter, farthest)
        work += size * size
        if diameter == 0:
            for place in range(size - 1, 0, -1):
                pairs[n_splits, 0], pairs[n_splits, 1], heights[n_splits] = members[0], members[place], 0.0
                n_splits += 1
            continue
        n_moved = grow(matrix, rows_of, split, as_index(0), first_mover(split.to_all))[0]
        n_left, n_right = 0, n_moved
        for place in range(size):
            in_splinter = split.pulls[place] == -np.inf
            split.to_all[n_left if in_splinter else n_right] = members[place]
            n_left, n_right = n_left + in_splinter, n_right + (not in_splinter)
        for place in range(size):
            members[place] = split.to_all[place]
        pairs[n_splits, 0], pairs[n_splits, 1], heights[n_splits] = members[0], members[n_moved], diameter
        n_splits += 1
        for first, last in ((start, start + n_moved), (start + n_moved, stop)):
            if last - first > 1:
                pending[n_pending, 0], pending[n_pending, 1] = first, last
                n_pending += 1
    progress[0], progress[1] = n_pending, n_splits


def grow_from_table(table: Array, rows_of: Array, split: Split, n_moved: int, mover: int) -> Any:
    """Call `grow` from the host."""
    return grow(readonly(table), rows_of, split, n_moved, mover)


def new_split(size: int) -> Split:
    return Split(np.arange(size), *np.zeros((3, size)))


def all_splits(matrix: Array) -> tuple[Array, Array]:
    """A row from each side of every split, and the diameter of what was split; parents come before their children."""
    n = len(matrix)
    pending, pairs, heights = np.empty((n, 2), np.int64), np.empty((n - 1, 2), np.int64), np.empty(n - 1)
    pending[0], progress = (0, n), np.array([n > 1, 0], np.int64)
    args = readonly(matrix), np.arange(n), new_split(n), pending, progress, pairs, heights
    while progress[0]:
        _divide(*args)
    return pairs, heights
