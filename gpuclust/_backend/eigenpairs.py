"""This module decomposes a symmetric matrix on any backend, and on the CPU finds only the vectors that are wanted."""

from scipy import linalg

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import Backend

# Below the first size, or with over a quarter of the vectors wanted, finding all of them is as quick. Above the second,
# SciPy's routine could keep Ctrl-C waiting, because it holds the GIL.
_SIZES_FOR_SUBSETS = range(256, 1600)


def finds_subsets(backend: Backend, size: int) -> bool:
    """Say whether `descending_eigenpairs` saves time on a matrix of this size when few vectors are wanted."""
    return backend.on_host and size in _SIZES_FOR_SUBSETS


def descending_eigenpairs(backend: Backend, matrix: Array, count: int | None = None) -> tuple[Array, Array]:
    """Find the eigenvalues in descending order, and their vectors as columns. All past `count` may be left out."""
    xp, size = backend.xp, matrix.shape[0]
    if count and finds_subsets(backend, size) and 4 * count <= size:
        values, vectors = linalg.eigh(matrix, subset_by_index=(size - count, size - 1), check_finite=False)
    else:
        values, vectors = backend.interruptible(size**3, xp.linalg.eigh, matrix)
    return xp.flip(values), xp.flip(vectors, axis=1)
