"""This module refuses a result that cannot fit in the available memory, before anything is allocated."""

from typing import Any

from gpuclust._backend import gpu, host_memory
from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import Backend

_UNCHECKED_BYTES = 2**20


def capacity(backend: Backend) -> int:
    """Return the number of bytes that this process can still allocate on the backend's device."""
    if backend.name == "cupy":
        with backend.active():
            return gpu.free_bytes(backend.device)
    return host_memory.allowance().free


def budget(backend: Backend) -> int:
    """Return the number of bytes that one call may fill with its data. Larger data is streamed."""
    if backend.memory:
        return backend.memory
    most = capacity(backend) * 4 // 5
    return most if backend.name == "cupy" else min(most, host_memory.allowance().total // 2)


def require_memory(backend: Backend, n_bytes: int, what: str, alternative: str) -> None:
    """Raise a MemoryError that names the size and the alternative, unless `n_bytes` more bytes are available.

    Arrays that exist already have been taken out of the available memory, so `n_bytes` must not include them.
    """
    if n_bytes <= _UNCHECKED_BYTES or n_bytes <= capacity(backend):
        return
    host_memory.forget_reading()  # A refusal must not rest on a reading from before some memory was freed.
    if n_bytes > (available := capacity(backend)):
        raise refusal(n_bytes, available, what, alternative)


def refusal(n_bytes: int, available: int, what: str, alternative: str) -> MemoryError:
    """Make the error which says that `what` does not fit."""
    return MemoryError(
        f"{what} would take {_size(n_bytes)}, and {_size(available)} of memory is available. {alternative}"
    )


def checked_matrix(backend: Backend, shape: tuple[int, int], dtype: Any, of: str, alternative: str) -> Array:
    """Allocate an uninitialised matrix of floats, or raise a MemoryError if it cannot fit."""
    n_bytes = int(shape[0]) * int(shape[1]) * backend.xp.finfo(dtype).bits // 8
    require_memory(backend, n_bytes, f"{shape[0]:,} x {shape[1]:,} {of}", alternative)
    return backend.empty(shape, dtype)


def _size(n_bytes: int) -> str:
    return f"{n_bytes / 2**30:,.1f} GiB" if n_bytes >= 2**30 else f"{n_bytes / 2**20:,.0f} MiB"
