"""This module splits rows that no single frame can screen well into regions, each with a frame of its own.

A screen's error grows with a point's distance from the frame's origin, and float32 covers a limited range of scales.
So the screen rules out nothing within a tight group far from the origin, or among points far smaller than the largest.
The split is planned from a small sample. It decides only how fast a search is, and never what it finds.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._data.block import Block

# benchmarks/cliffs.py is behind these constants.
_N_SAMPLED = 128
_MAX_CUTS = 23
_TOLERATED = 1 / 16  # This fraction of a region's sample may be badly served by its frame.
_MAX_SCALES = 2.0**50  # One region's extent is at most this many times its smallest spacing.
_FINEST = 2.0**-70  # A frame resolves spacings down to this fraction of its magnitude.
HEADROOM = 2.0**10  # A region's frame has room for points this many times as large as its rows.
_LEAST_MAGNITUDE = 2.0**-360  # A finer frame would see the underflow of float64 squares, which no bound covers.
_OUTLYING = 2.0**20  # Rows this many times as large as a region's whole sample get a region of their own.


class _Cut(NamedTuple):
    """A cut separates the points whose coordinate in `column` is within `reach` of `middle` from the others."""

    column: int
    middle: float
    reach: float
    inside: "_Cut | int"
    outside: "_Cut | int"
    """Each side is another cut, or else the number of a region."""


@dataclass(frozen=True, eq=False)
class Region:
    """A region is a copy of some of a block's rows."""

    rows: Array
    """These are the rows' ascending numbers in the whole block."""
    block: Block
    """Its magnitude suits these rows alone, so larger points must be compared with `coarse` instead."""
    coarse: Block

    @cached_property
    def box(self) -> tuple[Array, Array]:
        """Find the least and the greatest coordinates in each column."""
        block = self.block
        tiles = spans(block.n_rows, block.backend.tile_rows(block.n_features))
        parts = (block.values[rows] if block.factors is None else block.points(rows) for rows in tiles)
        lows, highs = zip(*((part.min(axis=0), part.max(axis=0)) for part in parts), strict=True)
        return np.min(lows, axis=0), np.max(highs, axis=0)


@dataclass(frozen=True)
class Regions:
    """Every row of a block lies in exactly one of these `parts`."""

    parts: list[Region]
    cuts: _Cut | int

    def homes(self, points: Array) -> list[Array]:
        """List, for each region, the numbers of the points that fall in it."""
        found = _sort_into(self.cuts, points, None, np.arange(len(points)))
        return [found.get(number, np.arange(0)) for number in range(len(self.parts))]


def split(block: Block, sharpness: float) -> Regions | None:
    """Split a host block into regions, or return None if its own frame serves well enough.

    A frame serves a point whose distance from the origin is at most `sharpness` times the spacing of points there.
    """
    fractions, direction = _sampling_pattern(block.n_features)
    sample = block.points((fractions * block.n_rows).astype(np.intp))
    sample = sample[np.argsort(sample @ direction)]
    spacings = _spacings(sample)
    in_range = _are_few(spacings < _FINEST * block.magnitude)
    if in_range and _are_few(_lengths(sample - sample.mean(axis=0)) > sharpness * spacings):
        return None
    leaves: list[tuple[Array, float]] = []
    cuts = _plan(sample, spacings, sharpness, leaves, _MAX_CUTS)
    members = _sort_into(cuts, block.values, block.factors, np.arange(block.n_rows))
    parts, outliers = [], []
    for number, (origin, sampled_peak) in enumerate(leaves):
        region = _region(block, members[number], origin)
        if region.block.magnitude > _OUTLYING * HEADROOM * sampled_peak > 0:
            outlying = _rows_beyond(region.block, _OUTLYING * sampled_peak)
            if 0 < len(outlying) < len(region.rows):
                outliers.append(region.rows[outlying])
                region = _region(block, np.delete(region.rows, outlying), origin)
        parts.append(region)
    if outliers:
        parts.append(_region(block, np.sort(np.concatenate(outliers)), None))
    return Regions(parts, cuts)


@cache
def _sampling_pattern(n_features: int) -> tuple[Array, Array]:
    """Make the places of the sampled rows, as fractions that no period lines up with, and a direction to sort along."""
    golden_ratio = (5**0.5 - 1) / 2
    return np.arange(1, _N_SAMPLED + 1) * golden_ratio % 1, 1 + np.arange(n_features) * golden_ratio % 1


def _spacings(sample: Array) -> Array:
    """Estimate the spacing near each sorted point from the points two places away. Copies say nothing, and give inf."""
    steps = np.full(len(sample) + 2, np.inf)
    steps[2:-2] = _lengths(sample[2:] - sample[:-2])
    spacings = np.minimum(steps[2:], steps[:-2])
    spacings[spacings == 0] = np.inf
    return spacings


def _lengths(vectors: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def _are_few(chosen: Array) -> bool:
    return bool(np.count_nonzero(chosen) <= max(2, _TOLERATED * len(chosen)))


def _plan(
    sample: Array, spacings: Array, sharpness: float, leaves: list[tuple[Array, float]], n_cuts: int
) -> _Cut | int:
    """Cut the sample until a frame serves each part, and add each part's origin and largest coordinate to `leaves`."""
    reaches = np.minimum(sharpness * spacings, _MAX_SCALES * spacings.min())
    # The mean is the best origin for one group, and the densest point is the best for points of many scales.
    for origin in (sample.mean(axis=0), sample[np.argmin(spacings)]):
        distances = _lengths(sample - origin)
        if _are_few(unserved := distances > reaches) or not n_cuts:
            leaves.append((origin, float(np.abs(sample).max())))
            return len(leaves) - 1
    # The cut passes halfway between the densest point and one of the nearest points that it does not serve.
    offsets = np.abs(sample[unserved][np.argsort(distances[unserved])[2]] - origin)
    column = int(np.argmax(offsets))
    middle, reach = origin[column], offsets[column] / 2
    inside = np.abs(sample[:, column] - middle) <= reach
    n_inner = round((n_cuts - 1) * float(inside.mean()))
    inner = _plan(sample[inside], spacings[inside], sharpness, leaves, n_inner)
    outer = _plan(sample[~inside], spacings[~inside], sharpness, leaves, n_cuts - 1 - n_inner)
    return _Cut(column, middle, reach, inner, outer)


def _sort_into(cuts: _Cut | int, values: Array, factors: Array | None, rows: Array) -> dict[int, Array]:
    """Find which of these rows fall in each region."""
    if isinstance(cuts, int):
        return {cuts: rows}
    column = values[:, cuts.column] if len(rows) == len(values) else values[:, cuts.column][rows]
    offsets = (column if factors is None else column * factors[rows]) - cuts.middle
    inside = np.abs(offsets, out=offsets) <= cuts.reach
    inner, outer = rows.compress(inside), rows.compress(~inside)
    return _sort_into(cuts.inside, values, factors, inner) | _sort_into(cuts.outside, values, factors, outer)


def _region(block: Block, rows: Array, origin: Array | None) -> Region:
    part = replace(block, weights=None)
    if len(rows) < block.n_rows:
        part = block.backend.interruptible(4 * len(rows) * block.n_features, part.subset, rows)
    peak = float(max(part.values.max(), -part.values.min())) * _largest_factor(part)
    magnitude = min(block.magnitude, max(HEADROOM * peak, _LEAST_MAGNITUDE))
    return Region(rows, replace(part, magnitude=magnitude, origin=origin), replace(part, origin=origin))


def _rows_beyond(block: Block, size: float) -> Array:
    """Find the rows that may have a coordinate larger than `size`."""
    limit = min(size / _largest_factor(block), float(np.finfo(block.values.dtype).max))
    return np.unique(np.flatnonzero((block.values > limit) | (block.values < -limit)) // block.n_features)


def _largest_factor(block: Block) -> float:
    return 1.0 if block.factors is None else float(block.factors.max())
