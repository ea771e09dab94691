"""This module shares a mixture's pass among the CPU's threads, in the same way for every body."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import Backend
from gpuclust._data.block import Block
from gpuclust._kernels.gaussians import Components, Moments, Stacking

Chunks = Iterator[tuple[slice, Array, Array]]
"""Each chunk has the span of a few rows, their (k, at least that many) responsibilities, and their log densities."""
Responsibilities = Callable[[slice], Chunks]
SumChunks = Callable[[Block, Chunks, Array, bool], Sequence[Array]]

_WORTH_A_THREAD, _PRODUCTS_PER_TASK = 2**22, 2**28


def rows_per_task(block: Block, means: Array, full: bool) -> int:
    """Choose how many rows one task takes. That fixes the order of the sums, so it depends on the shape alone."""
    if not block.backend.on_host:
        return block.n_rows
    products_per_row = means.shape[0] * (block.n_features + 16) * (block.n_features if full else 4)
    n_batches = min(_PRODUCTS_PER_TASK // (256 * products_per_row), block.n_rows // 4096 + 4)
    n_batches = max(n_batches, _WORTH_A_THREAD // (256 * products_per_row))
    # The last term makes merging the matrices cheap.
    return 256 * max(1, n_batches, 16 * (full and means.shape[0] == 1))


def sum_moments(
    moments: SumChunks,
    block: Block,
    responsibilities: Responsibilities,
    anchors: Array,
    full: bool,
) -> Moments:
    """Run a body's `moments` on each task's rows, and add up the results in order."""

    def measure(part: slice) -> Moments:
        return Moments(*moments(block, responsibilities(part), anchors, full))

    if block.n_rows <= (task_rows := rows_per_task(block, anchors, full)):
        return measure(slice(0, block.n_rows))
    return functools.reduce(operator.add, block.backend.map_tiles(measure, block.n_rows, task_rows))


def one_at_a_time(
    posteriors: Callable[[Block, Components, Any], Responsibilities],
    moments: SumChunks,
    block: Block,
    layout: Stacking,
    components: Components,
    anchors: Array,
) -> Moments:
    """Run a body's `posteriors` and `moments` for each of the stacked mixtures in turn, and stack the results."""
    full = components.full
    parts = [
        sum_moments(moments, block, posteriors(block, components[span], anchors.dtype), anchors[span, :], full)
        for span in layout.spans
    ]
    return stacked_moments(block.backend, layout, parts)


def stacked_moments(backend: Backend, layout: Stacking, parts: Sequence[Moments]) -> Moments:
    """Stack the moments of several mixtures. The result has one log-likelihood for each."""
    masses, firsts, seconds, own_likelihoods = zip(*[vars(part).values() for part in parts], strict=True)
    likelihoods = backend.empty(len(parts))
    for fit, likelihood in enumerate(own_likelihoods):
        likelihoods[fit] = likelihood
    return Moments(layout.stack(masses), layout.stack(firsts), layout.stack(seconds), likelihoods)
