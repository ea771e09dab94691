"""This module checks whether CuPy and Triton work here, names the remedy if not, and measures a GPU's memory."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

_INSTALL = 'pip install "gpuclust[cuda13]" (or "gpuclust[cuda12]" with a CUDA 12 driver; never both)'


@cache
def cupy_problem() -> str | None:
    """Say why the CuPy backend does not work and what to do about it, or return None if it works."""
    try:
        import cupy
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"does not import ({summary(error)})"
        return f"CuPy {cause}. With an NVIDIA GPU, run: {_INSTALL}"
    try:
        # This compiles and launches a kernel, so it finds a missing toolkit as well as a missing driver.
        float((cupy.arange(2.0) + 1).sum())
    except Exception as error:
        return (
            f"CuPy is installed but finds no usable GPU ({summary(error)}). Check that `nvidia-smi` lists one "
            f"and that CUDA_VISIBLE_DEVICES does not hide it, then match CuPy to the driver: {_INSTALL}"
        )
    try:
        square = cupy.ones((2, 2))
        square @ square
    except Exception as error:
        return f"CuPy finds a GPU but cannot use cuBLAS ({summary(error)}). To get CUDA's libraries, run: {_INSTALL}"
    return None


def triton_problem(device: Any) -> str:
    """Say why Triton cannot run on a CuPy device, as far as is known before compiling, or return an empty string."""
    if int(device.compute_capability) < 80:
        return "The fused kernels need compute capability 8.0 (Ampere) or later."
    try:
        import triton
    except ImportError as error:
        remedy = "Run under WSL" if sys.platform == "win32" else "Run: pip install triton"
        return f"The fused kernels need Triton, which does not import ({summary(error)}). {remedy}."
    release = tuple(map(int, triton.__version__.split(".")[:2]))
    if release < (3, 6):
        return f"Triton {triton.__version__} is too old. Run: pip install -U triton."
    return _pytorch_problem(triton.__version__, needs_pytorch=release < (3, 8))


def _pytorch_problem(triton_version: str, needs_pytorch: bool) -> str:
    """Triton finds the GPU through PyTorch before release 3.8, and since then only if PyTorch has been imported.

    So PyTorch is imported only for an older Triton. A build without CUDA would otherwise switch a newer one off.
    """
    if needs_pytorch:
        try:
            import_module("torch")
        except (ImportError, OSError) as error:
            cause = f"needs PyTorch, which does not import ({summary(error)})"
            return f"Triton {triton_version} {cause}. From 3.8 it does not, so run: pip install -U triton."
    if (torch := sys.modules.get("torch")) and not torch.cuda.is_available():
        other = "run: pip install -U triton" if needs_pytorch else "do not import it in this process"
        return f"Triton looks for the GPU through PyTorch, which finds none. Install PyTorch's CUDA build, or {other}."
    return ""


def free_bytes(device: Any) -> int:
    """Count the current device's free bytes, including the blocks that CuPy's pool keeps, within the pool's limit."""
    import cupy

    pool = cupy.get_default_memory_pool()
    free = int(device.mem_info[0] + pool.free_bytes())
    return min(free, int(pool.get_limit() - pool.used_bytes())) if pool.get_limit() else free


@contextmanager
def on_device(device: Any) -> Iterator[None]:
    import cupy

    try:
        with device:
            yield
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise MemoryError(
            f"The GPU ran out of memory ({summary(error)}). Free other arrays on it, pass float32 or fewer rows, "
            'or use backend="numpy".'
        ) from None


def gpu_name() -> str:
    """Return the name of the current device. CuPy must be working."""
    import cupy

    return str(cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode())


def summary(error: BaseException | str) -> str:
    """Return the first line of an error's message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
