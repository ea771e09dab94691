"""`gpuclust backends`."""

import argparse

from gpuclust._backend.cuda import cupy_problem, gpu_name
from gpuclust._backend.threads import default_threads
from gpuclust._kernels.cpu import target


def run(args: argparse.Namespace) -> None:
    print(f"numpy: works. Threads: {default_threads()}. Fused kernels: {target.describe()}.")
    if problem := cupy_problem():
        print(f"cupy: not available. {problem}")
    else:
        print(f"cupy: works, on {gpu_name()}, with portable array code.")
