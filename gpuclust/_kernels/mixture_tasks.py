"""This module shares a mixture's pass among the CPU's threads, in the same way for every body."""

import functools
import operator
from collections.abc import Callable, Sequence

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels.gaussians import Moments
from gpuclust._kernels.portable.mixture import Chunks, Responsibilities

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
    moments: Callable[[Block, Chunks, Array, bool], Sequence[Array]],
    block: Block,
    responsibilities: Responsibilities,
    anchors: Array,
    full: bool,
) -> Moments:
    """Run a body's `moments` on each task's rows, and add up the results in order."""

    def measure(part: slice) -> Moments:
        return Moments(*moments(block, responsibilities(part), anchors, full))

    tasks = block.backend.map_tiles(measure, block.n_rows, rows_per_task(block, anchors, full))
    return functools.reduce(operator.add, tasks)
