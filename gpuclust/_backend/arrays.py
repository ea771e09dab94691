"""Which library an array belongs to, and moving arrays between libraries and devices."""

import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""An array of any supported library. The array API standard defines no static type."""

STAND_IN = "array_api_strict"
"""The library that stands in for a GPU in tests: its devices refuse hidden host copies."""


def library_of(array: object) -> str:
    """The library that computes on `array` where it lies. Lists, frames and the like count as NumPy's."""
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        return "cupy"
    return STAND_IN if type(array).__module__.startswith(STAND_IN) else "numpy"


def to_host(array: Array) -> Array:
    """`array` in NumPy, without a copy if it already is. Waits for its device."""
    library = library_of(array)
    if library == "cupy":
        return array.get()
    if library == STAND_IN:
        return np.from_dlpack(array.to_device(sys.modules[STAND_IN].Device("CPU_DEVICE")))
    return np.asarray(array)


def to_device(array: Array, library: str, device: Any) -> Array:
    """`array` in `library` on `device`, without a copy if it is already there."""
    if library == "numpy":
        return to_host(array)
    if library_of(array) != library:
        array = to_host(array)
    if library == "cupy":
        with device:
            return sys.modules[library].asarray(array)
    return sys.modules[library].asarray(array, device=device)


def like(array: Array, model: object) -> Array:
    """`array` with the array type and device of `model`."""
    return to_device(array, library_of(model), getattr(model, "device", None))
