"""This module times one contender's calls in the current process."""

import ctypes
import gc
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

SETTLE_SECONDS = 0.25  # lets the last contender's spinning threads go to sleep
_TOUCHED_BYTES = 2**29


def compile_at_once() -> None:
    """Make a first call load or compile its kernels, so that later calls show the speed of a long-running process."""
    import_module("gpuclust._primitives.router")._COMPILE_SECONDS = 0


@dataclass
class Timing:
    seconds: float
    first_call_seconds: float
    peak_extra_mb: float | None = None
    quality: float | None = None


class Timer(Protocol):
    """A timer makes one contender's call, in this process or in a worker."""

    def first(self) -> tuple[float, float | None, Any]:
        """Return the seconds, the peak extra megabytes and the result of a first call."""

    def again(self, with_peak: bool) -> tuple[float, float | None]:
        """Return the seconds of a further call, and its peak extra megabytes if they are asked for."""

    def loop(self, once_above: float) -> Timing:
        """Repeat the call for about a tenth of a second, unless the first takes over `once_above` seconds."""


@dataclass(frozen=True)
class LocalTimer:
    """This timer makes the call in the current process. `wait` returns when the device is idle."""

    call: Callable[[], Any]
    wait: Callable[[], None] = lambda: None

    def first(self) -> tuple[float, float | None, Any]:
        _settle()
        (seconds, result), peak = _with_peak_mb(self._timed)
        return seconds, peak, result

    def again(self, with_peak: bool) -> tuple[float, float | None]:
        _settle()
        (seconds, _), peak = _with_peak_mb(self._timed) if with_peak else (self._timed(), None)
        return seconds, peak

    def loop(self, once_above: float) -> Timing:
        time.sleep(SETTLE_SECONDS / 4)
        first = self._timed()[0]
        samples = [first if first > once_above else self._timed()[0]]
        while len(samples) < 50 and sum(samples) < (0.3 if len(samples) < 3 else 0.06):
            samples.append(self._timed()[0])
        return Timing(statistics.median(samples), first)

    def _timed(self) -> tuple[float, Any]:
        start = time.perf_counter()
        result = self.call()
        self.wait()
        return time.perf_counter() - start, result


def _settle() -> None:
    """Give every contender the same start, whichever ran before it.

    A virtual machine may hand idle memory back to its host. The next call to need it then runs several times slower.
    """
    import numpy as np

    time.sleep(SETTLE_SECONDS)
    np.ones(_TOUCHED_BYTES, np.uint8)


def _with_peak_mb(call: Callable[[], Any]) -> tuple[Any, float | None]:
    """Return the call's result, and its rise in resident memory where Linux lets the high-water mark be reset."""
    if sys.platform != "linux":
        return call(), None

    def high_water() -> float:
        return float(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024

    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return call(), None
    before = high_water()
    return call(), high_water() - before
