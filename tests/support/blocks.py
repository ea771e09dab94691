"""Blocks and sources built from host arrays, for tests below the estimators."""

from itertools import pairwise

import numpy as np

from gpuclust._backend.selection import resolve_backend
from gpuclust._data.block import Block
from gpuclust._data.source import Source


def block_of(X, put=np.asarray, others=(0,), weights=None):
    values = put(X)
    magnitude = float(max(np.abs(X).max(), np.abs(others).max()))
    return Block(resolve_backend(None, values), values, magnitude, None if weights is None else put(weights))


def source_of(X, put, cuts=(), weights=None):
    backend, magnitude = resolve_backend(None, put(X)), float(np.abs(X).max())
    return Source(
        [
            Block(backend, put(X[a:b]), magnitude, None if weights is None else put(weights[a:b]), start=a)
            for a, b in pairwise([0, *cuts, len(X)])
        ]
    )
