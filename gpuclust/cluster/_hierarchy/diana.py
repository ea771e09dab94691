"""DIANA (Kaufman and Rousseeuw, 1990): split the cluster of the largest diameter, until each row is alone."""

import heapq
import math
from collections.abc import Callable

from gpuclust._backend.arrays import Array
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._hierarchy.agnes import Merges, joined
from gpuclust.cluster._hierarchy.splits import Cluster, every_row, upward


def diana(pairs: Pairs, n_clusters: int | None, least_height: float, on_split: Callable[[], object]) -> Array:
    """The linkage matrix, right for cuts into up to `n_clusters` and down to `least_height`; None is all."""
    splits: list[Merges] = []
    waiting: list[tuple[float, int, Cluster]] = []
    heights: list[float] = []

    def admit(cluster: Cluster) -> None:
        if cluster.small or not cluster.diameter:
            splits.append(cluster.all_splits() if cluster.small else cluster.left_whole())
            heights.extend(splits[-1].heights.tolist() if n_clusters else ())
        else:
            heapq.heappush(waiting, (-cluster.diameter, int(cluster.rows[0]), cluster))

    admit(every_row(pairs))
    while waiting:
        widest = heapq.heappop(waiting)[2]
        n_higher = sum(height > widest.diameter for height in heights)
        if widest.diameter < least_height or n_higher + 1 >= (n_clusters or math.inf):
            splits.append(widest.left_whole())
            continue
        *halves, split = widest.split()
        splits.append(split)
        heights.extend([widest.diameter] if n_clusters else ())
        for half in halves:
            admit(half)
        on_split()
    return upward(joined(*splits)).linkage()
