"""Each query's nearest rows of a block, exactly, in the order of (float64 key, row)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._primitives.metrics import Metric
from gpuclust._primitives.portable import neighbors as portable
from gpuclust._primitives.routing import is_fused


@dataclass(frozen=True)
class Search:
    """How to search. The answer is the same for every value of `fused` and `algorithm`."""

    metric: Metric
    fused: bool
    algorithm: str = "auto"
    """"brute" and "tree" are honoured wherever they apply."""

    @classmethod
    def plan(cls, block: Block, metric: Metric, n_queries: int, algorithm: str = "auto") -> "Search":
        fewer, more = sorted((block.n_rows, n_queries))
        return cls(metric, bool(metric.family) and is_fused(block.backend, more, fewer, block.n_features), algorithm)


@dataclass(frozen=True)
class Nearest:
    """(n_queries, at most k) each. Merges with `+`, the earlier rows on the left."""

    xp: Any
    k: int
    keys: Array
    rows: Array

    def __add__(self, later: "Nearest") -> "Nearest":
        xp = self.xp
        keys, rows = xp.concat([self.keys, later.keys], axis=1), xp.concat([self.rows, later.rows], axis=1)
        best = xp.argsort(keys, axis=1, stable=True)[:, : min(self.k, keys.shape[1])]
        return Nearest(xp, self.k, xp.take_along_axis(keys, best, axis=1), xp.take_along_axis(rows, best, axis=1))


@dataclass(frozen=True)
class Within:
    """Flat (query, key, row) lists in that order. Merges with `+`, the earlier rows on the left."""

    xp: Any
    pairs: portable.Pairs

    def __add__(self, later: "Within") -> "Within":
        return Within(self.xp, portable.in_order(self.xp, [self.pairs, later.pairs]))


def nearest_rows(block: Block, search: Search, points: Array, k: int) -> Nearest:
    """The `k` nearest rows to each of the float64 `points`, by global number."""
    if search.fused:
        from gpuclust._primitives import fused

        keys, rows = fused.top_k(block, search.metric, search.algorithm, points, min(k, block.n_rows))
    else:
        keys, rows = portable.top_k(block, search.metric, points, min(k, block.n_rows))
    return Nearest(block.backend.xp, k, keys, rows + block.start if block.start else rows)


def rows_within(block: Block, search: Search, points: Array, radius: float, reserve: Callable[[int], None]) -> Within:
    """The rows whose keys are at most `radius`. `reserve(count)` hears of pairs before they pile up, and may raise."""
    if search.fused:
        from gpuclust._primitives import fused

        queries, keys, rows = fused.within(block, search.metric, search.algorithm, points, radius, reserve)
    else:
        queries, keys, rows = portable.within(block, search.metric, points, radius, reserve)
    return Within(block.backend.xp, portable.Pairs(queries, keys, rows + block.start))
