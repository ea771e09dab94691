"""This module lets a kernel on the main thread hear Ctrl-C, however long the kernel turns out to take.

Python runs signal handlers only on the main thread, and not while that thread is inside compiled code. So a timer
thread raises a flag ten times a second. When the kernel next calls `next_ticket` or `cancelled`, it sees the flag,
takes the GIL and runs the pending handlers. If one raises, the kernel cancels the work and leaves the exception here.
"""

import ctypes
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from gpuclust._backend.arrays import Array

Result = TypeVar("Result")

# The main thread's `tickets` array holds the shared counter, the flag, and an exception's type, value and traceback.
CHECK_DUE, EXCEPTION, MAIN_THREAD_SLOTS = 1, 2, 5
_SECONDS_BETWEEN_CHECKS = 0.1

_raise_fetched = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))


class _Timer:
    """The timer's thread sleeps for as long as the main thread runs no kernel."""

    def __init__(self) -> None:
        self.tickets: Array | None = None
        self._needed = threading.Event()
        self._started = False

    def wake(self) -> None:
        if not self._started:
            with suppress(RuntimeError):  # The process may be unable to start a thread, and the kernel runs anyway.
                threading.Thread(target=self._raise_flags, name="gpuclust-timer", daemon=True).start()
                self._started = True
        if not self._needed.is_set():
            self._needed.set()

    def _raise_flags(self) -> None:
        while self._needed.wait():
            time.sleep(_SECONDS_BETWEEN_CHECKS)
            self._needed.clear()
            if (tickets := self.tickets) is not None:
                tickets[CHECK_DUE] = 1
                self._needed.set()


_timer = _Timer()


def _reset_after_fork() -> None:
    global _timer
    _timer = _Timer()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def run_checking_signals(run: Callable[[Array, int], Result], tickets: Array) -> Result:
    """Call `run(tickets, 0)` on the main thread, and raise whatever a signal handler raises meanwhile."""
    timer, outer = _timer, _timer.tickets
    try:
        timer.tickets = tickets
        timer.wake()
        return run(tickets, 0)
    finally:
        timer.tickets = outer
        if tickets[EXCEPTION]:
            _raise_fetched(*tickets[EXCEPTION:].tolist())
