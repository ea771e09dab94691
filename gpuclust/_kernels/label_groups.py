"""This module groups rows by several labellings at once, so that one pass can sum over all of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar, cast

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import Backend
from gpuclust._backend.threads import SORT_CYCLES
from gpuclust._data.block import Block
from gpuclust._kernels.request import SMALL_DATA

Derived = TypeVar("Derived")

_LONGEST_RUN = 2048  # A run of this many rows is short enough to be shared out, and for Ctrl-C not to wait long.
_MIXER = 0x9E3779B97F4A7C15 - 2**64


@dataclass(frozen=True)
class Runs:
    """A run is a stretch of rows, in `order`, whose labels agree in every labelling."""

    order: Array
    edges: Array
    """Run j is `order[edges[j]:edges[j + 1]]`."""
    columns: Array
    """These are the runs' columns in the result, with shape (n_labellings, n_runs)."""


@dataclass(frozen=True)
class Groups:
    backend: Backend
    columns: Array
    """Each labelling adds each row to this column of the result. The array is int32, (n_labellings, n_rows)."""
    n_columns: int
    _derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def derived(self, build: Callable[["Groups"], Derived]) -> Derived:
        """Return `build(self)`, which is computed once."""
        if build not in self._derived:
            self._derived[build] = build(self)
        return cast(Derived, self._derived[build])

    def membership(self, columns: Array) -> Array:
        """Expand some of the rows' or the runs' `columns` into an (n, n_columns) matrix of ones and zeros."""
        xp, every = self.backend.xp, self.backend.arange(self.n_columns, self.backend.xp.int32)
        belongs = columns[0, :, None] == every
        for labelling in range(1, columns.shape[0]):
            belongs |= columns[labelling, :, None] == every
        return xp.astype(belongs, xp.float64)

    @cached_property
    def runs(self) -> Runs:
        backend, xp, n_rows = self.backend, self.backend.xp, self.columns.shape[1]
        # Rows are sorted by a hash of their labels. A collision only cuts a run short.
        hashes = backend.full(n_rows, 0, xp.int64)
        for labelling in range(self.columns.shape[0]):
            hashes = ((hashes ^ (hashes >> 32)) + xp.astype(self.columns[labelling, :], xp.int64)) * _MIXER
        # The middle labelling leads, so that rows which are close in the order add to the same few sums.
        hashes = (hashes >> 24 & 2**39 - 1) + (xp.astype(self.columns[self.columns.shape[0] // 2, :], xp.int64) << 39)
        order = backend.interruptible(SORT_CYCLES * n_rows, lambda: xp.argsort(hashes, stable=True))
        columns = xp.take(self.columns, order, axis=1)
        starts = backend.arange(n_rows) % _LONGEST_RUN == 0
        starts[1:] |= xp.any(columns[:, 1:] != columns[:, :-1], axis=0)
        (firsts,) = xp.nonzero(starts)
        edges = xp.concat([firsts, backend.full(1, n_rows, firsts.dtype)])
        return Runs(order, edges, xp.take(columns, firsts, axis=1))


def sums_in_float32(block: Block, n_points: int) -> bool:
    """Say whether a kernel may measure the distances that it sums in float32, which rounds unlike the portable body.

    Such work always goes to the kernel, so it must be large enough to pay for compiling that.
    """
    large = block.values.size > SMALL_DATA or block.values.size * n_points >= 2**34
    return bool(large and block.values.dtype == block.backend.xp.float32)
