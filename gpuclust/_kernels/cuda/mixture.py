"""This module drives the kernels of an EM pass, a chunk of rows at a time, so that the responsibilities stay small."""

from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._data.block import Block
from gpuclust._kernels.cuda import e_step
from gpuclust._kernels.cuda.launcher import Launcher, tiles_of
from gpuclust._kernels.cuda.moment_sums import STRETCH, MomentSums
from gpuclust._kernels.cuda.quads import quads_of
from gpuclust._kernels.cuda.rows import Multipliers, multipliers
from gpuclust._kernels.gaussians import Components, Moments, Stacking
from gpuclust._kernels.mixture_tasks import Chunks, Responsibilities


def chunks_of(block: Block, n_components: int, part: slice) -> list[slice]:
    """Cut the rows so that their responsibilities, and a copy of them, each fill at most one of the backend's tiles."""
    n_rows = STRETCH * block.backend.tile_rows(STRETCH * max(n_components, block.n_features))
    return spans(part.stop, n_rows, part.start)


def posteriors(gpu: Launcher, block: Block, components: Components, dtype: Any) -> Responsibilities:
    backend, k = block.backend, components.means.shape[0]
    whiteners, ones, edges = e_step.whiteners_of(gpu, components, dtype), multipliers(gpu, None), k * backend.arange(2)

    def chunks(part: slice) -> Chunks:
        for span in chunks_of(block, k, part):
            X = quads_of(gpu, block.values, span, dtype)
            found = e_step.posteriors(
                gpu, X, ones, whiteners, edges, backend.empty((tiles_of(X.n_rows, e_step.ROWS), 1))
            )
            yield span, found.responsibilities, found.log_densities[0, :]

    return chunks


def moments(gpu: Launcher, block: Block, chunks: Chunks, anchors: Array, full: bool) -> list[Array]:
    xp, log_likelihood = block.backend.xp, 0.0
    sums = MomentSums(gpu, chunks_of(block, anchors.shape[0], slice(0, block.n_rows))[0].stop, anchors, full)
    for span, responsibilities, log_densities in chunks:
        if block.weights is not None:
            responsibilities = xp.astype(responsibilities * block.weights[span], anchors.dtype, copy=False)
            log_densities = log_densities * block.weights[span]
        sums.add(quads_of(gpu, block.values, span, anchors.dtype), responsibilities)
        log_likelihood += xp.sum(log_densities)
    return [*sums.totals(), log_likelihood]


def joint_moments(
    gpu: Launcher, block: Block, weights: Multipliers, layout: Stacking, components: Components, anchors: Array
) -> Moments:
    """Sum the moments of all the stacked mixtures, in two launches for each chunk, or three if it must be copied."""
    backend, chunks = block.backend, chunks_of(block, anchors.shape[0], slice(0, block.n_rows))
    whiteners = e_step.whiteners_of(gpu, components, anchors.dtype)
    sums = MomentSums(gpu, chunks[0].stop, anchors, components.full)
    by_tile = backend.empty((tiles_of(block.n_rows, e_step.ROWS), len(layout.sizes)))
    for span in chunks:
        X = quads_of(gpu, block.values, span, anchors.dtype)
        own = weights._replace(data=block.weights[span]) if block.weights is not None else weights
        tiles = by_tile[span.start // e_step.ROWS : tiles_of(span.stop, e_step.ROWS), :]
        sums.add(X, e_step.posteriors(gpu, X, own, whiteners, layout.edges, tiles).responsibilities)
    return Moments(*sums.totals(), backend.xp.sum(by_tile, axis=0))
