"""Refusing a result that cannot fit, before allocating it."""

import os
import sys
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import Backend


def capacity(backend: Backend) -> int | None:
    """Bytes of memory on the backend's device; None on Windows, which refuses an oversized allocation itself."""
    if backend.name == "cupy":
        return int(backend.device.mem_info[1])
    if sys.platform == "win32":
        return None
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def require_memory(backend: Backend, n_bytes: int, what: str, alternative: str) -> None:
    """Raise a MemoryError that names the size and the way out, if `what` is larger than the device's memory."""
    limit = capacity(backend)
    if limit is not None and n_bytes > limit:
        raise MemoryError(
            f"{what} would take {n_bytes / 2**30:,.1f} GiB, and there is {limit / 2**30:,.1f} GiB of memory. "
            f"{alternative}"
        )


def checked_matrix(backend: Backend, shape: tuple[int, int], dtype: Any, of: str, alternative: str) -> Array:
    """An uninitialised float matrix, if it can fit."""
    n_bytes = shape[0] * shape[1] * backend.xp.finfo(dtype).bits // 8
    require_memory(backend, n_bytes, f"{shape[0]:,} x {shape[1]:,} {of}", alternative)
    return backend.empty(shape, dtype)
