"""This module converts SciPy's and CuPy's sparse matrices, of any format, to `SparseRows` and back."""

from importlib import import_module
from typing import Any

import numpy as np

from gpuclust._backend import segments
from gpuclust._backend.arrays import Array, gpu_of, library_of, to_host, to_input_type
from gpuclust._backend.backend import Backend
from gpuclust._backend.convert import in_working_form, working_dtype
from gpuclust._backend.memory import require_memory
from gpuclust._backend.selection import host_backend
from gpuclust._data.sparse_rows import SparseRows


def sparse_rows_from(X: Any, backend: Backend, name: str) -> SparseRows:
    """Sort the entries of a matrix of real numbers, add up repeated ones and drop zeros. X is left as it is."""
    if library_of(X) == "cupy" and backend.name == "cupy":
        return _from_cupy(X, backend, name)
    return _from_scipy(X.get() if library_of(X) == "cupy" else X, backend, name)


def _from_scipy(X: Any, backend: Backend, name: str) -> SparseRows:
    from scipy import sparse

    try:
        if X.format in ("csr", "csc"):
            # A new matrix on the same arrays trusts no flag of the old one. Its check keeps kernels within bounds.
            X = getattr(sparse, f"{X.format}_array")((X.data, X.indices, X.indptr), shape=X.shape)
            X.check_format(full_check=True)
        matrix = sparse.csr_array(X)
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}") from None
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    with np.errstate(over="ignore"):  # A long double that is too large for float64 is later reported as an infinity.
        matrix.data = np.ascontiguousarray(matrix.data, working_dtype(matrix.dtype))
    return SparseRows.from_scipy(backend, matrix).without_zeros()


def _from_cupy(X: Any, backend: Backend, name: str) -> SparseRows:
    xp, X = backend.xp, X if X.format in ("csr", "csc", "coo") else X.tocoo()
    values = in_working_form(X.data, backend)
    if X.format == "coo":
        places = [backend.asarray(X.row), backend.asarray(X.col)]
    else:
        places = [segments.owners_of(backend, backend.asarray(X.indptr), len(values)), backend.asarray(X.indices)]
    rows, columns = (xp.astype(own, xp.int64, copy=False) for own in places[:: -1 if X.format == "csc" else 1])
    if xp.any((rows < 0) | (rows >= X.shape[0]) | (columns < 0) | (columns >= X.shape[1])):
        raise ValueError(f"{name} is not a valid sparse matrix: it has entries outside its shape, {X.shape}.")
    return SparseRows.from_entries(backend, rows, columns, values, X.shape)


def require_room_for_dense(backend: Backend, shape: tuple[int, int], what: str) -> None:
    """Refuse at once a fit to sparse rows whose dense result, such as the centres, could not be held on the host."""
    advice = "Drop the columns that no row uses, or hash them to fewer."
    require_memory(
        host_backend(backend), 8 * shape[0] * shape[1], f"{shape[0]:,} {what} of {shape[1]:,} columns", advice
    )


def dense_on_host(rows: Array) -> Array:
    """Convert a small result, which may be sparse, to a NumPy array."""
    return rows.on(host_backend(rows.backend)).to_dense() if isinstance(rows, SparseRows) else to_host(rows)


def to_sparse_input_type(rows: SparseRows, X: Any) -> Any:
    """Make a new CSR matrix or array of the same library, kind and device as the sparse input X."""
    index_type = np.int32 if max(rows.n_entries, *rows.shape) < 2**31 else np.int64
    values, columns, starts = (to_input_type(own, X) for own in (rows.values, rows.columns, rows.starts))
    library = import_module("cupyx.scipy.sparse" if library_of(X) == "cupy" else "scipy.sparse")
    make = library.csr_matrix if isinstance(X, library.spmatrix) else library.csr_array

    def build() -> Any:
        return make((values.copy(), columns.astype(index_type), starts.astype(index_type)), shape=rows.shape)

    if gpu_of(X) is None:
        return build()
    with values.device:
        return build()
