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

RULES = ("complete", "average", "weighted")
_COMPLETE, _AVERAGE = 0, 1
_STEP = 32


class Chain(NamedTuple):
    matrix: Array
    """A cluster lives in the row of its first member. Infinity marks itself, and those that are gone."""
    sizes: Array
    replayed: Array
    """For each row, how many merges it reflects."""
    links: Array
    lengths: Array
    """Of the link that led to each cluster of the chain, or -1 for a cluster that is not in it."""
    pairs: Array
    shares: Array
    """For each merge, the weight of its second cluster."""
    heights: Array
    progress: Array
    """Merges made, and links in the chain."""


@inlined
def _joined(rule: int, first: Any, second: Any, share: float) -> Any:
    """Never below the nearer of the two, even by rounding, so heights cannot fall."""
    low, high = minimum(first, second), maximum(first, second)
    return high if rule == _COMPLETE else minimum(maximum(first * (1 - share) + second * share, low), high)


@inlined
def _catch_up(rule: int, chain: Chain, row: int, n_merges: int) -> None:
    matrix, at = chain.matrix, row * len(chain.matrix)
    for merge in range(item(chain.replayed, row), n_merges):
        kept, gone = at + item(chain.pairs, 2 * merge), at + item(chain.pairs, 2 * merge + 1)
        store(matrix, kept, _joined(rule, item(matrix, kept), item(matrix, gone), item(chain.shares, merge)))
        store(matrix, gone, np.inf)
    store(chain.replayed, row, n_merges)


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
def _merge_until(rule: int, chain: Chain, wanted: int) -> None:
    matrix, links, n = chain.matrix, chain.links, len(chain.matrix)
    n_merges, length = chain.progress[0], chain.progress[1]
    while n_merges < wanted:
        if length == 0:
            links[0], chain.lengths[0], length = 0, np.inf, 1
        top = links[length - 1]
        _catch_up(rule, chain, top, n_merges)
        distance, nearest = _nearest(matrix, top)
        if distance < chain.lengths[top] and chain.lengths[nearest] < 0:
            links[length], chain.lengths[nearest] = nearest, distance
            length += 1
            continue
        length -= 2
        kept, gone = minimum(top, links[length]), maximum(top, links[length])
        _catch_up(rule, chain, links[length], n_merges)
        size = chain.sizes[kept] + chain.sizes[gone]
        share = chain.sizes[gone] / size if rule == _AVERAGE else 0.5
        chain.pairs[n_merges, 0], chain.pairs[n_merges, 1] = kept, gone
        chain.shares[n_merges], chain.heights[n_merges] = share, chain.lengths[top]
        for column in range(n):
            joined = _joined(rule, item(matrix, kept * n + column), item(matrix, gone * n + column), share)
            store(matrix, kept * n + column, joined)
        n_merges += 1
        chain.sizes[kept], chain.replayed[kept] = size, n_merges
        chain.lengths[kept] = chain.lengths[gone] = -1
    chain.progress[0], chain.progress[1] = n_merges, length


@kernel
def _fold_pairs(rule: int, distances: Array, n_pairs: int, out: Array) -> None:
    (n_rows, size), width = out.shape, distances.shape[1]
    for row in range(n_rows):
        own, twin = row * width, (n_rows + row if n_rows + row < len(distances) else row) * width
        for column in range(size):
            store(
                out,
                row * size + column,
                _joined(rule, item(distances, own + column), item(distances, twin + column), 0.5),
            )
        for column in range(n_pairs):
            second = _joined(rule, item(distances, own + size + column), item(distances, twin + size + column), 0.5)
            store(out, row * size + column, _joined(rule, item(out, row * size + column), second, 0.5))


def fold_pairs(rule: str, distances: Array, n_pairs: int, out: Array) -> None:
    """Merge the rows and columns of `distances` that lie past those of `out` into its first ones."""
    _fold_pairs(RULES.index(rule), np.ascontiguousarray(distances), n_pairs, out)


def chain_merges(matrix: Array, sizes: Array, rule: str) -> tuple[Array, Array]:
    """Pairs of rows and their heights, in the order of merging, not of height. The matrix is overwritten."""
    n = len(matrix)
    np.fill_diagonal(matrix, np.inf)
    replayed, links, progress = (np.zeros(size, np.int64) for size in (n, n, 2))
    pairs, (shares, heights) = np.empty((n - 1, 2), np.int64), np.empty((2, n - 1))
    chain = Chain(matrix, sizes, replayed, links, np.full(n, -1.0), pairs, shares, heights, progress)
    while progress[0] < n - 1:
        _merge_until(RULES.index(rule), chain, min(n - 1, int(progress[0]) + PIECE // (16 * n) + 1))
    return pairs, heights
