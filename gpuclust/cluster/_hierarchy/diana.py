"""DIANA (Kaufman and Rousseeuw, 1990) splits the cluster of the largest diameter, until each row is alone.

How a cluster splits does not depend on the others. So the order matters only for stopping early, and the small
clusters that share one matrix of distances are split together.
"""

import heapq
from collections.abc import Callable

from gpuclust._backend.arrays import Array
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._hierarchy.merge_list import Merges, concatenate
from gpuclust.cluster._hierarchy.splits import LargeCluster, all_rows


def diana(pairs: Pairs, n_clusters: int | None, least_height: float, on_split: Callable[[], object]) -> Array:
    """Build SciPy's linkage matrix, calling `on_split` for each large cluster that is split.

    The tree is right for cuts into up to `n_clusters` clusters, or any number if that is None, and for cuts at
    `least_height` or above. A large cluster that no such cut would divide is left whole.
    """

    def is_needed(cluster: LargeCluster) -> bool:
        if cluster.diameter == 0 or cluster.diameter < least_height:
            return False
        return n_clusters is None or 1 + int((concatenate(*splits).heights > cluster.diameter).sum()) < n_clusters

    splits, waiting = [Merges.empty()], all_rows(pairs)
    while waiting:
        widest = heapq.heappop(waiting)
        if isinstance(widest, LargeCluster):
            if not is_needed(widest):
                splits.append(widest.leave_whole())
                continue
            on_split()
        made, parts = widest.split()
        splits.append(made)
        for part in parts:
            heapq.heappush(waiting, part)
    return concatenate(*splits).reversed().by_height().linkage()
