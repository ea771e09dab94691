"""This module tells which library an array belongs to, and moves arrays between libraries and devices."""

import sys
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from gpuclust._backend.transfer import download, upload

Array: TypeAlias = Any
"""This is an array of any supported library. The array API standard defines no static type."""

STAND_IN = "array_api_strict"
"""This library stands in for a GPU in tests, because its devices refuse hidden copies to the host."""
_DLPACK_CUDA = (2, 13)  # These are DLPack's codes for CUDA's device memory and managed memory.


def is_lazy(array: Any) -> bool:
    """Say whether this is a Dask collection. The type is asked, because a frame searches its columns for a name."""
    return hasattr(type(array), "__dask_graph__") and array.__dask_graph__() is not None


def is_sparse(array: Any) -> bool:
    """Say whether this is one of SciPy's or CuPy's sparse matrices or arrays, without importing either library."""
    return hasattr(type(array), "tocsr") and any(
        name in sys.modules and sys.modules[name].issparse(array) for name in ("scipy.sparse", "cupyx.scipy.sparse")
    )


def library_of(array: Any) -> str:
    """Name the library that computes on `array` where it lies. Lists, frames and the like count as NumPy's."""
    if isinstance(array, np.ndarray):
        return "numpy"
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        return "cupy"
    if type(array).__module__.startswith(STAND_IN):
        return STAND_IN
    if is_lazy(array):
        return library_of(getattr(array, "_meta", None))
    if is_sparse(array):
        return library_of(getattr(array, "data", None))
    return "cupy" if _is_foreign(array) and array.__dlpack_device__()[0] in _DLPACK_CUDA else "numpy"


def gpu_of(array: Any) -> int | None:
    """Return the number of the GPU that holds `array`, or None if no GPU does."""
    on_gpu = library_of(array) == "cupy" and not is_lazy(array)
    return int((array.data if is_sparse(array) else array).__dlpack_device__()[1]) if on_gpu else None


def _is_foreign(array: object) -> bool:
    """Say whether this is a PyTorch tensor, or another library's array that DLPack can share.

    A frame is ruled out by its type, because it would search its columns for the name of the method.
    """
    known = isinstance(array, np.ndarray) or type(array).__module__.startswith(("cupy", STAND_IN))
    return not known and not hasattr(type(array), "columns") and hasattr(array, "__dlpack__")


def native(array: Any) -> Array:
    """Return a NumPy or CuPy view of another library's array. Anything else is returned as it is."""
    if not _is_foreign(array):
        return array
    array = array.detach() if hasattr(array, "detach") else array
    if "bfloat16" in str(getattr(array, "dtype", "")):
        xp = _namespace_of(array)
        array = xp.astype(array, xp.float32)
    return import_module(library_of(array)).from_dlpack(array)


def _namespace_of(array: Any) -> Any:
    return import_module("array_api_compat").array_namespace(array)


def to_host(array: Array) -> Array:
    """Convert `array` to NumPy, which waits for its device. A NumPy array is not copied."""
    if isinstance(array, np.ndarray):
        return np.asarray(array)
    array = array.compute() if is_lazy(array) else native(array)
    library = library_of(array)
    if library == "cupy":
        return download(array)
    if library == STAND_IN:
        return np.from_dlpack(array.to_device(sys.modules[STAND_IN].Device("CPU_DEVICE")))
    return np.asarray(array)


def copy_to_host(array: Array, out: Array) -> None:
    """Set a C-ordered NumPy array to `array`. A GPU first casts that, so that only the bytes of `out` cross the bus."""
    if library_of(array) == "cupy":
        download(array.astype(out.dtype, copy=False), out)
    else:
        out[...] = to_host(array)


def to_device(array: Array, library: str, device: Any) -> Array:
    """Move `array` to `device` in `library`. An array that is already there is not copied."""
    if library == "numpy":
        return to_host(array)
    array = to_host(array) if library_of(array) != library or is_lazy(array) else native(array)
    if library == "cupy":
        with device:
            return upload(array, array.dtype) if isinstance(array, np.ndarray) else sys.modules[library].asarray(array)
    return sys.modules[library].asarray(array, device=device)


def to_input_type(array: Array, model: Any) -> Array:
    """Give `array` the array type and the device of `model`. A lazy result stays lazy."""
    if is_lazy(array):
        return array
    library = library_of(model)
    if library == "numpy":
        array = to_host(array)
    else:
        device = import_module("cupy").cuda.Device(gpu_of(model)) if library == "cupy" else model.device
        array = to_device(array, library, device)
    can_share = _is_foreign(model) and import_module("array_api_compat").is_array_api_obj(model)
    return _namespace_of(model).from_dlpack(array) if can_share else array


def is_stored_by_columns(matrix: Array) -> bool:
    """Say whether a matrix is in Fortran order. Only NumPy matrices are ever kept in that order."""
    return isinstance(matrix, np.ndarray) and bool(matrix.strides[0] <= matrix.strides[1])


def powers_of_two(xp: Any, exponents: Array) -> Array:
    """Raise 2 to whole float64 powers, exactly. CUDA's `pow` may be an ulp out, and the standard has no `ldexp`."""
    if library_of(exponents) == STAND_IN:
        return 2.0**exponents
    return xp.ldexp(xp.ones_like(exponents), xp.astype(exponents, xp.int32))
