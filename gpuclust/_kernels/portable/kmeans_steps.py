"""This module composes the steps of k-means from array operations and simpler primitives, one fit after another.

It is the specification of `_primitives.kmeans_steps.Steps`, which describes each method.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.block import Block
from gpuclust._kernels.fits import N_PARTNERS, Blend, Fits, Members, Step, Totals, Trials
from gpuclust._kernels.means import merge_means
from gpuclust._kernels.portable.moves import MAX_TURNOVER, Reassign, RunningSums
from gpuclust._kernels.reduced_distances import SQUARES
from gpuclust._kernels.request import Request
from gpuclust._kernels.ticks import tick_ends, ticks_at


@dataclass(frozen=True)
class PortableSteps:
    """These steps run the simpler primitives on whichever body `select` gives, so on the CPU they use its kernels."""

    select: Callable[[Block, Request], Any]

    def label(self, block: Block, layout: Fits, fits: Sequence[int], centers: Array) -> Array:
        blocks, own = layout.blocks(block), [centers[layout.spans[fit], :] for fit in fits]
        body = self.select(blocks[0], Request("nearest_centers", max(layout.sizes[fit] for fit in fits)))
        if len(fits) == 1 or layout.rows_per_fit:
            found = {fit: body.nearest_centers(blocks[fit], own[at]) for at, fit in enumerate(fits)}
            return with_labels(blocks, None, found)
        stacked = body.nearest_in_fits(block, own)
        if list(fits) == list(layout.fits):
            return stacked
        return with_labels(blocks, None, {fit: stacked[at, :] for at, fit in enumerate(fits)})

    def reassign(
        self,
        block: Block,
        layout: Fits,
        fits: Sequence[int],
        centers: Array,
        members: Members,
        reassigners: dict[int, Reassign],
    ) -> tuple[Members, Totals]:
        blocks, labels, changes = layout.blocks(block), {}, {}
        for fit in fits:
            own, span, k = blocks[fit], layout.spans[fit], layout.sizes[fit]
            if fit not in reassigners:
                reassigners[fit] = self.select(own, Request("nearest_centers", k)).reassigner(own, k)
            found = reassigners[fit](centers[span, :], _previous(own, members, fit), members.anchors[span, :])
            labels[fit], changes[fit] = found[0], found[1:]
        members = members._replace(labels=with_labels(blocks, members.labels, labels))
        return self._add(blocks[0], layout, members, changes)

    def relabel(
        self, block: Block, layout: Fits, fits: Sequence[int], labels: Array, members: Members
    ) -> tuple[Members, Totals]:
        blocks, changes = layout.blocks(block), {}
        body = self.select(blocks[0], Request("tally_moves"))
        for fit in fits:
            previous, anchors = _previous(blocks[fit], members, fit), members.anchors[layout.spans[fit], :]
            changes[fit] = body.tally_moves(blocks[fit], previous, labels[fit, :], anchors)
        return self._add(blocks[0], layout, members._replace(labels=labels), changes)

    def _add(
        self, block: Block, layout: Fits, members: Members, changes: dict[int, tuple[Array, Array]]
    ) -> tuple[Members, Totals]:
        """Add what `tally_moves` gave for some fits, and derive the totals of all."""
        backend, xp, anchors = block.backend, block.backend.xp, members.anchors
        shapes = anchors.shape, (anchors.shape[0], 4)
        if members.sums is None:
            members = Members(anchors, members.labels, *(backend.full(shape, 0.0) for shape in shapes))
        if len(changes) < len(layout.sizes):
            zeros = [backend.full(shape, 0.0) for shape in shapes]
            changes = {fit: (zeros[0][span, :], zeros[1][span, :]) for fit, span in enumerate(layout.spans)} | changes
        added, entries = (layout.stack([changes[fit][side] for fit in layout.fits]) for side in range(2))
        running = RunningSums(members.sums, members.ledger, anchors)
        weights, *rest = self.select(block, Request("update_totals")).update_totals(block, running, added, entries)
        if block.weights is not None:  # What rounding leaves of an emptied cluster's weight must not move its centre.
            weights = xp.where(running.ledger[:, 2] >= MAX_TURNOVER * weights, 0.0, weights)
        return members, Totals(weights, *rest)

    def step(self, centers: Block, totals: Totals, spherical: bool, stretch: float) -> Step:
        xp, old, filled = centers.backend.xp, centers.values, totals.weights > 0
        means = xp.where(filled[:, None], totals.means, old)
        steps = means - old
        moves = row_dots(xp, steps, steps)
        costs = totals.scatters + totals.weights * moves
        if spherical:
            means = self.directions(centers, means)
            steps = means - old
            moves = row_dots(xp, steps, steps)
        stretched = means
        if stretch != 1:
            stretched = old + stretch * steps
            stretched = self.directions(centers, stretched) if spherical else stretched
        return Step(means, stretched, _table(centers, costs, totals.scatters, moves, ~filled, totals.stale))

    def directions(self, centers: Block, means: Array) -> Array:
        xp = centers.backend.xp
        lengths = xp.sqrt(row_dots(xp, means, means))[:, None]
        units = means / xp.where(lengths > 0, lengths, 1.0)
        steps = units - centers.values
        moved = (lengths > 0) & (row_dots(xp, steps, steps)[:, None] > centers.resolution)
        return xp.where(moved, units, centers.values)

    def merge(self, means: Block, first: Totals, second: Totals, memory: float) -> Totals:
        xp, weights = means.backend.xp, first.weights if memory == 1 else memory * first.weights
        joint, gap, gap_weights = merge_means(xp, weights, first.means, second.weights, second.means)
        scatters = first.scatters + second.scatters + gap_weights * row_dots(xp, gap, gap)
        return Totals(weights + second.weights, joint, scatters, first.stale | second.stale)

    def recombine(self, means: Block, first: Array, second: Array, rows: list[int], blends: Sequence[Blend]) -> Array:
        backend, xp, choices = means.backend, means.backend.xp, [first, second]
        if blends:
            starts, towards, shares = zip(*blends, strict=True)
            start, toward = (means.points(backend.indices(own)) for own in (starts, towards))
            choices.append(start + (toward - start) * xp.asarray(shares, device=backend.device)[:, None])
        return xp.take(xp.concat(choices), backend.indices(rows), axis=0)

    def cut_directions(
        self, block: Block, layout: Fits, fits: Sequence[int], labels: Array, totals: Totals, frequency: float
    ) -> Array:
        backend, xp, blocks = block.backend, block.backend.xp, layout.blocks(block)
        noise = (backend.arange(blocks[0].n_rows, xp.float64) + (block.start + 1)) * frequency
        noise -= xp.floor(noise)
        noise = noise * noise * 1e6
        noise -= xp.floor(noise)
        variances = _variances(xp, totals)
        variances, sums = xp.where(variances > 0, variances, 1.0), {}
        body = self.select(blocks[0], Request("own_distances"))
        for fit in fits:
            span, rows, own = layout.spans[fit], blocks[fit], labels[fit, :]
            squares = body.own_distances(rows, totals.means[span, :], own)
            ratios = xp.minimum(squares / xp.take(variances[span], own), 1e30)
            weighted = replace(rows, weights=rows.weigh(ratios * ratios * noise))
            sums[fit] = self._sum_offsets(weighted, own, totals.means[span, :])
        return layout.stack(
            [sums[fit] if fit in sums else totals.means[layout.spans[fit], :] * 0.0 for fit in layout.fits]
        )

    def _sum_offsets(self, block: Block, labels: Array, means: Array) -> Array:
        """Sum the weighted offsets of each cluster's rows from its mean."""
        nowhere = block.backend.full(block.n_rows, -1, block.backend.xp.int32)
        return self.select(block, Request("tally_moves")).tally_moves(block, nowhere, labels, means)[0]

    def first_halves(self, means: Block, totals: Totals, across: Array) -> Array:
        xp, halves = means.backend.xp, means.backend.arange(2 * means.n_rows)
        peaks = xp.max(xp.abs(across), axis=1, keepdims=True)
        step = across / xp.where(peaks > 0, peaks, 1.0) * xp.sqrt(_variances(xp, totals) / means.n_features)[:, None]
        sides = xp.concat([totals.means - step, totals.means + step])
        return xp.take(sides, halves // 2 + halves % 2 * means.n_rows, axis=0)

    def nearer_halves(self, block: Block, layout: Fits, fits: Sequence[int], labels: Array, halves: Array) -> Array:
        xp, blocks, found = block.backend.xp, layout.blocks(block), {}
        body = self.select(blocks[0], Request("own_distances"))
        for fit in fits:
            span, even = layout.spans[fit], 2 * labels[fit, :]
            own = halves[2 * span.start : 2 * span.stop, :]
            to_first, to_second = (body.own_distances(blocks[fit], own, side) for side in (even, even + 1))
            found[fit] = even + xp.astype(to_second < to_first, xp.int32)
        return with_labels(blocks, None, found)

    def split_gains(self, means: Block, sides: Totals) -> tuple[Array, Array]:
        xp, first, second = means.backend.xp, sides.weights[0::2], sides.weights[1::2]
        gaps = sides.means[0::2, :] - sides.means[1::2, :]
        squares = row_dots(xp, gaps, gaps)
        split = (first > 0) & (second > 0) & (squares > means.resolution)
        halves, wholes = sides.means, means.backend.arange(2 * means.n_rows) // 2
        if means.backend.waits_to_read or not xp.all(split):
            halves = xp.where(xp.take(split, wholes)[:, None], halves, xp.take(means.values, wholes, axis=0))
        squares = xp.where(split, squares, 0.0)
        return halves, _table(means, first * (second / xp.where(split, first + second, 1.0)) * squares, squares)

    def merge_costs(self, means: Block, layout: Fits, fits: Sequence[int], weights: Array) -> Array:
        backend, xp = means.backend, means.backend.xp
        table = backend.full((3, means.n_rows), 0.0)
        table[2, :] = weights
        for span in (layout.spans[fit] for fit in fits):
            block, ours = means.subset(span), weights[span][:, None]
            squares, near = self._nearest_means(block, min(N_PARTNERS + 1, block.n_rows))
            theirs = xp.reshape(xp.take(weights[span], xp.reshape(near, (-1,))), near.shape)
            costs = ours * (theirs / xp.where(ours + theirs > 0, ours + theirs, 1.0)) * squares
            costs = xp.where(near == backend.arange(block.n_rows)[:, None], xp.inf, costs)
            partners = xp.take_along_axis(near, xp.argmin(costs, axis=1, keepdims=True), axis=1)[:, 0]
            table[0, span], table[1, span] = xp.min(costs, axis=1), xp.astype(partners, xp.float64)
        return table

    def _nearest_means(self, means: Block, count: int) -> tuple[Array, Array]:
        """Find the squared distances and the numbers of each mean's nearest, itself included."""
        body = self.select(means, Request("neighbors", means.n_rows, algorithm="brute"))
        found: tuple[Array, Array] = body.top_k(means, SQUARES, "brute", means.values, count)
        return found

    def seed(self, pool: Block, trials: Trials, chosen: Array, uniforms: Array, center: int) -> Trials:
        xp, best = pool.backend.xp, 0
        if trials.rows.shape[0] > 1:
            potentials = xp.sum(pool.weigh(trials.outcomes), axis=1)
            best = int(xp.argmax(xp.astype(potentials <= xp.min(potentials) * (1 + 1e-12), xp.int8)))
        chosen[center], gaps = trials.rows[best], trials.outcomes[best, :]
        masses = pool.weigh(pool.resolved(gaps))
        if center == uniforms.shape[0] or (potential := xp.sum(masses)) == 0:
            return Trials(trials.rows[best : best + 1], gaps[None, :])
        ends = tick_ends(xp, masses, potential)
        drawn = uniforms[center, :] if center else uniforms[0, :1]
        rows = xp.searchsorted(ends, ticks_at(xp, drawn, ends[-1]), side="right")
        body = self.select(pool, Request("capped_distances", rows.shape[0]))
        return Trials(rows, body.capped_distances(pool, pool.points(rows), gaps))


def _previous(block: Block, members: Members, fit: int) -> Array:
    backend = block.backend
    return backend.full(block.n_rows, -1, backend.xp.int32) if members.labels is None else members.labels[fit, :]


def with_labels(blocks: list[Block], labels: Array | None, found: dict[int, Array]) -> Array:
    """Overwrite the labels of some fits."""
    backend = blocks[0].backend
    if len(blocks) == 1:
        return found[0][None, :]
    if labels is None:
        labels = backend.full((len(blocks), blocks[0].n_rows), -1, backend.xp.int32)
    for fit, own in found.items():
        labels[fit, :] = own
    return labels


def _variances(xp: Any, totals: Totals) -> Array:
    return totals.scatters / xp.where(totals.weights > 0, totals.weights, 1.0)


def _table(clusters: Block, *rows: Array) -> Array:
    backend, xp = clusters.backend, clusters.backend.xp
    table = backend.empty((len(rows), clusters.n_rows))
    for at, row in enumerate(rows):
        table[at, :] = row if backend.on_host else xp.astype(row, xp.float64, copy=False)
    return table
