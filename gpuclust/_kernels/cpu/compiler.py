"""This module says how kernels are compiled.

Kernels never allocate, so they are built without Numba's reference counting, whose atomic updates on shared
arrays would make threads contend.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.core import config
from numba.extending import overload

from gpuclust._kernels.cpu.cache import cache_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def _build_tag() -> str:
    """Hash the kernels' sources, since Numba's cache misses edits to a callee in another file, and bounds checks."""
    digest = hashlib.sha256(repr(config.BOUNDSCHECK).encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


_BUILD_TAG = _build_tag()


def kernel(function: Function) -> Function:
    """Compile an entry point that is serial, releases the GIL, and is cached on disk if a folder is writable."""
    function.__qualname__ += f"_{_BUILD_TAG}"
    dispatcher = njit(nogil=True, **_OPTIONS)(function)
    cache_on_disk(dispatcher)
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """Compile a part of a kernel for LLVM to inline, which compiles far faster than Numba's own inlining."""
    return cast(Function, njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def spliced(function: Function) -> Function:
    """Have Numba itself inline a large step that one kernel calls once, so that LLVM need not optimise it twice."""
    return cast(Function, njit(inline="always", no_cpython_wrapper=True, **_OPTIONS)(function))


def by_type(choose: Function) -> Callable[..., Any]:
    """Make an inlined function whose body depends on its arguments' types. `choose(*types)` returns that body."""

    def piece(*args: Any) -> Any:
        raise TypeError(f"{choose.__name__} can only be called from a kernel")

    overload(piece, jit_options=_OPTIONS | {"forceinline": True}, strict=False)(choose)
    return piece


def subroutine(function: Function) -> Function:
    """Compile a part of a kernel that is long or seldom run, and so is not inlined."""
    return cast(Function, njit(no_cpython_wrapper=True, **_OPTIONS)(function))
