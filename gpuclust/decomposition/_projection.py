"""Projecting rows onto a basis, a tile at a time."""

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._backend.memory import checked_matrix, require_memory
from gpuclust._data.block import Block
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._primitives.sparse_product import sparse_offsets_product, sparse_product

_MATMUL_ROWS = 256


def product(left: Array, right: Array) -> Array:
    """Multiply matrices. NumPy would not use BLAS for an outer product, and its own loop is slow."""
    return left * right if right.shape[0] == 1 else left @ right


def project_rows(
    backend: Backend, values: Array, origin: Array | None, basis: Array, shift: Array | None, may_round: bool = False
) -> Array:
    """Compute `(values - origin) @ basis + shift` in the dtype of `values`. The other arrays are float64, on the host.

    With `may_round`, float32 values are multiplied in float32, after subtracting the nearest float32 to the origin.
    """
    if isinstance(values, SparseRows):
        return _project_sparse_rows(values, origin, basis)
    xp, (n_in, n_out), basis = backend.xp, basis.shape, np.ascontiguousarray(basis)
    out = checked_matrix(backend, (values.shape[0], n_out), values.dtype, "coordinates", "Pass fewer rows at a time.")
    dtype = values.dtype if may_round and backend.true_float32 else xp.float64
    near = None if origin is None else origin.astype(np.float32 if dtype == xp.float32 else np.float64)
    if near is not None and near.dtype != np.float64:
        shift = (near - origin) @ basis + (0 if shift is None else shift)
    basis, near, shift = (
        None if each is None else xp.astype(backend.asarray(each), dtype, copy=False) for each in (basis, near, shift)
    )

    # A shift is added on the narrower side, where it is one more row of the basis that meets a column of ones.
    if shift is not None and n_in < n_out:
        basis, shift = xp.concat([basis, shift[None, :]]), None

    def project(rows: slice) -> Array:
        tile = values[rows, :]
        offsets = xp.astype(tile, dtype, copy=False) if near is None else backend.minus_row(tile, near, dtype)
        if basis.shape[0] > n_in:
            offsets = xp.concat([offsets, backend.full((tile.shape[0], 1), 1.0, dtype)], axis=1)
        result = product(offsets, basis)
        return result if shift is None else backend.minus_row(result, -shift, dtype)

    least_rows = min(_MATMUL_ROWS, 8 * min(n_in, n_out))
    return backend.fill_tiles(out, project, backend.tile_rows(2 * (n_in + n_out), at_least=least_rows))


def _project_sparse_rows(rows: SparseRows, origin: Array | None, basis: Array) -> Array:
    backend, xp, shape = rows.backend, rows.backend.xp, (rows.shape[0], basis.shape[1])
    require_memory(
        backend, 12 * shape[0] * shape[1], "{:,} x {:,} coordinates".format(*shape), "Pass fewer rows at a time."
    )
    if origin is not None:
        product = sparse_offsets_product(Block(backend, rows, 0.0), *map(backend.asarray, (origin, basis)))
        return xp.astype(product, rows.dtype, copy=False)
    if 0 < rows.n_entries < rows.n_columns // 4:  # A few rows need only their own part of the basis.
        basis = basis[to_host(rows.columns)]
        rows = SparseRows(backend, rows.starts, backend.arange(rows.n_entries), rows.values, rows.n_entries)
    return xp.astype(sparse_product(Block(backend, rows, 0.0), backend.asarray(basis)), rows.dtype, copy=False)
