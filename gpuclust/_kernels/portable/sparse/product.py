"""This module multiplies sparse rows by a dense matrix: by SciPy on the CPU, and by gathering rows elsewhere."""

from itertools import pairwise
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.threads import ordered_map
from gpuclust._data.block import Block
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._kernels.short_rows import short_factors

_PART_ENTRIES = 2**16  # A thread takes about this many entries and rows at a time.
_PIECE = 16  # Other devices pad each piece of a row to this many entries.


def sparse_product(block: Block, dense: Array) -> Array:
    backend = block.backend
    if not backend.on_host:
        for factor in block.derived(_factors_of):
            dense = _gathered_product(factor, dense)
        return dense
    parts, dense = block.derived(_parts_of), np.ascontiguousarray(dense)
    if len(parts) == 1:
        return parts[0][1] @ dense
    out = backend.empty((block.n_rows, dense.shape[1]))

    def fill(part: tuple[slice, Any]) -> None:
        out[part[0]] = part[1] @ dense

    list(ordered_map(fill, parts, backend.threads))
    return out


def _parts_of(block: Block) -> list[tuple[slice, Any]]:
    """Cut the rows into SciPy arrays that each take about the same time."""
    points = block.points()
    work = points.starts + np.arange(block.n_rows + 1)
    edges = np.unique([*work.searchsorted(np.arange(0, work[-1], _PART_ENTRIES)), block.n_rows]).tolist()
    return [(slice(*ends), points[slice(*ends)].to_scipy()) for ends in pairwise(edges)]


def _factors_of(block: Block) -> list[SparseRows]:
    return short_factors(block.points(), _PIECE)


def _gathered_product(rows: SparseRows, dense: Array) -> Array:
    backend, xp, width = rows.backend, rows.backend.xp, dense.shape[1]
    out, offsets = backend.full((rows.shape[0], width), 0.0), backend.arange(_PIECE)

    def multiply(span: slice) -> Array:
        entries = rows.starts[span][:, None] + offsets
        inside = entries < rows.starts[span.start + 1 : span.stop + 1][:, None]
        entries = xp.reshape(xp.where(inside, entries, 0), (-1,))
        values = xp.where(inside, xp.reshape(xp.take(rows.values, entries), inside.shape), 0.0)
        terms = xp.reshape(xp.take(dense, xp.take(rows.columns, entries), axis=0), (*inside.shape, width))
        return xp.sum(terms * values[:, :, None], axis=1)

    return backend.fill_tiles(out, multiply, backend.tile_rows(_PIECE * (width + 2))) if rows.n_entries else out
