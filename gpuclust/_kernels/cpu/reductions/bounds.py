"""These bounds let most rows skip most centres (Hamerly, 2010; Ding et al., 2015).

Centres lie in slots, which form panels (screened at one go), which form groups (bounded together). Each row
keeps an upper bound on the distance to its own centre and, for each group, a lower bound on the distance to the
group's other centres. All distances are in the block's frame.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, subroutine
from gpuclust._kernels.cpu.engine.exact import call_squared_distance
from gpuclust._kernels.cpu.engine.packing import Packed
from gpuclust._kernels.cpu.engine.rows import prefetch_row
from gpuclust._kernels.cpu.engine.screens import Screen
from gpuclust._kernels.cpu.simd.intrinsics import count_bits, gather
from gpuclust._kernels.cpu.simd.vectors import (
    as_index,
    bits,
    convert,
    item,
    load,
    minimum,
    select,
    splat,
    store,
)

INFINITY = np.float32(np.inf)
UP, DOWN = np.float32(1 + 2.0**-21), np.float32(1 - 2.0**-21)  # These factors outweigh one float32 rounding.
TINY = np.float32(2.0**-100)  # This outweighs underflow.
_AHEAD = 4  # Prefetching runs this many rows ahead.
_SET_BITS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, stable=True).astype(np.int8)
"""Row b of this table starts with the positions of the bits that are set in b."""


class Centers(NamedTuple):
    exact: Array
    packed: Packed
    panel_size: int
    group_size: int
    in_slot: Array
    panel_of: Array
    group_of: Array
    drifts: Array
    """Each centre has moved at most this far since the bounds were set."""
    group_drifts: Array


class Bounds(NamedTuple):
    """These arrays have an entry for each row, padded to whole tiles. `previous` is empty before the first pass."""

    previous: Array
    labels: Array
    upper: Array
    lower: Array


class Scratch(NamedTuple):
    """This is one thread's working memory for the rows of its ticket, and for the panel that it has just screened."""

    queue: Array
    reach: Array
    """A row that is still to be screened group by group has its upper bound here, and any other has minus infinity."""
    floor: Array
    """This is a lower bound on the distance to the row's own centre."""
    settled: Array
    """This is the exact squared distance to the row's own centre, or -1 if it has not been measured."""
    scores: Array
    panel_bounds: Array
    counts: Array
    """These are the numbers of pairs that were screened and that were settled."""


@inlined
def settle(screen: Screen, row: int, centers: Array, center: int) -> Any:
    """Measure the exact squared distance, and return it with the distance in the frame."""
    squared = call_squared_distance(screen.rows, row, centers, center)
    return squared, np.float32(np.sqrt(squared) * screen.scale)


@inlined
def lower_to(lower: Array, group: int, row: int, distance: Any) -> None:
    at = group * lower.shape[1] + row
    store(lower, at, minimum(item(lower, at), distance))


@inlined
def enqueue(queue: Array, length: int, chosen: int, first_row: int) -> int:
    """Append the rows whose bits are set among the low 32, with no branches. It may overwrite 8 more places."""
    for shift in range(0, 32, 8):
        byte = chosen >> shift & 255
        store(queue, length, convert(load(_SET_BITS, 8 * byte, 8), np.int64) + (first_row + shift))
        length += count_bits(byte)
    return length


@inlined
def _enqueue_if_due(bounds: Bounds, scratch: Scratch, start: int, stop: int, least_groups: int) -> Any:
    """Queue the rows whose bounds fail to rule out at least this many groups."""
    (n_groups, stride), length = bounds.lower.shape, as_index(0)
    for row in range(start, stop, 32):
        upper, due = load(bounds.upper, row, 32), splat(np.int32(0), 32)
        for group in range(n_groups):
            due = select(load(bounds.lower, group * stride + row, 32) <= upper, due + 1, due)
        length = enqueue(scratch.queue, length, bits(due >= least_groups) & ((1 << minimum(stop - row, 32)) - 1), row)
    return length


@subroutine
def age_bounds(screen: Screen, centers: Centers, bounds: Bounds, scratch: Scratch, start: int, stop: int) -> Any:
    """Loosen the bounds by how far the centres moved, and queue the rows that must be compared with most groups."""
    (n_groups, stride), lower, upper, length = bounds.lower.shape, bounds.lower, bounds.upper, as_index(0)
    for row in range(start, stop, 32):
        store(bounds.labels, row, load(bounds.previous, row, 32))
        loosened = (load(upper, row, 32) + gather(centers.drifts, 0, bounds.previous, row, 32)) * UP
        store(upper, row, loosened)
        least = splat(INFINITY, 32)
        for group in range(n_groups):
            aged = (load(lower, group * stride + row, 32) - item(centers.group_drifts, group)) * DOWN
            store(lower, group * stride + row, aged)
            least = minimum(least, aged)
        if n_groups == 1:
            in_doubt = bits(least <= loosened) & ((1 << minimum(stop - row, 32)) - 1)
            length = enqueue(scratch.queue, length, in_doubt, row)
    if n_groups == 1:
        return length

    # The exact distance to a row's own centre often rules out several groups, so it is measured if two are open.
    n_loose = _enqueue_if_due(bounds, scratch, start, stop, 2)
    for position in range(n_loose):
        row = item(scratch.queue, position)
        prefetch_row(screen.rows.values, item(scratch.queue, minimum(position + _AHEAD, n_loose - 1)))
        squared, distance = settle(screen, row, centers.exact, as_index(item(bounds.labels, row)))
        store(upper, row, distance * UP + TINY)
        store(scratch.floor, row - start, distance * DOWN)
        store(scratch.settled, row - start, squared)
    for row in range(start, stop):
        store(scratch.reach, row - start, item(upper, row))
    length = _enqueue_if_due(bounds, scratch, start, stop, n_groups - n_groups // 5)
    for position in range(length):
        store(scratch.reach, item(scratch.queue, position) - start, -INFINITY)
    return length
