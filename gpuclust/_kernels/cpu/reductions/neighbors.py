"""This module is the Python side of both neighbour searches. It sizes the heaps and reads them out."""

from collections.abc import Callable

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.threads import interruptible
from gpuclust._kernels.cpu.engine.heaps import Heaps, new_heaps

Search = Callable[[Array, Heaps], None]
_FIRST_GUESS = 32  # A query is first given room for this many neighbours within a radius.


def top_k(
    search: Search, queries: Array, k: int, n_shards: int = 1, limits: Array | None = None
) -> tuple[Array, Array]:
    """Find the (n_queries, k) reduced distances and rows. With `limits`, no row beyond a query's limit is sought."""
    heaps = new_heaps(n_shards * len(queries), k, limits=None if limits is None else np.tile(limits, n_shards))
    search(queries, heaps)
    if n_shards == 1:
        return heaps.reduced_distances.reshape(-1, k), heaps.rows.reshape(-1, k)
    reduced_distances, rows = (
        array.reshape(n_shards, -1, k).swapaxes(0, 1).reshape(len(queries), -1) for array in heaps[1:3]
    )
    best = interruptible(200 * reduced_distances.size, np.lexsort, (rows, reduced_distances))[:, :k]
    return np.take_along_axis(reduced_distances, best, 1), np.take_along_axis(rows, best, 1)


def count_within(search: Search, queries: Array, radius: float) -> Array:
    """Count the rows within `radius` of each query, without keeping them."""
    heaps = new_heaps(len(queries), 1, radius)
    search(queries, heaps)
    return heaps.counts


def within(search: Search, queries: Array, radius: float, reserve: Callable[[int], None]) -> tuple[Array, Array, Array]:
    """Return each query's count, and then the reduced distances and rows. Queries with many rows are searched twice."""
    guess = new_heaps(len(queries), _FIRST_GUESS, radius)
    search(queries, guess)
    counts, crowded = guess.counts, guess.counts > _FIRST_GUESS
    reserve(int(counts.sum()))
    kept = ((np.arange(_FIRST_GUESS) < counts[:, None]) & ~crowded[:, None]).ravel()
    if not crowded.any():
        return counts, guess.reduced_distances[kept], guess.rows[kept]
    sized = new_heaps(int(crowded.sum()), counts[crowded], radius)
    search(queries[crowded], sized)
    from_sized = np.repeat(crowded, counts)
    reduced_distances, rows = np.empty(len(from_sized)), np.empty(len(from_sized), np.int64)
    reduced_distances[from_sized], rows[from_sized] = sized.reduced_distances, sized.rows
    reduced_distances[~from_sized], rows[~from_sized] = guess.reduced_distances[kept], guess.rows[kept]
    return counts, reduced_distances, rows
