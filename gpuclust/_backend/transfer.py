"""This module copies large arrays to and from a GPU through two small pinned buffers.

While one buffer crosses the bus, the host fills or empties the other. Left to itself, CuPy would pin a whole array to
upload it, rounded up to a power of two, and would download through pageable memory.
"""

from importlib import import_module
from typing import Any

import numpy as np

_BUFFER_BYTES = 2**24
_DIRECT_BYTES = 2**20  # Up to here, a copy's fixed cost outweighs its rate, and CuPy's own copy is as good.


def download(array: Any, out: Any = None) -> Any:
    """Copy a CuPy array to a new NumPy array, or into `out`, which has its shape and dtype and is in C order."""
    if array.nbytes <= _DIRECT_BYTES:
        return array.get(out=out)
    cupy, out = import_module("cupy"), np.empty(array.shape, array.dtype) if out is None else out
    with array.device:
        stream, source, target = cupy.cuda.get_current_stream(), array.ravel(), out.reshape(-1)
        earlier = None
        for part, buffer in _parts(source.shape, array.dtype):
            source[part].get(stream, out=buffer, blocking=False)
            if earlier:
                target[earlier[0]] = earlier[1]
            stream.synchronize()
            earlier = part, buffer
    target[part] = buffer
    return out


def upload(array: Any, dtype: Any) -> Any:
    """Copy a NumPy array of any layout to the current device and stream, as a C-ordered array of `dtype`."""
    cupy = import_module("cupy")
    with np.errstate(over="ignore"):  # A long double that is too large for float64 is later reported as an infinity.
        if array.nbytes <= _DIRECT_BYTES:
            return cupy.asarray(np.asarray(array, dtype, "C"))
        stream, out = cupy.cuda.get_current_stream(), cupy.empty(array.shape, dtype)
        for part, buffer in _parts(array.shape, out.dtype):
            buffer[...] = array[part]
            stream.synchronize()  # The other buffer is free after this.
            out[part].set(buffer, stream)
    stream.synchronize()
    return out


def _parts(shape: tuple[int, ...], dtype: Any) -> list[tuple[slice, Any]]:
    """Cut an array's rows into parts, and give them the two buffers in turn. A buffer holds at least one row."""
    step = min(shape[0], max(1, _BUFFER_BYTES // (dtype.itemsize * int(np.prod(shape[1:])))))
    starts = range(0, shape[0], step)
    buffers = [import_module("cupyx").empty_pinned((step, *shape[1:]), dtype) for _ in starts[:2]]
    return [(slice(start, start + step), buffers[turn % 2][: shape[0] - start]) for turn, start in enumerate(starts)]
