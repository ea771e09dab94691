"""This module chooses the store for data that is not held whole in memory."""

from typing import Any

from gpuclust._backend.arrays import is_lazy
from gpuclust._backend.backend import Backend
from gpuclust._data.stores import SlicedStore, Store, is_too_large


def store_for(X: Any, backend: Backend, keep: bool) -> Store | None:
    """Make a store for X, or return None if X is to be held whole. With `keep`, Dask's workers hold their chunks."""
    if is_lazy(X):
        from gpuclust._data.dask_store import DaskStore

        return DaskStore(X, backend, keep)
    return SlicedStore(X, backend) if is_too_large(X, backend) else None
