"""A forest is an array of each node's parent, in which a root points to itself. These functions need no compiler."""

import numpy as np

from gpuclust._backend.arrays import Array


def roots_of(parents: Array) -> Array:
    """Find each node's root, by doubling the pointers. A node that leads into a cycle ends somewhere on that cycle."""
    for _ in range(len(parents).bit_length()):
        parents, before = parents.take(parents), parents
        if np.array_equal(parents, before):
            break
    return parents


def numbered_in_order(groups: Array, n_groups: int, counted: Array | None = None) -> tuple[Array, Array]:
    """Number the groups by their first rows, or their first among the `counted` rows. Those with none get -1.

    Return each row's number as int32, and each group's. A row of group -1 gets -1.
    """
    rows = np.arange(len(groups)) if counted is None else counted
    firsts = np.full(n_groups + 1, len(groups))
    np.minimum.at(firsts, groups if counted is None else groups.take(rows), rows)
    present, numbers = np.flatnonzero(firsts[:-1] < len(groups)), np.full(n_groups + 1, -1, np.int32)
    numbers[present[firsts[present].argsort()]] = np.arange(len(present))
    return numbers.take(groups), numbers[:-1]


def components_of(n_nodes: int, first: Array, second: Array) -> Array:
    """Number the connected components of a graph, whose edges have these two ends."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(first)), (first, second)), shape=(n_nodes, n_nodes))
    return csgraph.connected_components(graph, directed=False)[1].astype(np.int64)
