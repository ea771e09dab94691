"""This kernel multiplies sparse rows by a dense matrix. One program makes each sum, so there are no atomics."""

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._kernels.cuda.launcher import Launcher, tiles_of
from gpuclust._kernels.short_rows import short_factors

_PIECE = 256  # A longer row is cut up, since its program would keep all the others waiting.
_ROWS, _ENTRIES, _COLUMNS = 32, 4, 16


@triton.jit
def _sparse_product(
    starts: tl.tensor,
    columns: tl.tensor,
    values: tl.tensor,
    n_rows: tl.tensor,
    dense: tl.tensor,
    width: tl.tensor,
    out: tl.tensor,
    ROWS: tl.constexpr,
    ENTRIES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    # Programs that share rows are neighbours on the grid's first axis, which is also the only one that is long enough.
    program, n_across = tl.program_id(0).to(tl.int64), (width + COLUMNS - 1) // COLUMNS
    row = program // n_across * ROWS + tl.arange(0, ROWS)
    column = program % n_across * COLUMNS + tl.arange(0, COLUMNS)
    entry = tl.load(starts + row, mask=row < n_rows, other=0)
    stop = tl.load(starts + row + 1, mask=row < n_rows, other=0)
    sums, n_left = tl.zeros((ROWS, COLUMNS), tl.float64), tl.max(stop - entry)
    while n_left > 0:
        for _ in tl.static_range(ENTRIES):
            inside = entry < stop
            at = dense + tl.load(columns + entry, mask=inside, other=0)[:, None] * width + column[None, :]
            terms = tl.load(at, mask=inside[:, None] & (column[None, :] < width), other=0.0)
            sums += terms * tl.load(values + entry, mask=inside, other=0.0)[:, None]
            entry += 1
        n_left -= ENTRIES
    tl.store(
        out + row[:, None] * width + column[None, :], sums, mask=(row[:, None] < n_rows) & (column[None, :] < width)
    )


def _factors_of(block: Block) -> list[SparseRows]:
    return short_factors(block.points(), _PIECE)


def sparse_product(block: Block, dense: Array) -> Array:
    gpu, width = Launcher(block.backend), dense.shape[1]
    if not block.values.n_entries:
        return block.backend.full((block.n_rows, width), 0.0)
    for rows in block.derived(_factors_of):
        out = block.backend.empty((n_rows := rows.shape[0], width))
        grid = (tiles_of(n_rows, _ROWS) * tiles_of(width, _COLUMNS),)
        arguments = rows.starts, rows.columns, rows.values, n_rows, dense, width, out
        gpu(_sparse_product, grid, *arguments, ROWS=_ROWS, ENTRIES=_ENTRIES, COLUMNS=_COLUMNS)
        dense = out
    return dense
