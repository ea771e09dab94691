"""The nearest-neighbour chain (Benzécri, 1982; Murtagh, 1983) on a square matrix of distances.

Updating a column would miss the cache for every entry, so a row is instead brought up to date when it is next read, by
replaying the merges that it has missed. These linkages give the same distance in whichever order the two sides grew.
The plain form does update the columns, since the interpreter would be slow to replay merges one entry at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.launch import PIECE
from gpuclust._kernels.cpu.lazy_compiler import (
    in_form,
    inlined,
    intrinsics,
    item,
    kernel,
    maximum,
    minimum,
    plain_form_of,
    store,
    vectors,
)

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
    high = maximum(first, second)
    return high if farthest else minimum(maximum(first * (1 - weight) + second * weight, minimum(first, second)), high)


@inlined
def _replay_merges(farthest: bool, chain: Chain, row: int, n_merges: int) -> None:
    matrix, at = chain.matrix, row * len(chain.matrix)
    for merge in range(item(chain.n_replayed, row), n_merges):
        kept, gone = at + item(chain.pairs, 2 * merge), at + item(chain.pairs, 2 * merge + 1)
        store(
            matrix, kept, _combine(farthest, item(matrix, kept), item(matrix, gone), item(chain.second_weights, merge))
        )
        store(matrix, gone, np.inf)
    store(chain.n_replayed, row, n_merges)


@plain_form_of(_replay_merges)
def _catch_up(farthest: bool, chain: Chain, row: int, n_merges: int) -> None:
    """Bring a row up to date. In the plain form it already is."""


@inlined
def _merge_rows(farthest: bool, matrix: Array, kept: int, gone: int, weight: float) -> None:
    n = len(matrix)
    for column in range(n):
        distance = _combine(farthest, item(matrix, kept * n + column), item(matrix, gone * n + column), weight)
        store(matrix, kept * n + column, distance)


@plain_form_of(_merge_rows)
def _merge(farthest: bool, matrix: Array, kept: int, gone: int, weight: float) -> None:
    """Put the distances of a merged cluster in the place of those of its part `kept`."""
    matrix[kept] = _combine(farthest, matrix[kept], matrix[gone], weight)
    matrix[:, kept] = _combine(farthest, matrix[:, kept].copy(), matrix[:, gone].copy(), weight)
    matrix[:, gone] = np.inf


@inlined
def _nearest_by_vectors(matrix: Array, row: int) -> Any:
    n, at = len(matrix), row * len(matrix)
    whole, lows = n - n % _STEP, vectors.splat(np.inf, _STEP)
    for column in range(0, whole, _STEP):
        lows = minimum(lows, vectors.load(matrix, at + column, _STEP))
    least = vectors.smallest(lows)
    for column in range(whole, n):
        least = minimum(least, item(matrix, at + column))
    for column in range(0, whole, _STEP):
        found = vectors.bits(vectors.load(matrix, at + column, _STEP) <= least)
        if found:
            return least, column + intrinsics.lowest_bit(found)
    while item(matrix, at + whole) > least:
        whole += 1
    return least, whole


@plain_form_of(_nearest_by_vectors)
def _nearest(matrix: Array, row: int) -> Any:
    """Return the least distance in a row, and the first column that has it."""
    column = matrix[row].argmin()
    return matrix[row, column], column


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
        _merge(farthest, matrix, kept, gone, weight)
        n_merges += 1
        chain.sizes[kept], chain.n_replayed[kept] = size, n_merges
        chain.lengths[kept] = chain.lengths[gone] = -1
    chain.progress[0], chain.progress[1] = n_merges, length


@kernel
def _fold_by_entries(farthest: bool, distances: Array, n_pairs: int, out: Array) -> None:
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


@plain_form_of(_fold_by_entries)
def _fold(farthest: bool, distances: Array, n_pairs: int, out: Array) -> None:
    (n_rows, size), n_paired = out.shape, len(distances) - len(out)
    partners = np.concatenate([distances[n_rows:], distances[n_paired:n_rows]])
    merged = _combine(farthest, distances[:n_rows], partners, 0.5)
    out[:, :n_pairs] = _combine(farthest, merged[:, :n_pairs], merged[:, size:], 0.5)
    out[:, n_pairs:] = merged[:, n_pairs:size]


def fold_pairs(farthest: bool, distances: Array, n_pairs: int, out: Array, compiled: bool) -> None:
    """Merge the rows and columns of `distances` that lie past those of `out` into its first ones."""
    in_form(_fold, compiled)(farthest, np.ascontiguousarray(distances), n_pairs, out)


def plain_seconds(n_rows: int) -> float:
    """Forecast the time that the plain form takes to merge this many rows. Folding pairs into them takes less."""
    return n_rows * (2e-5 + 2e-8 * n_rows)


def chain_merges(matrix: Array, sizes: Array, farthest: bool, by_size: bool, compiled: bool) -> tuple[Array, Array]:
    """Return pairs of rows and their heights, in the order of merging. The matrix is overwritten.

    The distance to a merged cluster is the larger of those to its parts if `farthest` is true. Otherwise it is their
    mean, which is weighted by the parts' sizes if `by_size` is true.

    There is only one kernel, so if that cannot be compiled the matrix is still whole, and the call can be made again.
    """
    n = len(matrix)
    np.fill_diagonal(matrix, np.inf)
    n_replayed, links, progress = (np.zeros(size, np.int64) for size in (n, n, 2))
    pairs, (weights, heights) = np.empty((n - 1, 2), np.int64), np.empty((2, n - 1))
    chain = Chain(matrix, sizes, n_replayed, links, np.full(n, -1.0), pairs, weights, heights, progress)
    while progress[0] < n - 1:
        in_form(_follow_chain, compiled)(farthest, by_size, chain, PIECE // (16 * n) + 1)
    return pairs, heights
