"""Small matrices that are mostly zeros, each with a kind of difficulty."""

import numpy as np
import scipy.sparse

KINDS = ("signed", "counts", "documents", "one_hot", "offset", "float32")


def sparse_matrix(kind, n_rows=120, n_columns=300, seed=0):
    """Return a CSR array in which no row is empty and a few are copies."""
    rng = np.random.default_rng(seed)
    if kind == "one_hot":
        columns = (rng.integers(4, size=(n_rows, 3)) + np.arange(3) * (n_columns // 3)).ravel()
        return scipy.sparse.csr_array((np.ones(3 * n_rows), columns, np.arange(n_rows + 1) * 3), (n_rows, n_columns))
    rows = np.arange(n_rows).repeat(rng.integers(1, 12, n_rows))
    columns = (n_columns ** rng.random(len(rows)) - 1).astype(np.int64)  # A few columns are common, as words are.
    columns = np.where(rng.random(len(rows)) < 0.5, columns, n_columns - 1 - columns)
    values = np.ones(len(rows)) if kind == "counts" else rng.uniform(0.5, 2, len(rows))
    values *= rng.choice([-1, 1], len(rows)) if kind in ("signed", "float32") else 1
    if kind == "offset":
        rows, columns = np.r_[rows, :n_rows], np.r_[columns, [n_columns // 2] * n_rows]
        values = np.r_[values, 1e9 + rng.normal(size=n_rows)]
    X = scipy.sparse.csr_array((values, (rows, columns)), (n_rows, n_columns))
    if kind == "documents":
        X.data /= np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1])).repeat(np.diff(X.indptr))
    copies = np.where(np.arange(n_rows) % 17 == 16, 3, np.arange(n_rows))
    return X[copies].astype(np.float32 if kind == "float32" else np.float64)
