"""Several fits side by side, so that one set of array operations advances them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend, spans
from gpuclust._data.block import Block


@dataclass(frozen=True)
class FitLayout:
    """Where each fit's clusters lie in a *stacked* array, whose first axis runs over the clusters of all the fits."""

    backend: Backend
    sizes: tuple[int, ...]
    """The number of clusters of each fit."""
    rows_per_fit: int | None = None
    """None if every fit sees all the rows. Otherwise the data is one block, with this many rows for each in turn."""

    @property
    def fits(self) -> range:
        return range(len(self.sizes))

    @cached_property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=0))]

    def stack(self, parts: Sequence[Array]) -> Array:
        """Join one array for each fit into a stacked array."""
        return parts[0] if len(parts) == 1 else self.backend.xp.concat(parts)

    def unstack(self, stacked: Array) -> list[Array]:
        """Cut a stacked array into the part of each fit."""
        return [stacked[span, ...] for span in self.spans]

    def blocks(self, block: Block) -> list[Block]:
        """List the rows of `block` that each fit sees."""
        return [block] * len(self.sizes) if self.rows_per_fit is None else block.derived(_Parts(self.rows_per_fit))

    def sums(self, stacked: Array) -> Array:
        """Add up each fit's entries of a stacked array, so that the first axis runs over the fits instead."""
        xp = self.backend.xp
        if len(self.sizes) == 1:
            return xp.sum(stacked, axis=0, keepdims=True)
        if min(self.sizes) < max(self.sizes):
            stacked = xp.take(xp.concat([stacked, xp.zeros_like(stacked[:1, ...])]), self._padded, axis=0)
        return xp.sum(xp.reshape(stacked, (len(self.sizes), -1, *stacked.shape[1:])), axis=1)

    def fetch_sums(self, *columns: Array) -> list[list[float]]:
        """Add up several stacked vectors for each fit, and bring the sums to the host with one wait."""
        xp = self.backend.xp
        table = self.backend.empty((columns[0].shape[0], len(columns)))
        for at, column in enumerate(columns):
            table[:, at] = column if self.backend.on_host else xp.astype(column, xp.float64, copy=False)
        sums: list[list[float]] = to_host(self.sums(table)).T.tolist()
        return sums

    def repeat(self, per_fit: Array) -> Array:
        """Give each cluster its fit's entry of `per_fit`. For a single fit, the result only broadcasts to that."""
        return per_fit if len(self.sizes) == 1 else self.backend.xp.take(per_fit, self._fit_of_cluster, axis=0)

    def where(self, fits: Sequence[int], chosen: Array, others: Array) -> Array:
        """Take the entries of the listed `fits` from the stacked array `chosen`, and the rest from `others`."""
        if len(fits) == len(self.sizes):
            return chosen
        listed = set(fits)
        mask = self.repeat(self.backend.indices(fit in listed for fit in self.fits) > 0)
        return self.backend.xp.where(self.backend.xp.reshape(mask, (-1,) + (1,) * (chosen.ndim - 1)), chosen, others)

    @cached_property
    def _fit_of_cluster(self) -> Array:
        return self.backend.indices(fit for fit, size in enumerate(self.sizes) for _ in range(size))

    @cached_property
    def _padded(self) -> Array:
        """The clusters of each fit, padded to one length with the index just past the last cluster."""
        backend, xp = self.backend, self.backend.xp
        starts, sizes = backend.indices(span.start for span in self.spans), backend.indices(self.sizes)
        within = backend.arange(max(self.sizes))
        return xp.reshape(xp.where(within < sizes[:, None], starts[:, None] + within, sum(self.sizes)), (-1,))


@dataclass(frozen=True)
class _Parts:
    """Cuts a block into equal parts. As a key of `Block.derived`, it lets the parts keep what is derived from them."""

    n_rows: int

    def __call__(self, block: Block) -> list[Block]:
        return [block.subset(span, span.start) for span in spans(block.n_rows, self.n_rows)]
