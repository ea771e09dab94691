"""The host's side of both neighbour searches: sizing the heaps and reading them out."""

from collections.abc import Callable

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.threads import interruptible
from gpuclust._kernels.cpu.engine.heaps import Heaps, new_heaps

Search = Callable[[Array, Heaps], None]
_FIRST_GUESS = 32  # neighbours within a radius


def top_k(
    search: Search, queries: Array, k: int, n_shards: int = 1, limits: Array | None = None
) -> tuple[Array, Array]:
    """Keys and rows, each (n_queries, k)."""
    heaps = new_heaps(np.full(n_shards * len(queries), k), limits=None if limits is None else np.tile(limits, n_shards))
    search(queries, heaps)
    keys, rows = (array.reshape(n_shards, -1, k).swapaxes(0, 1).reshape(len(queries), -1) for array in heaps[1:3])
    if n_shards == 1:
        return keys, rows
    best = interruptible(200 * keys.size, np.lexsort, (rows, keys))[:, :k]
    return np.take_along_axis(keys, best, 1), np.take_along_axis(rows, best, 1)


def count_within(search: Search, queries: Array, radius: float) -> Array:
    """Count the rows within `radius` of each query, without keeping them."""
    heaps = new_heaps(np.ones(len(queries), np.int64), radius)
    search(queries, heaps)
    return heaps.counts


def within(search: Search, queries: Array, radius: float, reserve: Callable[[int], None]) -> tuple[Array, Array, Array]:
    """Each query's count, then the keys and rows end to end. Queries with many neighbours are searched twice."""
    guess = new_heaps(np.full(len(queries), _FIRST_GUESS), radius)
    search(queries, guess)
    counts, crowded = guess.counts, guess.counts > _FIRST_GUESS
    reserve(int(counts.sum()))
    kept = ((np.arange(_FIRST_GUESS) < counts[:, None]) & ~crowded[:, None]).ravel()
    if not crowded.any():
        return counts, guess.keys[kept], guess.rows[kept]
    sized = new_heaps(counts[crowded], radius)
    search(queries[crowded], sized)
    from_sized = np.repeat(crowded, counts)
    keys, rows = np.empty(len(from_sized)), np.empty(len(from_sized), np.int64)
    keys[from_sized], rows[from_sized] = sized.keys, sized.rows
    keys[~from_sized], rows[~from_sized] = guess.keys[kept], guess.rows[kept]
    return counts, keys, rows
