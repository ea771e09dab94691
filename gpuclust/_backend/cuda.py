"""Whether CuPy can compute here, and if not, what to do about it."""

from functools import cache

_INSTALL = 'pip install "gpuclust[cuda13]" (or "gpuclust[cuda12]" with a CUDA 12 driver; never both)'


@cache
def cupy_problem() -> str | None:
    """Why the CuPy backend does not work, with the remedy; None if it works."""
    try:
        import cupy
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"does not import ({_first_line(error)})"
        return f"CuPy {cause}. With an NVIDIA GPU, run: {_INSTALL}"
    try:
        # This compiles and launches a kernel, so it finds a missing toolkit as well as a missing driver.
        float((cupy.arange(2.0) + 1).sum())
    except Exception as error:
        return (
            f"CuPy is installed but finds no usable GPU ({_first_line(error)}). Check that `nvidia-smi` lists one "
            f"and that CUDA_VISIBLE_DEVICES does not hide it, then match CuPy to the driver: {_INSTALL}"
        )
    return None


def gpu_name() -> str:
    """Of the current device, where CuPy works."""
    import cupy

    return str(cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode())


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
