"""The steps of k-means, each of which serves any number of fits, and the choice of the code that runs them.

On a GPU, a step is one or a few kernels for all the fits, and never waits. Elsewhere it is composed of the simpler
primitives. A step that reads no rows takes a block of stacked centres or means instead, for its backend and resolution.
"""

from gpuclust._data.block import Block
from gpuclust._kernels.portable.kmeans_steps import PortableSteps
from gpuclust._kernels.portable.sparse.kmeans_steps import SparseSteps
from gpuclust._kernels.request import Operation, Request
from gpuclust._kernels.steps import Steps
from gpuclust._primitives.router import select

_COMPOSED, _SPARSE = PortableSteps(select), SparseSteps(select)


def steps_for(block: Block, *operations: Operation, k: int = 1) -> Steps:
    """Choose the steps that do these operations on the block, for fits of at most `k` clusters."""
    if block.is_sparse:
        return _SPARSE
    steps: Steps | None = None
    for operation in () if block.backend.on_host else operations:
        if (steps := select(block, Request(operation, k)).KMEANS_STEPS) is None:
            break
    return steps or _COMPOSED
