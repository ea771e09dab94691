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
    """Each column's least and greatest value. Two of these merge with `+`."""

    xp: Any
    lows: Array
    highs: Array

    def __add__(self, other: "Ranges") -> "Ranges":
        return Ranges(self.xp, self.xp.minimum(self.lows, other.lows), self.xp.maximum(self.highs, other.highs))


@dataclass(frozen=True)
class Spreads:
    """The total weight, and each column's mean and standard deviation (a variance could overflow). Merges with `+`."""

    xp: Any
    weight: float
    means: Array
    deviations: Array

    def __add__(self, other: "Spreads") -> "Spreads":
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        if not light.weight:
            return heavy
        weight = self.weight + other.weight
        parts = (
            heavy.means,
            heavy.deviations,
            heavy.weight / weight,
            light.means,
            light.deviations,
            light.weight / weight,
        )
        return Spreads(self.xp, weight, *_pool(self.xp, *parts))


@dataclass(frozen=True)
class SpreadsWithGaps:
    """Like `Spreads`, but each column has its own weight, that of its values that are not NaN. Merges with `+`."""

    xp: Any
    weights: Array
    means: Array
    """Zero for a column of no weight, as its deviation is."""
    deviations: Array

    def __add__(self, other: "SpreadsWithGaps") -> "SpreadsWithGaps":
        xp, weights, heavier = self.xp, self.weights + other.weights, self.weights >= other.weights
        totals = xp.where(weights > 0, weights, 1.0)
        ours, theirs = ((side.means, side.deviations, side.weights / totals) for side in (self, other))
        parts = [*ours, *theirs]
        if not xp.all(heavier):
            parts = [xp.where(heavier, first, second) for first, second in zip(parts, theirs + ours, strict=True)]
        return SpreadsWithGaps(xp, weights, *_pool(xp, *parts))


def _pool(
    xp: Any,
    means: Array,
    deviations: Array,
    share: Array,
    light_means: Array,
    light_deviations: Array,
    light_share: Array,
) -> tuple[Array, Array]:
    """Combine two groups' means and deviations (Chan, Golub and LeVeque, 1979). The heavier group comes first."""
    half_gap = light_means / 2 - means / 2
    within = xp.hypot(share**0.5 * deviations, light_share**0.5 * light_deviations)
    return means + 2 * light_share * half_gap, xp.hypot(within, 2 * (share * light_share) ** 0.5 * half_gap)


def column_ranges(block: Block) -> Ranges:
    """Find each column's least and greatest value. Both are NaN if the column has any NaN."""
    xp = block.backend.xp

    def measure(rows: slice) -> Ranges:
        wide = widened(block, block.values[rows, :])
        lows, highs = (xp.astype(down_columns(block, fold, wide), xp.float64) for fold in (xp.min, xp.max))
        return Ranges(xp, lows, highs)

    return functools.reduce(operator.add, block.backend.map_tiles(measure, block.n_rows, 4 * rows_per_tile(block)))


def column_spreads(block: Block) -> Spreads:
    """Find each column's weighted mean and standard deviation."""
    xp = block.backend.xp

    def measure(rows: slice) -> Spreads:
        values, weights = block.values[rows, :], None if block.weights is None else block.weights[rows]
        if weights is not None and not xp.min(weights) > 0:
            values, weights = values[weights > 0], weights[weights > 0]
            if not weights.shape[0]:
                return Spreads(xp, 0.0, *[block.backend.full(block.n_features, 0.0)] * 2)
        weight = float(values.shape[0] if weights is None else xp.sum(weights))
        # The tile is stored in one order, whatever the input's is, so that the sums round alike.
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


def column_ranges_with_gaps(block: Block) -> Ranges:
    """Find each column's range, ignoring NaN. A column of nothing else runs from infinity to minus infinity."""
    xp = block.backend.xp

    def measure(rows: slice) -> Ranges:
        gaps = xp.isnan(wide := widened(block, block.values[rows, :]))
        lows = down_columns(block, xp.min, xp.where(gaps, xp.inf, wide))
        highs = down_columns(block, xp.max, xp.where(gaps, -xp.inf, wide))
        return Ranges(xp, xp.astype(lows, xp.float64), xp.astype(highs, xp.float64))

    return functools.reduce(operator.add, block.backend.map_tiles(measure, block.n_rows, rows_per_tile(block)))


def column_spreads_with_gaps(block: Block) -> SpreadsWithGaps:
    """Find each column's weight, mean and standard deviation, ignoring NaN. The method is that of `column_spreads`."""
    xp = block.backend.xp

    def measure(rows: slice) -> SpreadsWithGaps:
        columns = block.backend.transposed(block.values[rows, :])
        weights = xp.astype(~xp.isnan(columns), xp.float64)
        weights = weights if block.weights is None else weights * block.weights[rows]
        columns, totals = xp.where(weights > 0, columns, 0.0), xp.sum(weights, axis=1)
        units = powers_of_two(xp, xp.floor(xp.log2(xp.max(xp.abs(columns), axis=1) + 2.0**-1000) - 1))
        columns /= units[:, None]
        weights /= xp.where(totals > 0, totals, 1.0)[:, None]
        anchors = xp.take_along_axis(columns, xp.argmax(weights, axis=1, keepdims=True), axis=1)
        columns -= anchors
        shifts = xp.sum(weights * columns, axis=1)
        columns -= shifts[:, None]
        deviations = xp.sqrt(xp.sum(weights * columns * columns, axis=1))
        return SpreadsWithGaps(xp, totals, (anchors[:, 0] + shifts) * units, deviations * units)

    return functools.reduce(operator.add, block.backend.map_tiles(measure, block.n_rows, rows_per_tile(block)))


def map_columns(block: Block, formula: ColumnMap) -> Array:
    """Apply `formula` to each column in float64, and store the result in the block's dtype and order."""
    return select(block, Request("map_columns")).map_columns(block, formula)
