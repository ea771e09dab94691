"""Ward's linkage (1963) merges the two clusters that add least to the sum of squares. This takes linear memory.

Merging two clusters that are each other's nearest never brings them nearer to a third than the nearer of them was
(Bruynooghe, 1977). So all such pairs can merge in one round, and only the clusters that have lost their nearest need
look again.

The reduced distance between two clusters is the square of the height at which they would merge. It is the squared
distance between their centres, divided by the sum of their divisors, where a cluster's divisor is 1 / (2 size).
"""

from functools import partial
from typing import Protocol

from gpuclust._backend.arrays import Array, to_host
from gpuclust._primitives import host_routines
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._hierarchy.distinct_rows import MAX_TREE_FEATURES, DistinctRows, distinct_rows
from gpuclust.cluster._hierarchy.merge_list import Merges
from gpuclust.cluster._hierarchy.ward_products import WardProducts

# These mark where the two searches tie on overlapping Gaussian clusters (benchmark "linkage").
_MIN_PRODUCT_FEATURES = 12
_MIN_PRODUCT_VALUES = 2**15  # With fewer values than this in the data, the many small array calls cost too much.


class ClusterSearch(Protocol):
    """This holds the clusters' centres and finds their neighbours. Its arguments and results lie on the host."""

    def nearest(self, clusters: Array) -> tuple[Array, Array]:
        """Return the nearest to each of these clusters, the lower number on a tie, and the reduced distance to it."""

    def merge(self, pairs: Array) -> None:
        """Replace each pair of clusters with a new one, which takes the next number."""


def ward(pairs: Pairs) -> Merges:
    """Merge all the mutually nearest clusters, round after round, and return the merges in order of height."""
    start = distinct_rows(pairs)
    n_rows, n_features = start.points.shape
    by_products = _products_pay(n_rows, n_features)
    work, seconds = "neighbor_graph", host_routines.neighbor_graph.plain_seconds(n_rows)
    if not by_products:
        work, seconds = "ward_centers", seconds + host_routines.centers.plain_seconds(n_rows, n_features)
    return host_routines.compiled_or_plain(pairs.host, work, seconds, partial(_rounds, pairs, start, by_products))


def _rounds(pairs: Pairs, start: DistinctRows, by_products: bool, compiled: bool) -> Merges:
    search = _search_for(pairs, start, by_products, compiled)
    graph = host_routines.neighbor_graph.NeighborGraph(len(start.rows), compiled)
    mutual = graph.merge_mutual_pairs(start.nearest, start.bounds)
    while graph.n_clusters > 1:
        search.merge(mutual)
        nearest, reduced = search.nearest(graph.outdated)
        mutual = graph.merge_mutual_pairs(nearest, reduced)
    return start.of_all_rows(*Merges(*graph.merges()).by_height())


def _search_for(pairs: Pairs, start: DistinctRows, by_products: bool, compiled: bool) -> ClusterSearch:
    if by_products:
        return WardProducts(pairs.block.backend, start.points, start.sizes)
    return host_routines.centers.WardCenters(to_host(start.points), start.sizes, pairs.host.threads, compiled)


def _products_pay(n_rows: int, n_features: int) -> bool:
    """Choose by shape alone. A k-d tree prunes well once the rows are many enough to fill their dimensions."""
    if n_features > MAX_TREE_FEATURES:
        return True
    fills_dimensions = n_rows > 2 ** (n_features / 2 + 9)
    return n_features >= _MIN_PRODUCT_FEATURES and n_rows * n_features >= _MIN_PRODUCT_VALUES and not fills_dimensions
