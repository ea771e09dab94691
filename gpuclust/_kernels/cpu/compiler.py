"""This module says how kernels are compiled.

Kernels never allocate, so they are built without Numba's reference counting, whose atomic updates on shared
arrays would make threads contend.
"""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.core import config
from numba.extending import overload

from gpuclust._kernels.compiling import building
from gpuclust._kernels.cpu.cache import cache_on_disk
from gpuclust._kernels.cpu.pipelines import KernelCompiler, PartCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_PART_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": PartCompiler}
_IMPORT = re.compile(rb"^ *from gpuclust\._kernels\.cpu\.([\w.]+) import (\([^)]*|.*)", re.MULTILINE)


@cache
def _read(path: Path) -> tuple[bytes, list[Path]]:
    """Read a source file, and list the files of this package that it imports."""
    source, imported = path.read_bytes(), []
    for module, names in _IMPORT.findall(source):
        found = Path(__file__).parent.joinpath(*module.decode().split("."))
        modules = [found / name for name in re.findall(r"\w+", names.decode())] if found.is_dir() else [found]
        imported += [each.with_suffix(".py") for each in modules]
    return source, imported


@cache
def build_tag(path: Path) -> str:
    """Hash a kernel's file and all that it imports, since Numba's cache misses edits to a callee in another file."""
    paths = [path]
    for reached in paths:
        paths += [other for other in dict.fromkeys(_read(reached)[1]) if other not in paths]
    sources = b"".join(_read(reached)[0] for reached in paths)
    return hashlib.sha256(repr(config.BOUNDSCHECK).encode() + sources).hexdigest()[:12]


def kernel(function: Function) -> Function:
    """Compile an entry point that is serial, releases the GIL, and is cached on disk if a folder is writable."""
    function.__qualname__ += f"_{build_tag(Path(function.__code__.co_filename))}"
    dispatcher = njit(nogil=True, pipeline_class=KernelCompiler, **_OPTIONS)(function)
    dispatcher.compile = building()(dispatcher.compile)
    cache_on_disk(dispatcher)
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """Compile a part of a kernel for LLVM to inline, which compiles far faster than Numba's own inlining."""
    return cast(Function, njit(forceinline=True, **_PART_OPTIONS)(function))


def spliced(function: Function) -> Function:
    """Have Numba itself inline a large step that one kernel calls once, so that LLVM need not optimise it twice."""
    return cast(Function, njit(inline="always", **_PART_OPTIONS)(function))


def by_type(choose: Function) -> Callable[..., Any]:
    """Make an inlined function whose body depends on its arguments' types. `choose(*types)` returns that body."""

    def piece(*args: Any) -> Any:
        raise TypeError(f"{choose.__name__} can only be called from a kernel")

    overload(piece, jit_options=_PART_OPTIONS | {"forceinline": True}, strict=False)(choose)
    return piece


def subroutine(function: Function) -> Function:
    """Compile a part of a kernel that is long or seldom run, and so is not inlined."""
    return cast(Function, njit(**_PART_OPTIONS)(function))
