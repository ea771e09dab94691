"""This module measures reduced distances by direct float64 differences, which every other path must equal."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._backend.threads import until_cancelled
from gpuclust._data.block import Block
from gpuclust._kernels.label_groups import Groups
from gpuclust._kernels.portable.screen import Screen
from gpuclust._kernels.reduced_distances import FEW_FEATURES, SQUARES, ReducedDistance

_SMALL_MATRIX = 2**17
_SIDE, _MOST_SUMS = 256, 2**22


def paired_reduced_distances(
    block: Block, distance: ReducedDistance, rows: Array, others: Array, which: Array
) -> Array:
    """Measure the reduced distance between each of `rows` and the point of `others` that `which` pairs it with."""
    backend, xp = block.backend, block.backend.xp
    reduced = backend.empty(rows.shape[0])
    for pairs in until_cancelled(spans(rows.shape[0], backend.tile_rows(4 * block.n_features))):
        reduced[pairs] = distance.of_differences(xp, block.points(rows[pairs]) - xp.take(others, which[pairs], axis=0))
    return reduced


def is_worth_a_product(block: Block) -> bool:
    """Say whether `squares_by_product` is quicker on this block than differences in portable code."""
    return block.n_features >= FEW_FEATURES and block.n_rows > 64


def squares_by_product(block: Block, others: Array, bits: int) -> Callable[[slice], Array]:
    """Make a function from a slice of rows to their squared distances to `others`, good to about this many bits.

    A float64 product errs by about sqrt(d) 2^-53 of the two squared norms, so nearer pairs are measured directly.
    """
    xp = block.backend.xp
    origin = xp.mean(others, axis=0)
    centred, relative_error = others - origin, 4 * block.n_features**0.5 * 2.0 ** (bits - 53)
    other_norms = row_dots(xp, centred, centred)
    centred *= -2
    # BLAS has quick kernels for small matrices in C order, and would pack a large one anyway.
    minus_twice = block.backend.transposed(centred) if centred.size <= _SMALL_MATRIX else centred.T

    def measure(rows: slice) -> Array:
        points = block.offsets(rows, origin)
        norms = row_dots(xp, points, points)[:, None]
        reduced = block.backend.interruptible(
            points.shape[0] * minus_twice.size / 4, operator.matmul, points, minus_twice
        )
        reduced += other_norms
        reduced += norms
        # In a near pair the other norm is at most about this one.
        near = reduced <= 4 * relative_error * norms + 2.0**-960
        (flat,) = xp.nonzero(xp.reshape(near, (-1,)))
        if flat.shape[0]:
            reduced[near] = paired_reduced_distances(
                block, SQUARES, flat // reduced.shape[1] + rows.start, others, flat % reduced.shape[1]
            )
        return reduced

    return measure


def reduced_distances_to(
    block: Block, distance: ReducedDistance, others: Array, same_bits: bool = False
) -> Callable[[Any], Array]:
    return partial(distance.between, block, others=others)


def label_sums(block: Block, distance: ReducedDistance, rooted: bool, points: Array, groups: Groups) -> Array:
    backend, xp = block.backend, block.backend.xp
    if points.shape[0] > (most := 16 * backend.tile_rows(64)):  # A tile of 64 rows would take too much time and memory.
        parts = spans(points.shape[0], most)
        return xp.concat([label_sums(block, distance, rooted, points[part, :], groups) for part in parts])
    by_product = distance.has_product_form and is_worth_a_product(block)
    reduced_of = squares_by_product(block, points, 40) if by_product else reduced_distances_to(block, distance, points)

    def measure(rows: slice) -> Array:
        reduced = reduced_of(rows)
        memberships = groups.membership(groups.columns[:, rows])
        if block.weights is not None:
            memberships *= block.weights[rows, None]
        return (xp.sqrt(reduced) if rooted else reduced).T @ memberships

    return sum(backend.map_tiles(measure, block.n_rows, backend.tile_rows(points.shape[0] + groups.n_columns, 64)))


def self_label_sums(block: Block, distance: ReducedDistance, rooted: bool, groups: Groups) -> Array | None:
    """Meet each pair once, in square tiles. Rows are sorted by their labels, so that a tile adds to few groups.

    That pays only for products on the CPU, and takes several copies of the sums.
    """
    backend, xp, shape = block.backend, block.backend.xp, (block.n_rows, groups.n_columns)
    by_product = distance.has_product_form and is_worth_a_product(block)
    if not (backend.on_host and by_product and block.n_rows >= 4 * _SIDE and math.prod(shape) <= _MOST_SUMS):
        return None
    order, tiles = groups.runs.order, spans(block.n_rows, _SIDE)
    block, memberships = block.subset(order), groups.membership(groups.columns[:, order])
    if block.weights is not None:
        memberships *= block.weights[:, None]
    used = [xp.nonzero(xp.any(memberships[tile], axis=0))[0] for tile in tiles]
    weights = [memberships[tile, columns] for tile, columns in zip(tiles, used, strict=True)]

    def meet_later_tiles(span: slice) -> tuple[Array, Array]:
        """Return one tile's sums over itself and the later tiles, and what it adds to the later rows' sums."""
        ours, own = span.start, tiles[span.start]
        reduced_of = squares_by_product(block, block.points(own), 40)
        sums, added = backend.full((own.stop - own.start, shape[1]), 0.0), []
        for theirs in until_cancelled(range(ours, len(tiles))):
            reduced = reduced_of(tiles[theirs])
            distances = xp.sqrt(reduced, out=reduced) if rooted else reduced
            sums[:, used[theirs]] += distances.T @ weights[theirs]
            added.append(distances @ weights[ours])
        return sums, xp.concat(added)[len(sums) :]

    total = backend.full(shape, 0.0)
    for tile, columns, (sums, added) in zip(
        tiles, used, backend.map_tiles(meet_later_tiles, len(tiles), 1), strict=True
    ):
        total[tile] += sums
        total[tile.stop :, columns] += added
    return total[xp.argsort(order)]


def settle(block: Block, rows: Array, others: Array, open_pairs: Array) -> Array:
    """Measure the (n_others, len(rows)) squared distances where `open_pairs` is true, and give infinity elsewhere."""
    xp = block.backend.xp
    which_other, which_row = xp.nonzero(open_pairs)
    settled = block.backend.full(open_pairs.shape, xp.inf)
    settled[open_pairs] = paired_reduced_distances(block, SQUARES, xp.take(rows, which_row), others, which_other)
    return settled


def own_distances(block: Block, centers: Array, labels: Array) -> Array:
    backend, xp = block.backend, block.backend.xp

    def measure(rows: slice) -> Array:
        differences = xp.take(centers, labels[rows], axis=0)
        differences -= block.points(rows)
        return SQUARES.of_differences(xp, differences)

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
