"""The nearest-neighbour chain (Benzécri, 1982; Murtagh, 1983) on a square matrix of distances.

Updating a column would miss the cache for every entry, so a row is instead brought up to date when it is next read, by
replaying the merges that it has missed. These linkages give the same distance in whichever order the two sides grew.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.launch import PIECE
from gpuclust._kernels.cpu.simd.intrinsics import lowest_bit
from gpuclust._kernels.cpu.simd.vectors import bits, item, load, maximum, minimum, smallest, splat, store

_STEP = 32


class Chain(NamedTuple):
    """The matrix, the chain of nearest neighbours, and the merges so far."""

    matrix: Array
    """A cluster lives in the row of its first member. Its entries for itself and for merged clusters are infinite."""
    sizes: Array
    n_replayed: Array
    """This counts the merges that each row reflects."""
    links: Array
    lengths: Array
    """This holds the length of the link that led to each cluster of the chain, and -1 for the other clusters."""
    pairs: Array
    second_weights: Array
    """This holds the weight that each merge gave to its second cluster."""
    heights: Array
    progress: Array
    """This holds the number of merges made, and the number of links in the chain."""


@inlined
def _combine(farthest: bool, first: Any, second: Any, weight: float) -> Any:
    """Return the distance to a merged cluster: the larger of those to its parts if `farthest`, or else their mean.

    Even rounding cannot put it below the smaller of the two, so heights never fall.
    """
    low, high = minimum(first, second), maximum(first, second)
    return high if farthest else minimum(maximum(first * (1 - weight) + second * weight, low), high)


@inlined
def _catch_up(farthest: bool, chain: Chain, row: int, n_merges: int) -> None:
    matrix, at = chain.matrix, row * len(chain.matrix)
    for merge in range(item(chain.n_replayed, row), n_merges):
        kept, gone = at + item(chain.pairs, 2 * merge), at + item(chain.pairs, 2 * merge + 1)
        store(
            matrix, kept, _combine(farthest, item(matrix, kept), item(matrix, gone), item(chain.second_weights, merge))
        )
        store(matrix, gone, np.inf)
    store(chain.n_replayed, row, n_merges)


@inlined
def _nearest(matrix: Array, row: int) -> Any:
    n, at = len(matrix), row * len(matrix)
    whole, lows = n - n % _STEP, splat(np.inf, _STEP)
    for column in range(0, whole, _STEP):
        lows = minimum(lows, load(matrix, at + column, _STEP))
    least = smallest(lows)
    for column in range(whole, n):
        least = minimum(least, item(matrix, at + column))
    for column in range(0, whole, _STEP):
        found = bits(load(matrix, at + column, _STEP) <= least)
        if found:
            return least, column + lowest_bit(found)
    while item(matrix, at + whole) > least:
        whole += 1
    return least, whole


@kernel
def _follow_chain(farthest: bool, by_size: bool, chain: Chain, n_steps: int) -> None:
    """Take up to `n_steps` steps, each of which adds a link or merges the last two clusters of the chain."""
    matrix, links, n = chain.matrix, chain.links, len(chain.matrix)
    n_merges, length = chain.progress[0], chain.progress[1]
    while n_merges < n - 1 and n_steps:
        n_steps -= 1
        if length == 0:
            links[0], chain.lengths[0], length = 0, np.inf, 1
        top = links[length - 1]
        _catch_up(farthest, chain, top, n_merges)
        distance, nearest = _nearest(matrix, top)
        if distance < chain.lengths[top] and chain.lengths[nearest] < 0:
            links[length], chain.lengths[nearest] = nearest, distance
            length += 1
            continue
        length -= 2
        kept, gone = minimum(top, links[length]), maximum(top, links[length])
        _catch_up(farthest, chain, links[length], n_merges)
        size = chain.sizes[kept] + chain.sizes[gone]
        weight = chain.sizes[gone] / size if by_size else 0.5
        chain.pairs[n_merges, 0], chain.pairs[n_merges, 1] = kept, gone
        chain.second_weights[n_merges], chain.heights[n_merges] = weight, chain.lengths[top]
        for column in range(n):
            distance = _combine(farthest, item(matrix, kept * n + column), item(matrix, gone * n + column), weight)
            store(matrix, kept * n + column, distance)
        n_merges += 1
        chain.sizes[kept], chain.n_replayed[kept] = size, n_merges
        chain.lengths[kept] = chain.lengths[gone] = -1
    chain.progress[0], chain.progress[1] = n_merges, length


@kernel
def _fold_pairs(farthest: bool, distances: Array, n_pairs: int, out: Array) -> None:
    (n_rows, size), width = out.shape, distances.shape[1]
    for row in range(n_rows):
        own, partner = row * width, (n_rows + row if n_rows + row < len(distances) else row) * width
        for column in range(size):
            store(
                out,
                row * size + column,
                _combine(farthest, item(distances, own + column), item(distances, partner + column), 0.5),
            )
        for column in range(n_pairs):
            second = _combine(
                farthest, item(distances, own + size + column), item(distances, partner + size + column), 0.5
            )
            store(out, row * size + column, _combine(farthest, item(out, row * size + column), second, 0.5))


def fold_pairs(farthest: bool, distances: Array, n_pairs: int, out: Array) -> None:
    """Merge the rows and columns of `distances` that lie past those of `out` into its first ones."""
    _fold_pairs(farthest, np.ascontiguousarray(distances), n_pairs, out)


def chain_merges(matrix: Array, sizes: Array, farthest: bool, by_size: bool) -> tuple[Array, Array]:
    """Return pairs of rows and their heights, in the order of merging. The matrix is overwritten.

    The distance to a merged cluster is the larger of those to its parts if `farthest` is true. Otherwise it is their
    mean, which is weighted by the parts' sizes if `by_size` is true.
    """
    n = len(matrix)
    np.fill_diagonal(matrix, np.inf)
    n_replayed, links, progress = (np.zeros(size, np.int64) for size in (n, n, 2))
    pairs, (weights, heights) = np.empty((n - 1, 2), np.int64), np.empty((2, n - 1))
    chain = Chain(matrix, sizes, n_replayed, links, np.full(n, -1.0), pairs, weights, heights, progress)
    while progress[0] < n - 1:
        _follow_chain(farthest, by_size, chain, PIECE // (16 * n) + 1)
    return pairs, heights
