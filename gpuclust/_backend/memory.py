"""How much memory there is, and refusing a result that cannot fit before allocating it."""

import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

from gpuclust._backend import gpu
from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import Backend

_BUDGET_IF_UNKNOWN = 2**32
_TRIFLE = 2**20  # bytes


def capacity(backend: Backend) -> int | None:
    """Bytes that this process may use on the device; None on Windows, which refuses an oversized allocation itself."""
    if backend.name == "cupy":
        return int(backend.device.mem_info[1])
    if sys.platform == "win32":
        return None
    import resource

    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    limits += _container_limits()
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(limit for limit in limits if limit > 0)])


def budget(backend: Backend) -> int:
    """Bytes that one call may fill with its data, past which the data is streamed."""
    if backend.memory:
        return backend.memory
    if backend.name == "cupy":
        with backend.active():
            return gpu.free_bytes(backend.device) * 4 // 5
    whole, available = capacity(backend), 1024 * _number_in("/proc/meminfo", "MemAvailable:")
    return _BUDGET_IF_UNKNOWN if whole is None else min(whole // 2, available * 4 // 5 or whole)


@cache
def _container_limits() -> list[int]:
    return [_number_in(f"/sys/fs/cgroup/{name}") for name in ("memory.max", "memory/memory.limit_in_bytes")]


def _number_in(path: str, after: str = "") -> int:
    """0 if this system has no such file, or it holds no number."""
    try:
        text = Path(path).read_text()
        return int(text[text.index(after) + len(after) :].split()[0])
    except (OSError, ValueError, IndexError):
        return 0


def require_memory(backend: Backend, n_bytes: int, what: str, alternative: str) -> None:
    """Raise a MemoryError that names the size and the way out, if `what` is larger than the device's memory."""
    limit = capacity(backend) if n_bytes > _TRIFLE else None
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
