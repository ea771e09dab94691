"""This module screens scattered pairs of a row and a point, where too few are wanted for a tile to pay."""

from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined
from gpuclust._kernels.cpu.engine.packing import (
    BYTE_SUM,
    CODED_NORM,
    ERROR,
    LENGTH,
    N_STATS,
    NORM,
    STEP,
    Packed,
)
from gpuclust._kernels.cpu.engine.screens import Screen
from gpuclust._kernels.cpu.engine.tiles import at_least, at_most, byte_scores, gaps, slacks_for
from gpuclust._kernels.cpu.simd.byte_products import OFFSET, add_offset, dot_bytes, widen
from gpuclust._kernels.cpu.simd.intrinsics import gather, stack_array
from gpuclust._kernels.cpu.simd.shuffles import total_by_halves, totals_of_four
from gpuclust._kernels.cpu.simd.target import LANES
from gpuclust._kernels.cpu.simd.vectors import (
    as_index,
    convert,
    fma,
    item,
    load,
    load_first,
    maximum,
    minimum,
    splat,
    store,
)

_STRIDE = 4 * LANES  # Four running sums hide the latency of an addition.


@inlined
def _add_pair(codes: Array, at: int, points: Array, other_at: int, count: int, sums: Any) -> Any:
    if count >= LANES:
        x, c = load(codes, at, LANES), load(points, other_at, LANES)
    else:
        x, c = load_first(codes, at, count, LANES), load_first(points, other_at, count, LANES)
    return sums + widen(dot_bytes(add_offset(x), c, splat(np.int32(0), LANES)))


@inlined
def pair_products(codes: Array, points: Array, rows: Array, others: Array, first: int, out: Array) -> None:
    """Multiply `codes[rows[i]]` with `points[others[i]]` for four i from `first`, leaving in the offset's share.

    This needs no tile, but takes twice the loads of `byte_products`.
    """
    n_words = codes.shape[1]
    x0, x1, x2, x3 = _four_starts(rows, first, n_words)
    c0, c1, c2, c3 = _four_starts(others, first, n_words)
    a = b = c = d = splat(np.int32(0), LANES)
    whole = n_words & -LANES
    for word in range(0, whole, LANES):
        a = _add_pair(codes, x0 + word, points, c0 + word, as_index(LANES), a)
        b = _add_pair(codes, x1 + word, points, c1 + word, as_index(LANES), b)
        c = _add_pair(codes, x2 + word, points, c2 + word, as_index(LANES), c)
        d = _add_pair(codes, x3 + word, points, c3 + word, as_index(LANES), d)
    rest = n_words - whole
    if rest > 0:
        a = _add_pair(codes, x0 + whole, points, c0 + whole, rest, a)
        b = _add_pair(codes, x1 + whole, points, c1 + whole, rest, b)
        c = _add_pair(codes, x2 + whole, points, c2 + whole, rest, c)
        d = _add_pair(codes, x3 + whole, points, c3 + whole, rest, d)
    store(out, first, totals_of_four(a, b, c, d))


@inlined
def _four_starts(rows: Array, first: int, stride: int) -> Any:
    a, b, c, d = item(rows, first), item(rows, first + 1), item(rows, first + 2), item(rows, first + 3)
    return a * stride, b * stride, c * stride, d * stride


@inlined
def _gather_stats(stats: Array, points: Array, first: int) -> Any:
    starts = stack_array(LANES, np.int64)
    store(starts, 0, load(points, first, LANES) * N_STATS)
    norms, steps = gather(stats, NORM, starts, 0, LANES), gather(stats, STEP, starts, 0, LANES)
    errors, lengths = gather(stats, ERROR, starts, 0, LANES), gather(stats, LENGTH, starts, 0, LANES)
    byte_sums, coded_norms = gather(stats, BYTE_SUM, starts, 0, LANES), gather(stats, CODED_NORM, starts, 0, LANES)
    return norms, steps, errors, lengths, byte_sums, coded_norms


@inlined
def pair_bounds(screen: Screen, points: Packed, rows: Array, others: Array, first: int, products: Array) -> Any:
    """Turn LANES results of `pair_products` into lower and upper bounds on the distances.

    Beside the screen's own bounds, the triangle inequality puts |x - c| within |x - x'| + |c - c'| of |x' - c'|. That
    is the tighter of the two for a pair that is close together and far from the origin. The square of |x' - c'| is
    rounded as a score is, so the slack for the norm of x' covers it.
    """
    row_stats, point_stats = _gather_stats(screen.codes.stats, rows, first), _gather_stats(points.stats, others, first)
    exact = load(products, first, LANES) - convert(point_stats[BYTE_SUM], np.int32) * OFFSET
    scores, slack = byte_scores(exact, row_stats, point_stats), slacks_for(screen, row_stats[NORM])
    near, far = at_least(screen, scores, slack), at_most(screen, scores, slack + gaps(row_stats, point_stats))
    scaled, slack = convert(exact, np.float32) * row_stats[STEP], slacks_for(screen, row_stats[CODED_NORM])
    coded = fma(scaled, point_stats[STEP] * -2, row_stats[CODED_NORM] + point_stats[CODED_NORM])
    errors = row_stats[ERROR] + point_stats[ERROR]
    return maximum(near, at_least(screen, coded, slack) - errors), minimum(far, at_most(screen, coded, slack) + errors)


@inlined
def difference_bounds(screen: Screen, row: int, staging: Array, framed: Array, point: int) -> Any:
    """Bound the distance from a row that `frame_row` has put in `staging` to a framed point.

    The bounds are vectors of one lane. This is the DIFFERENCES screen, which a BYTES `screen`'s margins cover too.
    """
    padded = framed.shape[1]
    at, whole, sums = point * padded, padded & -_STRIDE, splat(np.float32(0), _STRIDE)
    for feature in range(0, whole, _STRIDE):
        differences = load(staging, feature, _STRIDE) - load(framed, at + feature, _STRIDE)
        sums = fma(differences, differences, sums)
    rest = splat(np.float32(0), LANES)
    for feature in range(whole, padded, LANES):
        last = load(staging, feature, LANES) - load(framed, at + feature, LANES)
        rest = fma(last, last, rest)
    score = splat(total_by_halves(sums) + total_by_halves(rest), 1)
    slack = slacks_for(screen, splat(item(screen.codes.stats, row * N_STATS + NORM), 1))
    return at_least(screen, score, slack), at_most(screen, score, slack)
