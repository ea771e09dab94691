"""AGNES (Kaufman and Rousseeuw, 1990) merges the two nearest clusters until only one is left.

A linkage says how far apart two clusters are. Searching all the pairs before each merge would take cubic time, so each
kind of linkage finds the same merges by a quicker method of its own (Müllner, 2011).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from gpuclust._backend.arrays import Array, to_host
from gpuclust._primitives import host_routines
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._hierarchy.distance_matrix import check_matrix_fits, cluster_matrix
from gpuclust.cluster._hierarchy.distinct_rows import distinct_rows
from gpuclust.cluster._hierarchy.merge_list import Merges
from gpuclust.cluster._hierarchy.single_linkage import single_linkage
from gpuclust.cluster._hierarchy.ward import ward


class Linkage(ABC):
    """A linkage defines the distance between two clusters, and finds the merges that follow from it."""

    needs_euclidean: ClassVar[bool] = False
    """This says whether the linkage is defined only for Euclidean coordinates."""

    @abstractmethod
    def merges(self, pairs: Pairs) -> Merges:
        """Find all the merges of two or more rows, in the order in which AGNES makes them."""

    def check_memory(self, pairs: Pairs) -> None:
        """Raise a MemoryError at once if the merges need more memory than there is. Linear memory always passes."""
        return


class SingleLinkage(Linkage):
    """Two clusters are as far apart as their two nearest rows."""

    def merges(self, pairs: Pairs) -> Merges:
        return single_linkage(pairs)


@dataclass(frozen=True)
class MatrixLinkage(Linkage):
    """The distance to a merged cluster follows from those to its parts. A nearest-neighbour chain finds the merges."""

    farthest: bool = False
    """If this is true, the distance is the larger of the two. Otherwise it is their mean."""
    by_size: bool = False
    """If this is true, that mean is weighted by the sizes of the parts."""

    def merges(self, pairs: Pairs) -> Merges:
        start = cluster_matrix(pairs, self.farthest)
        run = partial(host_routines.chain.chain_merges, start.matrix, start.sizes, self.farthest, self.by_size)
        seconds = host_routines.chain.plain_seconds(len(start.sizes))
        return start.of_all_rows(*host_routines.compiled_or_plain(pairs.host, "chain", seconds, run))

    def check_memory(self, pairs: Pairs) -> None:
        check_matrix_fits(pairs)


class WardLinkage(Linkage):
    """Two clusters are as far apart as the root of twice what merging them adds to the sum of squares."""

    needs_euclidean = True

    def merges(self, pairs: Pairs) -> Merges:
        return ward(pairs)


@dataclass(frozen=True)
class CentroidLinkage(Linkage):
    """Two clusters are as far apart as their centres. A priority queue finds the merges, whose heights may fall."""

    by_size: bool
    """If this is true, a centre is the mean of the cluster's rows. Otherwise it lies midway between its parts'."""
    needs_euclidean = True

    def merges(self, pairs: Pairs) -> Merges:
        start = distinct_rows(pairs)
        job = to_host(start.points), start.sizes, start.nearest, start.bounds, self.by_size, pairs.host.threads
        seconds = host_routines.centers.plain_seconds(*start.points.shape)
        run = partial(host_routines.centroids.centroid_merges, *job)
        return start.of_all_rows(*host_routines.compiled_or_plain(pairs.host, "centroids", seconds, run))


LINKAGES: dict[str, Linkage] = {
    "single": SingleLinkage(),
    "complete": MatrixLinkage(farthest=True),
    "average": MatrixLinkage(by_size=True),
    "weighted": MatrixLinkage(by_size=False),
    "ward": WardLinkage(),
    "centroid": CentroidLinkage(by_size=True),
    "median": CentroidLinkage(by_size=False),
}


def agnes(pairs: Pairs, linkage: Linkage) -> Array:
    """Build the whole tree of two or more rows, as SciPy's linkage matrix with heights in the block's units."""
    return linkage.merges(pairs).linkage()
