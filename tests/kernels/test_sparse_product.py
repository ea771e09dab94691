"""Every body multiplies sparse rows by a dense matrix as SciPy does."""

from dataclasses import replace

import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from gpuclust._backend.selection import resolve_backend
from gpuclust._data.block import Block
from gpuclust._data.sparse_namespace import for_sparse_rows
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._primitives.sparse_columns import transposed
from gpuclust._primitives.sparse_product import sparse_product


@pytest.mark.interpreted
@pytest.mark.parametrize(("width", "density"), [(1, 0.01), (8, 0), (31, 0.01)])
def test_with_empty_rows_and_very_long_ones(backend, rng, width, density):
    X = rng.normal(size=(70, 600)) * (rng.random((70, 600)) < density)
    X[[0, 30, 69]], X[40] = 0, rng.normal(size=600) * bool(density)
    dense = rng.normal(size=(600, 2 * width))[:, ::2]
    resolved = for_sparse_rows(replace(resolve_backend(None, backend.put(dense)), threads=1))
    with resolved.active():
        rows = transposed(SparseRows.from_scipy(resolved, scipy.sparse.csr_array(X.T)))
        found = sparse_product(Block(resolved, rows, 9.0), backend.put(dense))
    assert resolved.record.kernels == backend.kernels
    assert_allclose(backend.get(found), X @ dense, atol=1e-12)
