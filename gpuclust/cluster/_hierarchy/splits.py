"""DIANA's clusters are kept here, on the host. A large one fetches distances as needed; small ones share a matrix."""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._primitives import host_routines
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._hierarchy.merge_list import Merges

MATRIX_ROWS = 2500
"""A cluster of up to this many rows is divided all the way down on its matrix of distances."""
_LOOK_AHEAD = 32  # The next rows to move are mostly among those that gain most now, so this many are fetched together.
_ROUGHNESS = 1e-10  # This exceeds the rounding of a sum over the 2**16 columns that a kernel takes at most.
_MAX_CANCELLATION = 2.0**16  # A sum is measured afresh once subtraction has shrunk it by this factor.


class Clusters(ABC):
    """These are some ascending `rows` of `whole`, which make up one or more clusters that wait to be split."""

    def __init__(self, whole: Pairs, rows: Array) -> None:
        self.whole, self.rows = whole, rows

    @abstractmethod
    def split(self) -> tuple[Merges, list["Clusters"]]:
        """Split each cluster in two. Return those splits, and the parts that have more than one row."""

    @property
    @abstractmethod
    def priority(self) -> float:
        """The clusters with the highest priority are split first."""

    def __lt__(self, other: "Clusters") -> bool:
        return (-self.priority, int(self.rows[0])) < (-other.priority, int(other.rows[0]))

    def _pairs(self) -> Pairs:
        """Gather the rows. The result is not kept, so that waiting clusters hold no copy of their rows."""
        return self.whole if len(self.rows) == self.whole.n_rows else self.whole.subset(self.rows)


class SmallClusters(Clusters):
    """These are all the clusters that one small cluster has been split into so far."""

    @property
    def priority(self) -> float:
        """These come before any large cluster, so that only one matrix is held at a time."""
        return math.inf

    def split(self) -> tuple[Merges, list[Clusters]]:
        seconds = host_routines.splinters.plain_seconds(self._splitter.sizes)
        pairs, heights, n_left = host_routines.compiled_or_plain(
            self.whole.host, "splinters", seconds, self._splitter.split_each
        )
        return Merges(pairs, heights), [self] if n_left else []

    @cached_property
    def _splitter(self) -> "host_routines.splinters.MatrixSplitter":
        return host_routines.splinters.MatrixSplitter(self._pairs().matrix(""), self.rows)


class LargeCluster(Clusters):
    """This is one cluster that has too many rows for a matrix of distances.

    `inherited` holds each row's sum of distances to the others, and the larger sums that those were subtracted from.
    `widest` is the diameter of the cluster that this one came from.
    """

    def __init__(self, whole: Pairs, rows: Array, inherited: tuple[Array, Array] | None, widest: float) -> None:
        super().__init__(whole, rows)
        self._inherited, self._widest = inherited, widest

    @property
    def priority(self) -> float:
        return self.diameter

    @cached_property
    def diameter(self) -> float:
        """Find the largest distance. Rows are tried from the outside in, until no two others could be farther apart."""
        pairs, largest = self._pairs(), 0.0
        radii = pairs.lengths(pairs.from_rows(self._sums[0].argmin(keepdims=True), roughly=True)[0])
        outermost = np.argsort(-radii)
        for span in spans(len(radii), _LOOK_AHEAD):
            if largest >= self._widest:  # This spares a full search each time that one of many far rows is split off.
                break
            if pairs.geometric and 2 * radii[outermost[span.start]] * (1 + 1e-12) <= pairs.lengths(largest):
                break
            farthest = pairs.from_rows(outermost[span], roughly=True).max(axis=1)
            if (in_doubt := farthest > max(largest, farthest.max()) * (1 - _ROUGHNESS)).any():
                largest = max(largest, float(pairs.from_rows(outermost[span][in_doubt]).max()))
        return largest

    def split(self) -> tuple[Merges, list[Clusters]]:
        (to_all, origins), seconds = self._sums, host_routines.splinters.plain_seconds(np.array([len(self.rows)]))
        moved, to_splinter = host_routines.compiled_or_plain(
            self.whole.host, "splinters", seconds, self._grow_splinter_group
        )
        splinter, rest = self.rows[moved], self.rows[~moved]
        parts = _clusters_of(self.whole, splinter, (to_splinter[moved], to_splinter[moved]), self.diameter)
        parts += _clusters_of(self.whole, rest, ((to_all - to_splinter)[~moved], origins[~moved]), self.diameter)
        return Merges(np.array([[splinter[0], rest[0]]]), np.array([self.diameter])), parts

    def leave_whole(self) -> Merges:
        """Return splits that take the rows off one by one, all at the height of the diameter."""
        pairs = np.stack([np.full(len(self.rows) - 1, self.rows[0]), self.rows[:0:-1]], axis=1)
        return Merges(pairs, np.full(len(pairs), self.diameter))

    def _grow_splinter_group(self, compiled: bool) -> tuple[Array, Array]:
        """Fetch the distances that the growing group asks for. Return which rows joined it, and their sums to it."""
        splinters, pairs, to_all = host_routines.splinters, self._pairs(), self._sums[0]
        split, table_rows = splinters.new_split(len(self.rows)), np.full(len(self.rows), -1)
        split.to_all[:] = to_all
        n_moved, mover = 0, splinters.first_mover(to_all, compiled)
        while mover >= 0:
            count = min(_LOOK_AHEAD, n_moved + 1, len(self.rows))
            likely = np.union1d(np.argpartition(split.gains, -count)[-count:] if n_moved else [mover], [mover])
            table, table_rows[likely] = pairs.from_rows(likely, roughly=True), np.arange(len(likely))
            n_moved, mover = splinters.grow(table, table_rows, split, n_moved, mover, compiled)
            table_rows[likely] = -1
        return split.gains == -np.inf, split.to_splinter

    @cached_property
    def _sums(self) -> tuple[Array, Array]:
        if self._inherited and (self._inherited[1] <= _MAX_CANCELLATION * self._inherited[0]).all():
            return self._inherited
        sums = self._pairs().row_sums()
        return sums, sums


def all_rows(pairs: Pairs) -> list[Clusters]:
    """Make the cluster of all the rows, unless there is only one row and so nothing to split."""
    return _clusters_of(pairs, np.arange(pairs.n_rows), None, math.inf)


def _clusters_of(whole: Pairs, rows: Array, sums: tuple[Array, Array] | None, widest: float) -> list[Clusters]:
    if len(rows) == 1:
        return []
    return [SmallClusters(whole, rows) if len(rows) <= MATRIX_ROWS else LargeCluster(whole, rows, sums, widest)]
