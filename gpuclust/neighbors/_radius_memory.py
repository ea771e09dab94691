"""This module keeps a radius search, whose result has no known size, within the available memory."""

import math
import sys
from collections.abc import Callable
from functools import cached_property

import numpy as np

from gpuclust._backend import memory
from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import Backend

_BYTES_PER_PAIR = 16  # A neighbour is a float64 distance and an int64 row number.
_SCRATCH_PER_PAIR = 128  # A search needs up to this many bytes for each neighbour that one batch finds.
_FEW_PAIRS = 2**16  # This many are assumed to fit.
_MAX_BATCH_PAIRS = 2**23  # No array operation on this many keeps Ctrl-C waiting for long.
_FIRST_SAMPLE, _LEAST_SAMPLED, _SAMPLED_FRACTION = 16, 48, 1 / 64
_LOG_ODDS = math.log(1e12)
_STAKES = np.array([1e-4, 1e-3, 0.01, 0.1, 0.3, 0.6, 0.9, 0.99])[:, None]


class BatchTooLargeError(Exception):
    """A batch of queries has found too many neighbours, and must be searched in smaller parts."""


class _BatchGuard:
    """A guard is told the numbers of neighbours as a batch finds them, and stops the batch if they pass `most`."""

    def __init__(self, most: int) -> None:
        self._left = most

    def __call__(self, n_pairs: int) -> None:
        self._left -= n_pairs
        if self._left < 0:
            raise BatchTooLargeError


class NeighborRoom:
    """This is the memory that one radius search may use. It is measured once, and only if the search is large."""

    def __init__(self, backend: Backend, radius: float) -> None:
        self._backend, self._radius = backend, radius

    @cached_property
    def _available(self) -> int:
        return memory.capacity(self._backend)

    @cached_property
    def _batch_pairs(self) -> int:
        """Give a batch's scratch at most a sixteenth of the memory."""
        return min(_MAX_BATCH_PAIRS, max(_FEW_PAIRS, self._available // (16 * _SCRATCH_PER_PAIR)))

    @cached_property
    def _most_pairs(self) -> int:
        return max(_FEW_PAIRS, (self._available - _SCRATCH_PER_PAIR * self._batch_pairs) // _BYTES_PER_PAIR)

    def holds_easily(self, n_pairs: float) -> bool:
        """Say whether there is room for several copies of this many neighbours."""
        return n_pairs <= _FEW_PAIRS or n_pairs <= self._most_pairs // 8

    def require(self, n_pairs: int) -> None:
        """Raise a MemoryError if this many neighbours cannot fit."""
        if n_pairs > _FEW_PAIRS and n_pairs > self._most_pairs:
            raise self._refusal(n_pairs, f"The {n_pairs:,} or more neighbours")

    def queries_per_batch(self, pairs_per_query: float) -> int:
        """Choose the size of a batch whose queries each find about this many neighbours."""
        return int(self._batch_pairs / (2 * pairs_per_query)) + 1 if pairs_per_query > 1 else sys.maxsize

    def batch_guard(self, n_queries: int, n_rows: int) -> Callable[[int], None]:
        """Make the function that a batch reports its neighbours to. A single query is never stopped."""
        return _BatchGuard(self._batch_pairs if n_queries > 1 and n_queries * n_rows > _FEW_PAIRS else sys.maxsize)

    def estimate_per_query(self, count: Callable[[Array], Array], n_queries: int, n_rows: int) -> float:
        """Estimate the neighbours of a query from a random sample, and raise a MemoryError if all of them cannot fit.

        `count` gives the numbers of neighbours of the queries that it is given. If the result could not possibly be
        too large, nothing is sampled and the estimate is 0.

        Suppose that the result fits, so that a random query's count c has a mean of at most `allowed`. For any stake s
        in [0, 1], the product of 1 - s + s c / allowed over the sample is then a nonnegative supermartingale. By
        Ville's inequality it ever reaches 1e12 with a chance below 1e-12, however the counts are distributed. So the
        search is refused when one of these products gets there, and sampling goes on while that looks likely.
        """
        if n_queries * n_rows <= _FEW_PAIRS or n_queries * n_rows <= self._most_pairs:
            return 0.0
        allowed, rng, counts = self._most_pairs / n_queries, np.random.default_rng(0), np.empty(0)
        least = min(n_queries // 2, max(_LEAST_SAMPLED, int(_SAMPLED_FRACTION * n_queries)))
        while True:
            size = min(_FIRST_SAMPLE + len(counts), 4096)
            counts = np.concatenate([counts, count(rng.integers(n_queries, size=size))])
            if np.log1p(_STAKES * (counts / allowed - 1)).sum(axis=1).max() > _LOG_ODDS:
                n_pairs = int(float(f"{counts.mean() * n_queries:.2g}"))
                raise self._refusal(n_pairs, f"About {n_pairs:,} neighbours")
            if len(counts) >= (n_queries // 2 if counts.mean() > allowed else least):
                return float(counts.mean())

    def _refusal(self, n_pairs: int, which: str) -> MemoryError:
        return memory.refusal(
            _BYTES_PER_PAIR * n_pairs + _SCRATCH_PER_PAIR * self._batch_pairs,
            self._available,
            f"{which} within radius {self._radius:g}",
            "Use a smaller radius, or kneighbors.",
        )
