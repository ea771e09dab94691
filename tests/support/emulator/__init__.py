"""A GPU for tests: the real CuPy and the real Triton kernels, run on the CPU.

`tests/conftest.py` installs it on a machine without an NVIDIA driver, and the `backend` fixture's CuPy routes then run
on it. A script calls `install()` itself, before anything imports CuPy or Triton:

    from tests.support import emulator
    emulator.install()
    import cupy, gpuclust

    X = cupy.asarray(rows)
    with emulator.counting(interpret=False) as counts:
        gpuclust.KMeans(64).fit(X)
    print(counts)  # launches, waits, bytes_up, bytes_down, and the launches of each kernel
    assert counts.launches <= 600 and counts.waits <= 50

A test that counts is marked `emulator_only` and takes the `backend` fixture, which gives it the fused CuPy route.

Triton's interpreter takes some milliseconds for each program of a grid, so it suits a few thousand rows. For more,
`counting(interpret=False)` counts the kernels' launches and takes their answers from the portable body.

| Part | Stands in for |
|---|---|
| `runtime.py` | the CUDA runtime and driver, as CuPy calls them |
| `builds.py`, `cuda.h`, `grid.cpp` | NVRTC: g++ builds the CUDA C++ that CuPy generates |
| `libraries.py` | Thrust, cuBLAS and cuSOLVER, by NumPy and LAPACK; a call counts as one launch |
| `interpreter.py` | Triton's compiler and launch |
| `portable_answers.py` | the interpreter, when a whole call is counted at full size |
| `recording_driver.py`, `driver.cpp` | the driver beneath Triton's real compiler and launcher |

It does not model races, the overlap of streams, CUB, flushing to zero, or time.
"""

import os
import platform
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from ctypes import CDLL
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from unittest.mock import patch

from tests.support.emulator.counts import Counts, recording

CUPY_PACKAGE, CUPY_RELEASE = "cupy-cuda13x", "14.3"
"""The emulator replaces private functions of this release, which `.ci/run` pins. Earlier ones need CUDA to import."""


@cache
def obstacle() -> str:
    """Say why the emulator cannot be used on this machine, or return an empty string."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "needs x86-64 Linux"
    if _has_a_driver():
        return "is not used beside an NVIDIA driver"
    if not shutil.which("g++"):
        return "needs g++"
    try:
        release = version(CUPY_PACKAGE)
    except ImportError:
        release = ""
    if not release.startswith(CUPY_RELEASE + "."):
        return f"needs {CUPY_PACKAGE} {CUPY_RELEASE}"
    return "" if find_spec("triton") else "needs Triton"


def _has_a_driver() -> bool:
    try:
        CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def is_installed() -> bool:
    return "tests.support.emulator.runtime" in sys.modules


@cache
def install(interpret: bool = True) -> None:
    """Make CuPy compute on the CPU for the rest of this process, and with `interpret`, Triton too."""
    if "cupy" in sys.modules or (interpret and "triton" in sys.modules):
        raise RuntimeError("The emulator must be installed before CuPy and Triton are imported.")
    from tests.support.emulator import runtime

    runtime.replace_cuda()
    from tests.support.emulator import libraries

    libraries.replace_libraries()
    if interpret:
        os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this as it is imported.
        from tests.support.emulator import interpreter

        interpreter.replace_launches()


@contextmanager
def counting(interpret: bool = True) -> Iterator[Counts]:
    """Count what the calls inside the block ask of the GPU, on any thread.

    The checks that a process makes only once, which are CuPy's probe and the kernels' self-tests, are left out.
    Without `interpret`, Triton kernels are counted but not run; `portable_answers.py` says what that changes.
    """
    from gpuclust import available_backends

    available_backends()
    with _without_self_tests() if interpret else answering_without_kernels(), recording() as counts:
        yield counts


@contextmanager
def answering_without_kernels() -> Iterator[None]:
    """Skip the Triton kernels inside the block, and take the portable body's answers. On a real GPU, do nothing."""
    if not is_installed():
        yield
        return
    from tests.support.emulator import portable_answers

    with _without_self_tests(), portable_answers.instead_of_kernels():
        yield


def _without_self_tests() -> AbstractContextManager:
    return patch("gpuclust._primitives.gpu_status.run_self_test", lambda *_: True)


def kernels_for_the_first(n_uses: int) -> AbstractContextManager:
    """Give each public call the kernels for its first uses of each primitive, and the portable body for the rest.

    A whole fit repeats a few primitives hundreds of times, which would take the interpreter minutes.
    """
    from gpuclust._primitives import gpu_status

    def allow(block, request, run_self_test=gpu_status.run_self_test):
        uses = vars(block.backend.record).setdefault("uses", Counter())
        uses[request.operation] += 1
        return uses[request.operation] <= n_uses and run_self_test(block, request)

    return patch.object(gpu_status, "run_self_test", allow)
