"""Several fits side by side, so that one set of array operations advances them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._kernels.fits import Fits


@dataclass(frozen=True)
class FitLayout(Fits):
    """Where each fit's clusters lie in a *stacked* array, whose first axis runs over the clusters of all the fits."""

    @cached_property
    def doubled(self) -> "FitLayout":
        """The same fits with each cluster j in two halves, which are the clusters 2 j and 2 j + 1."""
        return FitLayout(self.backend, tuple(2 * size for size in self.sizes), self.rows_per_fit)

    def unstack(self, stacked: Array) -> list[Array]:
        """Cut a stacked array into the part of each fit."""
        return [stacked[span, ...] for span in self.spans]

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

    def fetch_row_sums(self, table: Array) -> list[list[float]]:
        """Bring a table of stacked vectors to the host, and add up each there for each fit. This launches nothing."""
        sums: list[list[float]] = np.add.reduceat(to_host(table), [span.start for span in self.spans], axis=1).tolist()
        return sums

    def repeat(self, per_fit: Array) -> Array:
        """Give each cluster its fit's entry of `per_fit`. For a single fit, the result only broadcasts to that."""
        return per_fit if len(self.sizes) == 1 else self.backend.xp.take(per_fit, self._fit_of_cluster, axis=0)

    def where(self, fits: Sequence[int], chosen: Array, others: Array) -> Array:
        """Take the entries of the listed `fits` from the stacked array `chosen`, and the rest from `others`."""
        if len(fits) == len(self.sizes):
            return chosen
        if (mask := self.uploaded.get(key := ("mask", *fits))) is None:
            listed = np.zeros(len(self.sizes), bool)
            listed[list(fits)] = True
            mask = self.uploaded[key] = self.backend.asarray(listed.repeat(self.sizes))
        return self.backend.xp.where(self.backend.xp.reshape(mask, (-1,) + (1,) * (chosen.ndim - 1)), chosen, others)

    @cached_property
    def first_clusters(self) -> Array:
        """The stacked number of each fit's first cluster."""
        return self.backend.indices(span.start for span in self.spans)

    @cached_property
    def _fit_of_cluster(self) -> Array:
        return self.backend.indices(fit for fit, size in enumerate(self.sizes) for _ in range(size))

    @cached_property
    def _padded(self) -> Array:
        """The clusters of each fit, padded to one length with the index just past the last cluster."""
        backend, xp = self.backend, self.backend.xp
        starts, sizes = self.first_clusters, backend.indices(self.sizes)
        within = backend.arange(max(self.sizes))
        return xp.reshape(xp.where(within < sizes[:, None], starts[:, None] + within, sum(self.sizes)), (-1,))
