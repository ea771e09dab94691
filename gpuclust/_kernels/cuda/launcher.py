"""This module compiles Triton kernels and launches them on CuPy's current device and stream, without PyTorch.

A kernel is specialised by its constants and its arrays' dtypes alone: every integer is 64 bits wide and every array
starts on a 16-byte boundary. So the configurations are few, and can all be compiled without a GPU.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import Backend

_TYPES = {"float16": "*fp16", "float32": "*fp32", "float64": "*fp64", "int32": "*i32", "int64": "*i64"}
_compiling = threading.RLock()


class Configuration(NamedTuple):
    kernel: Any
    types: tuple[Any, ...]
    constants: tuple[tuple[str, int], ...]
    warps: int
    stages: int


class Launcher:
    """A launcher runs kernels for one backend, and must be used inside that backend's `active` context."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    @property
    def architecture(self) -> int:
        return int(self.backend.device.compute_capability)

    def __call__(
        self,
        kernel: Any,
        grid: tuple[int, ...],
        *args: Any,
        warps: int = 4,
        stages: int = 2,
        **constants: int,
    ) -> None:
        """Launch a kernel on arrays, integers and named tuples of them. Arrays that it writes must be new ones."""
        args = _mapped(lambda leaf: int(leaf) if isinstance(leaf, int) else self.laid_out(leaf), args)
        types = _mapped(lambda leaf: "i64" if isinstance(leaf, int) else _TYPES[leaf.dtype.name], args)
        ordered = tuple((name, constants[name]) for name in kernel.arg_names[len(args) :])
        self._run(Configuration(kernel, types, ordered, warps, stages), (*grid, 1, 1)[:3], args)

    def laid_out(self, array: Array) -> Array:
        """Return `array`, or a copy of it if it is not C-ordered and aligned."""
        return array if array.flags.c_contiguous and array.data.ptr % 16 == 0 else array.copy(order="C")

    def halves(self, shape: tuple[int, int]) -> Array:
        """Allocate an uninitialised array of float16, a dtype that the array API lacks."""
        return import_module("cupy").empty(shape, "float16")

    def _run(self, configuration: Configuration, grid: tuple[int, ...], args: tuple[Any, ...]) -> None:
        # CuPy's pool reuses memory in stream order, so an address stays good for the kernel after its array is freed.
        addresses = _mapped(lambda leaf: leaf if isinstance(leaf, int) else leaf.data.ptr, args)
        binary = _binary_on(self.backend.device.id, self.architecture, configuration)
        stream = import_module("cupy").cuda.get_current_stream().ptr
        binary[grid](*addresses, *(value for _, value in configuration.constants), stream=stream)


def compiled(configuration: Configuration, architecture: int, driver: int = 13_000) -> Any:
    kernel, types, constants, warps, stages = configuration
    signature = dict(zip(kernel.arg_names, [*types, *["constexpr"] * len(constants)], strict=True))
    aligned = {path: [["tt.divisibility", 16]] for path in _pointer_paths(types)}
    # Fusing a product and a sum would change the last bits of exact distances, so kernels ask for `fma` by name.
    options = {"num_warps": warps, "num_stages": stages, "enable_fp_fusion": False}
    source = ASTSource(kernel, signature, dict(constants), aligned)
    with _compiling, triton.knobs.nvidia.scope():
        if driver < 13_000:
            # Triton 3.9 would assemble for Hopper and later with CUDA 13, whose binaries an older driver cannot load.
            triton.knobs.nvidia.ptxas_blackwell = triton.knobs.nvidia.ptxas.path
        return triton.compile(source, target=GPUTarget("cuda", architecture, 32), options=options)


def tiles_of(count: int, size: int) -> int:
    return -(-count // size)


@cache
def _binary_on(device: int, architecture: int, configuration: Configuration) -> Any:
    """Compile a kernel and load it onto the current device. Each device needs a binary of its own."""

    def load() -> Any:
        binary = compiled(configuration, architecture, import_module("cupy").cuda.runtime.driverGetVersion())
        binary[1, 1, 1]  # Choosing a grid loads the binary and Triton's launcher, which is cached too.
        return binary

    return despite_cache_trouble(load)


def despite_cache_trouble(build: Callable[[], Any]) -> Any:
    """Call `build`, which uses Triton's disk cache, so that a damaged, full or read-only cache does not make it fail.

    The second attempt compiles afresh, which overwrites a damaged entry. The third uses a temporary folder.
    """
    with _compiling:
        with suppress(Exception):
            return build()
        with suppress(Exception), triton.knobs.compilation.scope():
            triton.knobs.compilation.always_compile = True
            return build()
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder, triton.knobs.cache.scope():
            triton.knobs.cache.dir = folder
            return build()


def _mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    if not isinstance(tree, tuple):
        return function(tree)
    return getattr(tree, "_make", tuple)(_mapped(function, branch) for branch in tree)


def _pointer_paths(types: Any, path: tuple[int, ...] = ()) -> list[tuple[int, ...]]:
    if isinstance(types, str):
        return [path] if types.startswith("*") else []
    return [found for index, branch in enumerate(types) for found in _pointer_paths(branch, (*path, index))]
