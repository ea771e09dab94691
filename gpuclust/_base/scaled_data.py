"""This module makes checked rows into a block. Cosine rows get unit length, and extreme magnitudes are rescaled."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from gpuclust._backend.arrays import Array, powers_of_two, to_host
from gpuclust._backend.backend import Backend, spans
from gpuclust._base.validation import Matrix, in_form_of
from gpuclust._data.block import Block
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._data.stores import Store
from gpuclust._primitives.distances import squared_lengths
from gpuclust._primitives.metrics import Haversine, Metric

# Between these exponents, float64 sums of squares neither overflow nor lose digits to underflow.
_LEAST_EXPONENT, _GREATEST_EXPONENT = -200, 400
_DIRECTION_ROUNDING = 2.0**-94  # This is the square of 64 units in the last place of a unit vector.


class ScaledData(NamedTuple):
    """This holds rows and the points to compare them with, in units whose squares neither overflow nor vanish."""

    block: Block
    others: Array | None
    """These are the points that the block will be compared with, as float64 in the block's units."""
    scale: float
    """The data was multiplied by this power of two. It is 1 unless the values are near float64's limits."""


def scale_data(backend: Backend, X: Matrix, weights: Array | None, others: Matrix | None, cosine: bool) -> ScaledData:
    """Scale the rows of X, and any `others` such as centres, to the same safe units."""
    xp = backend.xp
    points = None if others is None else xp.astype(in_form_of(X.values, others, backend).values, xp.float64, copy=False)
    if cosine:
        return ScaledData(_directions(backend, X.values, weights), points, 1.0)
    magnitude = max(X.magnitude, 0.0 if others is None else others.magnitude)
    block, scale = in_safe_units(backend, X.values, magnitude, weights)
    return ScaledData(block, points if points is None or scale == 1 else points * scale, scale)


def in_safe_units(
    backend: Backend, values: Array, magnitude: float, weights: Array | None = None
) -> tuple[Block, float]:
    """Make a block whose sums of squares are safe, and return it with its scale, which depends only on `magnitude`."""
    exponent = math.frexp(magnitude)[1]
    if _LEAST_EXPONENT <= exponent <= _GREATEST_EXPONENT:
        return Block(backend, values, magnitude, weights), 1.0
    scale = 2.0 ** (_GREATEST_EXPONENT - exponent if exponent > 0 else min(-exponent, 1000))
    factors = _factors(backend, values, partial(_by_scale, scale))
    return Block(backend, values, magnitude * scale, weights, factors), scale


def user_inertia(inertia: float, scale: float, cosine: bool, weight_unit: float = 1.0) -> float:
    """Convert an inertia to the user's units. Between unit vectors, the cosine distance is half the squared one."""
    return inertia / scale * weight_unit / scale / (2 if cosine else 1)


def _directions(backend: Backend, values: Array, weights: Array | None) -> Block:
    factors = _factors(backend, values, unit_factors)
    has_empty_rows = values.has_zero_rows if isinstance(values, Store) else bool(backend.xp.any(factors == 0))
    return Block(backend, values, 1.0, weights, factors, resolution=_DIRECTION_ROUNDING, has_empty_rows=has_empty_rows)


def _factors(backend: Backend, values: Array, rule: Callable[..., Array]) -> Array:
    """Compute each row's factor by `rule`. For a store, return the rule, which is applied to each block as it loads."""
    return rule if isinstance(values, Store) else rule(backend, values)


def _by_scale(scale: float, backend: Backend, values: Array) -> Array:
    if scale < 1:
        _refuse_vanishing(backend, values, 2.0**-450 / scale)
    return backend.full(values.shape[0], scale)


def _refuse_vanishing(backend: Backend, values: Array, least: float) -> None:
    """Refuse non-zero values below `least`, whose squares would vanish once the data is scaled down."""
    xp, values = backend.xp, values.values[:, None] if isinstance(values, SparseRows) else values
    for rows in spans(values.shape[0], backend.tile_rows(values.shape[1])):
        sizes = xp.astype(xp.abs(values[rows, :]), xp.float64)
        if xp.any((sizes > 0) & (sizes < least)):
            raise ValueError(
                f"Values below {least:.0e} are mixed with others over 1e250 times as large, and float64 cannot hold "
                "the squares of both. Look for a placeholder, such as 1e308 in place of infinity."
            )


def for_metric(backend: Backend, metric: Metric, values: Array, magnitude: float) -> tuple[Block, float]:
    """Make a block to measure with `metric`, and return it with its scale. `magnitude` must cover both sides."""
    if metric.on_directions:
        return _directions(backend, values, None), 1.0
    if isinstance(metric, Haversine):
        return Block(backend, backend.asarray(metric.unit_vectors(to_host(values))), 1.0), 1.0
    return in_safe_units(backend, values, magnitude)


def unit_factors(backend: Backend, values: Array) -> Array:
    """Compute one over the length of each row, or 0 for a row of zeros."""
    xp = backend.xp

    def invert(rows: slice) -> Array:
        points = xp.astype(values[rows, :], xp.float64, copy=False)
        peaks: Array = 1.0
        if values.dtype == xp.float64:
            # Squares of float64 values can overflow or vanish. A power of two near the row's peak rounds nothing.
            peaks = powers_of_two(xp, xp.floor(xp.log2(xp.max(xp.abs(points), axis=1) + 2.0**-1000)))
            points = points / peaks[:, None]
        lengths = xp.sqrt(squared_lengths(Block(backend, points, math.inf)))
        return 1 / xp.where(lengths * peaks > 2.0**-1000, lengths, xp.inf) / peaks

    tile_rows = backend.tile_rows(2 * Block(backend, values, math.inf).width)
    return backend.fill_tiles(backend.empty(values.shape[0]), invert, tile_rows)


def unit_centers(backend: Backend, centers: Array, name: str) -> Array:
    """Scale centres that the user gave to unit length. Unlike a row of the data, a centre must have a direction."""
    xp, factors = backend.xp, unit_factors(backend, centers)
    if xp.any(factors == 0):
        raise ValueError(
            f'Row {int(xp.nonzero(factors == 0)[0][0])} of {name} is all zeros, but with metric="cosine" a centre '
            "needs a direction. Choose another in its place."
        )
    return centers * factors[:, None]
