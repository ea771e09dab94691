"""These primitives find each query's nearest rows of a block, exactly, ordered by reduced distance and then row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

from gpuclust._backend.arrays import Array, library_of
from gpuclust._backend.threads import SORT_CYCLES, interruptible
from gpuclust._data.block import Block
from gpuclust._kernels.portable.neighbors import Matches, in_order
from gpuclust._kernels.request import Request
from gpuclust._primitives.empty_search import EmptyRowSearch
from gpuclust._primitives.late_choice import LateChoice
from gpuclust._primitives.metrics import Metric
from gpuclust._primitives.protocol import Body
from gpuclust._primitives.router import select


@dataclass(frozen=True)
class Search:
    """This says how to search. The answer is the same for every `body` and `algorithm`."""

    metric: Metric
    body: Body
    algorithm: str = "auto"
    """The choices "brute" and "tree" are honoured wherever they apply."""

    @classmethod
    def plan(cls, block: Block, metric: Metric, n_queries: int, algorithm: str = "auto") -> "Search":
        """Ask the router how to search the block for this many queries."""
        body = select(block, Request("neighbors", n_queries, metric.reduced, algorithm))
        return cls(metric, body, algorithm).allowing_for(block)

    def allowing_for(self, block: Block) -> "Search":
        """Return a search that also takes any empty rows of this block, whether they are searched or are queries."""
        if not block.has_empty_rows or isinstance(self.body, EmptyRowSearch):
            return self
        return replace(self, body=cast(Body, EmptyRowSearch(self.body)))

    def top_k_again(self) -> Callable[..., tuple[Array, Array]]:
        """Return `body.top_k` for the same block as before. Once a kernel has answered, it need not be routed again."""
        return (isinstance(self.body, LateChoice) and self.body.compiled.get("top_k")) or self.body.top_k


@dataclass(frozen=True)
class Nearest:
    """This holds up to k nearest rows for each query. `+` merges two, with the earlier rows on the left."""

    xp: Any
    k: int
    reduced: Array
    rows: Array

    def __add__(self, later: "Nearest") -> "Nearest":
        xp = self.xp
        reduced, rows = xp.concat([self.reduced, later.reduced], axis=1), xp.concat([self.rows, later.rows], axis=1)
        cycles = SORT_CYCLES * reduced.size if library_of(reduced) == "numpy" else 0
        best = interruptible(cycles, lambda: xp.argsort(reduced, axis=1, stable=True))[
            :, : min(self.k, reduced.shape[1])
        ]
        return Nearest(xp, self.k, xp.take_along_axis(reduced, best, axis=1), xp.take_along_axis(rows, best, axis=1))


@dataclass(frozen=True)
class Within:
    """This holds pairs, sorted by query, distance and row. `+` merges two, with the earlier rows on the left."""

    xp: Any
    pairs: Matches

    def __add__(self, later: "Within") -> "Within":
        return Within(self.xp, in_order(self.xp, [self.pairs, later.pairs]))


def nearest_rows(block: Block, search: Search, points: Array, k: int) -> Nearest:
    """Find the `k` nearest rows to each of the float64 `points`, and give their global numbers."""
    reduced, rows = search.body.top_k(block, search.metric.reduced, search.algorithm, points, min(k, block.n_rows))
    return Nearest(block.backend.xp, k, reduced, rows + block.start if block.start else rows)


def nearest_own_rows(block: Block, search: Search, k: int) -> Nearest | None:
    """Do as `nearest_rows` does for all the block's own points at once, or return None if batches are as good."""
    found = search.body.self_top_k(block, search.metric.reduced, search.algorithm, min(k, block.n_rows))
    return found and Nearest(block.backend.xp, k, found[0], found[1] + block.start if block.start else found[1])


def count_rows_within(block: Block, search: Search, points: Array, radius: float) -> Array:
    """Count, for each point, the rows whose reduced distances are at most `radius`."""
    return search.body.count_within(block, search.metric.reduced, search.algorithm, points, radius)


def rows_within(block: Block, search: Search, points: Array, radius: float, reserve: Callable[[int], None]) -> Within:
    """List the rows within a reduced distance of `radius`.

    `reserve(count)` is called before the pairs pile up, and may raise.
    """
    queries, reduced, rows = search.body.within(block, search.metric.reduced, search.algorithm, points, radius, reserve)
    return Within(block.backend.xp, Matches(queries, reduced, rows + block.start))
