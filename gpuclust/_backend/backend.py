"""This module defines the object that says where one public call computes."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from gpuclust._backend import gpu
from gpuclust._backend.arrays import Array, to_device, to_host
from gpuclust._backend.record import CallRecord
from gpuclust._backend.threads import interruptible, ordered_map, serial_blas

Result = TypeVar("Result")

# One tile of portable work has this many elements, which fill an L2 cache on a CPU and the whole device on a GPU. The
# sizes do not depend on the free memory, because they fix the order of sums.
_CPU_TILE = 2**18
_GPU_TILE = 2**25
_GPU_TILE_BYTES = 64 * _GPU_TILE  # This includes the tile's temporary arrays.
_LONG_ROW = 1024  # From this many elements, the cost of starting on a row no longer counts.


@dataclass(frozen=True)
class Backend:
    """A backend is the array library, the device and the settings of one public call.

    It is resolved once and passed down, because context variables do not reach worker threads.
    """

    name: str
    xp: Any
    device: Any
    kernels: str = "auto"
    threads: int = 1
    true_float32: bool = True
    """This says whether a float32 matrix product keeps all 24 bits."""
    memory: int | None = None
    """This is the most bytes of data to hold at once, if the user has set a limit."""
    record: CallRecord = field(default_factory=CallRecord, compare=False)

    @property
    def on_host(self) -> bool:
        """Say whether arrays are NumPy's, in the host's memory."""
        return self.name == "numpy"

    @property
    def waits_to_read(self) -> bool:
        """Say whether reading a computed value waits for a device, which makes checks in a loop slow."""
        return not self.on_host

    def wait(self) -> None:
        """Wait until the device has done the work that this thread has given it."""
        if self.name == "cupy":
            import_module("cupy").cuda.get_current_stream().synchronize()

    def active(self) -> AbstractContextManager[Any]:
        """Return the context in which all the work of a call must run."""
        context: AbstractContextManager[Any] = gpu.on_device(self.device) if self.name == "cupy" else serial_blas()
        return context

    def interruptible(self, cycles: float, task: Callable[..., Result], *args: Any) -> Result:
        """Call `task(*args)`, a long array operation, so that Ctrl-C need not wait for it on the CPU."""
        return interruptible(cycles if self.on_host else 0, task, *args)

    def asarray(self, array: Array) -> Array:
        return to_device(array, self.name, self.device)

    def fetch(self, *scalars: Array) -> list[float]:
        """Read several scalar results, waiting for the device only once."""
        if self.name != "numpy":
            scalars = to_host(self.xp.stack([self.xp.astype(scalar, self.xp.float64) for scalar in scalars]))
        return [float(scalar) for scalar in scalars]

    def indices(self, numbers: Iterable[int]) -> Array:
        return self.asarray(np.fromiter(numbers, np.int64))

    def arange(self, stop: int, dtype: Any = None) -> Array:
        return self.xp.arange(stop, dtype=dtype or self.xp.int64, device=self.device)

    def empty(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array:
        return self.xp.empty(shape, dtype=dtype or self.xp.float64, device=self.device)

    def full(self, shape: int | tuple[int, ...], value: float, dtype: Any = None) -> Array:
        return self.xp.full(shape, value, dtype=dtype or self.xp.float64, device=self.device)

    def transposed(self, matrix: Array) -> Array:
        """Copy the transpose of a matrix into C order, as float64."""
        out = self.empty(matrix.shape[::-1])
        out[...] = matrix.T
        return out

    def minus_row(self, matrix: Array, row: Array, dtype: Any) -> Array:
        """Subtract `row` from each row of a matrix, in `dtype`. On the CPU the result is in C order."""
        if not self.on_host:
            return self.xp.astype(matrix, dtype, copy=False) - row
        out = np.empty(matrix.shape, dtype)
        if matrix.dtype != dtype or not matrix.flags.c_contiguous:
            out[...], matrix = matrix, out
        # NumPy is slow along short rows, so many are laid side by side.
        count = _LONG_ROW // row.size if row.size > 1 and matrix.size >= 16 * _LONG_ROW else 0
        whole = len(out) - len(out) % count if count > 1 else 0
        if whole:
            wide = -1, count * row.size
            np.subtract(matrix[:whole].reshape(wide), row[None].repeat(count, 0).ravel(), out[:whole].reshape(wide))
        np.subtract(matrix[whole:], row, out[whole:])
        return out

    def by_columns(self, matrix: Array) -> Array:
        """Store a small matrix so that `matrix @ rows.T` is quickest. OpenBLAS has small kernels for that layout."""
        return np.asfortranarray(matrix) if self.on_host else matrix

    def kth_smallest(self, matrix: Array, k: int) -> Array:
        """Find the k-th smallest value of each row, as a column. The array API standard has only a full sort."""
        xp = self.xp
        ordered = xp.partition(matrix, k - 1, axis=1) if hasattr(xp, "partition") else xp.sort(matrix, axis=1)
        return ordered[:, k - 1 : k]

    def host_copy(self, array: Array, dtype: Any = None) -> Array:
        """Copy a NumPy matrix into C order. Several threads do it, since touching new memory is most of the cost."""
        out, step = np.empty(array.shape, dtype or array.dtype), self.tile_rows(8 * array.shape[1], at_least=16)

        def copy(rows: slice) -> None:
            # Each part of an array in another order fits in the cache.
            for part in [rows] if array.flags.c_contiguous else spans(rows.stop, step, rows.start):
                with np.errstate(over="ignore"):
                    out[part] = array[part]

        list(ordered_map(copy, spans(len(out), 16 * step), self.threads))
        return out

    def take_rows(self, array: Array, rows: Array) -> Array:
        """Copy out the listed rows of an array. On the CPU, the threads share a large copy."""
        if not isinstance(array, np.ndarray) or array.ndim != 2 or rows.shape[0] * array.shape[1] <= 2 * _CPU_TILE:
            return self.xp.take(array, rows, axis=0)
        out, step = np.empty((len(rows), array.shape[1]), array.dtype), -(-len(rows) // (2 * self.threads))

        def copy(part: slice) -> None:
            np.take(array, rows[part], axis=0, out=out[part], mode="wrap")  # In its default mode, `take` copies twice.

        list(self.map_tiles(copy, len(rows), min(step, 16 * self.tile_rows(array.shape[1]))))
        return out

    def tile_rows(self, width: int, at_least: int = 1) -> int:
        """Return the number of rows in one tile, if each row takes `width` elements."""
        return max(at_least, (_GPU_TILE if self.name == "cupy" else _CPU_TILE) // width)

    def rows_that_fit(self, bytes_per_row: int) -> int:
        """Count the rows of scratch that fill half of a GPU's free memory. No order of sums may depend on this."""
        return max(1, (gpu.free_bytes(self.device) // 2 if self.name == "cupy" else sys.maxsize) // bytes_per_row)

    def within_memory(self, tile_rows: int) -> int:
        """Reduce `tile_rows` if a GPU is short of memory. No order of sums may depend on this."""
        return min(tile_rows, self.rows_that_fit(_GPU_TILE_BYTES // tile_rows + 1))

    def map_tiles(self, task: Callable[[slice], Result], n_rows: int, tile_rows: int) -> Iterator[Result]:
        """Yield `task(rows)` for consecutive tiles in order, computed in parallel on the CPU."""
        return ordered_map(task, spans(n_rows, tile_rows), self.threads)

    def fill_tiles(self, out: Array, task: Callable[[slice], Array], tile_rows: int) -> Array:
        """Set `out[rows] = task(rows)` for each tile, cast to the dtype of `out`, and return `out`."""
        if self.name == "numpy" and 0 < len(out) <= tile_rows:
            out[...] = task(slice(0, len(out)))
            return out

        def fill(rows: slice) -> None:
            out[rows, ...] = task(rows) if self.on_host else self.xp.astype(task(rows), out.dtype, copy=False)

        for _ in self.map_tiles(fill, out.shape[0], self.within_memory(tile_rows)):
            pass
        return out


def spans(stop: int, size: int, start: int = 0) -> list[slice]:
    """Cut `range(start, stop)` into consecutive slices of at most `size`."""
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]
