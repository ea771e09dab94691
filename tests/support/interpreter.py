"""Triton's interpreter, made stricter than it is and about as inexact as a GPU may be.

Every load and store must fall inside one of the launch's arrays, fresh memory is poisoned, integers are 64 bits wide as
in a compiled launch, and products round as tensor cores do at their worst.
"""

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from gpuclust._backend.backend import Backend
from gpuclust._kernels.cuda import launcher
from tests.support.stand_in import StandInLauncher, memory_of, route_to

_extents = np.empty((0, 2), np.uint64)


def truncated(values, n_bits):
    """Rounded toward zero, to `n_bits` significant bits."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.trunc(np.ldexp(fractions, n_bits)), exponents - n_bits)


def tensor_core_product(left, right, running):
    """Exact products, added eight at a time after each addend is cut to the 24 bits of the largest."""
    left, right, running = (array.astype(np.float64) for array in (left, right, running))
    for first in range(0, left.shape[1], 8):
        terms = np.concatenate([left.T[first : first + 8, :, None] * right[first : first + 8, None], running[None]])
        exponents = np.frexp(np.abs(terms).max(axis=0))[1] - 24
        running = truncated(np.ldexp(np.trunc(np.ldexp(terms, -exponents)).sum(axis=0), exponents), 24)
    return running.astype(np.float32)


def tf32x3_product(left, right, running):
    """Each operand is its nearest TF32 value plus a remainder, of which the hardware reads the first 11 bits."""
    big_left, big_right = ((side.view(np.int32) + 2**12 & -(2**13)).view(np.float32) for side in (left, right))
    small = tensor_core_product(truncated(left - big_left, 11), big_right, np.zeros_like(running))
    small = tensor_core_product(big_left, truncated(right - big_right, 11), small)
    return tensor_core_product(big_left, big_right, small) + running


def _dot(builder, left, right, running, precision, _):
    if left.data.dtype == np.float64:
        return interpreter.TensorHandle(left.data @ right.data + running.data, running.dtype.scalar)
    assert left.data.dtype == np.float16 or "x3" in str(precision), precision
    product = tensor_core_product if left.data.dtype == np.float16 else tf32x3_product
    data = product(np.ascontiguousarray(left.data), np.ascontiguousarray(right.data), running.data)
    return interpreter.TensorHandle(data, running.dtype.scalar)


def _bounded(access, mask_at):
    def checked(builder, *args, **options):
        pointers = next(arg for arg in args if isinstance(arg, interpreter.TensorHandle))
        used = pointers.data[np.broadcast_to(args[mask_at].data, pointers.data.shape).astype(bool)]
        assert not used.size or ((_extents[:, 0] <= used.min()) & (used.max() < _extents[:, 1])).any(), "out of bounds"
        return access(builder, *args, **options)

    return checked


def _tensor(leaf):
    if isinstance(leaf, int):
        return tl.tensor(interpreter.TensorHandle(np.array([leaf], np.int64), tl.int64), tl.int64)
    kind = tl.pointer_type(getattr(tl, leaf.dtype.name))
    return tl.tensor(interpreter.TensorHandle(np.array([leaf.ctypes.data], np.uint64), kind), kind)


class Interpreter(StandInLauncher):
    def _run(self, configuration, grid, args):
        global _extents
        super()._run(configuration, grid, args)
        leaves = []
        launcher._mapped(leaves.append, args)
        arrays = [leaf for leaf in leaves if not isinstance(leaf, int)]
        _extents = np.array([(array.ctypes.data, array.ctypes.data + array.nbytes) for array in arrays], np.uint64)
        # The launch itself patches `triton.language`; the library's own functions see it as `triton.language.core`.
        patches = interpreter._patch_lang(tl.standard.sum.fn)
        try:
            with np.errstate(all="ignore"):
                configuration.kernel[grid](*launcher._mapped(_tensor, args), **dict(configuration.constants))
        finally:
            patches.restore()


def _poisoned(empty):
    def allocate(backend, *args):
        array = empty(backend, *args)
        memory = memory_of(array)
        memory[...] = np.nan if memory.dtype.kind == "f" else -(2**30)
        return array

    return allocate


def _call(function, *args, **options):
    """Triton patches its whole language again for each call of a device function, which is most of its time."""
    return function.rewrite()(*args, **options)


def install(monkeypatch):
    route_to(Interpreter, monkeypatch.setattr)
    builder, executor = interpreter.InterpreterBuilder, interpreter.GridExecutor
    monkeypatch.setattr(Backend, "empty", _poisoned(Backend.empty))
    # These two copy PyTorch tensors to and from the host; our buffers are there already.
    monkeypatch.setattr(executor, "_init_args_hst", lambda self, args, options: (args, options))
    monkeypatch.setattr(executor, "_restore_args_dev", lambda *args: None)
    monkeypatch.setattr(interpreter.InterpretedFunction, "__call__", _call)
    monkeypatch.setattr(builder, "create_dot", _dot)
    for name, mask_at in [("create_masked_load", 1), ("create_masked_store", 2), ("create_atomic_rmw", 3)]:
        monkeypatch.setattr(builder, name, _bounded(getattr(builder, name), mask_at))
    # A launch takes a tenth of a second here, so the default k-means searches no further than its first descent.
    for name, value in {"_N_SAMPLES": 1, "FEW_CENTERS": 0, "_MAX_ROUNDS": 0}.items():
        monkeypatch.setattr(f"gpuclust.cluster._kmeans.kmeans_auto.{name}", value)
    monkeypatch.setattr("gpuclust.cluster._kmeans.kmeans_auto.STRETCH", 1.0)
    for name, value in {"_KMEANS_STARTS": 1, "_KMEANS_ROUNDS": 0}.items():
        monkeypatch.setattr(f"gpuclust.mixture._starts.{name}", value)
