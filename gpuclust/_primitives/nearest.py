"""Each row's nearest centre, exactly: as by float64 differences, with ties to the lower index."""

from collections.abc import Callable
from functools import partial

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._primitives.portable import nearest as portable
from gpuclust._primitives.routing import is_fused


def nearest_centers(block: Block, centers: Array) -> Array:
    """(n_rows,) int32 labels, for float64 `centers`."""
    return center_tracker(block, centers.shape[0], repeated=False)(centers)


def center_tracker(block: Block, n_centers: int, repeated: bool = True) -> Callable[[Array], Array]:
    """`nearest_centers` as a function of centres that move a little between calls, which a kernel can exploit."""
    if is_fused(block.backend, block.n_rows, n_centers, block.n_features):
        from gpuclust._kernels.cpu.tracker import Tracker
        from gpuclust._primitives.fused import engine_of

        return Tracker(block.derived(engine_of), n_centers, repeated).assign
    return partial(portable.nearest_centers, block)
