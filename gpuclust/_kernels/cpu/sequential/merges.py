"""These routines turn a list of merges into SciPy's linkage matrix, and cut that into clusters."""

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.launch import readonly
from gpuclust._kernels.cpu.lazy_compiler import in_form, inlined, item, kernel, maximum, minimum, store


def plain_seconds(n_merges: int) -> float:
    """Forecast the time that one of these routines takes in its plain form."""
    return 2e-6 * n_merges


@inlined
def root_of(parents: Array, node: int) -> int:
    """Find the root of a node in a union-find forest, and halve the path on the way."""
    while item(parents, node) != node:
        store(parents, node, item(parents, item(parents, node)))
        node = item(parents, node)
    return node


@kernel
def _number(pairs: Array, parents: Array, linkage: Array) -> None:
    n_rows = len(pairs) + 1
    for merge in range(n_rows - 1):
        left, right = root_of(parents, pairs[merge, 0]), root_of(parents, pairs[merge, 1])
        parents[left] = parents[right] = n_rows + merge
        linkage[merge, 0], linkage[merge, 1] = minimum(left, right), maximum(left, right)
        for side in (left, right):
            linkage[merge, 3] += 1.0 if side < n_rows else linkage[side - n_rows, 3]


def linkage_from(pairs: Array, heights: Array, compiled: bool) -> Array:
    """Build the linkage matrix of merges that are in order. Each is named by any one row from either side."""
    linkage = np.zeros((len(pairs), 4))
    linkage[:, 2] = heights
    in_form(_number, compiled)(readonly(pairs.astype(np.int64, copy=False)), np.arange(2 * len(pairs) + 1), linkage)
    return linkage


@kernel
def _raise_heights(pairs: Array, heights: Array, latest: Array) -> None:
    for merge in range(heights.size):
        kept, gone = pairs[merge, 0], pairs[merge, 1]
        heights[merge] = latest[kept] = maximum(heights[merge], maximum(latest[kept], latest[gone]))


def enforce_monotone(pairs: Array, heights: Array, compiled: bool) -> None:
    """Raise each merge to the height of those that it builds on. A merged cluster goes by its first part's row."""
    in_form(_raise_heights, compiled)(pairs, heights, np.zeros(len(heights) + 1))


@kernel
def _cut(linkage: Array, n_merges: int, roots: Array, numbers: Array, labels: Array) -> None:
    for merge in range(n_merges - 1, -1, -1):
        roots[int(linkage[merge, 0])] = roots[int(linkage[merge, 1])] = roots[labels.size + merge]
    n_seen = 0
    for row in range(labels.size):
        if numbers[roots[row]] < 0:
            numbers[roots[row]] = n_seen
            n_seen += 1
        labels[row] = numbers[roots[row]]


def cut(linkage: Array, n_clusters: int, compiled: bool) -> Array:
    """Undo the last `n_clusters - 1` merges, and return int32 labels that are numbered in order of first appearance."""
    n_nodes, labels = 2 * len(linkage) + 1, np.empty(len(linkage) + 1, np.int32)
    roots, numbers = np.arange(n_nodes), np.full(n_nodes, -1, np.int32)
    in_form(_cut, compiled)(readonly(linkage), len(labels) - n_clusters, roots, numbers, labels)
    return labels
