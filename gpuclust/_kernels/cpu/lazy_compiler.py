"""This module lets a host routine be written once, and run either as plain Python or compiled by Numba.

Its decorators have the names of those in `compiler.py`, but import nothing and return the function unchanged. Calling
that function runs the *plain form*. `in_form(function, True)` gives the *compiled form*, which is the same code with
every step that it calls replaced by that step's compiled form.

A loop over all the rows would be too slow in the interpreter. So it is a step of its own, beside which
`plain_form_of` puts a NumPy expression. The two must give the same bits, and so they must add up in the same order.
"""

import dis
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any, TypeVar, cast

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.compiling import building

Function = TypeVar("Function", bound=Callable[..., Any])

_loaders: dict[Any, Callable[[], Any]] = {}
"""This maps each plain form to a function that returns its compiled form."""


def in_form(function: Function, compiled: bool) -> Function:
    """Return a kernel's compiled form, which imports Numba, or else its plain form."""
    return cast(Function, _loaders[function]()) if compiled else function


def _once(load: Callable[[], Any]) -> Callable[[], Any]:
    """Remember what a loader returns. Every import of Numba by a host routine happens inside one of these."""
    return cache(building()(load))


def compiled_as(load: Callable[[], Any]) -> Callable[[Function], Function]:
    """Declare that compiled code is to use whatever `load()` returns in place of the decorated function."""

    def register(plain: Function) -> Function:
        _loaders[plain] = _once(load)
        return plain

    return register


def plain_form_of(step: Callable[..., Any]) -> Callable[[Function], Function]:
    """Declare that compiled code is to call `step` in place of the decorated function."""
    return compiled_as(_loaders[step])


def lazy_module(load: Callable[[], Any]) -> Any:
    """Mark a function that imports a module that needs Numba. In compiled code, its name stands for that module."""
    loader = _once(load)
    return compiled_as(loader)(loader)


def _compile(function: Callable[..., Any], decorator: str) -> Any:
    """Apply a decorator of `compiler.py` to a copy of the function, whose global names refer to compiled forms."""
    from gpuclust._kernels.cpu.compiler import inlined, kernel, subroutine

    names = dict(function.__globals__)
    for instruction in dis.get_instructions(function):
        used = function.__globals__.get(instruction.argval) if instruction.opname == "LOAD_GLOBAL" else None
        if callable(used) and used in _loaders:
            names[instruction.argval] = _loaders[used]()
    copy = FunctionType(function.__code__, names, None, function.__defaults__)
    return {"kernel": kernel, "inlined": inlined, "subroutine": subroutine}[decorator](copy)


def kernel(function: Function) -> Function:
    """Mark an entry point, which Python calls through `in_form`."""
    return compiled_as(lambda: _compile(function, "kernel"))(function)


def inlined(function: Function) -> Function:
    """Mark a part of a kernel that is to be inlined."""
    return compiled_as(lambda: _compile(function, "inlined"))(function)


def subroutine(function: Function) -> Function:
    """Mark a part of a kernel that is long or seldom run."""
    return compiled_as(lambda: _compile(function, "subroutine"))(function)


@lazy_module
def vectors() -> Any:
    from gpuclust._kernels.cpu.simd import vectors

    return vectors


@lazy_module
def intrinsics() -> Any:
    from gpuclust._kernels.cpu.simd import intrinsics

    return intrinsics


# These are the plain forms of the scalar operations in `simd/vectors.py`, whose offsets count elements in C order.
item: Callable[[Array, int], Any] = compiled_as(lambda: vectors().item)(np.ndarray.item)


@compiled_as(lambda: vectors().store)
def store(array: Array, offset: int, value: Any) -> None:
    array.flat[offset] = value


@compiled_as(lambda: vectors().as_index)
def as_index(integer: Any) -> int:
    return int(integer)


@compiled_as(lambda: vectors().minimum)
def minimum(left: Any, right: Any) -> Any:
    return np.minimum(left, right) if type(left) is np.ndarray else left if left < right else right


@compiled_as(lambda: vectors().maximum)
def maximum(left: Any, right: Any) -> Any:
    return np.maximum(left, right) if type(left) is np.ndarray else left if left > right else right
