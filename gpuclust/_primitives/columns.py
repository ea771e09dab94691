"""Each column's range, mean and standard deviation, and affine maps of the columns, all in float64."""

import functools
import operator
from dataclasses import dataclass
from typing import Any

from gpuclust._backend.arrays import Array, powers_of_two
from gpuclust._data.block import Block
from gpuclust._kernels.portable.columns import ColumnMap as ColumnMap
from gpuclust._kernels.portable.columns import down_columns, repeated, rows_per_tile, widened
from gpuclust._kernels.request import Request
from gpuclust._primitives.router import select

_NARROW = 64  # Up to this many columns, NumPy sums a tile more quickly if it is stored column by column.


@dataclass(frozen=True)
class Ranges:
    """Merges with `+`."""

    xp: Any
    lows: Array
    highs: Array

    def __add__(self, other: "Ranges") -> "Ranges":
        return Ranges(self.xp, self.xp.minimum(self.lows, other.lows), self.xp.maximum(self.highs, other.highs))


@dataclass(frozen=True)
class Spreads:
    """Merges with `+`. It holds standard deviations, not variances, which could overflow or vanish."""

    xp: Any
    weight: float
    means: Array
    deviations: Array

    def __add__(self, other: "Spreads") -> "Spreads":
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        if not light.weight:
            return heavy
        xp, weight = self.xp, self.weight + other.weight
        major, minor, half_gap = heavy.weight / weight, light.weight / weight, light.means / 2 - heavy.means / 2
        within = xp.hypot(major**0.5 * heavy.deviations, minor**0.5 * light.deviations)
        return Spreads(
            xp, weight, heavy.means + 2 * minor * half_gap, xp.hypot(within, 2 * (major * minor) ** 0.5 * half_gap)
        )


def column_ranges(block: Block) -> Ranges:
    xp = block.backend.xp

    def measure(rows: slice) -> Ranges:
        wide = widened(block, block.values[rows, :])
        lows, highs = (xp.astype(down_columns(block, fold, wide), xp.float64) for fold in (xp.min, xp.max))
        return Ranges(xp, lows, highs)

    return functools.reduce(operator.add, block.backend.map_tiles(measure, block.n_rows, 4 * rows_per_tile(block)))


def column_spreads(block: Block) -> Spreads:
    xp = block.backend.xp

    def measure(rows: slice) -> Spreads:
        values, weights = block.values[rows, :], None if block.weights is None else block.weights[rows]
        if weights is not None:
            values, weights = values[weights > 0], weights[weights > 0]
            if not weights.shape[0]:
                return Spreads(xp, 0.0, *[block.backend.full(block.n_features, 0.0)] * 2)
        weight = float(values.shape[0] if weights is None else xp.sum(weights))
        # In one order whatever the input's, so that the sums round alike.
        by_columns = block.backend.on_host and block.n_features <= _NARROW
        wide = block.backend.empty(values.shape[::-1]).T if by_columns else block.backend.empty(values.shape)
        wide[...] = values
        wide = widened(block, wide)
        units: Array = 1.0
        if values.dtype == xp.float64:
            peaks = xp.maximum(down_columns(block, xp.max, wide), -down_columns(block, xp.min, wide))
            units = powers_of_two(xp, xp.floor(xp.log2(peaks + 2.0**-1000) - 1))
            wide *= repeated(block, 1 / units, wide)

        def average(terms: Array) -> Array:
            if weights is None:
                return down_columns(block, xp.sum, terms) / weight
            return weights @ xp.reshape(terms, values.shape) / weight

        # Offsets from one of the rows leave a constant column exactly zero.
        anchors = xp.astype(values[0 if weights is None else int(xp.argmax(weights)), :], xp.float64) / units
        wide -= repeated(block, anchors, wide)
        shifts = average(wide)
        wide -= repeated(block, shifts, wide)
        wide *= wide
        return Spreads(xp, weight, (anchors + shifts) * units, xp.sqrt(average(wide)) * units)

    return functools.reduce(operator.add, block.backend.map_tiles(measure, block.n_rows, rows_per_tile(block)))


def map_columns(block: Block, formula: ColumnMap) -> Array:
    """Apply `formula` to each column in float64, and store the result in the block's dtype and order."""
    return select(block, Request("map_columns")).map_columns(block, formula)
