"""Trees as lists of merges: numbering them as SciPy does, and cutting them."""

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.launch import readonly
from gpuclust._kernels.cpu.simd.vectors import item, maximum, minimum, store


@inlined
def root_of(parents: Array, node: int) -> int:
    """Union-find, halving the path on the way."""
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


def linkage_from(pairs: Array, heights: Array) -> Array:
    """From merges in order, each named by any row from either side."""
    linkage = np.zeros((len(pairs), 4))
    linkage[:, 2] = heights
    _number(readonly(pairs.astype(np.int64, copy=False)), np.arange(2 * len(pairs) + 1), linkage)
    return linkage


@kernel
def _cut(linkage: Array, n_merges: int, tops: Array, numbers: Array, labels: Array) -> None:
    for merge in range(n_merges - 1, -1, -1):
        tops[int(linkage[merge, 0])] = tops[int(linkage[merge, 1])] = tops[labels.size + merge]
    n_seen = 0
    for row in range(labels.size):
        if numbers[tops[row]] < 0:
            numbers[tops[row]] = n_seen
            n_seen += 1
        labels[row] = numbers[tops[row]]


def cut(linkage: Array, n_clusters: int) -> Array:
    """int32 labels, numbered in order of first appearance, with the last `n_clusters - 1` merges undone."""
    n_nodes, labels = 2 * len(linkage) + 1, np.empty(len(linkage) + 1, np.int32)
    _cut(readonly(linkage), len(labels) - n_clusters, np.arange(n_nodes), np.full(n_nodes, -1, np.int32), labels)
    return labels
