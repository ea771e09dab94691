"""This module tracks whether a GPU's kernels can be used. If one fails to build or fails its self-test, none is."""

import warnings
from typing import Any

from gpuclust._backend import gpu
from gpuclust._backend.backend import Backend
from gpuclust._data.block import Block
from gpuclust._kernels.request import Request

_problems: dict[str, str] = {}
_warned: set[str] = set()
_passed: set[tuple[Any, ...]] = set()


def problem(backend: Backend) -> str:
    """Say why kernels cannot run on this backend's device and what to do about it, or return an empty string."""
    device = str(backend.device)
    if device not in _problems:
        _problems[device] = gpu.triton_problem(backend.device)
    if _problems[device] and backend.kernels == "auto" and device not in _warned:
        _warned.add(device)
        warnings.warn(f"gpuclust is running slower, portable code on the GPU. {_problems[device]}", stacklevel=2)
    return _problems[device]


def run_self_test(block: Block, request: Request) -> None:
    """Once in a process, compare the kernels that `request` would run on this block with its portable body."""
    if request.distance.family == "Powers":  # The GPU has no such kernel, and hands these searches to the CPU's tree.
        return
    device = str(block.backend.device)
    try:
        from gpuclust._primitives import self_test  # This loads Triton.

        case = self_test.case_like(block, request)
        if (device, case) in _passed:
            return
        if self_test.passes(block.backend, case):
            _passed.add((device, case))
        else:
            _problems[device] = (
                f"A Triton kernel failed its check against the portable code ({case}). Upgrade triton and the NVIDIA "
                "driver, and report this with the output of `gpuclust backends`."
            )
    except MemoryError:
        raise
    except Exception as error:
        _problems[device] = (
            f"Triton could not build or launch a kernel ({gpu.summary(error)}). It needs a C compiler and Python's "
            "headers (on Debian or Ubuntu: apt install gcc python3-dev), and a writable TRITON_CACHE_DIR."
        )
