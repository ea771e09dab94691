"""This module defines a source of some rows of a block, which are copied only if a step has to read them."""

from functools import cached_property

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._data.source import Source


class Selection(Source):
    """This stands for `parent.subset(rows)`. A primitive that can read the rows where they lie saves the copy."""

    def __init__(self, parent: Block, rows: Array) -> None:
        self._describe(parent, rows.shape[0], 1)
        self.parent, self.rows = parent, rows

    @cached_property
    def _blocks(self) -> list[Block]:
        return [self.parent.subset(self.rows)]


def select_rows(data: Source, rows: Array, weights: Array | None) -> Source:
    """Do as `data.subset` does, but put off the copy where the rows are those of one unweighted block in memory."""
    if data.resident and data.n_blocks == 1 and weights is None and not data.weighted:
        return Selection(data.whole(), rows)
    return data.subset(rows, weights)
