"""This module defines stores, which load rows a block at a time from the host, a disk or a Dask array."""

import copy
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from gpuclust._backend.arrays import Array, library_of, to_host
from gpuclust._backend.backend import Backend, spans
from gpuclust._backend.convert import upload_block, working_dtype
from gpuclust._backend.memory import budget, require_memory
from gpuclust._backend.selection import resolve_backend
from gpuclust._backend.threads import submit, wait_for

Task = Callable[[Backend, Array, Any, Array | None], Any]
"""A task takes a backend, some rows in working form on its device, their global numbers and their weights. The numbers
are a slice or a host array.
"""

# A block has this many elements. That does not depend on the free memory, because it fixes the order of sums.
_CPU_BLOCK, _GPU_BLOCK = 2**23, 2**26
SURELY_FITS = 2**26  # Data of fewer bytes than this is assumed to fit.
_BYTES_PER_ROW = 100  # Labels, bounds and the like take this much, beside the rows themselves.


class Store:
    """A store takes the place of a block's values when they are not held on the device. Its weights are on the host."""

    ndim = 2
    has_zero_rows = True
    """This is false once a check of all the rows has shown that none holds only zeros."""

    def __init__(self, shape: tuple[int, int], dtype: Any, backend: Backend) -> None:
        self.shape, self.dtype, self.backend = shape, working_dtype(dtype), backend
        n_elements = _GPU_BLOCK if backend.name == "cupy" else _CPU_BLOCK
        if backend.memory:
            n_elements = min(n_elements, backend.memory // (8 * self.dtype.itemsize))
        self.block_rows = max(1, n_elements // (shape[1] + 8))

    def reduce(self, task: Task, rows: Array | None = None) -> Any:
        """Run `task` on every block, or only on the ascending host `rows`, and merge the results in order with `+`."""
        raise NotImplementedError

    def each(self, task: Task, examples: list[Array]) -> list[Array]:
        """Run `task` on every block, and join its results for each row, on the host or lazily.

        `task` returns a list of arrays, whose dtypes and trailing shapes are those of `examples`.
        """
        raise NotImplementedError

    def with_weights(self, weights: Array | None) -> Self:
        raise NotImplementedError

    def on(self, backend: Backend) -> Self:
        moved = copy.copy(self)
        moved.backend = backend
        return moved


class SlicedStore(Store):
    """This store reads anything whose slices are NumPy arrays. It reads the next block while one is computed on."""

    def __init__(self, array: Any, backend: Backend) -> None:
        super().__init__(array.shape, array.dtype, backend)
        self._array = array
        self._weights: Array | None = None

    def reduce(self, task: Task, rows: Array | None = None) -> Any:
        return functools.reduce(operator.add, (result for _, result in self._results(task, rows)))

    def each(self, task: Task, examples: list[Array]) -> list[Array]:
        n_bytes, host = (
            self.shape[0] * sum(to_host(example).nbytes for example in examples),
            resolve_backend("numpy", None),
        )
        require_memory(host, n_bytes, f"The results for {self.shape[0]:,} rows", "Pass a slice of the rows at a time.")
        outs = [np.empty((self.shape[0], *example.shape[1:]), to_host(example).dtype) for example in examples]
        for span, results in self._results(task, None):
            for out, result in zip(outs, results, strict=True):
                out[span] = to_host(result)
        return outs

    def with_weights(self, weights: Array | None) -> Self:
        weighted = copy.copy(self)
        weighted._weights = weights
        return weighted

    def _results(self, task: Task, rows: Array | None) -> Iterator[tuple[Any, Any]]:
        backend, blocks = self.backend, spans(self.shape[0], self.block_rows)
        wanted = blocks if rows is None else [own for span in blocks if len(own := rows_in_span(rows, span))]
        coming = submit(backend.threads + 1, self._load, wanted[0])
        for own, following in zip(wanted, [*wanted[1:], None], strict=True):
            values = wait_for(coming)
            if following is not None:
                coming = submit(backend.threads + 1, self._load, following)
            yield (
                own,
                task(backend, values, own, None if self._weights is None else backend.asarray(self._weights[own])),
            )
            backend.wait()  # No kernel may still be reading the block when its memory is used again.

    def _load(self, rows: slice | Array) -> Array:
        if isinstance(rows, slice) or isinstance(self._array, np.ndarray):
            return upload_block(np.asarray(self._array[rows]), self.backend)
        # HDF5 and Zarr read consecutive rows far more quickly than scattered ones.
        return upload_block(np.asarray(self._array[int(rows[0]) : int(rows[-1]) + 1])[rows - rows[0]], self.backend)


def rows_in_span(rows: Array, span: slice) -> Array:
    return rows[slice(*np.searchsorted(rows, [span.start, span.stop]))]


def is_on_disk(X: Any) -> bool:
    """Say whether this is a memmap, or an array that is read by slicing, as HDF5's and Zarr's are."""
    sliceable = isinstance(getattr(X, "dtype", None), np.dtype) and hasattr(X, "shape") and hasattr(X, "__getitem__")
    elsewhere = isinstance(X, np.ndarray) or library_of(X) != "numpy" or hasattr(X, "__dlpack__") or hasattr(X, "nnz")
    return isinstance(X, np.memmap) or (sliceable and not elsewhere)


def is_too_large(X: Any, backend: Backend) -> bool:
    """Say whether a host matrix, with what is derived from it, would exceed the budget if it were held whole."""
    if not (isinstance(X, np.ndarray) or is_on_disk(X)) or len(X.shape) != 2 or X.dtype.kind not in "biuf":
        return False
    n_bytes = X.shape[0] * X.shape[1] * working_dtype(X.dtype).itemsize
    if not n_bytes or (backend.memory is None and n_bytes < SURELY_FITS) or isinstance(X, np.ma.MaskedArray):
        return False
    in_place = (
        backend.name == "numpy" and not is_on_disk(X) and X.flags.c_contiguous and X.dtype == working_dtype(X.dtype)
    )
    extra = n_bytes * (1 if in_place else 2) + _BYTES_PER_ROW * X.shape[0]
    return bool(extra > budget(backend))
