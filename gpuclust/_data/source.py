"""This module defines a source, which is a data set that algorithms make passes over."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._data.block import Block
from gpuclust._data.sparse_rows import SparseRows

Result = TypeVar("Result")


@dataclass(frozen=True)
class PerBlock(Generic[Result]):
    """This holds one value for each block of a source. Passed to a step, it gives the step its own block's value."""

    parts: tuple[Result, ...]


class PerFit(tuple[Any, ...]):
    """This holds the statistics of several fits that share a pass. `+` merges them fit by fit."""

    def __add__(self, other: Any) -> "PerFit":
        return PerFit(map(operator.add, self, other))


class Source:
    """A source holds blocks of rows in memory. Algorithms reach the rows only by steps, which take one block each."""

    resident = True
    """This says whether the results of `map` are kept, so that a step can change them for later passes."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._held = blocks
        self._describe(blocks[0], sum(block.n_rows for block in blocks), len(blocks))

    def _describe(self, like: Block, n_rows: int, n_blocks: int) -> None:
        """Set the attributes for rows like those of this block. A subclass that holds no blocks yet calls only this."""
        self.backend = like.backend
        self.n_blocks = n_blocks
        self.n_rows = n_rows
        self.n_features = like.n_features
        self.is_sparse, self.width = like.is_sparse, like.width
        self.magnitude = like.magnitude
        self.resolution = like.resolution
        self.has_empty_rows = like.has_empty_rows
        self.stored_in_float32 = like.values.dtype == self.backend.xp.float32
        self.single = self.stored_in_float32 and like.factors is None
        """This says whether the points themselves are float32."""
        self.backend.record.n_rows = max(self.backend.record.n_rows, self.n_rows)
        self.weighted = like.weights is not None

    @property
    def _blocks(self) -> Sequence[Block]:
        """Steps run on these blocks. A subclass may make them when they are first needed."""
        return self._held

    def reduce(self, step: Callable[..., Result], *args: Any) -> Result:
        """Merge the small statistics `step(block, *args)` with `+`, in the order of the blocks."""
        return functools.reduce(operator.add, self._results(step, args))

    def map(self, step: Callable[..., Result], *args: Any) -> PerBlock[Result]:
        """Keep `step(block, *args)` for each block. It may be a result for each row, or state for later passes."""
        return PerBlock(tuple(self._results(step, args)))

    def take(self, rows: Array) -> Array:
        """Return the float64 points that have these global row numbers."""
        rows = self.backend.asarray(rows)
        points: Array = self._blocks[0].points(rows) if len(self._blocks) == 1 else self.reduce(_own_points, rows)
        return points

    def subset(self, rows: Array, weights: Array | None = None) -> "Source":
        """Copy the rows with these ascending global numbers into memory, with other `weights` if they are given."""
        rows = self.backend.asarray(rows)
        parts = [self._blocks[0].subset(rows)] if len(self._blocks) == 1 else self.reduce(_own_rows, rows)
        return Source([joined(parts, weights)])

    def in_memory(self) -> "Source":
        """Return the same rows, held in memory. The data must be known to be small."""
        return self

    def in_small_blocks(self, per_row: int) -> "Source":
        """Cut the rows into blocks that stay in the cache, even with `per_row` more values for each row.

        Sparse rows stay whole, because each block would need an index of its own.
        """
        if self.is_sparse:
            return self
        n_rows = self._small_block_rows(per_row)
        return Source(
            [
                block if block.n_rows <= n_rows else block.subset(span, block.start + span.start)
                for block in self._blocks
                for span in spans(block.n_rows, n_rows)
            ]
        )

    def whole(self) -> Block:
        """Return all the rows as one block. The data must be known to be small."""
        if len(self._blocks) == 1:
            return self._blocks[0]
        weights = self.collect(self.map(Block.row_weights)) if self.weighted else None
        block = self.block_of(self.collect(self.map(Block.points)), weights)
        return replace(block, has_empty_rows=self.has_empty_rows)

    def block_of(self, points: Array, weights: Array | None) -> Block:
        """Make a block of some points that were taken from these rows."""
        return Block(self.backend, points, self.magnitude, weights, resolution=self.resolution)

    def comparable(self, points: Array) -> Array:
        """Make a batch of points sparse or dense, as these rows are."""
        if self.is_sparse == isinstance(points, SparseRows):
            return points
        return SparseRows.from_dense(self.backend, points) if self.is_sparse else points.to_dense()

    def collect(self, per_row: PerBlock[Array]) -> Array:
        """Join the blocks' results for each row into one array."""
        return per_row.parts[0] if len(per_row.parts) == 1 else self.backend.xp.concat(per_row.parts)

    def _small_block_rows(self, per_row: int) -> int:
        return 16 * self.backend.tile_rows(self.width + per_row, at_least=512)

    def _results(self, step: Callable[..., Result], args: tuple[Any, ...]) -> Iterator[Result]:
        for index, block in enumerate(self._blocks):
            yield step(block, *(arg.parts[index] if isinstance(arg, PerBlock) else arg for arg in args))


def joined(parts: list[Block], weights: Array | None) -> Block:
    """Join blocks end to end, with other `weights` if they are given."""
    arrays: dict[str, Any] = {}
    for name in ("values", "weights", "factors") if len(parts) > 1 else ():
        if getattr(parts[0], name) is not None:
            arrays[name] = parts[0].backend.xp.concat([getattr(part, name) for part in parts])
    return replace(parts[0], **arrays | ({} if weights is None else {"weights": weights}))


def _own_rows(block: Block, rows: Array) -> list[Block]:
    local = rows - block.start
    return [block.subset(local[(local >= 0) & (local < block.n_rows)])]


def _own_points(block: Block, rows: Array) -> Array:
    """Return the points at `rows`, with zeros for the rows that belong to other blocks."""
    xp, local = block.backend.xp, rows - block.start
    inside = (local >= 0) & (local < block.n_rows)
    return xp.where(inside[:, None], block.points(xp.where(inside, local, 0)), 0.0)
