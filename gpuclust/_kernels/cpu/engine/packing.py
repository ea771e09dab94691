"""This module packs points for the screens, as float32 in the block's frame or as int8 with a measured error."""

from typing import NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.engine.rows import Rows, one_if_absent
from gpuclust._kernels.cpu.launch import aligned, launch, round_up
from gpuclust._kernels.cpu.simd.intrinsics import next_ticket
from gpuclust._kernels.cpu.simd.target import LANES
from gpuclust._kernels.cpu.simd.vectors import (
    absolute,
    as_index,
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
    total,
)

# These statistics are kept with each point x. The last four describe its int8 form, x' = STEP * bytes.
NORM = 0  # This is |x|^2.
STEP = 1
ERROR = 2  # This is at least |x - x'|.
LENGTH = 3  # This is at least |x| and at least |x'|.
BYTE_SUM = 4
N_STATS = 5

_ELEMENTS_PER_TICKET = 2**16
_LEAST_STEP = np.float32(2.0**-60)
# A float32 sum of up to 2**16 squares has a relative error under 2**-10, and loses under 2**-55 to underflow.
_ERROR_MARGIN, _UNDERFLOW = np.float32(1 + 2.0**-9), np.float32(2.0**-55)


class Packed(NamedTuple):
    words: Array
    """Each of the (n, n_words) float32 words holds one coordinate, or the bits of four int8 coordinates."""
    stats: Array
    """These are float32, of shape (n, N_STATS)."""


@inlined
def frame_row(rows: Rows, row: int, scale: float, origin: Array, out: Array, at: int) -> None:
    """Write a row's framed coordinates as float32, followed by zeros up to a whole vector."""
    n_features, factor = rows.values.shape[1], one_if_absent(rows.factors, row)
    for feature in range(0, n_features, LANES):
        stored = load_first(rows.values, row * n_features + feature, n_features - feature, LANES)
        point = convert(stored, np.float64) * factor
        store(out, at + feature, convert(point * scale - load(origin, feature, LANES), np.float32))


@kernel
def _quantise(tickets: Array, piece: int, rows: Rows, scale: float, origin: Array, framed: Array, out: Packed) -> None:
    n_rows, n_words = out.words.shape
    zeros = splat(np.float32(0), LANES)
    while True:
        start = next_ticket(tickets) * piece
        if start >= n_rows:
            break
        for row in range(start, minimum(start + piece, n_rows)):
            frame_row(rows, row, scale, origin, framed, as_index(0))
            peaks = norms = errors = byte_sums = zeros
            for feature in range(0, framed.size, LANES):
                peaks = maximum(peaks, absolute(load(framed, feature, LANES)))
            step = maximum(largest(peaks) / np.float32(127), _LEAST_STEP)
            per_step = np.float32(1) / step
            for feature in range(0, framed.size, LANES):
                point = load(framed, feature, LANES)
                steps = rounded(point * per_step)
                residuals = fma(steps, -step, point)
                norms, errors, byte_sums = (
                    fma(point, point, norms),
                    fma(residuals, residuals, errors),
                    byte_sums + steps,
                )
                store(out.words, row * n_words + (feature >> 2), convert(convert(steps, np.int32), np.int8))
            norm, error = total(norms), np.sqrt(total(errors)) * _ERROR_MARGIN + _UNDERFLOW
            at = row * N_STATS
            store(out.stats, at + NORM, norm)
            store(out.stats, at + STEP, step)
            store(out.stats, at + ERROR, error)
            store(out.stats, at + LENGTH, np.sqrt(norm) * _ERROR_MARGIN + error + _UNDERFLOW)
            store(out.stats, at + BYTE_SUM, total(byte_sums))


def pack_bytes(rows: Rows, scale: float, origin: Array, threads: int) -> Packed:
    """Pack rows as int8. `origin` must be padded with zeros to whole vectors."""
    n_rows, n_features = rows.values.shape
    padded, piece = round_up(n_features, LANES), -(-_ELEMENTS_PER_TICKET // n_features)
    out = Packed(aligned((n_rows, padded // 4), np.float32), np.empty((n_rows, N_STATS), np.float32))

    def run(tickets: Array, worker: int) -> None:
        _quantise(tickets, piece, rows, scale, origin, aligned(padded, np.float32), out)

    launch(run, -(-n_rows // piece), n_rows * n_features, threads)
    return out


def pack_floats(points: Array, scale: float, origin: Array, products: bool) -> Packed:
    """Pack a few float64 points as float32. For `products` the words are -2x, as the expanded square needs."""
    framed = points * scale
    framed -= origin[: points.shape[1]]
    out = Packed(framed.astype(np.float32), np.zeros((len(points), N_STATS), np.float32))
    if products:
        out.stats[:, NORM] = np.vecdot(out.words, out.words)
        np.multiply(out.words, -2, out=out.words)
    return out
