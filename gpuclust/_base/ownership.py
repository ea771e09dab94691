"""This module makes sure that a model never shares memory with an array that its caller could change."""

from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, is_lazy, library_of
from gpuclust._backend.backend import Backend, spans
from gpuclust._backend.memory import require_memory
from gpuclust._backend.selection import host_backend
from gpuclust._data.sparse_rows import SparseRows

_ADVICE = "To have the model refer to its rows instead, pass a file: a NumPy memmap, or an HDF5 or Zarr array."


def may_be_referred_to(X: Any) -> bool:
    """Say whether X is a Dask array, or is known to be read from a file. Anything else counts as being in memory."""
    if isinstance(X, np.ndarray):
        while isinstance(X, np.ndarray) and not isinstance(X, np.memmap):
            X = X.base
        # A copy of a memmap has no mode, and what is written to a copy-on-write one stays in memory.
        return isinstance(X, np.memmap) and X.mode in ("r", "r+", "w+")
    library = type(X).__module__.partition(".")[0]
    if library == "h5py":
        return X.file.driver not in ("core", "fileobj")
    if library == "zarr":
        return "Memory" not in type(X.store).__name__
    return is_lazy(X)


def may_share_memory(values: Array, X: Any) -> bool:
    """Say whether the caller could write to `values` through X, rather than `values` being a fresh conversion of X."""
    if isinstance(values, SparseRows):
        return True
    if not isinstance(values, np.ndarray):
        return library_of(X) == library_of(values)
    return not values.flags.owndata or values is X or not isinstance(X, np.ndarray | list | tuple)


def private_copy(rows: Any, backend: Backend) -> Array:
    """Copy a matrix where it lies, or anything that gives a host matrix when sliced. One that cannot fit is refused."""
    if isinstance(rows, SparseRows):
        arrays = (backend.xp.asarray(own, copy=True) for own in (rows.starts, rows.columns, rows.values))
        return SparseRows(backend, next(arrays), next(arrays), next(arrays), rows.n_columns)
    host, (n_rows, n_columns) = host_backend(backend), rows.shape
    what = f"The model's own copy of its {n_rows:,} x {n_columns:,} training rows"
    if library_of(rows) != "numpy":
        n_bytes = n_rows * n_columns * backend.xp.finfo(rows.dtype).bits // 8
        require_memory(backend, n_bytes, what, "Pass the rows as a NumPy array, which can be streamed to the device.")
        return backend.xp.asarray(rows, copy=True)
    require_memory(host, n_rows * n_columns * rows.dtype.itemsize, what, _ADVICE)
    if isinstance(rows, np.ndarray):
        return host.host_copy(rows)
    out = np.empty(rows.shape, rows.dtype)
    for span in spans(n_rows, 16 * host.tile_rows(n_columns)):
        out[span] = rows[span]
    return out
