"""Each column's range, mean and spread, and affine maps of the columns, all in float64."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpuclust._backend.arrays import Array, powers_of_two
from gpuclust._data.block import Block
from gpuclust._primitives.router import streams_on_kernels

_NARROW = 64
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

    return functools.reduce(operator.add, block.backend.map_tiles(measure, block.n_rows, 4 * _tile_rows(block)))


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
        by_columns = block.backend.name == "numpy" and block.n_features <= _NARROW
        wide = block.backend.empty(values.shape[::-1]).T if by_columns else block.backend.empty(values.shape)
        wide[...] = values
        wide = _widened(block, wide)
        units: Array = 1.0
        if values.dtype == xp.float64:
            peaks = xp.maximum(_down_columns(block, xp.max, wide), -_down_columns(block, xp.min, wide))
            units = powers_of_two(xp, xp.floor(xp.log2(peaks + 2.0**-1000) - 1))
            wide *= _repeated(block, 1 / units, wide)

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


class ColumnMap(NamedTuple):
    """x becomes `((x * before - origin) / unit * stretch + start) * after`, held to `limits`."""

    terms: Array
    """On the host, (4, n_features): the origins, units, stretches and starts."""
    before: float = 1.0
    after: float = 1.0
    limits: tuple[float, float] = (-math.inf, math.inf)


def map_columns(block: Block, formula: ColumnMap) -> Array:
    """In float64, stored in the block's dtype and order."""
    backend, xp, (terms, before, after, (low, high)) = block.backend, block.backend.xp, formula
    if streams_on_kernels(block):
        from gpuclust._kernels.cpu.reductions import affine

        return affine.map_columns(block.values, terms, (before, after, float(low), float(high)), backend.threads)
    origins, units, stretches, starts = map(backend.asarray, terms)
    stretched = (terms[2] != 1).any() or terms[3].any()

    def apply(rows: slice) -> Array:
        wide = _widened(block, block.values[rows, :])
        result = (wide if before == 1 else xp.astype(wide, xp.float64) * before) - _repeated(block, origins, wide)
        result /= _repeated(block, units, wide)
        if stretched:
            result *= _repeated(block, stretches, wide)
            result += _repeated(block, starts, wide)
        result = result if after == 1 else result * after
        result = result if low == -math.inf else xp.minimum(xp.maximum(result, float(low)), float(high))
        result = result if backend.name == "numpy" else xp.astype(result, block.values.dtype, copy=False)
        return result if wide.shape[1] == block.n_features else xp.reshape(result, (-1, block.n_features))

    return backend.fill_tiles(xp.empty_like(block.values), apply, _tile_rows(block))


def _side_by_side(block: Block) -> int:
    return max(1, _WIDE // block.n_features)


def _tile_rows(block: Block) -> int:
    return _side_by_side(block) * block.backend.tile_rows(2 * _side_by_side(block) * block.n_features, at_least=64)


def _widened(block: Block, tile: Array) -> Array:
    count, by_columns = _side_by_side(block), block.backend.name == "numpy" and tile.strides[0] <= tile.strides[1]
    return (
        tile
        if tile.shape[0] % count or by_columns or tile.shape[0] <= 2 * count
        else block.backend.xp.reshape(tile, (-1, count * block.n_features))
    )


def _repeated(block: Block, per_column: Array, wide: Array) -> Array:
    count = wide.shape[1] // block.n_features
    return per_column if count == 1 else block.backend.xp.tile(per_column, (count,))


def _down_columns(block: Block, fold: Callable[..., Array], wide: Array) -> Array:
    folded = fold(wide, axis=0)
    return (
        folded
        if wide.shape[1] == block.n_features
        else fold(block.backend.xp.reshape(folded, (-1, block.n_features)), axis=0)
    )
