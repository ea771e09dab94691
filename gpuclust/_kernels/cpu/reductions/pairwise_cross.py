"""This kernel measures all the reduced distances between some rows and some points, with the portable body's bits.

The kernel of `cross.py` adds a pair's terms in sequence, by fused multiply-adds, which NumPy cannot repeat. This one
rounds each term and adds them in NumPy's pairwise order, so trees and medoids do not depend on which body measured.
"""

from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.pairwise_sum import pairwise_runs
from gpuclust._kernels.cpu.compiler import by_type, inlined, kernel
from gpuclust._kernels.cpu.engine.families import Gower, merge, term
from gpuclust._kernels.cpu.simd.intrinsics import stack_array
from gpuclust._kernels.cpu.simd.target import TILE
from gpuclust._kernels.cpu.simd.vectors import absolute, as_index, item, load, minimum, select, splat, store

WIDTH = TILE // 4  # Eight running sums of this many float64 lanes fill half of the registers.
_WAITING = 16 * WIDTH  # This is room for the partial sums of far more columns than a kernel takes.


@by_type
def _term(metric: Any, differences: Any) -> Any:
    if metric.instance_class is Gower:
        return lambda metric, differences: select(absolute(differences) >= 0, minimum(absolute(differences), 1), 0)
    return lambda metric, differences: term(metric, differences)


def _mean_of_present(metric: Any, sums: Any, tile: Any, point: Any) -> Any:
    counts = splat(0.0, WIDTH)
    for feature in range(point.size):
        counts = select(absolute(load(tile, feature * WIDTH, WIDTH) - item(point, feature)) >= 0, counts + 1, counts)
    return select(counts != 0, sums / counts, 1)


@by_type
def _finish(metric: Any, sums: Any, tile: Any, point: Any) -> Any:
    return _mean_of_present if metric.instance_class is Gower else lambda metric, sums, tile, point: sums


@inlined
def _add(metric: Any, running: Any, tile: Array, point: Array, feature: int) -> Any:
    return merge(metric, running, _term(metric, load(tile, feature * WIDTH, WIDTH) - item(point, feature)))


@inlined
def _add_in_sequence(metric: Any, total: Any, tile: Array, point: Array, start: int, stop: int) -> Any:
    for feature in range(start, stop):
        total = _add(metric, total, tile, point, feature)
    return total


@inlined
def _run_sum(metric: Any, tile: Array, point: Array, start: int, stop: int) -> Any:
    a = b = c = d = e = f = g = h = splat(0.0, WIDTH)
    odd = stop - ((stop - start) & 7)
    for at in range(start, odd, 8):
        a, b = _add(metric, a, tile, point, at), _add(metric, b, tile, point, at + 1)
        c, d = _add(metric, c, tile, point, at + 2), _add(metric, d, tile, point, at + 3)
        e, f = _add(metric, e, tile, point, at + 4), _add(metric, f, tile, point, at + 5)
        g, h = _add(metric, g, tile, point, at + 6), _add(metric, h, tile, point, at + 7)
    left = merge(metric, merge(metric, a, b), merge(metric, c, d))
    right = merge(metric, merge(metric, e, f), merge(metric, g, h))
    return _add_in_sequence(metric, merge(metric, left, right), tile, point, odd, stop)


@inlined
def _pairwise_sum(metric: Any, runs: Array, tile: Array, point: Array) -> Any:
    """Sum each of the `runs` that `pairwise_runs` lists, and add it to as many waiting sums as that says."""
    waiting, total, start, top = stack_array(_WAITING, np.float64), splat(0.0, WIDTH), as_index(0), 0
    for run in range(len(runs)):
        total, start = _run_sum(metric, tile, point, start, item(runs, 2 * run)), item(runs, 2 * run)
        for _ in range(item(runs, 2 * run + 1)):
            top -= WIDTH
            total = merge(metric, load(waiting, top, WIDTH), total)
        store(waiting, top, total)
        top += WIDTH
    return total


@kernel
def _fill(metric: Any, runs: Array, tiles: Array, points: Array, out: Array) -> None:
    for place in range(len(tiles)):
        tile = tiles[place]
        for row in range(len(points)):
            point = points[row]
            if point.size < 8:
                total = _add_in_sequence(metric, splat(0.0, WIDTH), tile, point, as_index(0), point.size)
            else:
                total = _pairwise_sum(metric, runs, tile, point)
            store(out, row * out.shape[1] + place * WIDTH, _finish(metric, total, tile, point))


def fill(metric: Any, tiles: Array, points: Array, out: Array) -> None:
    _fill(metric, np.array(pairwise_runs(points.shape[1])), tiles, points, out)
