"""This module finds nearest centres. A matrix product screens them, and differences settle the close calls."""

from collections.abc import Callable, Sequence
from functools import partial

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels import by_region
from gpuclust._kernels.portable.distances import settle
from gpuclust._kernels.portable.screen import Screen
from gpuclust._kernels.reduced_distances import SQUARES

_TOO_SMALL_TO_SCREEN = 2**14  # This counts rows times centres times features.
_MATMUL_ROWS = 256  # With fewer rows, BLAS does not reach its peak speed.
_MAX_SCORES = 2**23


def nearest_centers(block: Block, centers: Array) -> Array:
    return by_region.labeller(_labeller, block, centers.shape[0], repeated=False)(centers)


def _labeller(block: Block, n_centers: int, repeated: bool) -> Callable[[Array], Array]:
    return partial(_label_rows, block)


def _label_rows(block: Block, centers: Array) -> Array:
    backend, xp, n_centers = block.backend, block.backend.xp, centers.shape[0]
    if block.n_rows == 1 or block.n_rows * n_centers * block.n_features <= _TOO_SMALL_TO_SCREEN:
        return xp.astype(xp.argmin(SQUARES.between(block, slice(None), centers), axis=1), xp.int32)

    screen = Screen(block, centers)
    # One product with this counts a row's candidates and, if there is just one, names it.
    tally_dtype = xp.float32 if backend.true_float32 and n_centers <= 2**24 else xp.float64
    tally = xp.stack([backend.full(n_centers, 1.0, tally_dtype), backend.arange(n_centers, tally_dtype)])

    def label(rows: slice) -> Array:
        framed, norms = screen.frame_rows(rows)
        scores = screen.scores(framed)
        best = xp.min(scores, axis=0)
        candidates = scores <= best + 2 * screen.slack(norms, best + norms)
        counted = tally @ xp.astype(candidates, tally_dtype)
        undecided = counted[0, :] > 1
        labels = xp.astype(xp.where(undecided, 0.0, counted[1, :]), xp.int32)
        (open_rows,) = xp.nonzero(undecided)
        if open_rows.shape[0]:
            exact = settle(block, open_rows + rows.start, centers, xp.take(candidates, open_rows, axis=1))
            labels[undecided] = xp.astype(xp.argmin(exact, axis=0), xp.int32)
        return labels

    width = n_centers + block.n_features
    tile_rows = backend.tile_rows(width, at_least=min(_MATMUL_ROWS, 4 * n_centers, _MAX_SCORES // width + 1))
    return backend.fill_tiles(backend.empty(block.n_rows, xp.int32), label, tile_rows)


def nearest_for_rows(
    block: Block, centers: Array, rows: Array, label: Callable[[Block, Array], Array] = nearest_centers
) -> Array:
    """Label a copy of the rows. Another body may pass its own `nearest_centers` as `label`."""
    labels = block.backend.full(block.n_rows, -1, block.backend.xp.int32)
    labels[rows] = label(block.subset(rows), centers)
    return labels


def nearest_in_fits(
    block: Block, fits: Sequence[Array], label: Callable[[Block, Array], Array] = nearest_centers
) -> Array:
    """Label the rows in one fit after another. Another body may pass its own `nearest_centers` as `label`."""
    return block.backend.xp.stack([label(block, centers) for centers in fits])
