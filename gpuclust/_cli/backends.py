"""This module runs `gpuclust backends`."""

import argparse

from gpuclust._backend.gpu import cupy_problem, gpu_name
from gpuclust._backend.selection import resolve_backend
from gpuclust._backend.threads import default_threads
from gpuclust._cli.terminal import print_text
from gpuclust._kernels.compiling import BuildError, building
from gpuclust._primitives import gpu_status


def run(args: argparse.Namespace) -> None:
    """Print which backends and kernels work on this machine."""
    print_text(f"numpy: works. Threads: {default_threads()}. Fused kernels: {_cpu_kernels()}.")
    if problem := cupy_problem():
        print_text(f"cupy: not available. {problem}")
    else:
        problem = gpu_status.quick_check(resolve_backend("cupy", None))
        kernels = f"portable array code only. {problem}" if problem else "Triton kernels, which passed a quick check."
        print_text(f"cupy: works, on {gpu_name()}, with {kernels}")


def _cpu_kernels() -> str:
    try:
        with building():
            from gpuclust._kernels.cpu.simd import target
    except BuildError as error:
        return f"none. {str(error).rstrip('.')}"
    return target.describe()
