"""This module chooses the backend when a call is made."""

import copyreg
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from gpuclust._backend.arrays import STAND_IN, gpu_of, is_lazy, library_of
from gpuclust._backend.backend import Backend
from gpuclust._backend.gpu import cupy_problem
from gpuclust._backend.parameters import check_choice, check_integer, check_number
from gpuclust._backend.record import CallRecord
from gpuclust._backend.threads import default_threads

BACKENDS = ("numpy", "cupy", "auto")
_KERNELS = ("auto", "portable", "fused")
# Within both limits, the CPU finishes in about the time that a GPU would spend on launches alone. The limit on rows is
# for the methods that compare every pair of them. `gpu_check` times a job of this size on both.
_SMALL_ROWS, _SMALL_VALUES = 2**14, 2**20


class _Settings(NamedTuple):
    backend: str | None = None
    kernels: str = "auto"
    threads: int | None = None
    memory: int | None = None


_DEFAULTS = _Settings()
_settings = ContextVar("gpuclust_settings", default=_DEFAULTS)


def available_backends() -> list[str]:
    """Name the backends that work on this machine.

    The command ``gpuclust backends`` says how to get the rest.

    Returns
    -------
    list of str
        The list holds "numpy", followed by "cupy" if CuPy is installed and can compute on a GPU.

    Examples
    --------
    >>> "numpy" in available_backends()
    True
    """
    return ["numpy"] if cupy_problem() else ["numpy", "cupy"]


@contextmanager
def use_backend(
    backend: str | None = None, *, kernels: str | None = None, threads: int | None = None, memory: float | None = None
) -> Iterator[None]:
    """Choose where the calls inside a ``with`` block compute, in the current thread.

    An estimator's own ``backend=`` wins over this, and this wins over the ``GPUCLUST_BACKEND`` environment
    variable. With none of them set, a call computes where its input lies. Arguments left as None keep the
    value of the enclosing block.

    Parameters
    ----------
    backend : {"numpy", "cupy", "auto"}, optional
        The array library to compute with. "auto" is the GPU if one works, except for small data that is on the host.
    kernels : {"auto", "portable", "fused"}, optional
        "portable" runs plain array code. "fused" runs compiled kernels, and raises if the backend has none.
        "auto" compiles only for inputs large enough to gain from it.
    threads : int, optional
        A call uses at most this many CPU threads. The default is the number of CPUs that this process may use,
        capped by ``OMP_NUM_THREADS``. Results do not depend on it.
    memory : int, optional
        Data that would need more than this many bytes, with what is derived from it, is streamed a block at a
        time. The default is four fifths of the memory that is available on the host or the GPU, and on the host at
        most half of the machine's, the container's or the process's limit.

    Yields
    ------
    None
        The settings hold until the ``with`` block ends.

    Raises
    ------
    ValueError
        If an argument is not one of the allowed values.

    Examples
    --------
    >>> from gpuclust import KMeans
    >>> with use_backend("numpy", kernels="portable", threads=1):
    ...     KMeans(2).fit([[0.0], [1.0], [9.0]]).kernels_
    'portable'
    """
    outer = _settings.get()
    token = _settings.set(
        _Settings(
            outer.backend if backend is None else check_choice("backend", backend, BACKENDS),
            outer.kernels if kernels is None else check_choice("kernels", kernels, _KERNELS),
            outer.threads if threads is None else check_integer("threads", threads),
            outer.memory if memory is None else int(check_number("memory", memory, 1)),
        )
    )
    try:
        yield
    finally:
        _settings.reset(token)


def has_memory_budget() -> bool:
    return _settings.get().memory is not None


@cache
def _host_namespace() -> Any:
    return import_module("gpuclust._backend.host_namespace")


def resolve_backend(requested: str | None, X: Any, kept: Any = None) -> Backend:
    """Choose the backend for one public call on `X`.

    `kept` stands for the rows that a model keeps and will compare X with. A call without X follows them.
    """
    settings, X = _settings.get(), kept if X is None else X
    name = settings.backend if requested is None else check_choice("backend", requested, BACKENDS)
    if name is None and (from_environment := os.environ.get("GPUCLUST_BACKEND")):
        name = check_choice("GPUCLUST_BACKEND", from_environment, BACKENDS)
    if name == "auto":
        is_small = _is_small_and_on_host(X) and (kept is None or _is_small_and_on_host(kept))
        name = "numpy" if is_small else available_backends()[-1]
    name = name or library_of(X)

    if name == "numpy":
        threads = settings.threads or default_threads()
        return Backend(name, _host_namespace(), "cpu", settings.kernels, threads, memory=settings.memory)
    if name == STAND_IN:
        return Backend(name, import_module(name), X.device, settings.kernels)
    if problem := cupy_problem():
        raise RuntimeError(f'The "cupy" backend is not available (backend="auto" would use the CPU). {problem}')
    device = import_module("cupy").cuda.Device(gpu_of(X if library_of(X) == name else kept))
    true_float32 = os.environ.get("CUPY_TF32", "0") in ("", "0") and os.environ.get("NVIDIA_TF32_OVERRIDE") != "1"
    return Backend(
        name, import_module("array_api_compat.cupy"), device, settings.kernels, 1, true_float32, settings.memory
    )


def _is_small_and_on_host(X: Any) -> bool:
    if is_lazy(X) or library_of(X) != "numpy":
        return False
    shape = (len(X),) if isinstance(X, list | tuple) else getattr(X, "shape", None)
    return shape is not None and math.prod(shape[:1]) <= _SMALL_ROWS and math.prod(shape) <= _SMALL_VALUES


def host_backend(backend: Backend) -> Backend:
    """Return the CPU's backend for the same call, whose choices go into the same record."""
    return backend if backend.on_host else replace(resolve_backend("numpy", None), record=backend.record)


def _pickled(backend: Backend) -> tuple[Any, ...]:
    """Describe a backend for another machine, where it will mean that machine's device."""
    return _unpickled, (backend.name, backend.kernels, backend.threads, backend.memory, backend.record)


def _unpickled(name: str, kernels: str, threads: int, memory: int | None, record: CallRecord) -> Backend:
    return replace(resolve_backend(name, None), kernels=kernels, threads=threads, memory=memory, record=record)


copyreg.pickle(Backend, _pickled)
