"""This module runs `gpuclust compile`."""

import argparse

from gpuclust._precompile import compile_kernels


def run(args: argparse.Namespace) -> None:
    """Fill the cache of CPU kernels."""
    compile_kernels()
    print("The kernels are compiled.")
