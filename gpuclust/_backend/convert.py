"""Bringing real numbers of any dtype and layout into the form that is computed with."""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, library_of, to_host
from gpuclust._backend.backend import Backend


@cache
def working_dtype(dtype: Any) -> Any:
    """float32 if that holds every value of a NumPy dtype exactly, else float64."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def in_working_form(array: Array, backend: Backend, any_order: bool = False) -> Array:
    """C-ordered, of the working dtype, on the backend's device; copied only if it is not all of these.

    With `any_order`, a Fortran-ordered array may stay so on the host.
    """
    xp = backend.xp
    if library_of(array) == backend.name and not hasattr(array.dtype, "itemsize"):
        single = array.dtype in (xp.float32, xp.bool, xp.int8, xp.uint8, xp.int16, xp.uint16)
        return xp.astype(array, xp.float32 if single else xp.float64, copy=False)
    if library_of(array) != backend.name:
        array = to_host(array)
    if isinstance(array, np.ndarray) and array.ndim == 2 and array.size:
        flags, dtype = array.flags, working_dtype(array.dtype)
        ordered = flags.c_contiguous or (any_order and flags.f_contiguous and backend.name == "numpy")
        return backend.asarray(
            array if ordered and flags.aligned and array.dtype == dtype else backend.host_copy(array, dtype)
        )
    unaligned = isinstance(array, np.ndarray) and not array.flags.aligned
    with np.errstate(over="ignore"):  # a long double past float64 is then reported as an infinity
        return backend.asarray(array.astype(working_dtype(array.dtype), order="C", copy=unaligned))


def upload_block(array: Array, backend: Backend) -> Array:
    """`in_working_form` for a host array, from a thread that prepares the next block while this one is computed on.

    To a GPU it goes through pinned memory on a stream of its own, so that the copy overlaps the kernels.
    """
    if backend.name != "cupy":
        return in_working_form(array, backend)
    cupy = import_module("cupy")
    with backend.active():
        pinned = import_module("cupyx").empty_pinned(array.shape, working_dtype(array.dtype))
        with np.errstate(over="ignore"):
            pinned[...] = array
        with _upload_stream(backend.device.id) as stream:
            uploaded = cupy.empty(pinned.shape, pinned.dtype)
            uploaded.set(pinned, stream)
            stream.synchronize()
    return uploaded


@cache
def _upload_stream(device: int) -> Any:
    """On the current device. Any other kind of stream would take turns with the default one."""
    return import_module("cupy").cuda.Stream(non_blocking=True)
