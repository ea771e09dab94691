"""This kernel serves seeding. It measures squared distances to a few points wherever they are below a row's cap."""

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import kernel
from gpuclust._kernels.cpu.engine.exact import squared_distance
from gpuclust._kernels.cpu.engine.packing import Packed
from gpuclust._kernels.cpu.engine.screens import Engine, Screen, Tile
from gpuclust._kernels.cpu.engine.tiles import highest_score, load_tile, score_four, slacks
from gpuclust._kernels.cpu.launch import launch, readonly
from gpuclust._kernels.cpu.simd.intrinsics import lowest_bit, next_ticket, stack_array
from gpuclust._kernels.cpu.simd.target import TILE
from gpuclust._kernels.cpu.simd.vectors import bits, convert, item, load_first, minimum, sqrt, store

_PIECE = 256


@kernel
def _lower_caps(
    tickets: Array, screen: Screen, points: Packed, others: Array, caps: Array, tile: Tile, out: Array
) -> None:
    n_others, n_rows = out.shape
    passed = stack_array(4, np.int64)
    while True:
        begin = next_ticket(tickets) * _PIECE
        if begin >= n_rows:
            break
        for start in range(begin, minimum(begin + _PIECE, n_rows), TILE):
            for lane in range(2 * TILE):
                store(tile.rows, lane, minimum(start + lane, n_rows - 1))
            load_tile(screen, tile)
            reach = convert(
                sqrt(load_first(caps, start, minimum(n_rows - start, TILE), TILE)) * screen.scale, np.float32
            )
            limit = highest_score(screen, reach, slacks(screen, tile))
            for other in range(n_others):
                if other & 3 == 0:
                    a, b, c, d = score_four(screen.form, tile.words, tile.stats, points, other)
                    store(passed, 0, bits(a <= limit))
                    store(passed, 1, bits(b <= limit))
                    store(passed, 2, bits(c <= limit))
                    store(passed, 3, bits(d <= limit))
                lanes = item(passed, other & 3)
                while lanes:
                    row, lanes = item(tile.rows, lowest_bit(lanes)), lanes & (lanes - 1)
                    squared = squared_distance(screen.rows, row, others, other)
                    store(out, other * n_rows + row, minimum(squared, item(caps, row)))


def capped_distances(engine: Engine, others: Array, caps: Array) -> Array:
    form, out = engine.choose(len(others), repeated=True), np.tile(caps, (len(others), 1))
    args = engine.screen(form), engine.pack(form, others), readonly(others), readonly(caps)
    cycles = engine.n_rows * (len(others) + 8) * engine.cycles_per_pair(form)
    launch(
        lambda tickets, _: _lower_caps(tickets, *args, engine.new_tile(), out),
        -(-engine.n_rows // _PIECE),
        cycles,
        engine.threads,
    )
    return out
