"""This kernel finds each row's nearest centre. Bounds pick the rows to screen, and close calls are settled exactly."""

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import kernel
from gpuclust._kernels.cpu.engine.screens import Screen, Tile
from gpuclust._kernels.cpu.engine.tiles import (
    TWO_TILES,
    load_tile,
)
from gpuclust._kernels.cpu.reductions.bounds import INFINITY, Bounds, Centers, Scratch, age_bounds, enqueue
from gpuclust._kernels.cpu.reductions.panels import screen_slots
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, next_ticket
from gpuclust._kernels.cpu.simd.target import TILE
from gpuclust._kernels.cpu.simd.vectors import (
    as_index,
    bits,
    item,
    load,
    maximum,
    minimum,
    splat,
    store,
)


@kernel
def assign(
    tickets: Array, begin: int, end: int, screen: Screen, centers: Centers, bounds: Bounds, tile: Tile, scratch: Scratch
) -> None:
    """Label the rows from `begin` to `end`, and leave their bounds valid for these centres.

    The first pass leaves out the rows whose label starts as -1.
    """
    (n_groups, stride), piece, queue = bounds.lower.shape, scratch.reach.size, scratch.queue
    fresh = bounds.previous.size == 0
    while True:
        start = begin + next_ticket(tickets) * piece
        if start >= end:
            break
        stop = minimum(start + piece, end)
        for note in range(piece if centers.in_slot.size > centers.panel_size else 0):
            store(scratch.floor, note, INFINITY if fresh else np.float32(0))
            store(scratch.settled, note, -1.0)
            store(scratch.reach, note, -INFINITY)
        if fresh:
            length = as_index(0)
            for row in range(start, stop):
                store(queue, length, row)
                length += item(bounds.labels, row) >= 0
                store(bounds.labels, row, -1)
                store(bounds.upper, row, INFINITY)
        else:
            length = age_bounds(screen, centers, bounds, scratch, start, stop)

        # The queued rows are compared with every group first. Then each group takes the other rows that it may win.
        for turn in range(-1, 0 if fresh or n_groups == 1 else n_groups):
            if turn >= 0:
                length = as_index(0)
                for row in range(start, stop, 32):
                    due = load(bounds.lower, turn * stride + row, 32) <= load(scratch.reach, row - start, 32)
                    length = enqueue(queue, length, bits(due), row)
            store(queue, length, splat(start, TWO_TILES))
            for position in range(0, length, TILE):
                if cancelled(tickets):
                    return
                store(tile.rows, 0, load(queue, position, TWO_TILES))
                load_tile(screen, tile)
                slots = maximum(turn, 0) * centers.group_size, (n_groups if turn < 0 else turn + 1) * centers.group_size
                screen_slots(screen, tile, centers, bounds, scratch, start, minimum(length - position, TILE), slots)
