"""This kernel finds neighbours by screening every row against each query's limit, and settling those that pass.

The searched rows lie across the lanes and the queries are broadcast, so one query fills the vectors as well as a
million do.
"""

import math
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.engine import families
from gpuclust._kernels.cpu.engine.exact import exact_reduced_distance
from gpuclust._kernels.cpu.engine.heaps import Heaps, cannot_enter, clear, offer, put_in_order, worst_wanted
from gpuclust._kernels.cpu.engine.packing import Packed
from gpuclust._kernels.cpu.engine.rows import one_if_absent, prefetch_row
from gpuclust._kernels.cpu.engine.screens import Engine, Form, Screen, Tile
from gpuclust._kernels.cpu.engine.tiles import fetch_ahead, fetch_pace, load_tile
from gpuclust._kernels.cpu.launch import launch, readonly, round_up
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, lowest_bit, next_ticket, stack_array
from gpuclust._kernels.cpu.simd.target import TILE
from gpuclust._kernels.cpu.simd.vectors import bits, item, load, minimum, store

# Rows are read in runs. Long runs are read faster, which matters for a few queries. Short runs keep sorted rows from
# entering a heap one after another, which matters for many (benchmarks/cliffs.py).
_SHORT_RUN, _LONG_RUN, _MANY_QUERIES = 64, 512, 64
_MAX_GROUP = 512  # At most this many queries share the loading of a tile.
_GROUP_BYTES = 2**18
_TILE_SCORES = 5 * TILE


@inlined
def _settle_lanes(
    metric: Any,
    screen: Screen,
    queries: Array,
    query: int,
    heaps: Heaps,
    heap: int,
    start: int,
    tile_scores: Array,
    limits: Array,
) -> int:
    """Measure the rows whose scores pass, offer them to the heap, and count those that it did not want."""
    (n_rows, n_features), wasted, at = screen.rows.values.shape, 0, (query & 3) * TILE
    lanes = bits(load(tile_scores, at, TILE) - item(limits, query) <= load(tile_scores, 4 * TILE, TILE))
    while lanes:
        lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
        row, still_open = (
            start + lane,
            item(tile_scores, at + lane) - item(limits, query) <= item(tile_scores, 4 * TILE + lane),
        )
        if still_open and row < n_rows and not cannot_enter(heaps, heap, row):
            prefetch_row(screen.rows.values, row)
            factor = one_if_absent(screen.rows.factors, row)
            reduced = exact_reduced_distance(
                metric, screen.rows.values, row * n_features, factor, queries, query * n_features, n_features
            )
            if offer(heaps, heap, reduced, row):
                store(limits, query, _finite(families.limit(metric, screen, worst_wanted(heaps, heap))))
            else:
                wasted += 1
    return wasted


@inlined
def _finite(limit: Any) -> Any:
    return minimum(limit, 2.0**126)


@kernel
def _scan(
    tickets: Array,
    metric: Any,
    screen: Screen,
    packed: Packed,
    queries: Array,
    heaps: Heaps,
    plan: tuple[int, int, int, int],
    tile: Tile,
    limits: Array,
) -> int:
    """Scan the rows. A ticket is one group of queries and one shard of the rows, and each shard has its own heaps."""
    (group_size, n_shards, run_rows, leap), n_queries, n_rows = plan, queries.shape[0], screen.rows.values.shape[0]
    n_runs, tile_scores, wasted = -(-n_rows // run_rows), stack_array(_TILE_SCORES, np.float32), 0
    while True:
        ticket = next_ticket(tickets)
        if ticket >= -(-n_queries // group_size) * n_shards:
            return wasted
        shard, first = ticket % n_shards, ticket // n_shards * group_size
        last, heap_0 = minimum(first + group_size, n_queries), shard * n_queries
        for query in range(first, last):
            clear(heaps, heap_0 + query)
            store(limits, query, _finite(families.limit(metric, screen, worst_wanted(heaps, heap_0 + query))))
        per_step = fetch_pace(screen, last - first)
        for turn in range(shard, n_runs, n_shards):
            begin, next_begin = turn * leap % n_runs * run_rows, (turn + n_shards) * leap % n_runs * run_rows
            for start in range(begin, minimum(begin + run_rows, n_rows), TILE):
                if cancelled(tickets):
                    return wasted
                following = start + TILE if start + TILE < begin + run_rows else next_begin
                for lane in range(TILE):
                    store(tile.rows, lane, minimum(start + lane, n_rows - 1))
                    store(tile.rows, TILE + lane, minimum(following + lane, n_rows - 1))
                load_tile(screen, tile)
                store(tile_scores, 4 * TILE, families.slack(metric, screen, tile))
                for four in range(first, last, 4):
                    fetch_ahead(screen, tile, (four - first) // 4 * per_step, per_step)
                    a, b, c, d = families.scores(
                        metric, screen, tile, packed, four, limits, load(tile_scores, 4 * TILE, TILE)
                    )
                    excess = minimum(
                        minimum(a - item(limits, four), b - item(limits, four + 1)),
                        minimum(c - item(limits, four + 2), d - item(limits, four + 3)),
                    )
                    if bits(excess <= load(tile_scores, 4 * TILE, TILE)):
                        store(tile_scores, 0, a)
                        store(tile_scores, TILE, b)
                        store(tile_scores, 2 * TILE, c)
                        store(tile_scores, 3 * TILE, d)
                        for query in range(four, minimum(four + 4, last)):
                            heap = heap_0 + query
                            wasted += _settle_lanes(
                                metric, screen, queries, query, heaps, heap, start, tile_scores, limits
                            )
        for query in range(first, last):
            put_in_order(tickets, heaps, heap_0 + query)


def scan(engine: Engine, metric: Any, queries: Array, heaps: Heaps) -> None:
    """Fill `heaps`. There is one for each query, or a whole multiple of that to share the rows among threads."""
    n_queries, n_shards = len(queries), len(heaps.counts) // len(queries)
    form = engine.choose_for_search() if isinstance(metric, families.Squares) else Form.DIFFERENCES
    screen, packed = engine.screen(form), engine.pack(form, queries)
    most = max(32, min(_MAX_GROUP, _GROUP_BYTES // packed.words[0].nbytes))
    n_groups = round_up(-(-n_queries // most), -(-engine.threads // n_shards))
    group_size = round_up(-(-n_queries // n_groups), 4)
    run_rows = _SHORT_RUN if group_size >= _MANY_QUERIES else _LONG_RUN
    plan = group_size, n_shards, run_rows, _golden_leap(-(-engine.n_rows // run_rows))

    def run(tickets: Array, worker: int) -> int:
        limits = np.full(len(packed.words), -(2.0**126), np.float32)
        return _scan(tickets, metric, screen, packed, readonly(queries), heaps, plan, engine.new_tile(), limits)

    cycles = (
        engine.n_rows
        * (n_queries + 8)
        * engine.cycles_per_pair(form)
        * (8 if isinstance(metric, families.Powers) else 1)
    )
    wasted = sum(launch(run, -(-n_queries // group_size) * n_shards, cycles, engine.threads))
    engine.review(form, engine.n_rows * len(packed.words), wasted)


def _golden_leap(n_runs: int) -> int:
    """Choose a step that visits every run once, spread evenly. In order, sorted rows would displace each other."""
    leap = int(0.618 * n_runs) + 1
    while math.gcd(leap, n_runs) > 1:
        leap += 1
    return leap
