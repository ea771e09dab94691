"""This module extends an array namespace to `SparseRows`, so that algorithms need not know that their rows are sparse.

It covers the few functions that algorithms apply to whole rows. Any other function fails on sparse rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import Backend
from gpuclust._data.sparse_rows import SparseRows


class SparseNamespace:
    """This behaves as the namespace that it wraps, and its own functions also take sparse rows."""

    def __init__(self, dense: Any) -> None:
        self._dense = dense

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = getattr(self._dense, name)
        return vars(self)[name]

    def asarray(self, array: Any, **options: Any) -> Array:
        """Sparse rows are never written to, so they need no copy."""
        return array if isinstance(array, SparseRows) else self._dense.asarray(array, **options)

    def astype(self, array: Array, dtype: Any, copy: bool = True) -> Array:
        if not isinstance(array, SparseRows):
            return self._dense.astype(array, dtype, copy=copy)
        return array if array.dtype == dtype else array.with_values(self._dense.astype(array.values, dtype))

    def concat(self, parts: Sequence[Array], axis: int = 0) -> Array:
        if isinstance(parts[0], SparseRows) and axis == 0:
            return SparseRows.concat(parts)
        return self._dense.concat(parts, axis=axis)

    def take(self, array: Array, indices: Array, axis: int | None = None) -> Array:
        if isinstance(array, SparseRows) and axis == 0:
            return array.take(indices)
        return self._dense.take(array, indices, axis=axis)

    def tile(self, array: Array, repeats: tuple[int, ...]) -> Array:
        if isinstance(array, SparseRows) and repeats[1:] == (1,):
            return array.take(array.backend.arange(array.shape[0] * repeats[0]) % array.shape[0])
        return self._dense.tile(array, repeats)

    def where(self, condition: Array, chosen: Any, others: Any) -> Array:
        """For sparse rows, `condition` is a column that chooses between whole rows."""
        if not isinstance(chosen, SparseRows):
            return self._dense.where(condition, chosen, others)
        xp, n_rows = self._dense, chosen.shape[0]
        if (n_chosen := int(xp.count_nonzero(condition))) in (0, n_rows):
            return chosen if n_chosen else others
        numbers = chosen.backend.arange(n_rows)
        return SparseRows.concat([chosen, others]).take(xp.where(condition[:, 0], numbers, numbers + n_rows))

    def vecdot(self, left: Array, right: Array) -> Array:
        """For sparse rows, only each row's product with itself is offered."""
        if isinstance(left, SparseRows) and left is right:
            return left.squared_lengths()
        return self._dense.vecdot(left, right)

    def max(self, array: Array, **options: Any) -> Array:
        """For sparse rows, which must not be negative, only each row's maximum is offered."""
        if isinstance(array, SparseRows) and options.get("axis") == 1:
            return array.row_peaks()[:, None] if options.get("keepdims") else array.row_peaks()
        return self._dense.max(array, **options)

    def abs(self, array: Array) -> Array:
        if isinstance(array, SparseRows):
            return array.with_values(self._dense.abs(array.values))
        return self._dense.abs(array)


def for_sparse_rows(backend: Backend) -> Backend:
    """Return the same backend, with a namespace that also takes sparse rows."""
    return backend if takes_sparse_rows(backend) else replace(backend, xp=_extended(backend.xp))


def takes_sparse_rows(backend: Backend) -> bool:
    return isinstance(backend.xp, SparseNamespace)


@cache
def _extended(dense: Any) -> SparseNamespace:
    return SparseNamespace(dense)
