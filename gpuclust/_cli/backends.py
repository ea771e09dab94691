"""`gpuclust backends`."""

import argparse

from gpuclust._backend.cuda import cupy_problem
from gpuclust._backend.threads import default_threads
from gpuclust._kernels.cpu import target


def run(args: argparse.Namespace) -> None:
    print(f"numpy: works. Threads: {default_threads()}. Fused kernels: {target.describe()}.")
    if problem := cupy_problem():
        print(f"cupy: not available. {problem}")
        return
    import cupy

    name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    print(f"cupy: works, on {name}, with portable array code.")
