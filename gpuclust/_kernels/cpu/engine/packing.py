"""This module packs points for the screens, as float32 in the block's frame or as int8 with a measured error."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.engine.rows import Rows, one_if_absent, prefetch_row
from gpuclust._kernels.cpu.launch import aligned, launch, round_up
from gpuclust._kernels.cpu.simd.byte_products import HALF_LENGTH, OFFSET, PEAK, RUN_WORDS, SUMS_IN_HALVES
from gpuclust._kernels.cpu.simd.intrinsics import next_ticket
from gpuclust._kernels.cpu.simd.shuffles import total_by_halves
from gpuclust._kernels.cpu.simd.target import LANES
from gpuclust._kernels.cpu.simd.vectors import (
    absolute,
    convert,
    fma,
    largest,
    load,
    load_first,
    maximum,
    minimum,
    rounded,
    splat,
    store,
)

# These statistics are kept with each point x. The last five describe its int8 form, x' = STEP * bytes.
NORM = 0  # This is |x|^2.
STEP = 1
ERROR = 2  # This is at least |x - x'|.
LENGTH = 3  # This is at least |x| and at least |x'|.
BYTE_SUM = 4
CODED_NORM = 5  # This is |x'|^2.
N_STATS = 6

_ELEMENTS_PER_TICKET = 2**16
_RUN_FEATURES = 4 * RUN_WORDS
_IN_HIGH_HALF = np.tile(np.array([0, 0, 1, 1], np.float32), LANES // 4)
_LEAST_STEP = np.float32(2.0**-60)
# A float32 sum of up to 2**16 squares has a relative error under 2**-10, and loses under 2**-55 to underflow.
_ERROR_MARGIN, _UNDERFLOW = np.float32(1 + 2.0**-9), np.float32(2.0**-55)


class Packed(NamedTuple):
    words: Array
    """Each of the (n, n_words) float32 words holds one coordinate, or the bits of four int8 coordinates."""
    stats: Array
    """These are float32, of shape (n, N_STATS)."""
    first_sums: Array = np.empty((0, 0), np.int32)
    """For int8 coordinates, the dot product of each run of words starts from one of these (n, n_runs) int32."""

    def take(self, points: Array) -> "Packed":
        """Copy out the listed points."""
        first_sums = self.first_sums[points] if self.first_sums.size else self.first_sums
        return Packed(self.words[points], self.stats[points], first_sums)


class Origin(NamedTuple):
    """This is the origin of a block's frame, padded with zeros to whole vectors."""

    exact: Array
    narrow: Array
    """This is the same point as float32 if the frame is narrow, and otherwise empty."""


@inlined
def frame_row(rows: Rows, row: int, scale: float, origin: Origin, out: Array, at: int) -> None:
    """Write a row's framed coordinates as float32, followed by zeros up to a whole vector."""
    n_features, factor, done = rows.values.shape[1], one_if_absent(rows.factors, row), 0
    if origin.narrow.size and rows.values.itemsize == 4 and factor == 1:
        done = n_features & -LANES
        for feature in range(0, done, LANES):
            single = convert(load(rows.values, row * n_features + feature, LANES), np.float32)
            store(out, at + feature, fma(single, scale, load(origin.narrow, feature, LANES) * -1))
    for feature in range(done, n_features, LANES):
        stored = load_first(rows.values, row * n_features + feature, n_features - feature, LANES)
        point = convert(stored, np.float64) * factor
        store(out, at + feature, convert(point * scale - load(origin.exact, feature, LANES), np.float32))


@inlined
def _step(framed: Array, first: int) -> Any:
    """Choose the finest step for which the bytes meet the limits of `byte_products`."""
    peaks, longest, last = splat(np.float32(0), LANES), np.float32(0), first + framed.shape[1]
    for run in range(first, last, _RUN_FEATURES):
        squares = splat(np.float32(0), LANES)
        for feature in range(run, minimum(run + _RUN_FEATURES, last), LANES):
            point = load(framed, feature, LANES)
            peaks, squares = maximum(peaks, absolute(point)), fma(point, point, squares)
        if SUMS_IN_HALVES:
            low, high = _half_totals(squares)
            longest = maximum(longest, maximum(low, high))
    step = maximum(largest(peaks) / np.float32(PEAK), (np.sqrt(longest) + _UNDERFLOW) / np.float32(HALF_LENGTH))
    return maximum(step, _LEAST_STEP)


@inlined
def _half_totals(values: Any) -> Any:
    """Add up the columns that go in the low half of a word, and those that go in the high half."""
    high = values * load(_IN_HIGH_HALF, 0, LANES)
    return total_by_halves(values - high), total_by_halves(high)


@inlined
def _first_sum(byte_sums: Any) -> Any:
    """Return the value from which a run's sum starts, which cancels the offset of the tile's bytes."""
    if SUMS_IN_HALVES:
        low, high = _half_totals(byte_sums)
        return (-OFFSET * np.int64(low) & 0xFFFF) | (-OFFSET * np.int64(high) << 16)
    return -OFFSET * np.int64(total_by_halves(byte_sums))


@kernel
def _quantise(tickets: Array, piece: int, rows: Rows, scale: float, origin: Origin, framed: Array, out: Packed) -> None:
    (n_rows, n_words), n_runs = out.words.shape, out.first_sums.shape[1]
    zeros = splat(np.float32(0), LANES)
    while True:
        start = next_ticket(tickets) * piece
        if start >= n_rows:
            break
        for row in range(start, minimum(start + piece, n_rows)):
            first = row * origin.exact.size if len(framed) > 1 else 0
            frame_row(rows, row, scale, origin, framed, first)
            prefetch_row(rows.values, row + 1)
            step, norms, errors, all_sums, coded = _step(framed, first), zeros, zeros, zeros, zeros
            per_step = np.float32(1) / step
            for run in range(n_runs):
                byte_sums = zeros
                for feature in range(run * _RUN_FEATURES, minimum((run + 1) * _RUN_FEATURES, origin.exact.size), LANES):
                    point = load(framed, first + feature, LANES)
                    steps = rounded(point * per_step)
                    residuals, byte_sums = fma(steps, -step, point), byte_sums + steps
                    norms, errors = fma(point, point, norms), fma(residuals, residuals, errors)
                    coded = fma(steps, steps, coded)
                    store(out.words, row * n_words + (feature >> 2), convert(convert(steps, np.int32), np.int8))
                store(out.first_sums, row * n_runs + run, _first_sum(byte_sums))
                all_sums = all_sums + byte_sums
            norm, error = total_by_halves(norms), np.sqrt(total_by_halves(errors)) * _ERROR_MARGIN + _UNDERFLOW
            at = row * N_STATS
            store(out.stats, at + NORM, norm)
            store(out.stats, at + STEP, step)
            store(out.stats, at + ERROR, error)
            store(out.stats, at + LENGTH, np.sqrt(norm) * _ERROR_MARGIN + error + _UNDERFLOW)
            store(out.stats, at + BYTE_SUM, total_by_halves(all_sums))
            store(out.stats, at + CODED_NORM, total_by_halves(coded) * step * step)


def pack_bytes(rows: Rows, scale: float, origin: Origin, threads: int, framed: Array | None = None) -> Packed:
    """Pack rows as int8.

    If `framed` is given, it is as wide as the origin, and receives the rows' float32 coordinates in the frame.
    """
    n_rows, n_features = rows.values.shape
    padded, piece = round_up(n_features, LANES), -(-_ELEMENTS_PER_TICKET // n_features)
    first_sums = np.empty((n_rows, -(-padded // _RUN_FEATURES)), np.int32)
    out = Packed(aligned((n_rows, padded // 4), np.float32), np.empty((n_rows, N_STATS), np.float32), first_sums)

    def run(tickets: Array, worker: int) -> None:
        _quantise(
            tickets, piece, rows, scale, origin, aligned((1, padded), np.float32) if framed is None else framed, out
        )

    launch(run, -(-n_rows // piece), 2 * n_rows * n_features, threads)
    return out


def pack_floats(points: Array, scale: float, origin: Array, products: bool) -> Packed:
    """Pack a few points as float32. For `products` the words are -2x, as the expanded square needs."""
    framed = np.multiply(points, scale, dtype=np.float64)
    framed -= origin[: points.shape[1]]
    out = Packed(framed.astype(np.float32), np.zeros((len(points), N_STATS), np.float32))
    if products:
        out.stats[:, NORM] = np.vecdot(out.words, out.words)
        np.multiply(out.words, -2, out=out.words)
    return out
