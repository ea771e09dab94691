"""This module compiles Triton kernels and launches them on CuPy's current device and stream, without PyTorch.

A kernel is specialised by its constants and its arrays' dtypes alone: every integer is 64 bits wide and every array
starts on a 16-byte boundary. So the configurations are few, and can all be compiled without a GPU.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeAlias

import cupy
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import Backend
from gpuclust._kernels.compiling import explaining

_TYPES = {"float16": "*fp16", "float32": "*fp32", "float64": "*fp64", "int32": "*i32", "int64": "*i64"}
_NOTICE = "gpuclust is compiling kernels for this GPU, once. Triton keeps them on disk."
_compiling = threading.RLock()

Run: TypeAlias = Callable[[tuple[int, ...], tuple[Any, ...], int], None]
"""A loaded kernel is launched with a grid, its arguments as addresses and integers, and a stream."""
_loaded: dict[tuple[Any, ...], Run] = {}


class Configuration(NamedTuple):
    kernel: Any
    types: tuple[Any, ...]
    constants: tuple[tuple[str, int], ...]
    warps: int
    stages: int
    registers: int | None = None
    """A thread may have this many. If it is None, ptxas chooses, and may spill a few values to fit more threads."""


class Launcher:
    """A launcher runs kernels for one backend, and must be used inside that backend's `active` context."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    @property
    def architecture(self) -> int:
        return _architecture(self.backend.device.id)

    def __call__(
        self,
        kernel: Any,
        grid: tuple[int, ...],
        *args: Any,
        warps: int = 4,
        stages: int = 2,
        registers: int | None = None,
        **constants: int,
    ) -> None:
        """Launch a kernel on arrays, integers and named tuples of them. Arrays that it writes must be new ones."""
        # CuPy's pool reuses memory in stream order, so a copy need only be kept until its kernel is on the stream.
        kinds: list[Any] = []
        copies: list[Array] = []
        values, device = self._addresses(args, kinds, copies), self.backend.device.id
        # Hashing a Triton function is slow, and so its Python function stands for it.
        key = (kernel.fn, device, warps, stages, registers, *constants.items(), *kinds)
        if (run := _loaded.get(key)) is None:
            ordered = tuple((name, constants[name]) for name in kernel.arg_names[len(args) :])
            configuration = Configuration(kernel, _types(args), ordered, warps, stages, registers)
            run = _loaded[key] = _binary_on(device, self.architecture, configuration)
        run((*grid, 1, 1)[:3], values, cupy.cuda.get_current_stream(device).ptr)

    def _addresses(self, args: tuple[Any, ...], kinds: list[Any], copies: list[Array]) -> tuple[Any, ...]:
        """Replace each array by its address, and list the dtypes and classes that tell configurations apart."""
        values: list[Any] = []
        for arg in args:
            if isinstance(arg, int):
                kinds.append(None)
                values.append(+arg)  # This makes an integer of a bool.
            elif isinstance(arg, tuple):
                kinds.append(type(arg))
                values.append(self._addresses(arg, kinds, copies))
            else:
                if (address := arg.data.ptr) % 16 or not arg._c_contiguous:
                    copies.append(self.laid_out(arg))
                    address = copies[-1].data.ptr
                kinds.append(arg.dtype)
                values.append(address)
        return tuple(values)

    def laid_out(self, array: Array) -> Array:
        """Return `array`, or a copy of it if it is not C-ordered and aligned."""
        return array if array.flags.c_contiguous and array.data.ptr % 16 == 0 else array.copy(order="C")

    def halves(self, shape: tuple[int, int]) -> Array:
        """Allocate an uninitialised array of float16, a dtype that the array API lacks."""
        return cupy.empty(shape, "float16")


def compiled(configuration: Configuration, architecture: int, driver: int = 13_000) -> Any:
    kernel, types, constants, warps, stages, registers = configuration
    signature = dict(zip(kernel.arg_names, [*types, *["constexpr"] * len(constants)], strict=True))
    aligned = {path: [["tt.divisibility", 16]] for path in _pointer_paths(types)}
    # Fusing a product and a sum would change the last bits of exact distances, so kernels ask for `fma` by name.
    options = {"num_warps": warps, "num_stages": stages, "maxnreg": registers, "enable_fp_fusion": False}
    source = ASTSource(kernel, signature, dict(constants), aligned)
    with _compiling, triton.knobs.nvidia.scope():
        if driver < 13_000:
            # Triton 3.9 would assemble for Hopper and later with CUDA 13, whose binaries an older driver cannot load.
            triton.knobs.nvidia.ptxas_blackwell = triton.knobs.nvidia.ptxas.path
        return triton.compile(source, target=GPUTarget("cuda", architecture, 32), options=options)


def tiles_of(count: int, size: int) -> int:
    return -(-count // size)


@cache
def _architecture(device: int) -> int:
    return int(cupy.cuda.Device(device).compute_capability)


def _binary_on(device: int, architecture: int, configuration: Configuration) -> Run:
    """Compile a kernel and load it onto the current device. Each device needs a binary of its own."""

    def load() -> Any:
        binary = compiled(configuration, architecture, cupy.cuda.runtime.driverGetVersion())
        binary[1, 1, 1]  # Choosing a grid loads the binary and Triton's launcher, which is cached too.
        return binary

    binary, constants = despite_cache_trouble(load), [value for _, value in configuration.constants]

    def run(grid: tuple[int, ...], values: tuple[Any, ...], stream: int) -> None:
        binary[grid](*values, *constants, stream=stream)

    return run


def despite_cache_trouble(build: Callable[[], Any]) -> Any:
    """Call `build`, which uses Triton's disk cache, so that a damaged, full or read-only cache does not make it fail.

    The second attempt compiles afresh, which overwrites a damaged entry. The third uses a temporary folder.
    A long wait is explained.
    """
    with _compiling, explaining(_NOTICE):
        with suppress(Exception):
            return build()
        with suppress(Exception), triton.knobs.compilation.scope():
            triton.knobs.compilation.always_compile = True
            return build()
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder, triton.knobs.cache.scope():
            triton.knobs.cache.dir = folder
            return build()


def _types(arg: Any) -> Any:
    if isinstance(arg, tuple):
        return getattr(arg, "_make", tuple)(map(_types, arg))
    return "i64" if isinstance(arg, int) else _TYPES[arg.dtype.name]


def _pointer_paths(types: Any, path: tuple[int, ...] = ()) -> list[tuple[int, ...]]:
    if isinstance(types, str):
        return [path] if types.startswith("*") else []
    return [found for index, branch in enumerate(types) for found in _pointer_paths(branch, (*path, index))]
