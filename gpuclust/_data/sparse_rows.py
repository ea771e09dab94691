"""This module defines sparse rows, which stand in for a matrix wherever rows, centres or means are passed around.

The mean of some sparse rows has no more entries than they have together, so centres stay sparse throughout a fit.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from gpuclust._backend import segments
from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend

_LONG_ROW = 100  # The CPU copies rows of this many entries one at a time.


@dataclass(frozen=True, eq=False)
class SparseRows:
    """These rows are in compressed sparse row form, on any backend. Nothing ever writes to their arrays.

    They can be sliced by rows, added, subtracted, and scaled by a number or a column. `SparseNamespace` does more.
    """

    backend: Backend
    starts: Array
    """Row i has the entries `starts[i]:starts[i + 1]`. These are int64, and the first is 0."""
    columns: Array
    """Each entry has an int64 column. Within a row, they ascend and none repeats."""
    values: Array
    """Each entry has a float32 or float64 value."""
    n_columns: int

    ndim = 2
    __array_ufunc__ = None  # This makes NumPy and CuPy leave arithmetic to the methods below.

    @classmethod
    def from_entries(
        cls, backend: Backend, rows: Array, columns: Array, values: Array, shape: tuple[int, int]
    ) -> "SparseRows":
        """Collect int64 rows and columns with their values, in any order. Repeated entries are added up."""
        xp, order = backend.xp, segments.sorting_order(backend, rows, columns, *shape)
        rows, columns, terms = (xp.take(own, order) for own in (rows, columns, values))
        starts, owners = segments.runs_of(backend, rows, columns)
        sums = segments.segment_sums(backend, xp.astype(terms, xp.float64, copy=False), starts, owners)
        edges = xp.searchsorted(xp.take(rows, starts[:-1]), backend.arange(shape[0] + 1))
        summed = cls(backend, edges, xp.take(columns, starts[:-1]), xp.astype(sums, values.dtype), shape[1])
        return summed.without_zeros()

    @classmethod
    def from_dense(cls, backend: Backend, matrix: Array) -> "SparseRows":
        xp, (n_rows, n_columns), flat = backend.xp, matrix.shape, backend.xp.reshape(matrix, (-1,))
        (places,) = xp.nonzero(flat != 0)
        starts = xp.searchsorted(places, backend.arange(n_rows + 1) * n_columns)
        return cls(backend, starts, places % n_columns, xp.take(flat, places), n_columns)

    @classmethod
    def from_scipy(cls, backend: Backend, matrix: Any) -> "SparseRows":
        """Take over a SciPy CSR array whose columns ascend without repeats."""
        starts, columns = (own.astype(np.int64, copy=False) for own in (matrix.indptr, matrix.indices))
        return cls(backend, starts, columns, matrix.data, int(matrix.shape[1])).on(backend)

    @classmethod
    def concat(cls, parts: Sequence["SparseRows"]) -> "SparseRows":
        backend, xp = parts[0].backend, parts[0].backend.xp
        starts = segments.starts_of(backend, xp.concat([part.lengths for part in parts]))
        columns, values = xp.concat([part.columns for part in parts]), xp.concat([part.values for part in parts])
        return cls(backend, starts, columns, values, parts[0].n_columns)

    @property
    def shape(self) -> tuple[int, int]:
        return self.starts.shape[0] - 1, self.n_columns

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def n_entries(self) -> int:
        return int(self.values.shape[0])

    @property
    def lengths(self) -> Array:
        """Each row has this many entries."""
        return self.starts[1:] - self.starts[:-1]

    @cached_property
    def rows(self) -> Array:
        """Each entry belongs to this row."""
        return segments.owners_of(self.backend, self.starts, self.n_entries)

    def with_values(self, values: Array) -> "SparseRows":
        """Return rows that have other values in the same places."""
        other = replace(self, values=values)
        if "rows" in vars(self):
            vars(other)["rows"] = self.rows
        return other

    def without_zeros(self) -> "SparseRows":
        xp = self.backend.xp
        if xp.all(stored := self.values != 0):
            return self
        (kept,) = xp.nonzero(stored)
        starts = xp.searchsorted(kept, self.starts)
        return SparseRows(self.backend, starts, xp.take(self.columns, kept), xp.take(self.values, kept), self.n_columns)

    def row_sums(self, terms: Array) -> Array:
        """Sum a float64 term for each entry along the rows, in the order that the CPU's kernels keep."""
        return segments.segment_sums(self.backend, terms, self.starts, self.rows)

    def squared_lengths(self) -> Array:
        return segments.fold(self.backend, "add", self.values * self.values, self.starts)

    def row_peaks(self) -> Array:
        """Find each row's largest absolute value."""
        return segments.fold(self.backend, "maximum", self.backend.xp.abs(self.values), self.starts)

    def take(self, rows: Array) -> "SparseRows":
        xp, rows = self.backend.xp, self.backend.asarray(rows)
        firsts, lasts = xp.take(self.starts, rows), xp.take(self.starts, rows + 1)
        if self.backend.on_host and len(rows) and self.n_entries >= _LONG_ROW * len(self):
            parts = list(map(slice, firsts.tolist(), lasts.tolist()))
            columns, values = (np.concatenate([own[part] for part in parts]) for own in (self.columns, self.values))
            return replace(
                self, starts=segments.starts_of(self.backend, lasts - firsts), columns=columns, values=values
            )
        starts, owners, entries = segments.ranges(self.backend, firsts, lasts - firsts)
        columns, values = xp.take(self.columns, entries), xp.take(self.values, entries)
        taken = SparseRows(self.backend, starts, columns, values, self.n_columns)
        vars(taken)["rows"] = owners
        return taken

    def on(self, backend: Backend) -> "SparseRows":
        starts, columns, values = map(backend.asarray, (self.starts, self.columns, self.values))
        return SparseRows(backend, starts, columns, values, self.n_columns)

    def to_scipy(self) -> Any:
        """Return a SciPy CSR array, which on the host shares these arrays."""
        from scipy.sparse import csr_array

        matrix = csr_array(tuple(map(to_host, (self.values, self.columns, self.starts))), shape=self.shape)
        matrix.has_canonical_format = True
        return matrix

    def to_dense(self) -> Array:
        """Fill in the zeros. This is for centres and other small results, and never for the data."""
        places, size = self.rows * self.n_columns + self.columns, self.shape[0] * self.n_columns
        return self.backend.xp.reshape(segments.placed(self.backend, size, places, self.values), self.shape)

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError("Sparse rows are never made dense implicitly.")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> "SparseRows":
        """Choose whole rows, by a slice or a mask."""
        rows = key[0] if isinstance(key, tuple) else key
        if not isinstance(rows, slice):
            return self.take(self.backend.xp.nonzero(rows)[0])
        start, stop, step = rows.indices(self.shape[0])
        if step != 1:
            return self.take(self.backend.indices(range(start, stop, step)))
        if stop - start == self.shape[0]:
            return self
        starts = self.starts[start : stop + 1]
        first, last = map(int, self.backend.fetch(starts[0], starts[-1]))
        entries = slice(first, last) if last > first else slice(0, 0)
        return SparseRows(self.backend, starts - first, self.columns[entries], self.values[entries], self.n_columns)

    def __mul__(self, factors: Any) -> "SparseRows":
        return self.with_values(self.values * self._for_entries(factors))

    __rmul__ = __mul__

    def __truediv__(self, divisors: Any) -> "SparseRows":
        return self.with_values(self.values / self._for_entries(divisors))

    def __add__(self, other: "SparseRows") -> "SparseRows":
        return self._combined(operator.add, other)

    def __sub__(self, other: "SparseRows") -> "SparseRows":
        return self._combined(operator.sub, other)

    def _combined(self, combine: Callable[[Any, Any], Any], other: "SparseRows") -> "SparseRows":
        """Add or subtract row by row. If `other` is a single row, it serves for every row."""
        backend, xp = self.backend, self.backend.xp
        if len(other) < len(self):
            other = other.take(backend.full(len(self), 0, xp.int64))
        if backend.on_host:
            return SparseRows.from_scipy(backend, combine(self.to_scipy(), other.to_scipy()))
        rows, columns = xp.concat([self.rows, other.rows]), xp.concat([self.columns, other.columns])
        values = xp.concat([self.values, combine(0.0, other.values)])
        return SparseRows.from_entries(backend, rows, columns, values, self.shape)

    def _for_entries(self, per_row: Any) -> Any:
        """Give each entry its row's number from a column of shape (n_rows, 1). A scalar serves them all."""
        if not getattr(per_row, "ndim", 0):
            return per_row
        if self.backend.on_host:
            return per_row[:, 0].repeat(self.lengths)
        return self.backend.xp.take(per_row[:, 0], self.rows)
