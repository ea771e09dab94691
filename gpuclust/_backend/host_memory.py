"""This module asks the operating system how much of the host's memory the process may still take."""

import ctypes
import os
import sys
import time
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
_READINGS_PER_SECOND = 50  # A reading takes about 0.1 ms, so a loop of small calls reuses the last one.
_USABLE = 0.98  # Page tables and other processes need the rest of the free memory.


class Allowance(NamedTuple):
    """An allowance is a limit in bytes, together with the part of it that is still free."""

    total: int
    free: int


class _CgroupFiles(NamedTuple):
    """One version of Linux's control groups keeps its figures under these names."""

    limit: str
    usage: str
    reclaimable: tuple[str, ...]


_CGROUP_V1 = _CgroupFiles(
    "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
)
_CGROUP_V2 = _CgroupFiles("memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable"))


def allowance() -> Allowance:
    """Return the tightest of the limits that the machine, the container and the process have. Swap does not count."""
    totals, frees = zip(*_shared_limits(int(time.monotonic() * _READINGS_PER_SECOND)), *_process_limits(), strict=True)
    return Allowance(min(totals), max(0, min(frees)))


def forget_reading() -> None:
    """Make the next call of `allowance` ask the operating system again."""
    _shared_limits.cache_clear()


@lru_cache(maxsize=1)
def _shared_limits(moment: int) -> list[Allowance]:
    """Read the limits that other processes use up too. `moment` only makes the cached reading expire."""
    machine = _machine()
    return [Allowance(total, int(free * _USABLE)) for total, free in (machine, *_container_limits(machine.total))]


def _machine() -> Allowance:
    if sys.platform == "win32":
        # MEMORYSTATUSEX is two 32-bit fields, of which the first is its size, and then seven 64-bit fields.
        status = (ctypes.c_uint64 * 8)(64)
        if not ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            return Allowance(sys.maxsize, sys.maxsize)
        _, total, free, _, free_to_commit, *_ = status
        return Allowance(total, min(free, free_to_commit))
    if sys.platform == "darwin":
        # The percentage that macOS itself calls free counts the pages that programs are using, so it is no guide.
        import psutil

        memory = psutil.virtual_memory()
        return Allowance(memory.total, memory.available)
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    kibibytes = _numbers_in(_PROC / "meminfo", "MemAvailable:")
    return Allowance(total, 1024 * kibibytes[0] if kibibytes else total)


def _container_limits(physical: int) -> Iterator[Allowance]:
    """Yield each control group's limit. Its usage includes cached files, which the kernel drops when it must."""
    for folder, files in _control_groups():
        for limit in _numbers_in(folder / files.limit):
            if limit < physical:
                reclaimable = sum(_numbers_in(folder / "memory.stat", *files.reclaimable))
                yield Allowance(limit, limit - max(0, sum(_numbers_in(folder / files.usage)) - reclaimable))


@cache
def _control_groups() -> list[tuple[Path, _CgroupFiles]]:
    """List the folders of the process's control group and its ancestors, any of which may hold a limit."""
    groups = []
    for line in _text_of(_PROC / "self" / "cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or "memory" in controllers.split(","):
            root, files = (_CGROUPS / "memory", _CGROUP_V1) if controllers else (_CGROUPS, _CGROUP_V2)
            own = Path(path.lstrip("/"))
            groups += [(root / part, files) for part in (own, *own.parents) if _text_of(root / part / files.limit)]
    return groups


def _process_limits() -> Iterator[Allowance]:
    """Yield the resource limits that are set, less what the process has mapped already."""
    if sys.platform != "win32":
        import resource

        for kind, used in ((resource.RLIMIT_AS, "VmSize:"), (resource.RLIMIT_DATA, "VmData:")):
            if 0 < (limit := resource.getrlimit(kind)[0]) < sys.maxsize:
                yield Allowance(limit, limit - 1024 * sum(_numbers_in(_PROC / "self" / "status", used)))


def _numbers_in(path: Path, *names: str) -> list[int]:
    """Read the number that follows each name in a file, or with no names, the file's only number."""
    words = _text_of(path).split()
    found = [word for name in names if name in words for word in words[words.index(name) + 1 :][:1]]
    return [int(word) for word in (found if names else words[:1]) if word.isdecimal()]


def _text_of(path: Path) -> str:
    """Read a file. One that this system does not have counts as empty."""
    try:
        return path.read_bytes().decode(errors="replace")
    except OSError:
        return ""
