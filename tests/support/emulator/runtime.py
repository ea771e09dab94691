"""Answering CuPy's calls into the CUDA runtime and driver on the host.

CuPy's compiled modules reach those functions through Cython's capsules, which they read as they are imported. So the
capsules are pointed at the functions here first. Device memory is ordinary memory, and all work is done at once.
"""

import ctypes
import os
from itertools import count
from types import SimpleNamespace

import numpy as np

from tests.support.emulator import builds, counts

device = SimpleNamespace(architecture=90, total_bytes=80 * 2**30, free_bytes=79 * 2**30, fresh_word=0xFFF8FF00)
"""An H100, which a test may patch. Fresh memory holds a word that is NaN in any float dtype, or a negative integer."""
pinned_allocations = {}
"""The size of the pinned memory at each address."""
download_watchers = []
"""Each of these functions is given the bytes of every copy to the host."""

_HOST_TO_DEVICE, _DEVICE_TO_HOST = 1, 2
_ALIGNMENT = 512
_C_TYPES = {
    "intptr_t": ctypes.c_ssize_t,
    "size_t": ctypes.c_size_t,
    "unsigned int": ctypes.c_uint,
    "PyObject *": ctypes.py_object,
}

_libc = ctypes.CDLL(None)
_libc.aligned_alloc.restype, _libc.aligned_alloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t] * 2
_libc.wmemset.argtypes = [ctypes.c_void_p, ctypes.c_uint, ctypes.c_size_t]
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_point_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetPointer", ctypes.pythonapi)
)
_kernels = {}
_handles = count(3)  # CUDA reserves the lower numbers for its default streams.


def memory_at(address, shape, dtype, strides=None):
    """View device memory as a NumPy array. Strides are in bytes."""
    interface = {"data": (address or _ALIGNMENT, False), "shape": tuple(shape), "typestr": np.dtype(dtype).str}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"strides": strides, "version": 3}))


def memory_of(array):
    """View a CuPy array as a NumPy array, which keeps it alive. That is not counted as a transfer."""
    interface = memory_at(array.data.ptr, array.shape, array.dtype, array.strides).__array_interface__
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def _allocate(n_bytes):
    return _libc.aligned_alloc(_ALIGNMENT, (n_bytes // _ALIGNMENT + 1) * _ALIGNMENT)


def _allocate_pinned(n_bytes, flags):
    pinned_allocations[address := _allocate(n_bytes)] = n_bytes
    return address


def _is_pinned(address):
    return any(start <= address < start + size for start, size in list(pinned_allocations.items()))


def _copy(target, source, n_bytes, kind, stream=None):
    if kind == _HOST_TO_DEVICE:
        counts.note_upload(n_bytes)
    elif kind == _DEVICE_TO_HOST:
        counts.note_download(n_bytes, _is_pinned(target))
        for watch in download_watchers:
            watch(memory_at(source, [n_bytes], "u1"))
        if stream is None:
            counts.note_wait()
    else:
        counts.note_launch("memcpy")
    ctypes.memmove(target, source, n_bytes)


def _fill(target, byte, n_bytes, stream=None):
    counts.note_launch("memset")
    ctypes.memset(target, byte, n_bytes)


def _attribute(attribute, _):
    warp_size, n_multiprocessors, major, minor = 10, 16, 75, 76
    known = {warp_size: 32, n_multiprocessors: 132, major: device.architecture // 10, minor: device.architecture % 10}
    return known.get(attribute, 1024)  # The others that CuPy reads are limits on threads.


def _new_handle(*_):
    return next(_handles)


def _wait(*_):
    counts.note_wait()


def _launch(handle, *dimensions_and_pointers):
    *dimensions, _, _, arguments, _ = dimensions_and_pointers
    counts.note_launch(_kernels[handle].name)
    _kernels[handle].run(dimensions[:3], dimensions[3:], arguments)


_RUNTIME = {
    "getDeviceCount": lambda: 1,
    "getDeviceProperties": lambda _: {"name": b"an emulated GPU", "warpSize": 32},
    "deviceGetAttribute": _attribute,
    "driverGetVersion": lambda: 13_000,
    "runtimeGetVersion": lambda: 13_000,
    "memGetInfo": lambda: (device.free_bytes, device.total_bytes),
    "malloc": _allocate,
    "hostAlloc": _allocate_pinned,
    "pointerGetMemoryType": lambda address: int(_is_pinned(address)),
    "streamQuery": lambda _: 0,
    "eventQuery": lambda _: 0,
    **dict.fromkeys(["memcpy", "memcpyAsync"], _copy),
    **dict.fromkeys(["memset", "memsetAsync"], _fill),
    **dict.fromkeys(["deviceSynchronize", "streamSynchronize", "eventSynchronize"], _wait),
    **dict.fromkeys(["streamCreate", "streamCreateWithFlags", "streamCreateWithPriority"], _new_handle),
    **dict.fromkeys(["eventCreate", "eventCreateWithFlags"], _new_handle),
    # A string names a function of `grid.cpp`. Pinned memory is never freed, so `pinned_allocations` stays true.
    **dict.fromkeys(["getDevice", "streamIsCapturing"], "return_zero"),
    **dict.fromkeys(["setDevice", "_ensure_context", "streamDestroy", "streamWaitEvent"], "return_none"),
    **dict.fromkeys(["eventRecord", "eventDestroy", "freeHost"], "return_none"),
    "free": "free_memory",
}
_DRIVER = {
    "ctxGetCurrent": lambda: 1,
    "moduleLoadData": _new_handle,
    "moduleGetFunction": lambda module, name: module,
    "moduleUnload": "return_none",
    "launchKernel": _launch,
}


def _replace(module, name, function):
    """Make both Cython's and Python's callers of `module.name` reach `function`."""
    capsule = module.__pyx_capi__[name]
    result, _, parameters = _capsule_name(capsule).decode().removesuffix(")").partition("(")
    parameters = [each for each in parameters.partition("int __pyx_skip_dispatch")[0].split(", ") if each]
    types = [_C_TYPES.get(each.strip(), ctypes.c_int) for each in (result, *parameters) if each != "void"]
    pointer = ctypes.PYFUNCTYPE(*types)((function, builds.shim()) if isinstance(function, str) else function)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pointer))  # CuPy keeps its address until the process ends.
    _point_capsule(capsule, ctypes.cast(pointer, ctypes.c_void_p))
    setattr(module, name, pointer if isinstance(function, str) else function)


def replace_cuda():
    os.environ["CUPY_ACCELERATORS"] = ""  # Without CUB, every reduction is a kernel that CuPy generates.
    from cupy_backends.cuda.api import driver, runtime

    for module, functions in (runtime, _RUNTIME), (driver, _DRIVER):
        for name, function in functions.items():
            _replace(module, name, function)

    import cupy

    class Module(cupy.cuda.function.Module):
        """A module builds a kernel when CuPy asks for it by name."""

        def __init__(self, source, *_, **__):
            self.source = source

        def get_function(self, name):
            loaded = cupy.cuda.function.Module()
            loaded.load(b"")
            _kernels[loaded.ptr] = builds.Kernel(self.source, name)
            return loaded.get_function(name)

    def allocate_poisoned(n_bytes):
        memory = pool.malloc(n_bytes)
        _libc.wmemset(memory.ptr, device.fresh_word, -(-n_bytes // 4))
        return memory

    pool = cupy.get_default_memory_pool()
    cupy.cuda.compiler._compile_module_with_cache = Module
    cupy.cuda.set_allocator(allocate_poisoned)
