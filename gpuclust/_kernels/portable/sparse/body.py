"""This module defines the body for sparse blocks. `_primitives/protocol.py` describes its methods.

Points, centres and means are `SparseRows` here. The bodies with kernels derive from this one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._backend.scatter_add import scatter_add
from gpuclust._data.block import Block
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._kernels.label_groups import Groups
from gpuclust._kernels.portable.sparse import exact, product, search, totals
from gpuclust._kernels.portable.sparse.overlaps import Searched, overlaps
from gpuclust._kernels.reduced_distances import SQUARES, ReducedDistance
from gpuclust._kernels.request import Request


def points_of(block: Block) -> SparseRows:
    """Return all the block's float64 points, which are worked out once."""
    points: SparseRows = block.derived(Block.points)
    return points


@dataclass(frozen=True)
class ToSearch:
    """As a key of `Block.derived`, this keeps a block's rows prepared for searches by one reduced distance."""

    distance: ReducedDistance

    def __call__(self, block: Block) -> Searched:
        return Searched(self.distance, points_of(block))


class SparseBody:
    """This body runs the primitives that take sparse rows, on any backend."""

    FUSED = ADAPTS_ITS_SCREEN = False
    KMEANS_STEPS = None

    def has_kernel(self, block: Block, request: Request) -> bool:
        return True

    def overlaps(self, searched: Searched, queries: SparseRows) -> Array:
        return overlaps(searched, queries)

    def sparse_product(self, block: Block, dense: Array) -> Array:
        return product.sparse_product(block, dense)

    def squared_lengths(self, block: Block) -> Array:
        return exact.lengths(SQUARES, points_of(block))

    def nearest_centers(self, block: Block, centers: SparseRows) -> Array:
        return search.nearest(self.overlaps, Searched(SQUARES, centers), points_of(block))

    def nearest_in_fits(self, block: Block, fits: Sequence[SparseRows]) -> Array:
        return block.backend.xp.stack([self.nearest_centers(block, centers) for centers in fits])

    def group_totals(self, block: Block, labels: Array, n_labels: int) -> tuple[Array, SparseRows, Array]:
        return totals.group_totals(points_of(block), block.weights, labels, n_labels)

    def own_distances(self, block: Block, centers: SparseRows, labels: Array) -> Array:
        return totals.own_distances(points_of(block), centers, labels)

    def capped_distances(self, block: Block, others: SparseRows, caps: Array) -> Array:
        # The block is the searched side, since it serves again for every centre that is seeded.
        reduced = self.all_pairs(block.derived(ToSearch(SQUARES)), others, False)
        return block.backend.xp.minimum(reduced, caps)

    def all_pairs(self, searched: Searched, queries: SparseRows, same_bits: bool) -> Array:
        return search.all_pairs(self.overlaps, searched, queries, same_bits)

    def reduced_distances_to(
        self, block: Block, distance: ReducedDistance, others: SparseRows, same_bits: bool = False
    ) -> Callable[[Any], Array]:
        searched = Searched(distance, others)
        return lambda rows: self.all_pairs(searched, block.points(rows), same_bits)

    def label_sums(
        self, block: Block, distance: ReducedDistance, rooted: bool, points: SparseRows, groups: Groups
    ) -> Array:
        backend, xp, searched = block.backend, block.backend.xp, block.derived(ToSearch(distance))
        n_labellings = groups.columns.shape[0]

        def measure(span: slice) -> Array:
            reduced = self.all_pairs(searched, points[span], False)
            terms = backend.transposed(block.weigh(xp.sqrt(reduced) if rooted else reduced))
            parts = (
                scatter_add(backend, None, groups.n_columns, groups.columns[at, :], terms) for at in range(n_labellings)
            )
            return xp.permute_dims(sum(parts), (1, 0))

        size = backend.within_memory(backend.tile_rows(block.n_rows, at_least=8))
        return xp.concat(list(backend.map_tiles(measure, points.shape[0], size)))

    def self_label_sums(self, block: Block, distance: ReducedDistance, rooted: bool, groups: Groups) -> None:
        """Decline, since batches are as good."""

    def top_k(
        self, block: Block, distance: ReducedDistance, algorithm: str, points: SparseRows, k: int
    ) -> tuple[Array, Array]:
        return search.top_k(self.overlaps, block.derived(ToSearch(distance)), points, k)

    def self_top_k(self, block: Block, distance: ReducedDistance, algorithm: str, k: int) -> None:
        """Decline, since batches are as good."""

    def top_k_outside(
        self,
        block: Block,
        distance: ReducedDistance,
        groups: tuple[Array, Array],
        points: SparseRows,
        limits: Array,
        k: int,
    ) -> tuple[Array, Array]:
        return search.top_k_outside(self.overlaps, block.derived(ToSearch(distance)), groups, points, limits, k)

    def within(
        self,
        block: Block,
        distance: ReducedDistance,
        algorithm: str,
        points: SparseRows,
        radius: float,
        reserve: Callable[[int], None],
    ) -> Sequence[Array]:
        return search.within(self.overlaps, block.derived(ToSearch(distance)), points, radius, reserve)

    def count_within(
        self, block: Block, distance: ReducedDistance, algorithm: str, points: SparseRows, radius: float
    ) -> Array:
        return search.count_within(self.overlaps, block.derived(ToSearch(distance)), points, radius)


BODY = SparseBody()
