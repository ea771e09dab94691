"""These kernels measure each row against its own cluster in every fit, to cut the clusters in two."""

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cuda.centers import bits_of, from_bits, variances
from gpuclust._kernels.cuda.exact import paired_squares
from gpuclust._kernels.cuda.launcher import Launcher, tiles_of
from gpuclust._kernels.cuda.layout import Layout, own_fit
from gpuclust._kernels.cuda.rows import Multipliers, Rows, multiplier, own_span
from gpuclust._kernels.fits import Totals

_ROWS = tl.constexpr(64)


@triton.jit
def _cut_weights(
    rows: Rows,
    layout: Layout,
    labels: tl.tensor,
    totals: Totals,
    weights: Multipliers,
    start: tl.tensor,
    frequency: tl.tensor,
    out: tl.tensor,
) -> None:
    first, _, first_row, takes_part = own_fit(layout)
    if takes_part:
        place = tl.minimum(own_span(0, _ROWS), layout.n_rows - 1)
        at, noise = tl.program_id(1) * layout.n_rows + place, (start + place + 1).to(tl.float64) * from_bits(frequency)
        noise -= tl.floor(noise)
        noise = noise * noise * 1e6
        noise -= tl.floor(noise)
        cluster = first + tl.load(labels + at)
        variance = variances(totals, cluster)
        ratios = paired_squares(rows, first_row + place, totals.means, cluster) / tl.where(variance > 0, variance, 1.0)
        ratios = tl.minimum(ratios, 1e30)
        tl.store(out + at, ratios * ratios * noise * multiplier(weights, first_row + place))


@triton.jit
def _nearer_halves(rows: Rows, layout: Layout, labels: tl.tensor, halves: tl.tensor, out: tl.tensor) -> None:
    first, _, first_row, takes_part = own_fit(layout)
    place = tl.minimum(own_span(0, _ROWS), layout.n_rows - 1)
    at, half = tl.program_id(1) * layout.n_rows + place, tl.full((_ROWS,), -1, tl.int32)
    if takes_part:
        half = 2 * tl.load(labels + at)
        to_first = paired_squares(rows, first_row + place, halves, 2 * first + half)
        half += (paired_squares(rows, first_row + place, halves, 2 * first + half + 1) < to_first).to(tl.int32)
    tl.store(out + at, half)


def cut_weights(
    gpu: Launcher,
    rows: Rows,
    layout: Layout,
    labels: Array,
    totals: Totals,
    weights: Multipliers,
    start: int,
    frequency: float,
) -> Array:
    """Work out each row's weight in each fit's `cut_directions`. The first row has the global number `start`."""
    out, grid = gpu.backend.empty(labels.shape), (tiles_of(layout.n_rows, _ROWS.value), layout.n_fits)
    gpu(_cut_weights, grid, rows, layout, labels, totals, weights, start, bits_of(frequency), out, warps=8)
    return out


def nearer_halves(gpu: Launcher, rows: Rows, layout: Layout, labels: Array, halves: Array) -> Array:
    out, grid = gpu.backend.empty(labels.shape, labels.dtype), (tiles_of(layout.n_rows, _ROWS.value), layout.n_fits)
    gpu(_nearer_halves, grid, rows, layout, labels, halves, out, warps=8)
    return out
