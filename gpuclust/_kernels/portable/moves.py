"""This module updates each cluster's sums from the rows that changed cluster."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from gpuclust._backend.arrays import Array
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.block import Block
from gpuclust._kernels.portable.nearest import nearest_centers

Reassign = Callable[[Array, Array, Array], tuple[Array, Array, Array]]
"""Such a function takes centres, previous labels and anchors. It returns the new labels and their `tally_moves`."""

MAX_TURNOVER = 2.0**12
"""A cluster is summed afresh once this many times its present weight or scatter has passed through its sums. Until
then, the rounding error of its mean is of the order of 1e-12 of its radius at worst."""

_MATMUL_ROWS = 256
_MAX_MEMBERSHIPS = 2**22


class RunningSums(NamedTuple):
    """These are the results of `tally_moves` about `anchors`, added up over all the moves so far."""

    sums: Array
    ledger: Array
    anchors: Array


def update_totals(
    block: Block, running: RunningSums, added: Array, entries: Array
) -> tuple[Array, Array, Array, Array]:
    xp, (sums, ledger, anchors) = block.backend.xp, running
    sums += added
    ledger += entries
    weights, squares, weight_turnover, square_turnover = (ledger[:, column] for column in range(4))
    unreliable = weight_turnover >= MAX_TURNOVER * weights
    means = sums / xp.where(unreliable, xp.inf, weights)[:, None]
    scatters = squares - row_dots(xp, means, sums)
    means += anchors
    # Nothing is gained where the sums hold no removed row and the anchor is the mean to the last bit.
    improvable = (square_turnover != squares) | xp.any(means != anchors, axis=1)
    blurred = (square_turnover > MAX_TURNOVER * scatters) & improvable
    stale = xp.where(unreliable, weight_turnover > 0, blurred)
    return xp.asarray(weights, copy=True), means, xp.maximum(scatters, 0.0), stale


def in_two_reads(label: Callable[[Array], Array], tally: Callable[..., tuple[Array, Array]]) -> Reassign:
    def reassign(centers: Array, previous: Array, anchors: Array) -> tuple[Array, Array, Array]:
        labels = label(centers)
        return labels, *tally(previous, labels, anchors)

    return reassign


def reassigner(block: Block, n_centers: int) -> Reassign:
    """Label every row afresh in each call, since this body keeps no bounds."""
    return in_two_reads(partial(nearest_centers, block), partial(tally_moves, block))


def tally_moves(block: Block, previous: Array, labels: Array, anchors: Array) -> tuple[Array, Array]:
    backend, xp, (n_clusters, n_features) = block.backend, block.backend.xp, anchors.shape
    clusters = backend.arange(n_clusters, xp.int32)[:, None]

    def side(membership: Array, moved: Array) -> Array:
        """Sum w (x - anchor), w and w |x - anchor|^2 over the rows `moved`, for each cluster."""

        def tally(span: slice) -> Array:
            rows = moved[span]
            own = xp.take(membership, rows)
            offsets = block.points(rows)
            offsets -= xp.take(anchors, own, axis=0)
            # The standard has no scatter-add, and CuPy's uses float atomics; a product is repeatable everywhere.
            shares = xp.astype(clusters == own, xp.float64)
            if block.weights is not None:
                shares *= xp.take(block.weights, rows)
            squares = shares @ row_dots(xp, offsets, offsets)[:, None]
            return xp.concat([shares @ offsets, xp.sum(shares, axis=1, keepdims=True), squares], axis=1)

        width = 2 * (n_clusters + n_features)
        tile_rows = backend.tile_rows(width, at_least=min(_MATMUL_ROWS, 2 * n_clusters, _MAX_MEMBERSHIPS // width + 1))
        return sum(backend.map_tiles(tally, moved.shape[0], tile_rows), backend.full((n_clusters, n_features + 2), 0))

    (moved,) = xp.nonzero(previous != labels)
    gained, lost = side(labels, moved), side(previous, moved[xp.take(previous, moved) >= 0])
    net = gained - lost
    return net[:, :n_features], xp.concat([net[:, n_features:], gained[:, n_features:] + lost[:, n_features:]], axis=1)
