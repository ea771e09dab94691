"""This kernel orders points so that near ones are together, by splitting them in two again and again with 2-means.

A point is the first N_AXES float32 numbers of a row. Each split is moved to the nearest boundary between parts, so that
all the parts but the last have the same size.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.engine.heaps import swap
from gpuclust._kernels.cpu.launch import launch
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, stack_array
from gpuclust._kernels.cpu.simd.shuffles import total_by_halves
from gpuclust._kernels.cpu.simd.vectors import (
    as_index,
    fma,
    item,
    largest,
    load,
    maximum,
    minimum,
    reinterpret,
    select,
    splat,
    store,
)

N_AXES = 16
_ROW_MASK = 2**32 - 1
_N_SAMPLED, _N_STEPS = 48, 4  # A split is planned by so many steps of 2-means, on so many points.
_MAX_DEPTH = 192  # Each side of a split has at least an eighth of the parts, of which there are fewer than 2**31.


class Splits(NamedTuple):
    """The splits are listed depth first. Split j falls just before the part `middles[j]`."""

    middles: Array
    directions: Array
    thresholds: Array


@inlined
def _point(points: Array, key: int) -> Any:
    return load(points, (key & _ROW_MASK) * points.shape[1], N_AXES)


@inlined
def _two_means(points: Array, keys: Array, start: int, stop: int) -> Any:
    """Return a direction and a threshold that separate a sample of the points, starting from its widest axis."""
    origin, zeros = _point(points, item(keys, start)), splat(np.float32(0), N_AXES)
    sums = squares = zeros
    for taken in range(_N_SAMPLED):
        offsets = _point(points, item(keys, start + taken * (stop - start) // _N_SAMPLED)) - origin
        sums, squares = sums + offsets, fma(offsets, offsets, squares)
    spreads = squares - sums * sums / _N_SAMPLED
    direction, between = select(spreads >= largest(spreads), zeros + 1, 0), sums / _N_SAMPLED
    for _ in range(_N_STEPS):
        ahead, n_ahead, threshold = zeros, np.float32(0), total_by_halves(between * direction)
        for taken in range(_N_SAMPLED):
            offsets = _point(points, item(keys, start + taken * (stop - start) // _N_SAMPLED)) - origin
            is_ahead = np.float32(total_by_halves(offsets * direction) > threshold)
            ahead, n_ahead = fma(offsets, is_ahead, ahead), n_ahead + is_ahead
        if not 0 < n_ahead < _N_SAMPLED:
            break
        front, back = ahead / n_ahead, (sums - ahead) / (_N_SAMPLED - n_ahead)
        direction, between = front - back, (front + back) / 2
    return direction, total_by_halves((origin + between) * direction)


@inlined
def _select(tickets: Array, keys: Array, start: int, stop: int, middle: int) -> None:
    """Put the key that belongs at `middle` there, with the smaller ones before it (Hoare, 1961). No two are equal."""
    turn = 0
    while stop - start > 1 and not cancelled(tickets):
        turn += 40503
        swap(keys, start + ((turn & 0xFFFF) * (stop - start) >> 16), stop - 1)
        pivot, below = item(keys, stop - 1), start
        for at in range(start, stop - 1):
            smaller = item(keys, at) < pivot
            swap(keys, at, below)
            below += smaller
        swap(keys, below, stop - 1)
        start, stop = below + 1 if below <= middle else start, below if below >= middle else stop


@kernel
def _split(tickets: Array, points: Array, part_size: int, keys: Array, splits: Splits) -> None:
    """Fill in the splits and sort the keys. A key holds a sortable position along a direction above its row number."""
    stops, first, depth, split = stack_array(_MAX_DEPTH, np.int64), as_index(0), 1, 0
    store(stops, 0, splits.middles.size + 1)
    while depth and not cancelled(tickets):
        last = item(stops, depth - 1)
        if last - first == 1:
            first, depth = last, depth - 1
            continue
        start, stop = first * part_size, minimum(last * part_size, keys.size)
        (direction, threshold), n_behind = _two_means(points, keys, start, stop), 0
        for at in range(start, stop):
            along = total_by_halves(_point(points, item(keys, at)) * direction)
            word, n_behind = np.int64(reinterpret(along, np.int32)), n_behind + (along < threshold)
            store(keys, at, (word ^ (word >> 31 & 0x7FFFFFFF)) << 32 | item(keys, at) & _ROW_MASK)
        fewest = (last - first + 7) // 8
        middle = minimum(maximum(first + (n_behind + part_size // 2) // part_size, first + fewest), last - fewest)
        _select(tickets, keys, start, stop, middle * part_size)
        store(splits.middles, split, middle)
        store(splits.directions, split * N_AXES, direction)
        store(splits.thresholds, split, total_by_halves(_point(points, item(keys, middle * part_size)) * direction))
        store(stops, depth, middle)
        depth, split = depth + 1, split + 1


def split_rows(points: Array, part_size: int) -> tuple[Array, Splits]:
    """Return an order of fewer than 2**31 points in which each run of `part_size` is a part, and the splits."""
    keys, n_splits = np.arange(len(points), dtype=np.int64), (len(points) - 1) // part_size
    splits = Splits(np.empty(n_splits, np.int64), np.empty((n_splits, N_AXES), np.float32), np.empty(n_splits))
    launch(lambda tickets, _: _split(tickets, points, part_size, keys, splits), 1, 200 * len(points), 1)
    return keys & _ROW_MASK, splits


@kernel
def _find_parts(splits: Splits, points: Array, parts: Array) -> None:
    for row in range(parts.size):
        first, last, split = as_index(0), splits.middles.size + 1, as_index(0)
        while last - first > 1:
            middle, direction = item(splits.middles, split), load(splits.directions, split * N_AXES, N_AXES)
            if total_by_halves(_point(points, row) * direction) >= item(splits.thresholds, split):
                first, split = middle, split + middle - first
            else:
                last, split = middle, split + 1
        store(parts, row, first)


def find_parts(splits: Splits, points: Array) -> Array:
    """Find the part into which each of some other points falls."""
    parts = np.empty(len(points), np.int64)
    _find_parts(splits, points, parts)
    return parts
