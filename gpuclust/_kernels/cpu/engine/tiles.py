"""This module is the kernel side of the distance engine. It loads tiles of rows, scores them and bounds the scores.

A reduction calls `load_tile` for any TILE rows, and then `score_four` along the other points. It reduces the scores
while they are still in registers. The `screens` module derives the bounds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, subroutine
from gpuclust._kernels.cpu.engine.packing import BYTE_SUM, ERROR, LENGTH, N_STATS, NORM, STEP, Packed, frame_row
from gpuclust._kernels.cpu.engine.rows import prefetch_row
from gpuclust._kernels.cpu.engine.screens import UNDERFLOW, Form, Screen, Tile
from gpuclust._kernels.cpu.simd.byte_products import RUN_WORDS, add_offset, dot_bytes, widen
from gpuclust._kernels.cpu.simd.intrinsics import gather, prefetch, transpose
from gpuclust._kernels.cpu.simd.target import HAS_INT8_DOT, LANES, TILE
from gpuclust._kernels.cpu.simd.vectors import (
    as_index,
    convert,
    fma,
    item,
    lanes_of,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
)

_PRODUCTS, BYTES = int(Form.PRODUCTS), int(Form.BYTES)
_AHEAD = 16  # Prefetching runs this many rows ahead.
TWO_TILES = 2 * TILE
_FEW_WORDS = 4  # Up to this many words, moving them one by one is quicker than a square transpose.


def sweep_with(step: Callable[..., Any]) -> Callable[..., Any]:
    """Make the inner loop, which applies `step(tile's words, point's word, running value)` to four points at once."""

    def sweep(tile: Array, points: Array, first: int, stop: int, a: Any, b: Any, c: Any, d: Any, start: int = 0) -> Any:
        stride, lanes = points.shape[1], lanes_of(a)
        for word in range(start, stop):
            x, at = load(tile, word * lanes, lanes), first * stride + word
            a, b = step(x, item(points, at), a), step(x, item(points, at + stride), b)
            c, d = step(x, item(points, at + 2 * stride), c), step(x, item(points, at + 3 * stride), d)
        return a, b, c, d

    return inlined(sweep)


@inlined
def _add_squared_difference(x: Any, word: Any, running: Any) -> Any:
    difference = x - word
    return fma(difference, difference, running)


sweep_differences = sweep_with(_add_squared_difference)
sweep_products = sweep_with(fma)
_sweep_bytes = sweep_with(dot_bytes)


@subroutine
def transpose_rows(source: Array, n_words: int, starts: Array, first_lane: int, last_lane: int, words: Array) -> None:
    for lane in range(first_lane, last_lane, LANES):
        if n_words <= _FEW_WORDS:
            for word in range(n_words):
                store(words, word * TILE + lane, convert(gather(source, word, starts, lane, LANES), np.float32))
        else:
            for word in range(0, n_words, LANES):
                for ahead in range(lane + _AHEAD, lane + _AHEAD + LANES):
                    prefetch(source, item(starts, ahead) + minimum(word + LANES, n_words) - 1)
                    if word == 0:
                        prefetch(source, item(starts, ahead))
                transpose(source, starts, lane, word, minimum(n_words - word, LANES), words)


@inlined
def _load_bytes(codes: Packed, tile: Tile) -> None:
    for lane in range(TILE):
        row = item(tile.rows, lane)
        for stat in range(BYTE_SUM):
            store(tile.stats, stat * TILE + lane, item(codes.stats, row * N_STATS + stat))
    n_words = codes.words.shape[1]
    store(tile.starts, 0, load(tile.rows, 0, TWO_TILES) * n_words)
    transpose_rows(codes.words, n_words, tile.starts, as_index(0), as_index(TILE), tile.words)
    for at in range(0, n_words * TILE, TILE):
        store(tile.words, at, add_offset(load(tile.words, at, TILE)))


@inlined
def _load_floats(screen: Screen, tile: Tile) -> None:
    values, stride = screen.rows.values, tile.staging.shape[1]
    n_features, narrow = values.shape[1], screen.origin.narrow.size > 0
    if narrow:
        store(tile.starts, 0, load(tile.rows, 0, TWO_TILES) * n_features)
        transpose_rows(values, n_features, tile.starts, as_index(0), as_index(TILE), tile.words)
    else:
        for lane in range(TILE):
            at = (lane & (LANES - 1)) * stride
            store(tile.starts, lane, at)
            prefetch_row(values, item(tile.rows, lane + _AHEAD // 2))
            frame_row(screen.rows, item(tile.rows, lane), screen.scale, screen.origin, tile.staging, at)
            if (lane + 1) & (LANES - 1) == 0:
                transpose_rows(tile.staging, n_features, tile.starts, lane + 1 - LANES, lane + 1, tile.words)
    norms = splat(np.float32(0), TILE)
    for feature in range(n_features):
        x = load(tile.words, feature * TILE, TILE)
        if narrow:
            x = fma(x, screen.scale, -item(screen.origin.narrow, feature))
            store(tile.words, feature * TILE, x)
        norms = fma(x, x, norms)
    store(tile.stats, NORM * TILE, norms)


@inlined
def load_tile(screen: Screen, tile: Tile) -> None:
    """Fill the tile's words and statistics from the rows that `tile.rows` names."""
    if HAS_INT8_DOT and screen.form == BYTES:
        _load_bytes(screen.codes, tile)
    else:
        _load_floats(screen, tile)


@inlined
def fetch_pace(screen: Screen, n_points: int) -> int:
    """Choose how many rows to prefetch for every four points. It is 0 if there are few points or features."""
    return 4 * TILE // n_points + 1 if n_points >= 24 and screen.rows.values.shape[1] > _FEW_WORDS else 0


@inlined
def fetch_ahead(screen: Screen, tile: Tile, first_lane: int, count: int) -> None:
    """Start fetching some of the next tile's rows. Spread among the arithmetic, this hides memory's latency."""
    for lane in range(first_lane, minimum(first_lane + count, TILE)):
        row = item(tile.rows, TILE + lane)
        if screen.form == BYTES:
            prefetch_row(screen.codes.words, row)
        else:
            prefetch_row(screen.rows.values, row)


@inlined
def byte_products(words: Array, points: Packed, first: int) -> Any:
    """Compute the exact integer products of the tile with points `first` to `first + 3`."""
    n_words, sums, n_runs = points.words.shape[1], points.first_sums, points.first_sums.shape[1]
    a = b = c = d = splat(np.int32(0), TILE)
    for run in range(n_runs):
        at, start = first * n_runs + run, run * RUN_WORDS
        p, q = splat(item(sums, at), TILE), splat(item(sums, at + n_runs), TILE)
        r, s = splat(item(sums, at + 2 * n_runs), TILE), splat(item(sums, at + 3 * n_runs), TILE)
        p, q, r, s = _sweep_bytes(words, points.words, first, minimum(start + RUN_WORDS, n_words), p, q, r, s, start)
        a, b, c, d = a + widen(p), b + widen(q), c + widen(r), d + widen(s)
    return a, b, c, d


@inlined
def stats_of_tile(stats: Array) -> Any:
    """Load the statistics of a tile's rows, in the order that `byte_scores` takes."""
    norms, steps = load(stats, NORM * TILE, TILE), load(stats, STEP * TILE, TILE)
    return norms, steps, load(stats, ERROR * TILE, TILE), load(stats, LENGTH * TILE, TILE)


@inlined
def stats_of_point(stats: Array, point: int) -> Any:
    at = point * N_STATS
    return item(stats, at + NORM), item(stats, at + STEP), item(stats, at + ERROR), item(stats, at + LENGTH)


@inlined
def byte_scores(products: Any, row_stats: Any, point_stats: Any) -> Any:
    """Turn exact integer products into scores. The points' statistics may be scalars or vectors."""
    scaled, minus_two = convert(products, np.float32) * row_stats[STEP], np.float32(-2)
    score = fma(scaled, point_stats[STEP] * minus_two, row_stats[NORM] + point_stats[NORM])
    score = fma(row_stats[ERROR], point_stats[LENGTH] * minus_two, score)
    return fma(row_stats[LENGTH], point_stats[ERROR] * minus_two, score)


@inlined
def score_four(form: int, words: Array, tile_stats: Array, points: Packed, first: int) -> Any:
    """Score the tile against points `first` to `first + 3`."""
    stats, n_words = points.stats, points.words.shape[1]
    at_a, at_b, at_c, at_d = first * N_STATS, (first + 1) * N_STATS, (first + 2) * N_STATS, (first + 3) * N_STATS
    if HAS_INT8_DOT:  # noqa: SIM102 (Numba drops a branch on a constant alone, and with it an illegal instruction)
        if form == BYTES:
            a, b, c, d = byte_products(words, points, first)
            rows = stats_of_tile(tile_stats)
            return (
                byte_scores(a, rows, stats_of_point(stats, first)),
                byte_scores(b, rows, stats_of_point(stats, first + 1)),
                byte_scores(c, rows, stats_of_point(stats, first + 2)),
                byte_scores(d, rows, stats_of_point(stats, first + 3)),
            )
    p, q = splat(item(stats, at_a), TILE), splat(item(stats, at_b), TILE)
    r, s = splat(item(stats, at_c), TILE), splat(item(stats, at_d), TILE)
    if form == _PRODUCTS:
        norms = load(tile_stats, NORM * TILE, TILE)
        return sweep_products(words, points.words, first, n_words, p + norms, q + norms, r + norms, s + norms)
    return sweep_differences(words, points.words, first, n_words, p, q, r, s)


@inlined
def slacks(screen: Screen, tile: Tile) -> Any:
    return slacks_for(screen, load(tile.stats, NORM * TILE, TILE))


@inlined
def slacks_for(screen: Screen, norms: Any) -> Any:
    return fma(norms, screen.slack_per_norm, UNDERFLOW)


@inlined
def at_least(screen: Screen, scores: Any, slack: Any) -> Any:
    """Turn scores into lower bounds on the distances."""
    return sqrt(maximum(scores - slack, 0)) * screen.shrink


@inlined
def at_most(screen: Screen, scores: Any, slack_and_gap: Any) -> Any:
    """Turn scores into upper bounds on the distances."""
    return sqrt(maximum(scores + slack_and_gap, 0)) * screen.grow


@inlined
def highest_score(screen: Screen, distance: Any, slack: Any) -> Any:
    """Return the highest score that a pair can have if it is at most `distance` apart."""
    reach = distance * screen.grow
    return reach * reach + slack


@inlined
def gaps(row_stats: Any, point_stats: Any) -> Any:
    """Bound how far squared distances can lie above their BYTES scores, apart from the slack."""
    return (row_stats[ERROR] * point_stats[LENGTH] + row_stats[LENGTH] * point_stats[ERROR]) * np.float32(4.01)


@inlined
def gap(tile: Tile, lane: int, points: Packed, point: int) -> Any:
    """Do as `gaps` does, for one pair."""
    error, length = item(tile.stats, ERROR * TILE + lane), item(tile.stats, LENGTH * TILE + lane)
    return gaps((error, error, error, length), stats_of_point(points.stats, point))
