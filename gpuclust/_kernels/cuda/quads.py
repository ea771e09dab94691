"""This module defines the form in which EM's kernels read rows: in the working dtype, four numbers at a time."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cuda.launcher import Launcher, tiles_of
from gpuclust._kernels.cuda.rows import own_span

_COPIED = 512


class Quads(NamedTuple):
    """Each row is `n_quads` groups of four numbers, from which the compiler knows that 128-bit loads are aligned."""

    data: Array
    n_rows: int
    n_quads: int


@triton.jit
def load_quads(X: Quads, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    """Load the entries that `row` and `column` broadcast to, with zeros outside the matrix."""
    width = 4 * X.n_quads
    return tl.load(X.data + row * width + column, mask=(row < X.n_rows) & (column < width), other=0.0)


@triton.jit
def add_product(left: tl.tensor, right: tl.tensor, running: tl.tensor) -> tl.tensor:
    """Add a matrix product to `running`. Tensor cores truncate as they add, so float32 terms are added outside them."""
    if left.dtype == tl.float64:
        running = tl.dot(left, right, running, out_dtype=tl.float64)
    else:
        running += tl.dot(left, right, input_precision="tf32x3")
    return running


@triton.jit
def _pad_rows(stored: tl.tensor, start: tl.tensor, d: tl.tensor, out: Quads, SIZE: tl.constexpr) -> None:
    quad, lane = own_span(0, SIZE)[:, None], tl.arange(0, 4)[None, :]
    row, column = quad // out.n_quads, quad % out.n_quads * 4 + lane
    entries = tl.load(stored + (start + row) * d + column, mask=(row < out.n_rows) & (column < d), other=0.0)
    tl.store(out.data + quad * 4 + lane, entries, mask=row < out.n_rows)


def quads_of(gpu: Launcher, values: Array, span: slice, dtype: Any) -> Quads:
    """Return a view of some rows, or a copy if they must be converted to `dtype` or padded with zeros."""
    n_rows, d = span.stop - span.start, values.shape[1]
    if values.dtype == dtype and d % 4 == 0:
        return Quads(values[span, :], n_rows, d // 4)
    out = Quads(gpu.backend.empty((n_rows, 4 * tiles_of(d, 4)), dtype), n_rows, tiles_of(d, 4))
    gpu(_pad_rows, (tiles_of(n_rows * out.n_quads, _COPIED),), values, span.start, d, out, SIZE=_COPIED)
    return out


def depth_for(n_features: int) -> int:
    """Choose how many columns a tile has. Sixteen is the fewest that a matrix product takes."""
    return 16 if n_features <= 16 else 32
