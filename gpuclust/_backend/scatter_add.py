"""This module adds rows into groups in a repeatable order, for which the array API standard has no function."""

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import Backend

_WORTH_A_SPARSE_MATRIX = 2**11  # From this many terms, SciPy's quicker loop makes up for building its matrix.


def scatter_add(backend: Backend, sums: Array | None, n_groups: int, groups: Array, terms: Array) -> Array:
    """Add each row of `terms` to the row of `sums` that `groups` names, starting from zeros if `sums` is None.

    On the CPU the rows are added one at a time and in order, as a kernel's loop adds them. CuPy's own scatter uses
    float atomics, whose order varies, so other devices multiply by a matrix of memberships.
    """
    xp, width = backend.xp, terms.shape[1]
    if not backend.on_host:
        added = xp.astype(backend.arange(n_groups, groups.dtype)[:, None] == groups, xp.float64) @ terms
        return added if sums is None else sums + added
    if sums is not None:
        groups, terms = np.concatenate([np.arange(n_groups), groups]), np.concatenate([sums, terms])
    if terms.size < _WORTH_A_SPARSE_MATRIX:
        places = groups[:, None] * np.int64(width) + np.arange(width)
        return np.bincount(places.ravel(), terms.ravel(), n_groups * width).reshape(n_groups, width)
    from scipy.sparse import csc_array

    starts = np.arange(len(groups) + 1, dtype=groups.dtype)
    return csc_array((np.ones(len(groups)), groups, starts), shape=(n_groups, len(groups))) @ terms
