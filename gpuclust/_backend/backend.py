"""The value that says where one public call computes."""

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

# Elements in one tile of portable work: an L2 cache's worth on a CPU, enough to fill the device on a GPU.
# They are constants, not shares of free memory, because they fix the order of sums.
_CPU_TILE = 2**18
_GPU_TILE = 2**25
_GPU_TILE_BYTES = 64 * _GPU_TILE  # with its temporaries


@dataclass(frozen=True)
class Backend:
    """Resolved once per public call and passed down, because context variables do not reach worker threads."""

    name: str
    xp: Any
    device: Any
    kernels: str = "auto"
    threads: int = 1
    true_float32: bool = True
    """Whether a float32 matrix product keeps all 24 bits."""
    memory: int | None = None
    """The bytes of data to hold at most, if the user has said."""
    record: CallRecord = field(default_factory=CallRecord, compare=False)

    @property
    def on_host(self) -> bool:
        """Whether arrays are NumPy's, in the host's memory."""
        return self.name == "numpy"

    @property
    def waits_to_read(self) -> bool:
        """Whether looking at a computed value means waiting for a device, so that checks in a loop cost dearly."""
        return not self.on_host

    def wait(self) -> None:
        """Until the work that this thread has given the device is done."""
        if self.name == "cupy":
            import_module("cupy").cuda.get_current_stream().synchronize()

    def active(self) -> AbstractContextManager[Any]:
        """The context that all of a call's work runs in."""
        context: AbstractContextManager[Any] = gpu.on_device(self.device) if self.name == "cupy" else serial_blas()
        return context

    def interruptible(self, cycles: float, task: Callable[..., Result], *args: Any) -> Result:
        """Call `task(*args)`, a long array operation, so that Ctrl-C need not wait for it on the CPU."""
        return interruptible(cycles if self.on_host else 0, task, *args)

    def asarray(self, array: Array) -> Array:
        return to_device(array, self.name, self.device)

    def fetch(self, *scalars: Array) -> list[float]:
        """Several results, for one wait."""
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

    def kth_smallest(self, matrix: Array, k: int) -> Array:
        """Find the k-th smallest value of each row, as a column. The array API standard has only a full sort."""
        xp = self.xp
        ordered = xp.partition(matrix, k - 1, axis=1) if hasattr(xp, "partition") else xp.sort(matrix, axis=1)
        return ordered[:, k - 1 : k]

    def host_copy(self, array: Array, dtype: Any = None) -> Array:
        """A C-ordered copy of a NumPy matrix, made in parallel: touching new memory is most of its cost."""
        out, step = np.empty(array.shape, dtype or array.dtype), self.tile_rows(8 * array.shape[1], at_least=16)

        def copy(rows: slice) -> None:
            for part in [rows] if array.flags.c_contiguous else spans(rows.stop, step, rows.start):  # within the cache
                with np.errstate(over="ignore"):
                    out[part] = array[part]

        list(ordered_map(copy, spans(len(out), 16 * step), self.threads))
        return out

    def tile_rows(self, width: int, at_least: int = 1) -> int:
        """How many rows make one tile, if each takes `width` elements."""
        return max(at_least, (_GPU_TILE if self.name == "cupy" else _CPU_TILE) // width)

    def rows_that_fit(self, bytes_per_row: int) -> int:
        """How many rows of scratch take half of a GPU's free memory. Not for anything that fixes the order of sums."""
        return max(1, (gpu.free_bytes(self.device) // 2 if self.name == "cupy" else sys.maxsize) // bytes_per_row)

    def within_memory(self, tile_rows: int) -> int:
        """`tile_rows`, or fewer where a GPU is short of memory. Not for anything that fixes the order of sums."""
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
    """`range(start, stop)` as consecutive slices of at most `size`."""
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]
