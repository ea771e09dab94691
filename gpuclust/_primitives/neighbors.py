"""Each query's nearest rows of a block, exactly, in the order of (float64 key, row)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels import portable
from gpuclust._kernels.portable.neighbors import Matches, in_order
from gpuclust._primitives.metrics import Metric
from gpuclust._primitives.router import body_for


@dataclass(frozen=True)
class Search:
    """How to search. The answer is the same for every `body` and `algorithm`."""

    metric: Metric
    body: Any
    algorithm: str = "auto"
    """"brute" and "tree" are honoured wherever they apply."""
    learns: bool = False
    """Whether a small first batch would let the kernel find out cheaply that its screen is too blunt."""

    @classmethod
    def plan(cls, block: Block, metric: Metric, n_queries: int, algorithm: str = "auto") -> "Search":
        fewer, more = sorted((block.n_rows, n_queries))
        body = body_for(block, fewer, "neighbors", metric, n_rows=more) if metric.family else portable
        return cls(metric, body, algorithm, learns=body is not portable and block.backend.name == "numpy")

    @property
    def fused(self) -> bool:
        return self.body is not portable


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
    pairs: Matches

    def __add__(self, later: "Within") -> "Within":
        return Within(self.xp, in_order(self.xp, [self.pairs, later.pairs]))


def nearest_rows(block: Block, search: Search, points: Array, k: int) -> Nearest:
    """The `k` nearest rows to each of the float64 `points`, by global number."""
    keys, rows = search.body.top_k(block, search.metric, search.algorithm, points, min(k, block.n_rows))
    return Nearest(block.backend.xp, k, keys, rows + block.start if block.start else rows)


def rows_within(block: Block, search: Search, points: Array, radius: float, reserve: Callable[[int], None]) -> Within:
    """The rows whose keys are at most `radius`. `reserve(count)` hears of pairs before they pile up, and may raise."""
    queries, keys, rows = search.body.within(block, search.metric, search.algorithm, points, radius, reserve)
    return Within(block.backend.xp, Matches(queries, keys, rows + block.start))
