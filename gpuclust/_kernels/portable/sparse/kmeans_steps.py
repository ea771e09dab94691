"""This module holds the steps of k-means that differ for sparse rows. `_kernels/steps.py` describes each method.

Dense sums are updated from the rows that moved, at the cost of passes over every column of every centre. Sparse
clusters are summed afresh instead, which reads only the entries and can never go stale.
"""

from collections.abc import Sequence
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels.fits import Fits, Members, Totals
from gpuclust._kernels.portable.kmeans_steps import PortableSteps, with_labels
from gpuclust._kernels.reduced_distances import SQUARES
from gpuclust._kernels.request import Request


class SparseSteps(PortableSteps):
    """These steps keep each fit's latest `Totals` in `Members.sums`, and have no ledger."""

    def reassign(
        self,
        block: Block,
        layout: Fits,
        fits: Sequence[int],
        centers: Array,
        members: Members,
        reassigners: dict[int, Any],
    ) -> tuple[Members, Totals]:
        found = self.label(block, layout, fits, centers)
        labels = with_labels(layout.blocks(block), members.labels, {fit: found[fit, :] for fit in fits})
        return self.relabel(block, layout, fits, labels, members)

    def relabel(
        self, block: Block, layout: Fits, fits: Sequence[int], labels: Array, members: Members
    ) -> tuple[Members, Totals]:
        backend, xp, blocks, kept = block.backend, block.backend.xp, layout.blocks(block), dict(members.sums or {})
        body = self.select(blocks[0], Request("tally_moves"))
        for fit in layout.fits:
            k, anchors = layout.sizes[fit], members.anchors[layout.spans[fit], :]
            if fit in fits:
                weights, means, scatters = body.group_totals(blocks[fit], labels[fit, :], k)
                kept[fit] = weights, xp.where(weights[:, None] > 0, means, anchors), scatters
            elif fit not in kept:
                kept[fit] = backend.full(k, 0.0), anchors, backend.full(k, 0.0)
        weights, means, scatters = (layout.stack([kept[fit][field] for fit in layout.fits]) for field in range(3))
        totals = Totals(weights, means, scatters, backend.full(weights.shape[0], False, xp.bool))
        return members._replace(labels=labels, sums=kept), totals

    def _sum_offsets(self, block: Block, labels: Array, means: Array) -> Array:
        weights, own, _ = self.select(block, Request("tally_moves")).group_totals(block, labels, means.shape[0])
        return (own - means) * weights[:, None]

    def _nearest_means(self, means: Block, count: int) -> tuple[Array, Array]:
        """Rank by estimates, since means are long and measuring the near pairs would take longer than a pass."""
        backend, xp = means.backend, means.backend.xp
        reduced_of = self.select(means, Request("cross_distances", means.n_rows)).reduced_distances_to(
            means, SQUARES, means.values
        )

        def rank(rows: slice) -> tuple[Array, Array]:
            squares = reduced_of(rows)
            near = xp.argsort(squares, axis=1, stable=True)[:, :count]
            return xp.take_along_axis(squares, near, axis=1), near

        squares, near = zip(*backend.map_tiles(rank, means.n_rows, backend.tile_rows(means.n_rows)), strict=True)
        return xp.concat(squares), xp.concat(near)
