"""Triton's interpreter, made stricter than it is and about as inexact as a GPU may be.

It takes the place of the compiled binary, so all of the launcher's own code runs. Every load and store must fall inside
one of the launch's arrays, integers are 64 bits wide as in a compiled launch, and products round as tensor cores do at
their worst.
"""

import threading

import cupy
import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from gpuclust._backend import gpu
from gpuclust._kernels.cuda import launcher
from tests.support.emulator import counts

launched = set()
"""The configurations that have been launched."""

_extents = np.empty((0, 2), np.uint64)
_one_at_a_time = threading.Lock()  # The interpreter keeps a launch's state in globals.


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


def _tensors(types, values):
    """Turn a launch's addresses and integers into the interpreter's values."""
    if isinstance(types, tuple):
        return getattr(types, "_make", tuple)(_tensors(*pair) for pair in zip(types, values, strict=True))
    kind = tl.str_to_ty(types, None)
    assert not kind.is_ptr() or values % 16 == 0, "an array is not aligned"
    return tl.tensor(interpreter.TensorHandle(np.array([values], np.uint64 if kind.is_ptr() else np.int64), kind), kind)


def _extents_of(tree):
    if isinstance(tree, tuple):
        return [extent for branch in tree for extent in _extents_of(branch)]
    return [(tree.data.ptr, tree.data.ptr + tree.nbytes)] if isinstance(tree, cupy.ndarray) else []


def interpret(configuration, grid, values):
    # The launch itself patches `triton.language`; the library's own functions see it as `triton.language.core`.
    patches = interpreter._patch_lang(tl.standard.sum.fn)
    try:
        with np.errstate(all="ignore"):
            configuration.kernel[grid](*_tensors(configuration.types, values), **dict(configuration.constants))
    finally:
        patches.restore()


def _call(function, *args, **options):
    """Triton patches its whole language again for each call of a device function, which is most of its time."""
    return function.rewrite()(*args, **options)


def _remember_types():
    """Half of the interpreter's time would go on describing the same few types and shapes again for each value."""
    describe_block, describe_tensor, find_dtype = tl.block_type.__init__, tl.tensor.__init__, interpreter._get_np_dtype
    blocks, tensors, dtypes = {}, {}, {}

    def block_type(self, element_ty, shape):
        if (key := (element_ty.name, *map(int, shape))) not in blocks:
            describe_block(self, element_ty, shape)
            blocks[key] = vars(self)
        self.__dict__ = blocks[key]

    def tensor(self, handle, type):
        if type.name not in tensors:
            describe_tensor(self, None, type)
            tensors[type.name] = vars(self).copy()
        vars(self).update(tensors[type.name], handle=handle)

    def numpy_dtype(kind):
        if kind.name not in dtypes:
            dtypes[kind.name] = find_dtype(kind)
        return dtypes[kind.name]

    tl.block_type.__init__, tl.tensor.__init__, interpreter._get_np_dtype = block_type, tensor, numpy_dtype


def _with_integers_for_any_numpy(patch_tensors):
    """Triton 3.6 calls `int` on an array of one element, which NumPy 2.4 refuses."""

    def patch(tensor, scope):
        patch_tensors(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    return patch


def replace_launches():
    _remember_types()
    interpreter._patch_lang_tensor = _with_integers_for_any_numpy(interpreter._patch_lang_tensor)
    launch, laid_out, extents = launcher.Launcher.__call__, launcher.Launcher.laid_out, []

    def launch_within_bounds(self, kernel, grid, *args, **options):
        with _one_at_a_time:
            extents[:] = _extents_of(args)
            launch(self, kernel, grid, *args, **options)

    def noting_copies(self, array):
        extents.extend(_extents_of(copy := laid_out(self, array)))
        return copy

    def binary_on(device, architecture, configuration):
        def run(grid, values, stream):
            global _extents
            assert 0 < min(grid) <= max(grid[1:]) < 2**16, f"CUDA refuses the grid {grid}"
            counts.note_launch(configuration.kernel.__name__)
            launched.add(configuration)
            _extents = np.array(extents, np.uint64)
            interpret(configuration, grid, values)

        return run

    launcher.Launcher.__call__, launcher.Launcher.laid_out = launch_within_bounds, noting_copies
    launcher._binary_on = binary_on
    gpu._pytorch_problem = lambda *_, **__: ""  # The interpreter needs no driver, and so no PyTorch to find one.
    builder, executor = interpreter.InterpreterBuilder, interpreter.GridExecutor
    # These two copy PyTorch tensors to and from the host; our buffers are there already.
    executor._init_args_hst = lambda self, args, options: (args, options)
    executor._restore_args_dev = lambda *args: None
    interpreter.InterpretedFunction.__call__ = _call
    builder.create_dot = _dot
    for name, mask_at in [("create_masked_load", 1), ("create_masked_store", 2), ("create_atomic_rmw", 3)]:
        setattr(builder, name, _bounded(getattr(builder, name), mask_at))
