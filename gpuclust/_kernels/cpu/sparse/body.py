"""This body runs the primitives for sparse blocks on Numba kernels. Importing it loads Numba."""

from collections.abc import Callable, Sequence

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._kernels.cpu.engine.heaps import Heaps
from gpuclust._kernels.cpu.launch import readonly
from gpuclust._kernels.cpu.reductions import neighbors
from gpuclust._kernels.cpu.sparse import exact, nearest, product, search, totals
from gpuclust._kernels.cpu.sparse.overlaps import Queries, index_of, queries_of
from gpuclust._kernels.cpu.sparse.prefixes import PrefixesOncePaid
from gpuclust._kernels.portable.sparse.body import SparseBody, ToSearch, points_of
from gpuclust._kernels.portable.sparse.overlaps import Searched
from gpuclust._kernels.reduced_distances import SQUARES, ReducedDistance


def _own_entries(block: Block) -> Queries:
    """Prepare the block's rows in their own vocabulary, once for all the passes of a fit."""
    return queries_of(block.derived(ToSearch(SQUARES)), points_of(block))


def _search(
    block: Block, distance: ReducedDistance, groups: tuple[Array, Array] = search.NO_GROUPS
) -> neighbors.Search:
    searched = block.derived(ToSearch(distance))

    def fill(points: SparseRows, heaps: Heaps) -> None:
        indexes = searched.derived(index_of), searched.derived(PrefixesOncePaid).for_queries(searched, points)
        search.search(*indexes, queries_of(searched, points), groups, heaps, block.backend.threads)

    return fill


class CpuSparseBody(SparseBody):
    FUSED = True

    def sparse_product(self, block: Block, dense: Array) -> Array:
        return product.sparse_product(block, dense)

    def squared_lengths(self, block: Block) -> Array:
        return exact.squared_lengths(points_of(block))

    def nearest_centers(self, block: Block, centers: SparseRows) -> Array:
        searched, own = Searched(SQUARES, centers), block.derived(_own_entries)
        entries = own.entries._replace(slots=readonly(searched.vocabulary.slots(points_of(block))))
        return nearest.nearest(index_of(searched), own._replace(entries=entries), block.backend.threads)

    def group_totals(self, block: Block, labels: Array, n_labels: int) -> tuple[Array, SparseRows, Array]:
        backend, vocabulary = block.backend, block.derived(ToSearch(SQUARES)).vocabulary
        weights, (starts, slots, values), scatters = totals.group_totals(
            block.derived(_own_entries).entries, vocabulary.size, block.weights, labels, n_labels, backend.threads
        )
        columns = slots if vocabulary.used is None else vocabulary.used[slots]
        return weights, SparseRows(backend, starts, columns, values, block.n_features), scatters

    def own_distances(self, block: Block, centers: SparseRows, labels: Array) -> Array:
        own, vocabulary = block.derived(_own_entries).entries, block.derived(ToSearch(SQUARES)).vocabulary
        return totals.own_distances(
            own, vocabulary.size, exact.entries_of(centers, vocabulary), labels, block.backend.threads
        )

    def all_pairs(self, searched: Searched, queries: SparseRows, same_bits: bool) -> Array:
        return nearest.all_pairs(searched.derived(index_of), queries_of(searched, queries), same_bits)

    def top_k(
        self, block: Block, distance: ReducedDistance, algorithm: str, points: SparseRows, k: int
    ) -> tuple[Array, Array]:
        return neighbors.top_k(_search(block, distance), points, k)

    def top_k_outside(
        self,
        block: Block,
        distance: ReducedDistance,
        groups: tuple[Array, Array],
        points: SparseRows,
        limits: Array,
        k: int,
    ) -> tuple[Array, Array]:
        return neighbors.top_k(_search(block, distance, groups), points, k, 1, limits)

    def within(
        self,
        block: Block,
        distance: ReducedDistance,
        algorithm: str,
        points: SparseRows,
        radius: float,
        reserve: Callable[[int], None],
    ) -> Sequence[Array]:
        counts, reduced, rows = neighbors.within(_search(block, distance), points, radius, reserve)
        return np.arange(len(counts)).repeat(counts), reduced, rows

    def count_within(
        self, block: Block, distance: ReducedDistance, algorithm: str, points: SparseRows, radius: float
    ) -> Array:
        return neighbors.count_within(_search(block, distance), points, radius)


BODY = CpuSparseBody()
