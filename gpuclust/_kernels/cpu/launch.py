"""This module runs one kernel on several threads, which share out its work by tickets.

The work is cut into numbered pieces, and a ticket is the number of one piece. `tickets` is an atomic counter from which
each thread takes its next ticket. Setting the counter past the last ticket cancels the work.
"""

import ctypes
import math
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.threads import on_main_thread, submit, wait_for
from gpuclust._kernels.cpu.signals import MAIN_THREAD_SLOTS, run_checking_signals

Result = TypeVar("Result")

_WORTH_A_THREAD = 2**17  # Waking a thread costs about this many cycles.
_SHORT_CALL = 2**27  # The main thread takes part in work of fewer cycles than this, and otherwise only waits.
CANCELLED = 2**40
"""This number is beyond any real ticket, yet small enough to multiply by the size of a piece."""
PIECE = 2**28
"""A kernel should call `next_ticket` or `cancelled` within this many cycles, since Ctrl-C waits for that."""


def launch(run: Callable[[Array, int], Result], n_tickets: int, cycles: float, threads: int) -> list[Result]:
    """Call `run(tickets, worker)` on up to `threads` threads, and return the results of those that ran.

    A kernel loops over `next_ticket(tickets)` until that reaches `n_tickets`. What it computes for a ticket must
    not depend on the worker. If one ticket can take long, the kernel also returns as soon as `cancelled(tickets)`.

    `cycles` is a rough cost of all the work, and only decides which threads take part. Ctrl-C does not depend on it,
    because both of those functions check for signals when the main thread calls them.
    """
    slots = np.zeros(MAIN_THREAD_SLOTS, np.int64)
    tickets, on_main = slots[:1], on_main_thread()
    workers = max(1, min(threads, n_tickets, int(cycles // _WORTH_A_THREAD)))
    caller_works = not on_main or cycles < _SHORT_CALL * workers
    futures: list[Future[Result]] = []
    try:
        futures += (submit(workers, run, tickets, worker) for worker in range(int(caller_works), workers))
        if not caller_works:
            return [wait_for(future) for future in futures]
        own = run_checking_signals(run, slots) if on_main else run(tickets, 0)
        return [own, *(wait_for(future) for future in futures if not future.cancel())]
    except BaseException:
        tickets[0] = CANCELLED
        raise


def aligned(shape: int | tuple[int, ...], dtype: Any) -> Array:
    """Allocate zeros that start on a cache line, so that no vector load straddles two lines."""
    n_bytes = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + 128, np.uint8)
    return np.ndarray(shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64)


def readonly(array: Array) -> Array:
    """Return a read-only, C-ordered view. Numba would compile separately for writable and read-only arrays."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
