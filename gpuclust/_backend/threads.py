"""This module owns all the CPU threads. Its pool runs work that releases the GIL, while BLAS is held to one thread."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

from gpuclust._backend.blas_threads import BlasLimit

Item = TypeVar("Item")
Result = TypeVar("Result")

SORT_CYCLES = 400
"""A stable sort of a large array takes about this many cycles for each element."""
_LONG_CALL = 2**27  # This many cycles take about 50 ms, beside which starting a thread costs nothing.


def default_threads() -> int:
    """Count the CPUs that this process may use, up to OMP_NUM_THREADS, which joblib and Dask set in their workers."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cap = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cpus, int(cap)) if cap.isdecimal() and int(cap) > 0 else cpus


class _Pool:
    """The pool's workers are daemons. Unlike ThreadPoolExecutor's, they serve a thread that outlives the main one."""

    def __init__(self) -> None:
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[..., Any], tuple[Any, ...]]] = SimpleQueue()
        self._lock = threading.Lock()
        self._size = 0

    def submit(self, workers: int, task: Callable[..., Result], *args: Any) -> Future[Result]:
        with self._lock:
            while self._size < workers:
                threading.Thread(target=self._serve, name="gpuclust", daemon=True).start()
                self._size += 1
        future: Future[Result] = Future()
        self._tasks.put((future, task, args))
        return future

    def _serve(self) -> None:
        while True:
            self.run(*self._tasks.get())

    @staticmethod
    def run(future: Future[Any], task: Callable[..., Any], args: tuple[Any, ...]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                _blas_limit.limit_worker()
                future.set_result(task(*args))
            except BaseException as error:
                future.set_exception(error)


_pool, _blas_limit = _Pool(), BlasLimit()
_current_task = threading.local()


def _reset_after_fork() -> None:
    """Replace the pool in a forked child, which has none of its parent's threads but may have inherited their locks."""
    global _pool, _blas_limit
    _blas_limit.restore()
    _pool, _blas_limit = _Pool(), BlasLimit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def serial_blas() -> Any:
    """Return a context in which BLAS neither competes with the pool nor rounds differently for each thread count."""
    return _blas_limit


def submit(workers: int, task: Callable[..., Result], *args: Any) -> Future[Result]:
    """Start `task(*args)` on the pool, grown to at least `workers` threads, in a copy of the caller's context."""
    return _pool.submit(workers, copy_context().run, task, *args)


def wait_for(future: Future[Result]) -> Result:
    """Wait for a task in short spells, since Windows does not deliver Ctrl-C during a wait."""
    while True:
        try:
            future.exception(timeout=0.2)
        except TimeoutError:
            continue
        return future.result()


def on_main_thread() -> bool:
    """Say whether this is the main thread, which is the only one that Python delivers Ctrl-C to."""
    return threading.current_thread() is threading.main_thread()


def interruptible(cycles: float, task: Callable[..., Result], *args: Any) -> Result:
    """Call `task(*args)`, which cannot be stopped midway, in such a way that Ctrl-C need not wait for it.

    This is for one NumPy, BLAS or kernel call that releases the GIL and takes about `cycles`. If that is long, it
    runs on a thread of its own. After Ctrl-C that thread finishes the call, and the result is dropped.
    """
    if cycles < _LONG_CALL or not on_main_thread():
        return task(*args)
    future: Future[Result] = Future()
    arguments = future, copy_context().run, (task, *args)
    threading.Thread(target=_Pool.run, args=arguments, name="gpuclust", daemon=True).start()
    return wait_for(future)


def until_cancelled(items: Iterable[Item]) -> Iterator[Item]:
    """Yield `items` in a long loop of an `ordered_map` task, and end the task if its caller has been interrupted."""
    abandoned = getattr(_current_task, "abandoned", None)
    for item in items:
        if abandoned is not None and abandoned.is_set():
            raise CancelledError
        yield item


def ordered_map(task: Callable[[Item], Result], items: Sequence[Item], threads: int) -> Iterator[Result]:
    """Yield `task(item)` in order, with at most `threads` running and few results waiting.

    Within such a task the items run one after another, since the pool's threads would otherwise wait for themselves.
    """
    if threads == 1 or len(items) <= 1 or hasattr(_current_task, "abandoned"):
        yield from map(task, items)
        return
    slots, abandoned = threading.Semaphore(threads), threading.Event()

    def throttled(item: Item) -> Result:
        with slots:
            _current_task.abandoned = abandoned
            return task(item)

    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(submit(threads, throttled, item))
            if len(pending) > 2 * threads:
                yield wait_for(pending.popleft())
        while pending:
            yield wait_for(pending.popleft())
    finally:
        abandoned.set()
        for future in pending:
            future.cancel()
