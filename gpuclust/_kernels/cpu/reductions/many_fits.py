"""This kernel finds each row's nearest centre in one or more fits. It loads each tile once, and keeps no bounds."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.engine.exact import call_squared_distance
from gpuclust._kernels.cpu.engine.packing import NORM, Packed
from gpuclust._kernels.cpu.engine.screens import NEVER, Engine, Form, Screen, Tile
from gpuclust._kernels.cpu.engine.tiles import TWO_TILES, at_most, highest_score, load_tile, slacks
from gpuclust._kernels.cpu.launch import aligned, launch, readonly, round_up
from gpuclust._kernels.cpu.reductions.panels import MAX_PANEL, PLACE, two_least_scores
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, lowest_bit, next_ticket, stack_array
from gpuclust._kernels.cpu.simd.target import TILE
from gpuclust._kernels.cpu.simd.vectors import as_index, bits, item, load, minimum, reinterpret, store

_PIECE = 512
_PROBE_FROM_PIECES = 64


class Fits(NamedTuple):
    """Each fit's centres fill the slots from `edges[fit]`, and are padded to a multiple of four."""

    exact: Array
    packed: Packed
    edges: Array


@inlined
def _settle(screen: Screen, fits: Fits, row: int, first: int, last: int, scores: Array, lane: int, limit: float) -> Any:
    """Measure the centres whose scores are within the limit. Return the nearest one's place, and their number."""
    nearest, least, count = 0, np.inf, 0
    for place in range(last - first):
        if item(scores, place * TILE + lane) <= limit:
            squared, count = call_squared_distance(screen.rows, row, fits.exact, first + place), count + 1
            if squared < least:
                nearest, least = place, squared
    return nearest, count


@kernel
def _label(tickets: Array, screen: Screen, fits: Fits, tile: Tile, scores: Array, out: Array) -> int:
    n_rows, limits, n_settled = screen.rows.values.shape[0], stack_array(TILE, np.float32), 0
    while True:
        begin = next_ticket(tickets) * _PIECE
        if begin >= n_rows:
            return n_settled
        for start in range(begin, minimum(begin + _PIECE, n_rows), TILE):
            for lane in range(TWO_TILES):
                store(tile.rows, lane, minimum(start + lane, n_rows - 1))
            load_tile(screen, tile)
            for fit in range(len(out)):
                if cancelled(tickets):
                    return n_settled
                first, last, at = item(fits.edges, fit), item(fits.edges, fit + 1), fit * out.shape[1] + start
                best, second = two_least_scores(screen, tile, fits.packed, first, last, scores, as_index(0))
                slack = slacks(screen, tile)
                store(limits, 0, highest_score(screen, at_most(screen, reinterpret(best, np.float32), slack), slack))
                store(out, at, best & PLACE)
                unclear = bits(reinterpret(second, np.float32) <= load(limits, 0, TILE))
                while unclear:
                    lane, unclear = lowest_bit(unclear), unclear & (unclear - 1)
                    row = item(tile.rows, lane)
                    nearest, count = _settle(screen, fits, row, first, last, scores, lane, item(limits, lane))
                    store(out, at + lane, nearest)
                    n_settled += count


def suits(engine: Engine, sizes: Sequence[int]) -> bool:
    """Say whether every fit fits in one panel, and none would be screened in int8 on its own."""
    return max(sizes) <= MAX_PANEL and engine.choose(max(sizes), repeated=False) != Form.BYTES


def label_in_fits(engine: Engine, fits: Sequence[Array]) -> Array:
    """Return int32 labels of shape (n_fits, n_rows)."""
    sizes = [len(centers) for centers in fits]
    edges = [0, *accumulate(round_up(size, 4) for size in sizes)]
    exact, n_tickets = np.empty((edges[-1], engine.n_features)), -(-engine.n_rows // _PIECE)
    for first, last, centers in zip(edges, edges[1:], fits, strict=False):
        exact[first : first + len(centers)], exact[first + len(centers) : last] = centers, centers[0]
    out = np.empty((len(fits), round_up(engine.n_rows, TILE)), np.int32)

    def prepare(form: Form) -> Callable[[Array, int], int]:
        packed = engine.pack(form, exact)
        for first, last, size in zip(edges, edges[1:], sizes, strict=False):
            packed.stats[first + size : last, NORM] = NEVER
        args, shape = (engine.screen(form), Fits(readonly(exact), packed, np.array(edges))), round_up(max(sizes), 4)
        return lambda tickets, _: _label(tickets, *args, engine.new_tile(), aligned((shape, TILE), np.float32), out)

    run = prepare(form := engine.choose(max(sizes), repeated=False))
    # A screen that is too coarse for this data could cost many passes' time, so it is tried on the last rows first.
    if n_tickets >= _PROBE_FROM_PIECES and engine.review(
        form, 2 * _PIECE * len(exact), run(np.array([n_tickets - 2]), 0)
    ):
        run = prepare(form := engine.choose(max(sizes), repeated=False))
    n_pairs = engine.n_rows * len(exact)
    cycles = n_pairs * engine.cycles_per_pair(form) + engine.n_rows * (engine.n_features + 4)
    engine.review(form, n_pairs, sum(launch(run, n_tickets, cycles, engine.threads)))
    return out[:, : engine.n_rows]
