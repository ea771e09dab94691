"""Each column's range, mean and spread, and affine maps of the columns, all in float64."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block

_WIDE = 512  # rows are laid side by side up to this width, because NumPy is slow along short rows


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
        wide = _widened(block, block.values[rows, :])
        lows, highs = (xp.astype(_down_columns(block, fold, wide), xp.float64) for fold in (xp.min, xp.max))
        return Ranges(xp, lows, highs)

    return functools.reduce(operator.add, block.backend.map_tiles(measure, block.n_rows, _tile_rows(block)))


def column_spreads(block: Block) -> Spreads:
    xp = block.backend.xp

    def measure(rows: slice) -> Spreads:
        values, weights = block.values[rows, :], None if block.weights is None else block.weights[rows]
        if weights is not None:
            values, weights = values[weights > 0], weights[weights > 0]
            if not weights.shape[0]:
                return Spreads(xp, 0.0, *[block.backend.full(block.n_features, 0.0)] * 2)
        weight = float(values.shape[0] if weights is None else xp.sum(weights))
        wide = xp.astype(_widened(block, values), xp.float64)
        units: Array = 1.0
        if values.dtype == xp.float64:
            peaks = _down_columns(block, xp.max, xp.abs(wide))
            units = 2.0 ** xp.floor(xp.log2(peaks + 2.0**-1000) - 1)
            wide /= _repeated(block, units, wide)

        def average(terms: Array) -> Array:
            if weights is None:
                return _down_columns(block, xp.sum, terms) / weight
            return weights @ xp.reshape(terms, values.shape) / weight

        # Offsets from one of the rows leave a constant column exactly zero.
        anchors = xp.astype(values[0 if weights is None else int(xp.argmax(weights)), :], xp.float64) / units
        wide -= _repeated(block, anchors, wide)
        shifts = average(wide)
        wide -= _repeated(block, shifts, wide)
        wide *= wide
        return Spreads(xp, weight, (anchors + shifts) * units, xp.sqrt(average(wide)) * units)

    return functools.reduce(operator.add, block.backend.map_tiles(measure, block.n_rows, _tile_rows(block)))


def map_columns(block: Block, formula: Callable[..., Array], *per_column: Array) -> Array:
    """`formula(values, *per_column)` in float64, stored in the block's dtype. It may overwrite `values`."""
    backend, xp = block.backend, block.backend.xp
    constants = [backend.asarray(constant) for constant in per_column]

    def apply(rows: slice) -> Array:
        wide = xp.astype(_widened(block, block.values[rows, :]), xp.float64)
        result = formula(wide, *(_repeated(block, constant, wide) for constant in constants))
        return xp.reshape(xp.astype(result, block.values.dtype, copy=False), (-1, block.n_features))

    return backend.fill_tiles(backend.empty(block.values.shape, block.values.dtype), apply, _tile_rows(block))


def _side_by_side(block: Block) -> int:
    return max(1, _WIDE // block.n_features)


def _tile_rows(block: Block) -> int:
    return _side_by_side(block) * block.backend.tile_rows(2 * _side_by_side(block) * block.n_features, at_least=64)


def _widened(block: Block, tile: Array) -> Array:
    count = _side_by_side(block)
    return tile if tile.shape[0] % count else block.backend.xp.reshape(tile, (-1, count * block.n_features))


def _repeated(block: Block, per_column: Array, wide: Array) -> Array:
    count = wide.shape[1] // block.n_features
    return per_column if count == 1 else block.backend.xp.tile(per_column, (count,))


def _down_columns(block: Block, fold: Callable[..., Array], wide: Array) -> Array:
    return fold(block.backend.xp.reshape(fold(wide, axis=0), (-1, block.n_features)), axis=0)
