"""This module holds BLAS to one thread while a call runs.

OpenBLAS as PyPI ships it has one limit for the whole process. MKL, OpenBLAS on OpenMP and Apple's Accelerate have a
limit for each thread, which every thread that calls them must set for itself.
"""

import ctypes
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

_ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"


class Library(NamedTuple):
    """These functions read and write one BLAS library's limit on threads."""

    get_limit: Callable[[], int]
    set_limit: Callable[[int], Any]


def loaded_libraries() -> list[Library]:
    """List the BLAS libraries of this process whose threads can be limited."""
    libraries = [
        # From threadpoolctl 3.8, OpenBLAS's public setter ignores all threads but one.
        Library(each.get_num_threads, getattr(each, "_real_set_num_threads", each.set_num_threads))
        for each in ThreadpoolController().select(user_api="blas").lib_controllers
    ]
    if sys.platform == "darwin":
        # threadpoolctl does not know Accelerate. From macOS 15 it has a setting, which is 1 for one thread or else 0.
        with suppress(OSError, AttributeError):
            accelerate = ctypes.CDLL(_ACCELERATE)
            libraries.append(Library(accelerate.BLASGetThreading, accelerate.BLASSetThreading))
    return libraries


def _limited_for_each_thread(libraries: list[Library]) -> list[Library]:
    """Find the libraries in which a new thread does not see the limit that this thread sets."""
    unaffected: list[Library] = []
    reader = threading.Thread(target=lambda: unaffected.extend(each for each in libraries if each.get_limit() != 1))
    hold = _Hold()
    hold.take(libraries)
    try:
        with suppress(RuntimeError):  # A process that cannot start a thread has no other thread to limit.
            reader.start()
            reader.join()
    finally:
        hold.release()
    return unaffected


class _Hold:
    """The first holder sets each library's limit to one, and the last to leave restores what the first found."""

    def __init__(self) -> None:
        self._holders = 0
        self._found: list[tuple[Library, int]] = []

    def take(self, libraries: list[Library]) -> None:
        if not self._holders:
            self._found = [(library, library.get_limit()) for library in libraries]
            for library in libraries:
                library.set_limit(1)
        self._holders += 1

    def release(self) -> None:
        self._holders -= 1
        if not self._holders:
            self.restore()

    def restore(self) -> None:
        for library, limit in self._found:
            library.set_limit(limit)
        self._found = []


class _ThreadHold(_Hold, threading.local):
    """This hold counts and restores separately for each thread."""


class BlasLimit:
    """This context holds BLAS to one thread. Any number of threads may be inside it, and it may be nested."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process, self._thread = _Hold(), _ThreadHold()
        self._shared: list[Library] | None = None
        self._per_thread: list[Library] = []

    def __enter__(self) -> None:
        with self._lock:
            if self._shared is None:
                self._per_thread = _limited_for_each_thread(libraries := loaded_libraries())
                self._shared = [library for library in libraries if library not in self._per_thread]
            self._process.take(self._shared)
            self._thread.take(self._per_thread)

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._thread.release()
            self._process.release()

    def limit_worker(self) -> None:
        """Set the limits that belong to this thread for good. Only gpuclust's own threads may call this."""
        for library in self._per_thread:
            library.set_limit(1)

    def restore(self) -> None:
        """Restore the limits at once, for a forked child in which the holders will never leave."""
        self._thread.restore()
        self._process.restore()
