"""DIANA's clusters and their splits."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._primitives import host_routines
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._hierarchy.agnes import Merges

MATRIX_ROWS = 2500
"""A cluster up to this size is divided all the way down on its matrix."""
_LOOK_AHEAD = 32  # rows whose distances are fetched together, since the next movers are mostly among the keenest now
_MAX_TURNOVER = 2.0**16  # as for the running sums of k-means


@dataclass(frozen=True)
class Cluster:
    """Some ascending rows of `whole`."""

    whole: Pairs
    rows: Array
    inherited: tuple[Array, Array] | None = None
    """Each row's sum of distances to the others, and the sums that those were got from by subtraction."""

    @property
    def small(self) -> bool:
        return len(self.rows) <= MATRIX_ROWS

    def all_splits(self) -> Merges:
        """Of a small cluster, parents first."""
        return Merges(*host_routines.splinters.all_splits(self._pairs().matrix(""))).renumbered(self.rows)

    def left_whole(self) -> Merges:
        """Merges that hold the rows together at the height of their diameter."""
        pairs = np.stack([np.full(len(self.rows) - 1, self.rows[0]), self.rows[:0:-1]], axis=1)
        return Merges(pairs, np.full(len(pairs), self.diameter))

    @cached_property
    def diameter(self) -> float:
        """Rows are tried from the outside in, until no two of the rest could be farther apart."""
        pairs, largest = self._pairs(), 0.0
        radii = pairs.lengths(pairs.from_rows(self._sums[0].argmin(keepdims=True))[0])
        outermost = np.argsort(-radii)
        for span in spans(len(radii), _LOOK_AHEAD):
            if pairs.geometric and 2 * radii[outermost[span.start]] * (1 + 1e-12) <= pairs.lengths(largest):
                break
            largest = max(largest, float(pairs.from_rows(outermost[span]).max()))
        return largest

    def split(self) -> tuple["Cluster", "Cluster", Merges]:
        """The splinter group, the rest, and the split itself."""
        pairs, (to_all, origins), split = self._pairs(), self._sums, host_routines.splinters.new_split(len(self.rows))
        split.to_all[:] = to_all
        n_moved, mover, rows_of = 0, host_routines.splinters.first_mover(to_all), np.full(len(to_all), -1)
        while mover >= 0:
            count = min(_LOOK_AHEAD, n_moved + 1)
            likely = np.union1d(np.argpartition(split.pulls, -count)[-count:] if n_moved else [mover], [mover])
            rows_of[likely] = np.arange(len(likely))
            n_moved, mover = host_routines.splinters.grow_from_table(
                pairs.from_rows(likely), rows_of, split, n_moved, mover
            )
            rows_of[likely] = -1
        moved, to_splinter = split.pulls == -np.inf, split.to_splinter
        splinter = Cluster(self.whole, self.rows[moved], (to_splinter[moved], to_splinter[moved]))
        rest = Cluster(self.whole, self.rows[~moved], ((to_all - to_splinter)[~moved], origins[~moved]))
        return splinter, rest, Merges(np.array([[splinter.rows[0], rest.rows[0]]]), np.array([self.diameter]))

    def _pairs(self) -> Pairs:
        """Not kept, so that waiting clusters hold no copy of their rows."""
        return self.whole if len(self.rows) == self.whole.n_rows else self.whole.subset(self.rows)

    @cached_property
    def _sums(self) -> tuple[Array, Array]:
        if self.inherited and (self.inherited[1] <= _MAX_TURNOVER * self.inherited[0]).all():
            return self.inherited
        sums = self._pairs().row_sums()
        return sums, sums


def every_row(pairs: Pairs) -> Cluster:
    return Cluster(pairs, np.arange(pairs.n_rows))


def upward(splits: Merges) -> Merges:
    """Splits, parents first, as merges by height."""
    return Merges(splits.pairs[::-1], splits.heights[::-1]).by_height()
