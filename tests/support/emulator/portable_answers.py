"""Counting whole calls at full size, where Triton's interpreter would take hours.

Each primitive of the CUDA body is run twice. First its own host code runs and is counted, with its Triton kernels
skipped and fresh memory zeroed. Then the portable body, which is its specification, gives the answer from NumPy views
of the same memory, uncounted. So a new kernel needs nothing here.

Host code inside a primitive reads zeros where a kernel would have written. If it branches on them, as it does to redo
crowded queries, the branch for zero is the one that is counted. Count the others with the interpreter.
"""

import copy
import sys
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, is_dataclass, replace
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import cupy
import numpy as np

from gpuclust._backend.backend import Backend
from gpuclust._backend.selection import resolve_backend
from gpuclust._data.block import Block
from gpuclust._kernels import portable
from gpuclust._kernels.cuda import body as cuda
from gpuclust._kernels.portable.kmeans_steps import PortableSteps
from gpuclust._kernels.steps import Steps
from gpuclust._primitives.protocol import Body
from tests.support.emulator import counts, runtime

_PRIMITIVES = [name for name, member in vars(Body).items() if callable(member) and not name.startswith("_")]
_PRIMITIVES.remove("has_kernel")
_STEPS = [name for name in vars(Steps) if not name.startswith("_")]


class _Thread(threading.local):
    is_in_a_primitive = False


_thread = _Thread()


@dataclass
class _Pair:
    """A function, an iterator or other state that a primitive has returned, as each of the two bodies made it."""

    counted: Any
    answering: Any

    def __call__(self, *args, **options):
        return _run_both(self.counted, self.answering, *args, **options)

    def __iter__(self):
        return self

    def __next__(self):
        return _run_both(partial(next, self.counted), partial(next, self.answering))

    def __getattr__(self, name):
        return _joined(getattr(self.counted, name), getattr(self.answering, name))


def _run_both(counted, answering, *args, **options):
    own_args, own_options = _mapped(_counted_part, (args, options))
    if _thread.is_in_a_primitive:
        return counted(*own_args, **own_options)
    views = []
    host_args, host_options = _mapped(partial(_on_host, views), (args, options))
    originals = [view.copy() for view in views]
    _thread.is_in_a_primitive = True
    try:
        skipped = counted(*own_args, **own_options)
    finally:
        _thread.is_in_a_primitive = False
    for view, original in zip(views, originals, strict=True):
        view[...] = original  # A primitive that updates its arguments in place must do so only once.
    with counts.uncounted():
        return _joined(skipped, answering(*host_args, **host_options))


def _mapped(function, tree):
    if isinstance(tree, dict):
        return {key: _mapped(function, branch) for key, branch in tree.items()}
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))(_mapped(function, branch) for branch in tree)
    return function(tree)


def _counted_part(value):
    return value.counted if isinstance(value, _Pair) else value


def _host_block(block):
    arrays = {name: runtime.memory_of(value) for name, value in vars(block).items() if isinstance(value, cupy.ndarray)}
    return replace(block, backend=_on_host([], block.backend), **arrays)


def _on_host(views, value):
    """Make NumPy's counterpart of an argument, and list the memory in it that a primitive might write to."""
    if isinstance(value, _Pair):
        return value.answering
    if isinstance(value, cupy.ndarray):
        views.append(runtime.memory_of(value))
        return views[-1]
    if isinstance(value, Block):
        return value.derived(_host_block)
    if isinstance(value, Backend):
        return replace(resolve_backend("numpy", None), kernels="portable")
    if isinstance(value, ModuleType):
        return resolve_backend("numpy", None).xp
    if type(value).__module__.startswith("gpuclust") and getattr(value, "__dict__", None):
        counterpart = copy.copy(value)
        vars(counterpart).update(_mapped(partial(_on_host, views), vars(value)))
        return counterpart
    return value


def _joined(skipped, answer):
    """Put the portable body's answer into the form in which the CUDA body returned its own."""
    if isinstance(answer, np.ndarray | np.generic):
        with counts.uncounted():
            return cupy.array(answer, getattr(skipped, "dtype", None), order="C")
    if answer is None or isinstance(answer, int | float | str | slice):
        return answer
    if isinstance(answer, tuple | list):
        return getattr(skipped, "_make", type(skipped))(_joined(*pair) for pair in zip(skipped, answer, strict=True))
    if isinstance(skipped, ModuleType | Backend | Block):
        return skipped
    if is_dataclass(answer) and type(answer) is type(skipped) and answer.__dataclass_params__.frozen:
        joined = copy.copy(skipped)
        for name in answer.__dataclass_fields__:
            vars(joined)[name] = _joined(getattr(skipped, name), getattr(answer, name))
        return joined
    return _Pair(skipped, answer)


@contextmanager
def instead_of_kernels():
    with ExitStack() as stack:
        if interpreter := sys.modules.get("tests.support.emulator.interpreter"):
            stack.enter_context(patch.object(interpreter, "interpret", lambda *_: None))
        stack.enter_context(patch.object(runtime.device, "fresh_word", 0))
        for name in _PRIMITIVES:
            stack.enter_context(patch.object(cuda, name, _Pair(getattr(cuda, name), getattr(portable, name))))
        composed = PortableSteps(lambda block, request: portable)
        steps = {name: _Pair(getattr(cuda.KMEANS_STEPS, name), getattr(composed, name)) for name in _STEPS}
        stack.enter_context(patch.object(cuda, "KMEANS_STEPS", SimpleNamespace(**steps)))
        yield
