"""This module runs the steps of k-means on kernels, as `_kernels/steps.py` specifies. None waits for the device."""

from collections.abc import Sequence
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._data.block import Block
from gpuclust._kernels.cuda import bisection, centers, engine, greedy, moves, nearest, one_read
from gpuclust._kernels.cuda.centers import directions as directions
from gpuclust._kernels.cuda.centers import first_halves as first_halves
from gpuclust._kernels.cuda.centers import merge as merge
from gpuclust._kernels.cuda.centers import recombine as recombine
from gpuclust._kernels.cuda.centers import split_gains as split_gains
from gpuclust._kernels.cuda.centers import step as step
from gpuclust._kernels.cuda.launcher import Launcher
from gpuclust._kernels.cuda.layout import labels_after, layout_of
from gpuclust._kernels.cuda.rows import Multipliers, rows_of, weights_of
from gpuclust._kernels.fits import Fits, Members, Totals, Trials

MAX_MERGED: int = centers.MAX_MERGED.value


def _packed(block: Block, span: slice) -> engine.Packed:
    rows, framing = block.derived(rows_of), block.derived(engine.framing_of)
    return engine.pack(Launcher(block.backend), rows, framing, engine.LEFT, span)


def _packed_whole(block: Block) -> engine.Packed:
    return _packed(block, slice(0, block.n_rows))


def _spans_to_pack(block: Block) -> list[slice]:
    """Cut the rows into spans that are packed afresh in each pass, if a copy of them all would crowd the device."""
    return spans(block.n_rows, block.backend.rows_that_fit(2 * engine.packed_width(block.n_features) + 32))


def label(block: Block, layout: Fits, fits: Sequence[int], centers: Array, previous: Array | None = None) -> Array:
    backend, gpu, described = block.backend, Launcher(block.backend), layout_of(layout, fits, block.n_rows)
    labels = labels_after(previous, backend.empty((described.n_fits, described.n_rows), backend.xp.int32))
    args = gpu, block.derived(rows_of), block.derived(engine.framing_of), centers, described, labels
    if one_read.shape_for(block.n_features, described.largest):
        one_read.label(*args)
    elif layout.rows_per_fit or len(block.derived(_spans_to_pack)) == 1:
        nearest.label(*args, block.derived(_packed_whole), slice(0, described.n_rows))
    else:
        for span in block.derived(_spans_to_pack):
            nearest.label(*args, _packed(block, span), span)
    return labels.found


def reassign(
    block: Block, layout: Fits, fits: Sequence[int], centers: Array, members: Members, reassigners: dict[int, Any]
) -> tuple[Members, Totals]:
    return relabel(block, layout, fits, label(block, layout, fits, centers, members.labels), members)


def relabel(block: Block, layout: Fits, fits: Sequence[int], labels: Array, members: Members) -> tuple[Members, Totals]:
    rows, described = block.derived(rows_of), layout_of(layout, fits, block.n_rows)
    return moves.tally(Launcher(block.backend), rows, block.derived(weights_of), False, described, labels, members)


def cut_directions(
    block: Block, layout: Fits, fits: Sequence[int], labels: Array, totals: Totals, frequency: float
) -> Array:
    gpu, rows, described = Launcher(block.backend), block.derived(rows_of), layout_of(layout, fits, block.n_rows)
    args = labels, centers.for_kernels(block, totals), block.derived(weights_of), block.start, frequency
    weights = Multipliers(bisection.cut_weights(gpu, rows, described, *args), 1)
    return moves.tally(gpu, rows, weights, True, described, labels, Members(totals.means))[0].sums


def nearer_halves(block: Block, layout: Fits, fits: Sequence[int], labels: Array, halves: Array) -> Array:
    described = layout_of(layout, fits, block.n_rows)
    return bisection.nearer_halves(Launcher(block.backend), block.derived(rows_of), described, labels, halves)


def merge_costs(means: Block, layout: Fits, fits: Sequence[int], weights: Array) -> Array:
    described = layout_of(layout, fits, layout.rows_per_fit or 1)
    return centers.merge_costs(Launcher(means.backend), described, means.values, weights)


def seed(pool: Block, trials: Trials, chosen: Array, uniforms: Array, center: int) -> Trials:
    rows, weights = pool.derived(rows_of), pool.derived(weights_of)
    return greedy.seed(Launcher(pool.backend), rows, weights, pool.resolution, trials, chosen, uniforms, center)


def nearest_in_fits(block: Block, fits: Sequence[Array]) -> Array:
    layout = Fits(block.backend, tuple(own.shape[0] for own in fits))
    return label(block, layout, layout.fits, layout.stack(fits))


def nearest_centers(block: Block, centers: Array) -> Array:
    return nearest_in_fits(block, [centers])[0, :]


def tally_moves(block: Block, previous: Array, labels: Array, anchors: Array) -> tuple[Array, Array]:
    backend, k = block.backend, anchors.shape[0]
    members = Members(anchors, previous[None, :], backend.full(anchors.shape, 0.0), backend.full((k, 4), 0.0))
    members, _ = relabel(block, Fits(backend, (k,)), (0,), labels[None, :], members)
    return members.sums, members.ledger
