"""This kernel sums for the M-step, with the features across the lanes. It skips negligible responsibilities."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.engine.rows import one_if_absent
from gpuclust._kernels.cpu.launch import aligned, round_up
from gpuclust._kernels.cpu.simd.intrinsics import lowest_bit, prefetch
from gpuclust._kernels.cpu.simd.target import LANES
from gpuclust._kernels.cpu.simd.vectors import (
    bits,
    convert,
    fma,
    item,
    lanes_in,
    lanes_of,
    load,
    load_first,
    minimum,
    splat,
    store,
)

BATCH = 256
"""This many rows are summed in the working dtype before their sums join the float64 ones."""
_FETCH_STEP = 2  # Prefetching moves on by this many values for each row that is multiplied.
_WORDS = max(LANES, 8)  # A vector has this many 32-bit lanes, so that it holds at least half a band of float64.
_BAND = 8  # This many rows of a matrix are summed together.


class Sums(NamedTuple):
    """These are the float64 sums of w, w y and w y y' for y = x - anchor, with the features padded."""

    masses: Array
    firsts: Array
    seconds: Array
    """These are (k, padded, padded) with only the lower triangles complete, or (k, 1, padded) for the diagonals."""


class Scratch(NamedTuple):
    rows: Array
    weights: Array
    centred: Array
    """This and `weighted` are (padded features / lanes, BATCH, lanes), so that the products read them in order."""
    weighted: Array


def padded_width(n_features: int, dtype: Any) -> int:
    return round_up(n_features, max(_BAND, _WORDS * 4 // np.dtype(dtype).itemsize))


def new_sums(n_components: int, width: int, full: bool) -> Sums:
    seconds = aligned((n_components, width if full else 1, width), np.float64)
    return Sums(np.zeros(n_components), aligned((n_components, width), np.float64), seconds)


def new_scratch(width: int, dtype: Any, unweighted: bool) -> Scratch:
    """Allocate one thread's scratch. If every row has weight 1, one copy of the rows serves as both factors."""
    copies = aligned((1 if unweighted else 2, width * BATCH), dtype)
    return Scratch(np.empty(BATCH, np.int64), np.empty(BATCH, dtype), copies[0], copies[-1])


@inlined
def _add(sums: Array, at: int, partial: Any) -> None:
    store(sums, at, load(sums, at, lanes_of(partial)) + convert(partial, np.float64))


@inlined
def _staged(feature: int, lanes: int) -> Any:
    """Find where the first row's value of a feature lies in `centred`. Each later row is `lanes` farther on."""
    return (feature & -lanes) * BATCH + (feature & (lanes - 1))


@inlined
def _add_outer_products(
    scratch: Scratch, count: int, values: Array, ahead: int, seconds: Array, base: int, zeros: Any
) -> None:
    """Add the products of the staged rows, and meanwhile fetch the `values` of the next batch, from `ahead` on."""
    centred, weighted, width, lanes = scratch.centred, scratch.weighted, seconds.shape[2], lanes_of(zeros)
    n_features, stop = values.shape[1], ahead + BATCH * values.shape[1]
    for column in range(0, n_features, lanes):
        for top in range(column & -_BAND, n_features, _BAND):
            a = b = c = d = e = f = g = h = zeros
            low, high = _staged(top, lanes), _staged(top + 4, lanes) - 4
            for row in range(count):
                prefetch(values, ahead + row * _FETCH_STEP)
                y, at = load(centred, column * BATCH + row * lanes, lanes), low + row * lanes
                a, b = fma(y, item(weighted, at), a), fma(y, item(weighted, at + 1), b)
                c, d = fma(y, item(weighted, at + 2), c), fma(y, item(weighted, at + 3), d)
                at = high + row * lanes
                e, f = fma(y, item(weighted, at + 4), e), fma(y, item(weighted, at + 5), f)
                g, h = fma(y, item(weighted, at + 6), g), fma(y, item(weighted, at + 7), h)
            at, ahead = base + top * width + column, minimum(ahead + count * _FETCH_STEP, stop)
            _add(seconds, at, a)
            _add(seconds, at + width, b)
            _add(seconds, at + 2 * width, c)
            _add(seconds, at + 3 * width, d)
            _add(seconds, at + 4 * width, e)
            _add(seconds, at + 5 * width, f)
            _add(seconds, at + 6 * width, g)
            _add(seconds, at + 7 * width, h)


@inlined
def _add_row(
    values: Array,
    scratch: Scratch,
    row: int,
    feature: int,
    left: int,
    anchor: Any,
    full: bool,
    firsts: Any,
    seconds: Any,
) -> Any:
    """Add one vector of a listed row to the running sums. For `full` moments, also stage it for the products."""
    lanes, at = lanes_of(anchor), item(scratch.rows, row) + feature
    centred = (
        convert(load(values, at, lanes) if left >= lanes else load_first(values, at, left, lanes), anchor) - anchor
    )
    weighted = centred * item(scratch.weights, row)
    if full:
        store(scratch.centred, feature * BATCH + row * lanes, centred)
        store(scratch.weighted, feature * BATCH + row * lanes, weighted)
    return firsts + weighted, fma(centred, weighted, seconds)


@kernel
def accumulate(
    values: Array, weights: Array, responsibilities: Array, least: float, anchors: Array, scratch: Scratch, sums: Sums
) -> None:
    """Add the rows to each component's sums, weighted by those responsibilities that are at least `least`."""
    (n_rows, n_features), width, full = values.shape, anchors.shape[1], sums.seconds.shape[1] > 1
    lanes = lanes_in(anchors, _WORDS)
    zeros = convert(splat(0.0, lanes), anchors)
    for batch in range(0, n_rows, BATCH):
        for component in range(responsibilities.shape[0]):
            count, mass, at = 0, 0.0, component * responsibilities.shape[1]
            for start in range(batch, minimum(batch + BATCH, n_rows), 32):
                chosen = bits(load(responsibilities, at + start, 32) >= least) & (
                    (1 << minimum(n_rows - start, 32)) - 1
                )
                while chosen:
                    row, chosen = start + lowest_bit(chosen), chosen & (chosen - 1)
                    store(scratch.rows, count, row * n_features)
                    store(scratch.weights, count, item(responsibilities, at + row) * one_if_absent(weights, row))
                    count, mass = count + 1, mass + item(scratch.weights, count)
            if count == 0:
                continue
            store(sums.masses, component, item(sums.masses, component) + mass)
            for feature in range(0, n_features, lanes):
                anchor, left = load(anchors, component * width + feature, lanes), n_features - feature
                firsts = seconds = more_firsts = more_seconds = zeros
                # Alternate rows go to separate sums, so that no addition waits for the one before it.
                for row in range(0, count - 1, 2):
                    firsts, seconds = _add_row(values, scratch, row, feature, left, anchor, full, firsts, seconds)
                    more_firsts, more_seconds = _add_row(
                        values, scratch, row + 1, feature, left, anchor, full, more_firsts, more_seconds
                    )
                if count & 1:
                    firsts, seconds = _add_row(values, scratch, count - 1, feature, left, anchor, full, firsts, seconds)
                firsts, seconds = firsts + more_firsts, seconds + more_seconds
                _add(sums.firsts, component * width + feature, firsts)
                if not full:
                    _add(sums.seconds, component * width + feature, seconds)
            if full:
                ahead = (batch + BATCH) * n_features
                _add_outer_products(scratch, count, values, ahead, sums.seconds, component * width * width, zeros)
