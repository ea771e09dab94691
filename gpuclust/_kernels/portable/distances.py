"""Keys by direct float64 differences: the definition that every other path must equal."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.block import Block
from gpuclust._kernels.label_groups import Groups
from gpuclust._kernels.portable.screen import Screen
from gpuclust._primitives.metrics import SQUARED, Metric, Precomputed

_FEW_FEATURES = 8  # NumPy is slow along so short an axis, and sums it in order whichever way it is stored


def paired_reduced_distances(block: Block, metric: Metric, rows: Array, others: Array, which: Array) -> Array:
    """Between each of `rows` and the point of `others` that `which` pairs it with."""
    backend, xp = block.backend, block.backend.xp
    keys = backend.empty(rows.shape[0])
    for pairs in spans(rows.shape[0], backend.tile_rows(4 * block.n_features)):
        keys[pairs] = metric.keys(xp, block.points(rows[pairs]) - xp.take(others, which[pairs], axis=0))
    return keys


def cross_reduced_distances(block: Block, metric: Metric, rows: slice | Array, others: Array) -> Array:
    """(n_rows, n_others)."""
    backend, xp, points = block.backend, block.backend.xp, block.points(rows)[:, None, :]
    chunks = spans(others.shape[0], backend.tile_rows(points.shape[0] * block.n_features))
    if block.n_features >= _FEW_FEATURES or backend.name != "numpy":
        return xp.concat([metric.keys(xp, points - others[chunk, :]) for chunk in chunks], axis=1)
    points, others = points.transpose(2, 0, 1).copy(), others.T.copy()[:, None, :]
    return xp.concat([metric.keys(xp, (points - others[..., chunk]).transpose(1, 2, 0)) for chunk in chunks], axis=1)


def squares_by_product(block: Block, others: Array, bits: int) -> Callable[[slice], Array]:
    """For a slice of rows, their squared distances to `others`, good to about this many bits.

    A float64 product errs by about sqrt(d) 2^-53 of the two squared norms, so nearer pairs are measured directly.
    """
    xp = block.backend.xp
    origin = xp.mean(others, axis=0)
    centred, share = others - origin, 4 * block.n_features**0.5 * 2.0 ** (bits - 53)
    other_norms, minus_twice = row_dots(xp, centred, centred), -2 * centred.T

    def measure(rows: slice) -> Array:
        points = block.points(rows) - origin
        norms, keys = row_dots(xp, points, points)[:, None], points @ minus_twice
        keys += other_norms
        keys += norms
        # In a near pair the other norm is at most about this one.
        near = keys <= 4 * share * norms + 2.0**-960
        (flat,) = xp.nonzero(xp.reshape(near, (-1,)))
        if flat.shape[0]:
            keys[near] = paired_reduced_distances(
                block, SQUARED, flat // keys.shape[1] + rows.start, others, flat % keys.shape[1]
            )
        return keys

    return measure


def reduced_distances_to(block: Block, metric: Metric, others: Array) -> Callable[[Any], Array]:
    """`cross_reduced_distances` as a function of a slice or array of rows, for which a kernel can prepare `others` once."""
    return partial(cross_reduced_distances, block, metric, others=others)


def label_sums(block: Block, metric: Metric, points: Array, groups: Groups) -> Array:
    backend, xp = block.backend, block.backend.xp

    by_product = metric.family == "Squares" and block.n_features >= _FEW_FEATURES and block.n_rows > 64
    keys_of = squares_by_product(block, points, 40) if by_product else reduced_distances_to(block, metric, points)

    def measure(rows: slice) -> Array:
        given = isinstance(metric, Precomputed)  # then a point is its distances to every row
        keys = points[:, block.start + rows.start : block.start + rows.stop].T if given else keys_of(rows)
        shares = groups.membership(groups.columns[:, rows])
        if block.weights is not None:
            shares *= block.weights[rows, None]
        return (xp.sqrt(keys) if metric.rooted else keys).T @ shares

    return sum(backend.map_tiles(measure, block.n_rows, backend.tile_rows(points.shape[0] + groups.n_columns, 64)))


def settle(block: Block, rows: Array, others: Array, open_pairs: Array) -> Array:
    """(n_others, len(rows)): the squared distance where `open_pairs` is true, and infinity elsewhere."""
    xp = block.backend.xp
    which_other, which_row = xp.nonzero(open_pairs)
    settled = block.backend.full(open_pairs.shape, xp.inf)
    settled[open_pairs] = paired_reduced_distances(block, SQUARED, xp.take(rows, which_row), others, which_other)
    return settled


def own_distances(block: Block, centers: Array, labels: Array) -> Array:
    backend, xp = block.backend, block.backend.xp

    def measure(rows: slice) -> Array:
        return SQUARED.keys(xp, block.points(rows) - xp.take(centers, labels[rows], axis=0))

    return backend.fill_tiles(backend.empty(block.n_rows), measure, backend.tile_rows(2 * block.n_features))


def capped_distances(block: Block, others: Array, caps: Array) -> Array:
    backend, xp, screen = block.backend, block.backend.xp, Screen(block, others)

    def measure(rows: slice) -> Array:
        framed, norms = screen.frame_rows(rows)
        reach = xp.astype(screen.in_frame(caps[rows]), screen.dtype)
        open_pairs = screen.scores(framed) <= reach - norms + screen.slack(norms, reach)
        numbers = backend.arange(rows.stop - rows.start) + rows.start
        return xp.minimum(settle(block, numbers, others, open_pairs), caps[rows])

    tile_rows = backend.tile_rows(others.shape[0] + block.n_features)
    return xp.concat(list(backend.map_tiles(measure, block.n_rows, tile_rows)), axis=1)
