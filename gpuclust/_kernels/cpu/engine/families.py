"""This module defines the families of metrics for kernels. Numba compiles a kernel once for each family.

A family turns differences into terms, and merges those into a reduced distance. For a screen it also gives `scores`,
`limit` and `slack`, such that a pair whose reduced distance is at most K has a score of at most `limit(K) + slack`.

Squares uses the engine's screens. The other families score the same float32 tiles by direct differences. Rounding x and
c to float32 moves a p-norm distance D by at most u(|x|_p + |c|_p) <= u(2 sqrt(d) |x|_2 + D), for u = 2**-24. The first
part is their slack. The screen's `grow` covers the second part and the rounding of the sum.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import by_type, inlined
from gpuclust._kernels.cpu.engine.packing import NORM, Packed
from gpuclust._kernels.cpu.engine.screens import Screen, Tile
from gpuclust._kernels.cpu.engine.tiles import highest_score, score_four, slacks, sweep_differences, sweep_with
from gpuclust._kernels.cpu.simd.target import TILE
from gpuclust._kernels.cpu.simd.vectors import (
    absolute,
    convert,
    fma,
    item,
    lanes_of,
    largest,
    load,
    maximum,
    minimum,
    power,
    reinterpret,
    select,
    splat,
    sqrt,
    total,
)


class Squares(NamedTuple):
    p: float


class Absolutes(NamedTuple):
    p: float


class Largest(NamedTuple):
    p: float


class Mismatches(NamedTuple):
    """This family compares small whole-number codes, which are screened as they are."""

    p: float


class Gower(NamedTuple):
    """This family has no screen, and only `direct_reduced_distances` takes it."""

    p: float


class Powers(NamedTuple):
    p: float
    unit: float = 1.0


@inlined
def _is_nonzero(differences: Any) -> Any:
    ones = convert(splat(1.0, lanes_of(differences)), differences)
    return select(differences != 0, ones, 0)


@by_type
def term(metric: Any, differences: Any) -> Any:
    return {
        Squares: lambda metric, differences: differences * differences,
        Powers: lambda metric, differences: power(absolute(differences) / metric.unit, metric.p),
        Mismatches: lambda metric, differences: _is_nonzero(differences),
    }.get(metric.instance_class, lambda metric, differences: absolute(differences))


@by_type
def merge(metric: Any, left: Any, right: Any) -> Any:
    if metric.instance_class is Largest:
        return lambda metric, left, right: maximum(left, right)
    return lambda metric, left, right: left + right


@by_type
def fold(metric: Any, terms: Any) -> Any:
    """Apply `merge` across the lanes."""
    if metric.instance_class is Largest:
        return lambda metric, terms: largest(terms)
    return lambda metric, terms: total(terms)


_SWEEPS = {
    Squares: sweep_differences,
    Absolutes: sweep_with(inlined(lambda x, word, running: running + absolute(x - word))),
    Largest: sweep_with(inlined(lambda x, word, running: maximum(absolute(x - word), running))),
    Mismatches: sweep_with(inlined(lambda x, word, running: select(x != word, running + 1, running))),
}


_sweep_capped = sweep_with(
    inlined(lambda x, word, running: select(absolute(x - word) >= 0, running + minimum(absolute(x - word), 1), running))
)
_sweep_present = sweep_with(inlined(lambda x, word, running: select(absolute(x - word) >= 0, running + 1, running)))


@inlined
def _mean_or_one(sums: Any, counts: Any) -> Any:
    return select(counts != 0, sums / counts, 1)


def _gower_distances(metric: Any, words: Any, points: Any, first: Any, zeros: Any) -> Any:
    a, b, c, d = _sweep_capped(words, points, first, points.shape[1], zeros, zeros, zeros, zeros)
    p, q, r, s = _sweep_present(words, points, first, points.shape[1], zeros, zeros, zeros, zeros)
    return _mean_or_one(a, p), _mean_or_one(b, q), _mean_or_one(c, r), _mean_or_one(d, s)


@by_type
def direct_reduced_distances(metric: Any, words: Any, points: Any, first: Any, zeros: Any) -> Any:
    """Measure a tile against four points by differences, in the dtype of `zeros`. Powers is not supported."""
    if metric.instance_class is Gower:
        return _gower_distances
    sweep = _SWEEPS[metric.instance_class]
    return lambda metric, words, points, first, zeros: sweep(
        words, points, first, points.shape[1], zeros, zeros, zeros, zeros
    )


_ONE = np.float32(127 * 2**23)  # These are the bits of 1.0.


@inlined
def _within_powers(p: float, tile: Tile, points: Array, point: int, reach: Any) -> Any:
    """Return 0 where the p-norm distance may be within `reach`, and infinity where it is not.

    A float's bits, read as an integer, are a piecewise linear logarithm that never exceeds the true one; the way
    back overshoots by at most 6.2%. Measuring in units of `reach` keeps the powers in range for any p.
    """
    per_reach, sums = splat(np.float32(1), TILE) / reach, splat(np.float32(0), TILE)
    for word in range(points.shape[1]):
        fractions = (
            absolute(load(tile.words, word * TILE, TILE) - item(points, point * points.shape[1] + word)) * per_reach
        )
        logarithms = fma(convert(reinterpret(fractions, np.int32), np.float32) - _ONE, minimum(p, 1e20), _ONE)
        sums = sums + reinterpret(convert(minimum(maximum(logarithms, 2.0**23), 2.0**30), np.int32), np.float32)
    return select(sums >= 1.07, splat(np.float32(np.inf), TILE), 0)


def _power_scores(
    metric: Any, screen: Screen, tile: Tile, points: Packed, first: int, limits: Array, slack: Any
) -> Any:
    return (
        _within_powers(metric.p, tile, points.words, first, slack + item(limits, first)),
        _within_powers(metric.p, tile, points.words, first + 1, slack + item(limits, first + 1)),
        _within_powers(metric.p, tile, points.words, first + 2, slack + item(limits, first + 2)),
        _within_powers(metric.p, tile, points.words, first + 3, slack + item(limits, first + 3)),
    )


def _square_scores(
    metric: Any, screen: Screen, tile: Tile, points: Packed, first: int, limits: Array, slack: Any
) -> Any:
    return score_four(screen.form, tile.words, tile.stats, points, first)


def _direct_scores(
    metric: Any, screen: Screen, tile: Tile, points: Packed, first: int, limits: Array, slack: Any
) -> Any:
    return direct_reduced_distances(metric, tile.words, points.words, first, splat(np.float32(0), TILE))


@by_type
def scores(metric: Any, screen: Any, tile: Any, points: Any, first: Any, limits: Any, slack: Any) -> Any:
    """Score the tile against points `first` to `first + 3`, whose present limits are in `limits`."""
    return {Squares: _square_scores, Powers: _power_scores}.get(metric.instance_class, _direct_scores)


@by_type
def limit(metric: Any, screen: Any, reduced: Any) -> Any:
    if metric.instance_class is Squares:
        return lambda metric, screen, reduced: highest_score(
            screen, np.float32(np.sqrt(reduced) * screen.scale), np.float32(0)
        )
    return lambda metric, screen, reduced: np.float32(reduced * screen.scale) * screen.grow


@by_type
def known_least(metric: Any, score: Any) -> Any:
    """Return a reduced distance that a pair is sure to reach. A count of mismatches is exact, and ties often."""
    return (
        (lambda metric, score: np.float64(score)) if metric.instance_class is Mismatches else lambda metric, score: 0.0
    )


@by_type
def slack(metric: Any, screen: Any, tile: Any) -> Any:
    return {
        Squares: lambda metric, screen, tile: slacks(screen, tile),
        Mismatches: lambda metric, screen, tile: splat(np.float32(0), TILE),
    }.get(metric.instance_class, _norm_slack)


def _norm_slack(metric: Any, screen: Screen, tile: Tile) -> Any:
    return fma(sqrt(load(tile.stats, NORM * TILE, TILE) * screen.rows.values.shape[1]), 2.1 * 2.0**-24, 2.0**-60)
