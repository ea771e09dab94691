"""This module estimates distances between sparse rows from the columns that they share, through an inverted index.

A reduced distance is the two rows' *norms* less twice their *overlap*. For squares, a norm is the squared length and
the overlap is the dot product. For Manhattan's distance, a norm is the sum of the absolute values, and each column
in which the rows have one sign adds the smaller absolute value to the overlap.

A sum of m terms errs by at most m 2^-53 of the sum of their sizes, and the terms of twice an overlap are together no
larger than the two norms. So `rounding` times the two norms bounds an estimate's error, with room to spare for the
rounding of a direct measurement and for `UNIT`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from gpuclust._backend import segments
from gpuclust._backend.arrays import Array
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._kernels.portable.sparse.vocabulary import Vocabulary
from gpuclust._kernels.reduced_distances import ReducedDistance

Derived = TypeVar("Derived")

UNDERFLOW = 2.0**-1000
"""Products that underflow add at most this to an estimate's error."""
UNIT = 2.0**-46
"""A norm this near to 1 counts as 1, so that normalised rows with no overlap tie exactly."""
LARGEST_COUNT = 2.0**15
_FEW_ENTRIES = 2**13


def norms_of(distance: ReducedDistance, rows: SparseRows) -> Array:
    xp = rows.backend.xp
    norms = rows.row_sums(rows.values * rows.values if distance.has_product_form else xp.abs(rows.values))
    return xp.where(xp.abs(norms - 1) <= UNIT, 1.0, norms)


def rounding_for(longest: int, whole: bool) -> float:
    """Bound the part that rows of up to this many entries have in an estimate's error, as a share of the two norms.

    `whole` says that the values are whole numbers of up to `LARGEST_COUNT`. Between two such rows nothing is rounded.
    """
    return 0.0 if whole and longest < 2**20 else (longest + 64) * 2.0**-51


def rounding_of(rows: SparseRows) -> float:
    xp, values = rows.backend.xp, rows.values
    whole = xp.all((values == xp.round(values)) & (xp.abs(values) <= LARGEST_COUNT))
    longest, whole = rows.backend.fetch(xp.max(rows.lengths), whole)
    return rounding_for(int(longest), bool(whole))


@dataclass(frozen=True, eq=False)
class Searched:
    """These float64 rows, which may be centres, are prepared to be compared with many others."""

    distance: ReducedDistance
    rows: SparseRows
    _derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def derived(self, build: Callable[["Searched"], Derived]) -> Derived:
        """Return `build(self)`, such as a kernel's own index, which is computed once."""
        if build not in self._derived:
            self._derived[build] = build(self)
        return cast(Derived, self._derived[build])

    @cached_property
    def norms(self) -> Array:
        return norms_of(self.distance, self.rows)

    @cached_property
    def rounding(self) -> float:
        return rounding_of(self.rows)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.of(self.rows)

    @cached_property
    def postings(self) -> SparseRows:
        """This is the transpose: for each slot, the rows that use it and their values there."""
        backend, rows, shape = self.rows.backend, self.rows, (self.vocabulary.size, self.rows.shape[0])
        if not backend.on_host:
            return SparseRows.from_entries(backend, self.vocabulary.slots(rows), rows.rows, rows.values, shape)
        return SparseRows.from_scipy(backend, in_slots(rows, self.vocabulary).to_scipy().T.tocsr())

    @property
    def trusts_norms(self) -> bool:
        """Say whether a pair with no overlap is taken to be as far apart as the sum of its norms, and not measured.

        Most pairs of normalised rows have no overlap, and so tie but for rounding. Among few rows they are measured,
        and then even such ties fall as in the dense form. Among many, that would cost as much as the dense form.
        """
        return self.rows.n_entries > _FEW_ENTRIES


def in_slots(rows: SparseRows, vocabulary: Vocabulary) -> SparseRows:
    """Put slots in place of the columns. The last slot may then repeat in a row."""
    return SparseRows(rows.backend, rows.starts, vocabulary.slots(rows), rows.values, vocabulary.size)


Overlaps: TypeAlias = Callable[[Searched, SparseRows], Array]
"""Such a function does as `overlaps` does. Each sparse body has its own."""


def overlaps(searched: Searched, queries: SparseRows) -> Array:
    """Sum the overlap of each query with each searched row, giving a new array of shape (n_queries, n_searched)."""
    backend, xp, postings = queries.backend, queries.backend.xp, searched.postings
    shape, numbered = (queries.shape[0], searched.rows.shape[0]), in_slots(queries, searched.vocabulary)
    if backend.on_host and searched.distance.has_product_form:
        return (numbered.to_scipy() @ postings.to_scipy()).toarray()
    firsts = xp.take(postings.starts, numbered.columns)
    counts = xp.take(postings.starts, numbered.columns + 1) - firsts
    if shape[0] > 1 and int(xp.sum(counts)) > backend.tile_rows(2):
        return xp.concat([overlaps(searched, queries[half]) for half in np.s_[: shape[0] // 2, shape[0] // 2 :]])
    _, entries, places = segments.ranges(backend, firsts, counts)
    ours, theirs = xp.take(queries.values, entries), xp.take(postings.values, places)
    if searched.distance.has_product_form:
        terms = ours * theirs
    else:
        terms = xp.maximum(xp.minimum(ours, theirs), 0.0) - xp.minimum(xp.maximum(ours, theirs), 0.0)
    rows, columns = xp.take(queries.rows, entries), xp.take(postings.columns, places)
    if backend.on_host:
        return (
            np.bincount(rows * shape[1] + columns, terms, shape[0] * shape[1]).astype(float, copy=False).reshape(shape)
        )
    return SparseRows.from_entries(backend, rows, columns, terms, shape).to_dense()
