"""This module stands between the router and the compilers, without importing any.

The router says whether a call may wait for a kernel to be compiled, and a long wait is explained to anyone watching.
"""

import gc
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

may_compile: ContextVar[bool] = ContextVar("may_compile", default=True)
"""While this is false, only kernels that are in memory or on disk can run."""

_NOTICE = "gpuclust is compiling kernels for this machine, once. `gpuclust compile` does that ahead of time."
_PATIENCE = 2.0  # A wait of this many seconds is explained. Compilations that are closer together count as one wait.


class NotCompiledError(Exception):
    """A kernel was needed that is not on disk, in a call that may not wait for the compiler."""


class BuildError(RuntimeError):
    """The compiler could not be imported, or could not build a kernel."""


@contextmanager
def building() -> Iterator[None]:
    """Turn any failure to import the compiler or to build a kernel into a `BuildError`."""
    try:
        yield
    except (NotCompiledError, BuildError, MemoryError):
        raise
    except Exception as error:
        cause = "".join(str(error).strip().splitlines()[:1])
        raise BuildError(f"Numba could not build gpuclust's kernels ({type(error).__name__}: {cause}).") from error


class _Wait:
    """A wait is a run of compilations with no long pause between them."""

    def __init__(self) -> None:
        self.end = time.monotonic()
        self.seconds = 0.0
        """The pauses do not count, so that kernels which are read from disk now and then add up to no wait."""
        self.explained = False

    def explain(self, notice: str) -> None:
        from tqdm import tqdm

        self.explained = True
        with suppress(OSError, ValueError):  # The stream may have been closed.
            tqdm.write(notice, file=sys.stderr)  # This keeps the line clear of any progress bar.


_wait: _Wait | None = None


def _is_watched() -> bool:
    """Say whether the standard error stream goes to a terminal or to a notebook."""
    with suppress(AttributeError, ValueError):
        return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    return False


@contextmanager
def explaining(notice: str) -> Iterator[None]:
    """Enclose one call to a compiler, and print the `notice` once the calls in a row have taken long."""
    global _wait
    now = time.monotonic()
    if _wait is None or now - _wait.end > _PATIENCE:
        _wait = _Wait()
    wait = _wait
    timer = threading.Timer(_PATIENCE - wait.seconds, wait.explain, [notice])
    try:
        if _is_watched() and not wait.explained:
            timer.start()
        yield
    finally:
        timer.cancel()
        wait.end = time.monotonic()
        wait.seconds += wait.end - now


@contextmanager
def compiling() -> Iterator[None]:
    """Enclose one compilation for the CPU, or refuse it if the call may not wait."""
    if not may_compile.get():
        raise NotCompiledError
    collecting = gc.isenabled()
    try:
        gc.disable()  # A compiler makes so many objects that searching them for cycles takes a tenth of its time.
        with explaining(_NOTICE):
            yield
    finally:
        if collecting:
            gc.enable()
