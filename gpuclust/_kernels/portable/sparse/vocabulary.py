"""This module numbers the columns that sparse rows use, so that no table need be as long as a very wide row."""

from dataclasses import dataclass

from gpuclust._backend import segments
from gpuclust._backend.arrays import Array
from gpuclust._data.sparse_rows import SparseRows

TABLE_COLUMNS = 2**21
"""A table with an entry for each of up to this many columns is always affordable."""


@dataclass(frozen=True)
class Vocabulary:
    """Each column has a *slot* below `size`. Slots ascend as the columns do, but all unused ones may share the last."""

    size: int
    used: Array | None
    """These are the columns that have slots of their own. If this is None, each column's slot is its number."""

    @classmethod
    def of(cls, rows: SparseRows) -> "Vocabulary":
        if rows.n_columns <= max(TABLE_COLUMNS, rows.n_entries):
            return cls(rows.n_columns, None)
        ascending = rows.backend.xp.sort(rows.columns)
        used = ascending[segments.is_first(rows.backend, ascending)]
        return cls(used.shape[0] + 1, used)

    def slots(self, rows: SparseRows) -> Array:
        """Give each entry the slot of its column."""
        return rows.columns if self.used is None else segments.look_up(rows.backend, self.used, rows.columns)
