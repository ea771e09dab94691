"""The condensed tree of HDBSCAN (Campello, Moulavi and Sander, 2013), and the clusters that are selected from it.

Going down the tree, a cluster sheds the parts that are smaller than `min_cluster_size`, and ends when it splits into
two or more larger ones or has none left. All the edges of one height part together, so that the order of the rows
plays no part. A density is one over a height.
"""

from typing import NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.cluster._hierarchy.pointers import numbered_in_order, roots_of


class CondensedTree(NamedTuple):
    """Cluster 0 is the root, which is its own parent. Every other cluster comes after its parent."""

    parents: Array
    sizes: Array
    births: Array
    """This is the height at which each cluster split from its parent. It is infinite for the root."""
    deaths: Array
    stabilities: Array
    """This is the sum, over a cluster's rows, of the range of densities for which they belong to it."""
    last_clusters: Array
    exits: Array
    """These two hold the smallest cluster that each row is in, and the height at which it leaves that."""


def condense(linkage: Array, min_cluster_size: int) -> CondensedTree:
    """Condense a linkage matrix whose heights are in ascending order."""
    n_rows, heights, sizes = len(linkage) + 1, linkage[:, 2].copy(), linkage[:, 3]
    merges, above = np.arange(n_rows - 1), np.full(2 * n_rows - 1, n_rows - 2)
    for side in range(2):
        above[linkage[:, side].astype(np.intp)] = merges
    # A level is a large enough group of rows, just before all the edges of its greatest height are removed.
    is_level = (sizes >= min_cluster_size) & (heights < heights.take(above[n_rows:]))
    is_level[-1] = True
    levels = np.flatnonzero(is_level)[::-1]
    level_of = (len(levels) - np.cumsum(is_level)).take(roots_of(np.where(is_level, merges, above[n_rows:])))
    uppers, exit_levels = level_of.take(above.take(n_rows + levels)), level_of.take(above[:n_rows])
    del merges, above, level_of
    heights, sizes = heights.take(levels), sizes.take(levels)

    is_first = np.bincount(uppers[1:], minlength=len(levels)).take(uppers) > 1
    is_first[0] = True
    firsts = np.flatnonzero(is_first)
    clusters = (np.cumsum(is_first) - 1).take(roots_of(np.where(is_first, np.arange(len(levels)), uppers)))
    births, deaths = np.r_[np.inf, heights.take(uppers.take(firsts[1:]))], np.full(len(firsts), np.inf)
    np.minimum.at(deaths, clusters, heights)
    leaving = sizes - np.bincount(uppers[~is_first], sizes[~is_first], len(levels))
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        unit = heights[0] or 1.0
        lifetimes = np.nan_to_num(unit / heights - (unit / births).take(clusters), posinf=np.inf)
        stabilities = np.bincount(clusters, leaving * lifetimes)
    per_row = clusters.take(exit_levels), heights.take(exit_levels)
    return CondensedTree(clusters.take(uppers.take(firsts)), sizes.take(firsts), births, deaths, stabilities, *per_row)


class Selection(NamedTuple):
    """These are the parameters that choose clusters from the tree, with scikit-learn's meanings."""

    method: str
    allow_single_cluster: bool
    epsilon: float
    max_cluster_size: float


class FlatClusters(NamedTuple):
    """These are the rows' labels and strengths of membership, and what is known of each label."""

    labels: Array
    probabilities: Array
    clusters: Array
    """This holds each label's cluster in the condensed tree."""
    reaches: Array
    """This holds the greatest height at which a row can join each label."""


def select_clusters(tree: CondensedTree, selection: Selection) -> FlatClusters:
    """Choose clusters that do not overlap, and number them in order of first appearance."""
    every = np.arange(len(tree.parents))
    if selection.method == "eom":
        chosen = _excess_of_mass(tree, selection)
    else:
        chosen = np.bincount(tree.parents, minlength=len(every)) == 0
    chosen &= _topmost(tree, chosen) == every
    if selection.epsilon:
        stays = (tree.births > selection.epsilon) | ((tree.parents == 0) & (not selection.allow_single_cluster))
        raised = np.where(tree.births >= selection.epsilon, every, roots_of(np.where(stays, every, tree.parents)))
        chosen = np.isin(every, raised[chosen])
    owners, reaches = _topmost(tree, chosen).take(tree.last_clusters), np.nextafter(tree.births, 0)
    if chosen[0]:
        reaches[0] = selection.epsilon or tree.deaths[0]
        owners[tree.exits > reaches[0]] = -1
    labels, numbers = numbered_in_order(owners, len(every))
    deaths = tree.deaths.take(owners)
    probabilities = np.divide(deaths, tree.exits, out=np.ones(len(labels)), where=tree.exits > deaths) * (labels >= 0)
    clusters = numbers.argsort()[np.count_nonzero(numbers < 0) :]
    return FlatClusters(labels, probabilities, clusters, reaches[clusters])


def _excess_of_mass(tree: CondensedTree, selection: Selection) -> Array:
    """Mark the clusters that are at least as stable as the best choice among their descendants."""
    parents, stabilities, sizes = tree.parents.tolist(), tree.stabilities.tolist(), tree.sizes.copy()
    sizes[0] = sizes[1:][tree.parents[1:] == 0].sum()
    chosen, below = (sizes <= selection.max_cluster_size).tolist(), [0.0] * len(parents)
    chosen[0] &= selection.allow_single_cluster
    for cluster in range(len(parents) - 1, -1, -1):
        chosen[cluster] = chosen[cluster] and stabilities[cluster] >= below[cluster]
        below[parents[cluster]] += stabilities[cluster] if chosen[cluster] else below[cluster]
    return np.array(chosen)


def _topmost(tree: CondensedTree, chosen: Array) -> Array:
    """Find the highest chosen cluster at or above each cluster, or -1 if there is none."""
    every = np.arange(len(chosen))
    nearest = roots_of(np.where(chosen, every, tree.parents))
    next_up = nearest.take(tree.parents)
    highest = roots_of(np.where(chosen.take(next_up), next_up, every))
    return np.where(chosen.take(nearest), highest, -1)


def members_of(labels: Array, n_labels: int) -> list[Array]:
    """List the rows that have each label, leaving out noise."""
    return np.split(labels.argsort(kind="stable"), np.cumsum(np.bincount(labels + 1, minlength=n_labels + 1)))[1:-1]


def outlier_scores(tree: CondensedTree) -> Array:
    """Compute GLOSH (Campello et al., 2015): one less a row's density over the greatest within its last cluster.

    The infinite density of copies is passed over, since it would give every row around them the score 1.
    """
    lowest = np.full(len(tree.parents), np.inf)
    np.minimum.at(lowest, tree.last_clusters, np.where(tree.exits > 0, tree.exits, np.inf))
    least, parents = lowest.tolist(), tree.parents.tolist()
    for cluster in range(len(parents) - 1, 0, -1):
        least[parents[cluster]] = min(least[parents[cluster]], least[cluster])
    peaks = np.array(least).take(tree.last_clusters)
    return 1 - np.divide(peaks, tree.exits, out=np.ones(len(peaks)), where=tree.exits > 0)
