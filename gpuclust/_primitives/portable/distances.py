"""Squared distances by direct float64 differences."""

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._data.block import Block
from gpuclust._primitives.portable.screen import Screen


def squared_distances(block: Block, points: Array, others: Array) -> Array:
    """The definition that every path must equal, over the last axis of two arrays that broadcast."""
    differences = points - others
    differences *= differences
    return block.backend.xp.sum(differences, axis=-1)


def settle(block: Block, rows: Array, others: Array, open_pairs: Array) -> Array:
    """(n_others, len(rows)): the squared distance where `open_pairs` is true, and infinity elsewhere."""
    backend, xp = block.backend, block.backend.xp
    which_other, which_row = xp.nonzero(open_pairs)
    which_row = xp.take(rows, which_row)
    exact = backend.empty(which_row.shape[0])
    for pairs in spans(which_row.shape[0], backend.tile_rows(4 * block.n_features)):
        paired = xp.take(others, which_other[pairs], axis=0)
        exact[pairs] = squared_distances(block, block.points(which_row[pairs]), paired)
    settled = backend.full(open_pairs.shape, xp.inf)
    settled[open_pairs] = exact
    return settled


def own_distances(block: Block, centers: Array, labels: Array) -> Array:
    backend = block.backend

    def measure(rows: slice) -> Array:
        return squared_distances(block, block.points(rows), backend.xp.take(centers, labels[rows], axis=0))

    return backend.fill_tiles(backend.empty(block.n_rows), measure, backend.tile_rows(2 * block.n_features))


def cross_distances(block: Block, rows: slice, others: Array) -> Array:
    backend, points = block.backend, block.points(rows)[:, None, :]
    chunks = spans(others.shape[0], backend.tile_rows(points.shape[0] * block.n_features))
    return backend.xp.concat([squared_distances(block, points, others[chunk, :]) for chunk in chunks], axis=1)


def capped_distances(block: Block, others: Array, caps: Array) -> Array:
    backend, xp, screen = block.backend, block.backend.xp, Screen(block, others)

    def measure(rows: slice) -> Array:
        framed, norms = screen.frame_rows(rows)
        reach = xp.astype(caps[rows] * screen.frame.scale * screen.frame.scale, screen.dtype)
        open_pairs = screen.scores(framed) <= reach - norms + screen.slack(norms, reach)
        numbers = backend.arange(rows.stop - rows.start) + rows.start
        return xp.minimum(settle(block, numbers, others, open_pairs), caps[rows])

    tile_rows = backend.tile_rows(others.shape[0] + block.n_features)
    return xp.concat(list(backend.map_tiles(measure, block.n_rows, tile_rows)), axis=1)
