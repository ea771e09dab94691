"""This module defines a block, which is some consecutive rows of a data set, held on one device."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._backend.selection import host_backend
from gpuclust._data.sparse_namespace import for_sparse_rows
from gpuclust._data.sparse_rows import SparseRows

Derived = TypeVar("Derived")


@dataclass(frozen=True, eq=False)
class Block:
    """A block holds the points `values[i] * factors[i]`, taken in float64. Nothing ever writes to its arrays."""

    backend: Backend
    values: Array
    """The (n_rows, n_features) values are finite and float32 or float64. They are C-ordered, or `SparseRows`."""
    magnitude: float
    """No coordinate of a point here, or of any point compared with these, is larger. Screens size their units by it."""
    weights: Array | None = None
    """Each row has a float64 weight. None means that all are 1."""
    factors: Array | None = None
    """Each row's float64 factor normalises or rescales it, with no copy and no float32 rounding. None means all 1."""
    start: int = 0
    """This is the global number of the first row."""
    resolution: float = 0.0
    """Points within this squared distance may differ only by the rounding of their factors."""
    origin: Array | None = None
    """Screens are made sharpest near this float64 point. If it is None, they choose one from a sample of the rows."""
    has_empty_rows: bool = False
    """This says whether some rows may be zeros among rows of unit length, which `empty_rows.py` sets apart."""
    _derived: dict[Callable[..., Any], Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def n_rows(self) -> int:
        return int(self.values.shape[0])

    @property
    def n_features(self) -> int:
        return int(self.values.shape[1])

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.values, SparseRows)

    @property
    def width(self) -> int:
        """A row takes about this many numbers. Tiles and batches are sized by it."""
        return 2 * self.values.n_entries // max(self.n_rows, 1) + 1 if self.is_sparse else self.n_features

    def points(self, rows: slice | Array = slice(None)) -> Array:
        """Return the chosen rows as float64 points, which are sparse if the block is."""
        xp = self.backend.xp
        points = xp.astype(self._select(self.values, rows), xp.float64, copy=False)
        return points if self.factors is None else points * self._select(self.factors, rows)[:, None]

    def offsets(self, rows: slice | Array, origin: Array) -> Array:
        """Return the chosen points less `origin`, as a new float64 array."""
        points = self._select(self.values, rows) if self.factors is None else self.points(rows)
        return self.backend.minus_row(points, origin, self.backend.xp.float64)

    def row_weights(self) -> Array:
        return self.backend.full(self.n_rows, 1.0) if self.weights is None else self.weights

    def weigh(self, per_row: Array) -> Array:
        """Multiply `per_row`, whose last axis runs over the rows, by the rows' weights."""
        return per_row if self.weights is None else per_row * self.weights

    def resolved(self, squared: Array) -> Array:
        """Set to zero the squared distances that are small enough to be only rounding."""
        return self.backend.xp.where(squared > self.resolution, squared, 0.0) if self.resolution else squared

    def subset(self, rows: slice | Array, start: int = 0) -> "Block":
        """Make a block of the chosen rows, in the stored dtype. For a slice, it is a view."""
        weights, factors = (None if each is None else self._select(each, rows) for each in (self.weights, self.factors))
        return replace(self, values=self._select(self.values, rows), weights=weights, factors=factors, start=start)

    def on_host(self) -> "Block":
        if self.backend.on_host:
            return self
        weights, factors = (None if each is None else to_host(each) for each in (self.weights, self.factors))
        host = host_backend(self.backend)
        host = for_sparse_rows(host) if self.is_sparse else host
        values = self.values.on(host) if self.is_sparse else to_host(self.values)
        return replace(self, backend=host, values=values, weights=weights, factors=factors)

    def derived(self, build: Callable[["Block"], Derived]) -> Derived:
        """Return `build(self)`, such as a packed copy. It is computed once and kept as long as the block."""
        if build not in self._derived:
            self._derived[build] = build(self)
        return cast(Derived, self._derived[build])

    def _select(self, array: Array, rows: slice | Array) -> Array:
        return array[rows, ...] if isinstance(rows, slice) else self.backend.take_rows(array, rows)
