"""This module converts real numbers of any dtype and layout to the form that is computed with."""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, library_of, to_host
from gpuclust._backend.backend import Backend
from gpuclust._backend.transfer import upload


@cache
def working_dtype(dtype: Any) -> Any:
    """Choose float32 if it holds every value of a NumPy dtype exactly, and otherwise float64."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def in_working_form(array: Array, backend: Backend, any_order: bool = False) -> Array:
    """Put an array on the backend's device, in C order and the working dtype. It is copied only if it must be.

    With `any_order`, a Fortran-ordered array may stay so on the host.
    """
    xp = backend.xp
    if library_of(array) == backend.name and not hasattr(array.dtype, "itemsize"):
        single = array.dtype in (xp.float32, xp.bool, xp.int8, xp.uint8, xp.int16, xp.uint16)
        return xp.astype(array, xp.float32 if single else xp.float64, copy=False)
    if library_of(array) != backend.name:
        array = to_host(array)
    if isinstance(array, np.ndarray) and backend.name == "cupy":
        with backend.device:
            return upload(array, working_dtype(array.dtype))
    if isinstance(array, np.ndarray) and array.ndim == 2 and array.size:
        flags, dtype = array.flags, working_dtype(array.dtype)
        ordered = flags.c_contiguous or (any_order and flags.f_contiguous and backend.name == "numpy")
        return backend.asarray(
            array if ordered and flags.aligned and array.dtype == dtype else backend.host_copy(array, dtype)
        )
    unaligned = isinstance(array, np.ndarray) and not array.flags.aligned
    with np.errstate(over="ignore"):  # A long double that is too large for float64 is later reported as an infinity.
        return backend.asarray(array.astype(working_dtype(array.dtype), order="C", copy=unaligned))


def upload_block(array: Array, backend: Backend) -> Array:
    """Convert a host array as `in_working_form` does, on a thread that prepares the next block in advance.

    To a GPU it goes through pinned memory on a stream of its own, so that the copy overlaps the kernels.
    """
    if backend.name != "cupy":
        return in_working_form(array, backend)
    with backend.active(), _upload_stream(backend.device.id) as stream:
        uploaded = upload(array, working_dtype(array.dtype))
        stream.synchronize()
    return uploaded


@cache
def _upload_stream(device: int) -> Any:
    """Make a stream on the current device. Any but a non-blocking one would take turns with the default stream."""
    return import_module("cupy").cuda.Stream(non_blocking=True)
