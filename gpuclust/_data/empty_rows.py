"""This module finds the empty rows of a block and sets them apart.

A row is empty if it was to be scaled to unit length but holds only zeros, as a document with no known word does. Its
factor is 0. Where `Block.has_empty_rows` is false, nothing here reads the rows or waits for a device.
"""

import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.block import Block
from gpuclust._data.stores import Store, Task
from gpuclust._data.streamed import source_of


def are_empty(xp: Any, points: Array) -> Array:
    """Mark the empty ones among points that otherwise have unit length."""
    return row_dots(xp, points, points) == 0


def empty_mask(block: Block) -> Array:
    """Mark the empty rows of a block in memory."""
    return are_empty(block.backend.xp, block.points()) if block.factors is None else block.factors == 0


class RowSplit(NamedTuple):
    """This parts the rows of a block into the empty ones and the others. Row numbers count within the block."""

    is_empty: Array
    empty_rows: Array
    other_rows: Array
    others: Block | None
    """This is a copy of the other rows. It is None if there are none."""


def split_rows(block: Block) -> RowSplit | None:
    """Set apart the empty rows of a block in memory, or return None if it has none. The split is kept with it."""
    return block.derived(_split) if block.has_empty_rows else None


def _split(block: Block) -> RowSplit | None:
    xp, is_empty = block.backend.xp, empty_mask(block)
    (empty_rows,) = xp.nonzero(is_empty)
    if not empty_rows.shape[0]:
        return None
    (other_rows,) = xp.nonzero(~is_empty)
    others = replace(block.subset(other_rows), has_empty_rows=False) if other_rows.shape[0] else None
    return RowSplit(is_empty, empty_rows, other_rows, others)


def empty_row_numbers(block: Block) -> Array:
    """List the empty rows of any block, on the host. For a streamed block that may have some, this takes one pass."""
    return block.derived(_numbers) if block.has_empty_rows else np.empty(0, np.int64)


def _numbers(block: Block) -> Array:
    return np.concatenate(source_of(block).reduce(_own_numbers)) - block.start


def _own_numbers(block: Block) -> list[Array]:
    return [np.flatnonzero(to_host(empty_mask(block))) + block.start]


def numbers_among_all(dropped: Array, rows: Array) -> Array:
    """Give rows the numbers that they had before the ascending rows `dropped` were left out. All are on the host."""
    return rows + np.searchsorted(dropped - np.arange(len(dropped)), rows, side="right")


def without_empty_rows(block: Block) -> Block | None:
    """Return a block of the other rows, numbered afresh, or None if there are none. A streamed block stays so."""
    if not isinstance(block.values, Store):
        return block if (split := split_rows(block)) is None else split.others
    dropped = empty_row_numbers(block)
    if len(dropped) == block.n_rows:
        return None
    if not len(dropped):
        return replace(block, has_empty_rows=False)
    weights = None if block.weights is None else block.backend.asarray(np.delete(to_host(block.weights), dropped))
    return replace(block, values=_StoreWithoutRows(block.values, dropped), weights=weights, has_empty_rows=False)


class _StoreWithoutRows(Store):
    """This store holds the rows of another, less those whose ascending numbers are `dropped`."""

    def __init__(self, whole: Store, dropped: Array) -> None:
        super().__init__((whole.shape[0] - len(dropped), whole.shape[1]), whole.dtype, whole.backend)
        self._whole, self._dropped = whole, dropped

    def reduce(self, task: Task, rows: Array | None = None) -> Any:
        if rows is not None:
            return self._whole.reduce(task, numbers_among_all(self._dropped, rows))
        return self._whole.reduce(_TaskWithoutRows(task, self._dropped)).result

    def each(self, task: Task, examples: list[Array]) -> list[Array]:
        parts = self.reduce(lambda *block: [[to_host(result) for result in task(*block)]])
        return [np.concatenate(own) for own in zip(*parts, strict=True)]

    def with_weights(self, weights: Array | None) -> Self:
        weighted, places = copy.copy(self), self._dropped - np.arange(len(self._dropped))
        weighted._whole = self._whole.with_weights(None if weights is None else np.insert(weights, places, 0))
        return weighted


@dataclass(frozen=True)
class _OptionalResult:
    """This holds the result for some blocks, which is None if all their rows were dropped. `+` merges two."""

    result: Any

    def __add__(self, later: "_OptionalResult") -> "_OptionalResult":
        if self.result is None or later.result is None:
            return later if self.result is None else self
        return _OptionalResult(self.result + later.result)


@dataclass(frozen=True)
class _TaskWithoutRows:
    """This runs a task on the rows of a block that are not `dropped`, under their new numbers."""

    task: Task
    dropped: Array

    def __call__(self, backend: Backend, values: Array, rows: slice, weights: Array | None) -> _OptionalResult:
        first, last = map(int, np.searchsorted(self.dropped, [rows.start, rows.stop]))
        if last - first == rows.stop - rows.start:
            return _OptionalResult(None)
        if last > first:
            kept = backend.asarray(np.delete(np.arange(rows.stop - rows.start), self.dropped[first:last] - rows.start))
            values, weights = (None if each is None else backend.take_rows(each, kept) for each in (values, weights))
        return _OptionalResult(self.task(backend, values, slice(rows.start - first, rows.stop - last), weights))
