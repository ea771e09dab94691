"""This kernel is the E-step. It takes a softmax of the whitened distances, with the rows across the lanes."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import by_type, inlined, kernel
from gpuclust._kernels.cpu.engine.tiles import TWO_TILES, sweep_products, transpose_rows
from gpuclust._kernels.cpu.launch import aligned, round_up
from gpuclust._kernels.cpu.simd.exponential import exp
from gpuclust._kernels.cpu.simd.intrinsics import gather, stack_array
from gpuclust._kernels.cpu.simd.target import LANES, TILE
from gpuclust._kernels.cpu.simd.vectors import (
    as_index,
    convert,
    fma,
    item,
    lanes_in,
    lanes_of,
    load,
    maximum,
    minimum,
    splat,
    store,
)


class Whiteners(NamedTuple):
    """For component j, z = factors[j] @ (x - means[j]) + offsets[j] is standard normal. All use the working dtype."""

    means: Array
    factors: Array
    """Full factors are lower triangular, stacked as (k * padded features, n_features). Diagonal ones are (k,
    n_features).
    """
    offsets: Array
    """The offsets restore what was lost by rounding the means to the working dtype."""
    log_constants: Array
    full: bool
    farthest: float
    """Squared distances are capped here, so that a row far from everything still has finite responsibilities."""


def whiteners_of(means: Array, factors: Array, log_constants: Array, dtype: Any) -> Whiteners:
    """Prepare components for the kernel. `factors` are upper triangular (k, d, d), or (k, d) if diagonal."""
    (k, d), rounded, full = means.shape, means.astype(dtype), factors.ndim == 3
    offsets = np.zeros((k, round_up(d, 4)), dtype)
    offsets[:, :d] = ((rounded - means)[:, None] @ factors)[:, 0] if full else (rounded - means) * factors
    if full:
        padded = np.zeros((k, offsets.shape[1], d), dtype)
        padded[:, :d] = factors.mT
        factors = padded.reshape(-1, d)
    return Whiteners(
        rounded,
        np.ascontiguousarray(factors, dtype),
        offsets,
        log_constants.astype(dtype),
        full,
        float(np.finfo(dtype).max),
    )


def new_scratch(n_features: int, dtype: Any) -> Array:
    """Allocate room for a tile of rows, and for the same tile less one component's mean."""
    return aligned((2, round_up(n_features, LANES), TILE * 4 // np.dtype(dtype).itemsize), dtype)


@inlined
def _full_squares(tile: Array, centred: Array, whiteners: Whiteners, component: int, zeros: Any) -> Any:
    n_features, lanes, offsets, squares = tile.shape[0], lanes_of(zeros), whiteners.offsets, zeros
    for feature in range(n_features):
        mean = item(whiteners.means, component * n_features + feature)
        store(centred, feature * lanes, load(tile, feature * lanes, lanes) - mean)
    for feature in range(0, n_features, 4):
        at = component * offsets.shape[1] + feature
        a, b = splat(item(offsets, at), lanes), splat(item(offsets, at + 1), lanes)
        c, d = splat(item(offsets, at + 2), lanes), splat(item(offsets, at + 3), lanes)
        a, b, c, d = sweep_products(centred, whiteners.factors, at, minimum(feature + 4, n_features), a, b, c, d)
        squares = fma(d, d, fma(c, c, fma(b, b, fma(a, a, squares))))
    return squares


@inlined
def _add_square(tile: Array, whiteners: Whiteners, component: int, feature: int, squares: Any) -> Any:
    lanes, at = lanes_of(squares), component * tile.shape[0] + feature
    centred = load(tile, feature * lanes, lanes) - item(whiteners.means, at)
    offset = item(whiteners.offsets, component * whiteners.offsets.shape[1] + feature)
    z = fma(centred, item(whiteners.factors, at), offset)
    return fma(z, z, squares)


@inlined
def _diagonal_squares(tile: Array, whiteners: Whiteners, component: int, zeros: Any) -> Any:
    """Sum the squares in four running sums, since one would wait for its own last addition."""
    n_features, a, b, c, d = tile.shape[0], zeros, zeros, zeros, zeros
    for feature in range(0, n_features & -4, 4):
        a = _add_square(tile, whiteners, component, feature, a)
        b = _add_square(tile, whiteners, component, feature + 1, b)
        c = _add_square(tile, whiteners, component, feature + 2, c)
        d = _add_square(tile, whiteners, component, feature + 3, d)
    for feature in range(n_features & -4, n_features):
        a = _add_square(tile, whiteners, component, feature, a)
    return (a + b) + (c + d)


def _load_by_transposes(values: Array, starts: Array, tile: Array) -> None:
    transpose_rows(values, values.shape[1], starts, as_index(0), as_index(TILE), tile)


def _load_by_lanes(values: Array, starts: Array, tile: Array) -> None:
    lanes = lanes_in(tile, TILE)
    for feature in range(values.shape[1]):
        store(tile, feature * lanes, convert(gather(values, feature, starts, 0, lanes), tile))


@by_type
def _load_tile(values: Any, starts: Any, tile: Any) -> Any:
    """Copy the rows that begin at `starts` into the lanes. The engine's quicker transposes write only float32."""
    return _load_by_transposes if tile.dtype.bitwidth == 32 else _load_by_lanes


@kernel
def expect(values: Array, whiteners: Whiteners, scratch: Array, responsibilities: Array, log_densities: Array) -> None:
    """Fill in each row's log density, and the responsibilities, which are (k, rows padded to whole tiles)."""
    (n_rows, n_features), (n_components, stride), tile = (
        values.shape,
        responsibilities.shape,
        scratch[0][: values.shape[1]],
    )
    lanes = lanes_in(scratch, TILE)
    zeros, starts = convert(splat(0.0, lanes), scratch), stack_array(TWO_TILES, np.int64)
    for start in range(0, n_rows, lanes):
        for lane in range(TWO_TILES):
            store(starts, lane, minimum(start + lane, n_rows - 1) * n_features)
        _load_tile(values, starts, scratch[0])
        peaks, totals = zeros - np.inf, zeros
        for component in range(n_components):
            if whiteners.full:
                squares = _full_squares(tile, scratch[1], whiteners, component, zeros)
            else:
                squares = _diagonal_squares(tile, whiteners, component, zeros)
            joint = fma(minimum(squares, whiteners.farthest), -0.5, item(whiteners.log_constants, component))
            store(responsibilities, component * stride + start, joint)
            peaks = maximum(peaks, joint)
        for at in range(start, n_components * stride, stride):
            responsibility = exp(load(responsibilities, at, lanes) - peaks)
            store(responsibilities, at, responsibility)
            totals = totals + responsibility
        per_total = (zeros + 1) / totals
        for at in range(start, n_components * stride, stride):
            store(responsibilities, at, load(responsibilities, at, lanes) * per_total)
        store(scratch, 0, peaks)
        store(scratch, lanes, totals)
        for lane in range(minimum(n_rows - start, lanes)):
            store(log_densities, start + lane, np.float64(item(scratch, lane)) + np.log(item(scratch, lanes + lane)))
