"""Turning checked arrays into a block of points: unit length for cosine, safe units for extreme magnitudes."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from gpuclust._backend.arrays import Array, powers_of_two
from gpuclust._backend.backend import Backend, spans
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._base.validation import Matrix
from gpuclust._data.block import Block
from gpuclust._data.stores import Store
from gpuclust._primitives.metrics import Metric

# Between these, float64 sums of squares neither overflow nor lose digits to underflow.
_LEAST_EXPONENT, _GREATEST_EXPONENT = -200, 400
_DIRECTION_ROUNDING = 2.0**-94  # squared: 64 units in the last place of a unit vector


class ScaledData(NamedTuple):
    block: Block
    others: Array | None
    """The points that the block will be compared with, as float64 in the block's units."""
    scale: float
    """Block units per user unit: a power of two, and 1 for all but astronomical data."""


def scale_data(backend: Backend, X: Matrix, weights: Array | None, others: Matrix | None, cosine: bool) -> ScaledData:
    xp = backend.xp
    points = None if others is None else xp.astype(others.values, xp.float64, copy=False)
    if cosine:
        return ScaledData(_directions(backend, X.values, weights, "X"), points, 1.0)
    magnitude = max(X.magnitude, 0.0 if others is None else others.magnitude)
    block, scale = in_safe_units(backend, X.values, magnitude, weights)
    return ScaledData(block, points if points is None or scale == 1 else points * scale, scale)


def in_safe_units(
    backend: Backend, values: Array, magnitude: float, weights: Array | None = None
) -> tuple[Block, float]:
    """The block, and the scale that depends on `magnitude` alone."""
    exponent = math.frexp(magnitude)[1]
    if _LEAST_EXPONENT <= exponent <= _GREATEST_EXPONENT:
        return Block(backend, values, magnitude, weights), 1.0
    scale = 2.0 ** (_GREATEST_EXPONENT - exponent if exponent > 0 else min(-exponent, 1000))
    factors = _factors(backend, values, weights, partial(_by_scale, scale))
    return Block(backend, values, magnitude * scale, weights, factors), scale


def user_inertia(inertia: float, scale: float, cosine: bool, weight_unit: float = 1.0) -> float:
    """From block units. Between unit vectors, the cosine distance is half the squared distance."""
    return inertia / scale * weight_unit / scale / (2 if cosine else 1)


def _directions(backend: Backend, values: Array, weights: Array | None, name: str) -> Block:
    factors = _factors(backend, values, weights, partial(_to_unit_length, name))
    return Block(backend, values, 1.0, weights, factors, resolution=_DIRECTION_ROUNDING)


def _factors(backend: Backend, values: Array, weights: Array | None, rule: Callable[..., Array]) -> Array:
    """For a store, the rule itself, to be applied to each block as it is loaded."""
    return rule if isinstance(values, Store) else rule(backend, values, weights, 0)


def _to_unit_length(name: str, backend: Backend, values: Array, weights: Array | None, start: int) -> Array:
    return unit_factors(backend, values, name, weights, start)


def _by_scale(scale: float, backend: Backend, values: Array, weights: Array | None, start: int) -> Array:
    if scale < 1:
        _refuse_vanishing(backend, values, 2.0**-450 / scale)
    return backend.full(values.shape[0], scale)


def _refuse_vanishing(backend: Backend, values: Array, least: float) -> None:
    xp = backend.xp
    for rows in spans(values.shape[0], backend.tile_rows(values.shape[1])):
        sizes = xp.astype(xp.abs(values[rows, :]), xp.float64)
        if xp.any((sizes > 0) & (sizes < least)):
            raise ValueError(
                f"Values below {least:.0e} are mixed with others over 1e250 times as large, and float64 cannot hold "
                "the squares of both. Look for a placeholder, such as 1e308 in place of infinity."
            )


def for_metric(backend: Backend, metric: Metric, values: Array, magnitude: float, name: str) -> tuple[Block, float]:
    """A block to measure with `metric`, and its scale. `magnitude` covers both sides of the comparison."""
    if metric.on_directions:
        return _directions(backend, values, None, name), 1.0
    return in_safe_units(backend, values, magnitude)


def unit_factors(backend: Backend, values: Array, name: str, weights: Array | None = None, start: int = 0) -> Array:
    """For each row, one over its length. A row of zeros is refused, unless its weight is zero."""
    xp = backend.xp

    def invert(rows: slice) -> Array:
        points = xp.astype(values[rows, :], xp.float64, copy=False)
        peaks: Array = 1.0
        if values.dtype == xp.float64:
            # Squares of float64 values can overflow or vanish. A power of two near the row's peak rounds nothing.
            peaks = powers_of_two(xp, xp.floor(xp.log2(xp.max(xp.abs(points), axis=1) + 2.0**-1000)))
            points = points / peaks[:, None]
        lengths = xp.sqrt(row_dots(xp, points, points))
        return 1 / xp.where(lengths * peaks > 2.0**-1000, lengths, xp.inf) / peaks

    factors = backend.fill_tiles(backend.empty(values.shape[0]), invert, backend.tile_rows(2 * values.shape[1]))
    aimless = factors == 0 if weights is None else (factors == 0) & (weights > 0)
    if xp.any(aimless):
        raise ValueError(
            f"Row {start + int(xp.nonzero(aimless)[0][0])} of {name} is all zeros, so it has no direction and no "
            'cosine distance. Drop such rows, or use metric="euclidean".'
        )
    return factors
