"""Running one kernel on several threads, which take its pieces of work from a shared counter."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.threads import submit, wait_for

Result = TypeVar("Result")

_WORTH_A_THREAD = 2**17  # cycles: about what waking one costs
_SHORT_CALL = 2**27  # cycles: the caller works too, and is deaf to Ctrl-C for that long
CANCELLED = 2**40
"""Beyond any real ticket, yet small enough to multiply by the size of a piece."""
PIECE = 2**28
"""Cycles that one ticket's work should stay under, since Ctrl-C waits for it."""


def launch(run: Callable[[Array, int], Result], n_tickets: int, cycles: float, threads: int) -> list[Result]:
    """Call `run(tickets, worker)` on up to `threads` threads, and return what those that ran returned.

    A kernel loops over `next_ticket(tickets)` until that reaches `n_tickets`. What it computes for a ticket must
    not depend on the worker. `cycles` is a rough cost of all the work.
    """
    tickets = np.zeros(1, np.int64)
    workers = max(1, min(threads, n_tickets, int(cycles // _WORTH_A_THREAD)))
    caller_works = cycles < _SHORT_CALL * workers
    futures: list[Future[Result]] = []
    try:
        futures += (submit(workers, run, tickets, worker) for worker in range(int(caller_works), workers))
        if not caller_works:
            return [wait_for(future) for future in futures]
        return [run(tickets, 0), *(wait_for(future) for future in futures if not future.cancel())]
    except BaseException:
        tickets[0] = CANCELLED
        raise


def aligned(shape: int | tuple[int, ...], dtype: Any) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    n_bytes = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + 128, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.__array_interface__["data"][0] % 64)


def readonly(array: Array) -> Array:
    """A read-only C-ordered view. Numba would compile once more for each of writable and read-only."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
