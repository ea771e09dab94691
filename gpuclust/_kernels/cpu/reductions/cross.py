"""This kernel measures all the reduced distances between some rows and some points, by float64 differences."""

from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.threads import interruptible
from gpuclust._kernels.cpu.compiler import kernel
from gpuclust._kernels.cpu.engine.families import direct_reduced_distances
from gpuclust._kernels.cpu.engine.rows import Rows
from gpuclust._kernels.cpu.launch import aligned, round_up
from gpuclust._kernels.cpu.reductions import pairwise_cross
from gpuclust._kernels.cpu.simd.target import TILE
from gpuclust._kernels.cpu.simd.vectors import splat, store

WIDTH = TILE // 2  # A tile has this many float64 lanes.


@kernel
def _fill(metric: Any, tiles: Array, points: Array, out: Array) -> None:
    stride = out.shape[1]
    for tile in range(tiles.shape[0]):
        for row in range(0, points.shape[0], 4):
            a, b, c, d = direct_reduced_distances(metric, tiles[tile], points, row, splat(0.0, WIDTH))
            at = row * stride + tile * WIDTH
            store(out, at, a)
            store(out, at + stride, b)
            store(out, at + 2 * stride, c)
            store(out, at + 3 * stride, d)


def transposed_tiles(points: Array, width: int = WIDTH) -> Array:
    """Copy points into tiles of shape (n_tiles, n_features, lanes), padded with zeros."""
    (n_points, n_features), lanes = points.shape, 8 * width // points.itemsize
    tiles, n_whole = aligned((-(-n_points // lanes), n_features, lanes), points.dtype), n_points // lanes
    whole, rest = points[: n_whole * lanes].reshape(n_whole, lanes, n_features), points[n_whole * lanes :]
    interruptible(8 * points.size, np.copyto, tiles[:n_whole], whole.mT)
    tiles[n_whole:, :, : len(rest)] = rest.T
    return tiles


class CrossDistances:
    """This measures rows against fixed points, which lie across the lanes so that each result row is written whole."""

    def __init__(self, metric: Any, rows: Rows, others: Array, same_bits: bool) -> None:
        self._fill, width = (pairwise_cross.fill, pairwise_cross.WIDTH) if same_bits else (_fill, WIDTH)
        self._metric, self._rows, self._n_others = metric, rows, len(others)
        self._tiles = transposed_tiles(others, width)

    def __call__(self, span: slice | Array) -> Array:
        values = self._rows.values[span]
        points = np.empty((round_up(len(values), 4), values.shape[1]))
        points[: len(values)], points[len(values) :] = values, 0
        if self._rows.factors.size:
            points[: len(values)] *= self._rows.factors[span, None]
        out = np.empty((len(points), len(self._tiles) * self._tiles.shape[2]))
        interruptible(out.size * (values.shape[1] + 8) / 4, self._fill, self._metric, self._tiles, points, out)
        return out[: len(values), : self._n_others]
