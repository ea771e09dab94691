"""This module applies an affine map to each column, and shapes tiles so that operations on columns are quick."""

import math
from collections.abc import Callable
from typing import NamedTuple

from gpuclust._backend.arrays import Array, is_stored_by_columns
from gpuclust._data.block import Block

_WIDE = 512  # Rows are laid side by side up to this width, because NumPy is slow along short rows.


class ColumnMap(NamedTuple):
    """This map takes x to `((x * before - origin) / unit * stretch + start) * after`, clipped to `limits`."""

    terms: Array
    """This host array of shape (4, n_features) holds the origins, units, stretches and starts."""
    before: float = 1.0
    after: float = 1.0
    limits: tuple[float, float] = (-math.inf, math.inf)


def map_columns(block: Block, formula: ColumnMap) -> Array:
    backend, xp, (terms, before, after, (low, high)) = block.backend, block.backend.xp, formula
    origins, units, stretches, starts = map(backend.asarray, terms)
    stretched = (terms[2] != 1).any() or terms[3].any()

    def apply(rows: slice) -> Array:
        wide = widened(block, block.values[rows, :])
        result = xp.astype(wide, xp.float64)
        if before != 1:
            result *= before
        result -= repeated(block, origins, wide)
        result /= repeated(block, units, wide)
        if stretched:
            result *= repeated(block, stretches, wide)
            result += repeated(block, starts, wide)
        result = result if after == 1 else result * after
        result = result if low == -math.inf else xp.minimum(xp.maximum(result, float(low)), float(high))
        return result if wide.shape[1] == block.n_features else xp.reshape(result, (-1, block.n_features))

    return backend.fill_tiles(xp.empty_like(block.values), apply, rows_per_tile(block))


def _side_by_side(block: Block) -> int:
    return max(1, _WIDE // block.n_features)


def rows_per_tile(block: Block) -> int:
    return _side_by_side(block) * block.backend.tile_rows(2 * _side_by_side(block) * block.n_features, at_least=64)


def widened(block: Block, tile: Array) -> Array:
    """Lay as many rows side by side as divide the tile evenly."""
    most, n_rows = _side_by_side(block), tile.shape[0]
    if is_stored_by_columns(tile) or n_rows <= 2 * most:
        return tile
    count = next(count for count in range(most, 0, -1) if n_rows % count == 0)
    return block.backend.xp.reshape(tile, (-1, count * block.n_features))


def repeated(block: Block, per_column: Array, wide: Array) -> Array:
    count = wide.shape[1] // block.n_features
    return per_column if count == 1 else block.backend.xp.tile(per_column, (count,))


def down_columns(block: Block, fold: Callable[..., Array], wide: Array) -> Array:
    folded = fold(wide, axis=0)
    return (
        folded
        if wide.shape[1] == block.n_features
        else fold(block.backend.xp.reshape(folded, (-1, block.n_features)), axis=0)
    )
