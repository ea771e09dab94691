"""This module defines a source that loads its blocks afresh for each pass, and so keeps nothing for each row."""

import copy
import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend, spans
from gpuclust._data.block import Block
from gpuclust._data.source import PerBlock, Result, Source, joined
from gpuclust._data.stores import Store


@dataclass(frozen=True)
class _LazyPerBlock(PerBlock[Result]):
    """This value is computed again in each pass that uses it, so whatever a step does to it is forgotten."""

    step: Callable[..., Result]
    args: tuple[Any, ...]


def _evaluate(step: Callable[..., Any], args: tuple[Any, ...], block: Block, known: dict[int, Any]) -> Any:
    for arg in args:
        if isinstance(arg, _LazyPerBlock) and id(arg) not in known:
            known[id(arg)] = _evaluate(arg.step, arg.args, block, known)
    return step(block, *(known[id(arg)] if isinstance(arg, _LazyPerBlock) else arg for arg in args))


@dataclass(frozen=True)
class _Pass:
    """A pass is the task that a store runs to apply one step.

    The pattern's `factors` are not an array, but a function of a backend and values.
    """

    pattern: Block
    max_rows: int
    step: Callable[..., Any]
    args: tuple[Any, ...]

    def __call__(self, backend: Backend, values: Array, rows: Any, weights: Array | None) -> Any:
        start = rows.start if isinstance(rows, slice) else 0
        factors = self.pattern.factors and self.pattern.factors(backend, values)
        block = replace(self.pattern, backend=backend, values=values, weights=weights, factors=factors, start=start)
        parts = [block.subset(span, start + span.start) for span in spans(block.n_rows, self.max_rows)]
        return functools.reduce(operator.add, (_evaluate(self.step, self.args, part, {}) for part in parts))


class StreamedSource(Source):
    """This source reads its blocks from a store in every pass."""

    resident = False

    def __init__(self, pattern: Block) -> None:
        """Make a source from `pattern`, which is a block whose values are a store."""
        self._describe(pattern, pattern.n_rows, 1)
        self._store: Store = pattern.values.with_weights(None if pattern.weights is None else to_host(pattern.weights))
        self._pattern = replace(pattern, values=None, weights=None)
        self._max_rows = self.n_rows
        self._some_row: Block | None = None  # One row shows what shape a result for each row will have.

    def reduce(self, step: Callable[..., Result], *args: Any) -> Result:
        found: Result = self._store.reduce(_Pass(self._pattern, self._max_rows, step, args))
        return found

    def map(self, step: Callable[..., Result], *args: Any) -> PerBlock[Result]:
        return _LazyPerBlock((), step, args)

    def take(self, rows: Array) -> Array:
        distinct, places = np.unique(to_host(rows), return_inverse=True)
        return self.subset(distinct).whole().points(self.backend.asarray(places))

    def subset(self, rows: Array, weights: Array | None = None) -> Source:
        parts = self._store.reduce(_Pass(self._pattern, self.n_rows, _listed, ()), to_host(rows))
        block = replace(joined(parts, weights), backend=self.backend)
        self.backend.wait()  # The join must finish before the parts' memory takes another upload.
        self._some_row = block.subset(self.backend.arange(1))
        return Source([block])

    def in_memory(self) -> Source:
        return self.subset(np.arange(self.n_rows))

    def whole(self) -> Block:
        return self.in_memory().whole()

    def in_small_blocks(self, per_row: int) -> Self:
        smaller = copy.copy(self)
        smaller._store, smaller._max_rows = self._store, self._small_block_rows(per_row)
        return smaller

    def collect(self, per_row: PerBlock[Array]) -> Array:
        """Join the results for each row on the host. For Dask, the result is lazy."""
        example = _evaluate(_in_a_list, (per_row,), self._some_row or self.subset(np.zeros(1, np.int64)).whole(), {})
        return self._store.each(_Pass(self._pattern, self.n_rows, _in_a_list, (per_row,)), example)[0]

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the store, so that a step which refers to its source does not take the data to a worker."""
        return vars(self) | {"_store": None}


def _listed(block: Block) -> list[Block]:
    return [block]


def _in_a_list(block: Block, own: Array) -> list[Array]:
    return [own]


def source_of(block: Block) -> Source:
    return StreamedSource(block) if isinstance(block.values, Store) else Source([block])
