"""This module runs methods such as `predict` on streamed or Dask data, one block at a time."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust._backend.arrays import Array, is_lazy
from gpuclust._backend.backend import Backend
from gpuclust._backend.selection import has_memory_budget, resolve_backend, use_backend
from gpuclust._base.validation import check_values
from gpuclust._data.choose_store import store_for
from gpuclust._data.stores import SURELY_FITS, is_too_large

Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass(frozen=True)
class _Call:
    """This task calls one method of a model. A store runs it on each block."""

    model: Any
    name: str
    args: tuple[Any, ...]
    options: dict[str, Any]

    def result(self, backend: Backend, values: Array) -> Any:
        method = getattr(type(self.model), self.name)
        while hasattr(method, "__wrapped__"):  # Skip this module's wrapper, and that of `set_output`.
            method = method.__wrapped__
        with use_backend(backend.name, kernels=backend.kernels, threads=backend.threads, memory=sys.maxsize):
            return method(self.model, values, *self.args, **self.options)

    def __call__(self, backend: Backend, values: Array, rows: slice, weights: None) -> list[Array]:
        check_values(values, backend, "X", None, rows.start, self.model._allows_nan)
        try:
            return _as_list(self.result(backend, values))
        except ValueError as error:
            raise ValueError(f"Counting from row {rows.start:,}: {error}") from None


def _as_list(result: Any) -> list[Array]:
    return list(result) if isinstance(result, list | tuple) else [result]


def blockwise(method: Method) -> Method:
    """Let a method run on X block by block. It must return one or more arrays that have a row for each row of X."""

    @functools.wraps(method)
    def dispatch(self: Any, *args: Any, **options: Any) -> Any:
        X, backend = args[0] if args else options.get("X"), None
        small = isinstance(X, np.ndarray) and 8 * X.size < SURELY_FITS and not has_memory_budget()
        if not small and (is_lazy(X) or hasattr(X, "dtype")):
            backend = resolve_backend(self.backend, X)
        if backend is None or not (is_lazy(X) or is_too_large(X, backend)) or not self._can_run_blockwise():
            return method(self, *args, **options)
        check_is_fitted(self)
        if hasattr(X, "columns"):
            self._check_names(X)
        # A lazy result must not change if the model is fitted again, nor carry its labels to the workers.
        model = object.__new__(type(self))
        vars(model).update(vars(self))
        for name in ("labels_", "feature_names_in_"):
            vars(model).pop(name, None)
        call = _Call(model, method.__name__, args[1:], {name: value for name, value in options.items() if name != "X"})
        store = store_for(X, backend, keep=False)
        assert store is not None
        with backend.active():
            example = call.result(backend, backend.full((1, store.shape[1]), 1.0, store.dtype))
            outs = store.each(call, _as_list(example))
        return type(example)(outs) if isinstance(example, list | tuple) else outs[0]

    return cast(Method, dispatch)
