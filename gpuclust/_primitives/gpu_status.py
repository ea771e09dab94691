"""This module tracks which of a GPU's kernels can be used, and tells the user why any cannot.

A primitive whose kernels fail to build, or fail their self-test, runs as portable code. The others are not affected.
"""

import subprocess
import warnings
from dataclasses import replace
from typing import Any

from gpuclust._backend import gpu
from gpuclust._backend.backend import Backend
from gpuclust._data.block import Block
from gpuclust._kernels import portable
from gpuclust._kernels.request import Operation, Request

_REPORT = "Upgrade triton and the NVIDIA driver, and if that does not help, report this message."

_problems: dict[int, str] = {}
_passed: set[tuple[int, Any]] = set()
_distrusted: set[tuple[int, Operation]] = set()
_warned: set[tuple[int, str]] = set()


def problem(backend: Backend) -> str:
    """Say why no kernel can run on this backend's device and what to do about it, or return an empty string."""
    device = backend.device.id
    if device not in _problems:
        _problems[device] = gpu.triton_problem(backend.device)
    if _problems[device] and backend.kernels == "auto":
        _warn_once(device, "", _problems[device], None)
    return _problems[device]


def run_self_test(block: Block, request: Request) -> bool:
    """Say whether the kernels that `request` would run on this block equal the portable body. A pass is remembered.

    A failure warns, or raises if the user has demanded kernels. Either way, any exception behind it is chained.
    """
    if request.distance.family == "Powers":  # The GPU has no such kernel, and hands these searches to the CPU's tree.
        return True
    from gpuclust._primitives import self_test  # This loads Triton.

    backend, device, case = block.backend, block.backend.device.id, self_test.case_like(block, request)
    if (device, request.operation) in _distrusted and backend.kernels != "fused":
        return False
    if (device, case) in _passed:
        return True
    cause, error = _failure(backend, case)
    if not cause:
        _passed.add((device, case))
        return True
    _distrusted.add((device, request.operation))
    if backend.kernels == "fused":
        raise RuntimeError(f'kernels="fused" cannot be honoured for {request.operation}. {cause}') from error
    _warn_once(device, f" for {request.operation}", cause, error)
    return False


def quick_check(backend: Backend) -> str:
    """Run one self-test. Say why the kernels cannot be used, or return an empty string."""
    with backend.active():
        if obstacle := problem(replace(backend, kernels="fused")):
            return obstacle
        from gpuclust._primitives import self_test

        block = Block(backend, backend.full((1, 1), 0.0), 0.0)
        return _failure(backend, self_test.case_like(block, Request("nearest_centers", 1000)))[0]


def _failure(backend: Backend, case: Any) -> tuple[str, Exception | None]:
    """Say why a self-test fails, with the exception if it raised one. The text is empty if it passes."""
    from gpuclust._primitives import self_test

    try:
        if self_test.passes(backend, case):
            return "", None
    except MemoryError:
        raise
    except Exception as error:
        # If the portable code fails too, then Triton is not at fault and there is nothing to fall back on.
        self_test.answers(backend, case, portable)
        return _explained(error), error
    return f"A Triton kernel failed its check against the portable code ({case}). {_REPORT}", None


def _explained(error: BaseException) -> str:
    """Name the innermost cause of an error from Triton, and the remedy for its kind."""
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, subprocess.CalledProcessError) or "C compiler" in str(error):
        remedy = "It needs a C compiler and Python's headers (on Debian or Ubuntu: apt install gcc python3-dev)."
    elif isinstance(error, OSError):
        remedy = "Check that TRITON_CACHE_DIR, or else ~/.triton, can be written to and run from."
    else:
        remedy = _REPORT
    # The text of Triton's own errors starts with an excerpt of the kernel, and they keep the message apart.
    message = gpu.summary(getattr(error, "error_message", None) or error)
    return f"Triton could not build or launch a kernel ({type(error).__name__}: {message}). {remedy}"


def _warn_once(device: int, scope: str, cause: str, error: Exception | None) -> None:
    """Warn once for each cause, however many primitives it stops."""
    if (device, cause) not in _warned:
        _warned.add((device, cause))
        warning = UserWarning(f"gpuclust is running slower, portable code on the GPU{scope}. {cause}")
        warning.__cause__ = error
        warnings.warn(warning, stacklevel=2)
