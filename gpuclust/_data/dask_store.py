"""This module makes a Dask array into a store. Importing it loads Dask.

Every task is a pure function of its chunk, so a lost worker costs only time. A pass is one graph, whose results
are merged in a fixed order, on the workers until only a few are left.
"""

import copy
import functools
import operator
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, Self

import dask
import dask.array as da
import numpy as np

from gpuclust._backend.arrays import Array, to_input_type
from gpuclust._backend.backend import Backend, spans
from gpuclust._backend.convert import in_working_form
from gpuclust._data.stores import Store, Task, rows_in_span

_FAN_IN = 8
_GPU_TURN = threading.RLock()


@dataclass(frozen=True)
class _Job:
    """A job wraps a task so that Dask does not look inside, and sends it to each worker once for all its chunks."""

    task: Task
    backend: Backend
    block_rows: int

    @contextmanager
    def running(self) -> Iterator[None]:
        """Enter the context in which a worker runs the task.

        On a GPU, tasks take turns because each sizes its tiles by the free memory. Each also waits for the device at
        its end, because the next may use another stream.
        """
        with _GPU_TURN if self.backend.name == "cupy" else nullcontext(), self.backend.active():
            yield
            self.backend.wait()

    def results(self, chunk: Array, start: int, weights: Array | None, rows: Array | None = None) -> list[Any]:
        backend, found = self.backend, []
        for own in spans(len(chunk), self.block_rows) if rows is None else [rows - start]:
            values = in_working_form(chunk[own if rows is None else to_input_type(own, chunk)], backend)
            numbers = slice(start + own.start, start + own.stop) if rows is None else rows
            found.append(
                self.task(backend, values, numbers, None if weights is None else backend.asarray(weights[own]))
            )
        return found


@dataclass(frozen=True)
class _WorkerResult:
    """A worker sends this back with its result, to tell the client's record whether kernels computed any of it."""

    result: Any
    fused: bool

    def __add__(self, later: "_WorkerResult") -> "_WorkerResult":
        return _WorkerResult(self.result + later.result, self.fused or later.fused)


def _merged(job: _Job, *results: Any) -> Any:
    with job.running():
        return functools.reduce(operator.add, results)


def _reduced(job: _Job, *args: Any) -> Any:
    with job.running():
        return _WorkerResult(functools.reduce(operator.add, job.results(*args)), job.backend.record.fused)


def _joined(job: _Job, chunk: Array, *args: Any) -> list[Array]:
    with job.running():
        columns = [
            [part if _is_text(part) else to_input_type(part, chunk) for part in parts]
            for parts in zip(*job.results(chunk, *args), strict=True)
        ]
        return [parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in columns]


def _is_text(array: Array) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind not in "biuf"


class DaskStore(Store):
    """This store runs each task on the chunks of a Dask array, wherever they lie."""

    def __init__(self, X: Any, backend: Backend, keep: bool) -> None:
        array = X.to_dask_array() if hasattr(X, "to_dask_array") else X if isinstance(X, da.Array) else X.data
        if array.ndim != 2 or not array.shape[1] >= 1:
            raise ValueError(f"X must be 2-dimensional with a known number of columns, got shape {array.shape}.")
        if array.dtype.kind not in "biuf" or hasattr(array._meta, "nnz") or isinstance(array._meta, np.ma.MaskedArray):
            raise ValueError(
                f"X must hold dense real numbers, got {array.dtype} chunks of {type(array._meta).__name__}."
            )
        array = array.rechunk({1: -1}) if array.numblocks[1] > 1 else array
        self._keep, self._meta = keep and _on_a_cluster(), array._meta
        recipes = array.to_delayed().ravel()
        # The workers hold the chunks for as long as this array lives.
        self._persisted: Any = array.persist() if self._keep else None
        held = self._persisted.to_delayed(optimize_graph=False).ravel() if self._persisted is not None else recipes
        sizes = dask.compute(*map(dask.delayed(len), held)) if np.isnan(array.shape[0]) else array.chunks[0]
        filled = [at for at, size in enumerate(sizes) if size]
        if not filled:
            raise ValueError(f"X has 0 sample(s) (shape=(0, {array.shape[1]})) while a minimum of 1 is required.")
        self._recipes, self._held = recipes[filled], held[filled]
        self._spans = [slice(*ends) for ends in pairwise(accumulate((int(sizes[at]) for at in filled), initial=0))]
        self._weights: list[Any] = [None] * len(filled)
        super().__init__((self._spans[-1].stop, array.shape[1]), array.dtype, backend)

    def reduce(self, task: Task, rows: Array | None = None) -> Any:
        job, parts = self._job(task), []
        for chunk, span, weights in zip(self._held, self._spans, self._weights, strict=True):
            own = None if rows is None else rows_in_span(rows, span)
            if own is None or len(own):
                parts.append(dask.delayed(_reduced, pure=False)(job, chunk, span.start, weights, own))
        while len(parts) > _FAN_IN:
            parts = [dask.delayed(_merged, pure=False)(job, *parts[group]) for group in spans(len(parts), _FAN_IN)]
        # The last merge is made here, on this thread's stream, so that it need not wait for the device.
        found = functools.reduce(operator.add, dask.compute(*parts, optimize_graph=False))
        self.backend.record.fused |= found.fused
        return found.result

    def each(self, task: Task, examples: list[Array]) -> list[Array]:
        """Build lazy results on the array as it was given, so that they do not keep the workers' copy alive."""
        job, chunks = self._job(task), zip(self._recipes, self._spans, self._weights, strict=True)
        parts = [dask.delayed(_joined, pure=False)(job, chunk, span.start, weights) for chunk, span, weights in chunks]
        outs = []
        for at, example in enumerate(examples):
            meta = (example if _is_text(example) else to_input_type(example, self._meta))[:0]
            shapes = [(span.stop - span.start, *example.shape[1:]) for span in self._spans]
            outs.append(
                da.concatenate(
                    [da.from_delayed(part[at], shape, meta=meta) for part, shape in zip(parts, shapes, strict=True)]
                )
            )
        return outs

    def with_weights(self, weights: Array | None) -> Self:
        store = copy.copy(self)
        if weights is not None:
            store._weights = [dask.delayed(weights[span], pure=False, traverse=False) for span in self._spans]
            store._weights = list(dask.persist(*store._weights)) if self._keep else store._weights
        return store

    def _job(self, task: Task) -> Any:
        """Wrap a task for Dask. It gets one thread, because Dask's own threads run the chunks side by side."""
        self.backend.wait()  # Dask's threads do not share this thread's stream.
        return dask.delayed(_Job(task, replace(self.backend, threads=1), self.block_rows), pure=False, traverse=False)


def _on_a_cluster() -> bool:
    scheduler = dask.base.get_scheduler()
    return "distributed" in sys.modules and isinstance(
        getattr(scheduler, "__self__", None), sys.modules["distributed"].Client
    )
