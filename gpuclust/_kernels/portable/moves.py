"""This module updates each cluster's sums from the rows that changed cluster.

The order of its additions is part of the specification. The CPU's kernels keep it, so k-means gives the same bits
whether or not they have been compiled.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._backend.pairwise_sum import lane_sums
from gpuclust._backend.scatter_add import scatter_add
from gpuclust._backend.threads import until_cancelled
from gpuclust._data.block import Block
from gpuclust._kernels.portable.nearest import nearest_centers

Reassign = Callable[[Array, Array, Array], tuple[Array, Array, Array]]
"""Such a function takes centres, previous labels and anchors. It returns the new labels and their `tally_moves`."""

MAX_TURNOVER = 2.0**12
"""A cluster is summed afresh once this many times its present weight or scatter has passed through its sums. Until
then, the rounding error of its mean is of the order of 1e-12 of its radius at worst."""

_MAX_PARTS = 32
_MAX_PARTIAL_SUMS = 2**17
_ELEMENTS_PER_PART = 2**17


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
    scatters = squares - xp.sum(lane_sums(xp, means * sums), axis=1)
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


def count_parts(n_rows: int, n_clusters: int, n_features: int) -> int:
    """Choose how many equal parts of the rows the CPU sums apart. That fixes the order, so only the shape counts."""
    most = min(_MAX_PARTS, _MAX_PARTIAL_SUMS // (n_clusters * (n_features + 24)))
    return max(1, min(most, n_rows * (n_features + 16) // _ELEMENTS_PER_PART))


def ledger_from(xp: Any, squares: Array, weights: Array) -> Array:
    """Make the ledger from the (k, 2, 8) lanes of squares and the (k, 2) weights of the rows that joined and left."""
    lanes = xp.empty(squares.shape[::-1], dtype=squares.dtype, device=squares.device)
    lanes[...] = xp.permute_dims(squares, (2, 1, 0))  # In one layout, the lanes are always added in one order.
    ledger = xp.empty((weights.shape[0], 4), dtype=squares.dtype, device=squares.device)
    for column, sides in enumerate([weights.T, xp.sum(lanes, axis=0)]):
        ledger[:, column], ledger[:, column + 2] = sides[0, :] - sides[1, :], sides[0, :] + sides[1, :]
    return ledger


def tally_moves(block: Block, previous: Array, labels: Array, anchors: Array) -> tuple[Array, Array]:
    """Sum each part's moves in the order of the rows, and then add the parts in order."""
    backend, xp, (k, d) = block.backend, block.backend.xp, anchors.shape
    n_parts = count_parts(block.n_rows, k, d) if backend.on_host else 1
    tile_rows = backend.tile_rows(2 * d + 16, 4 * k) if backend.on_host else backend.tile_rows(4 * k + 2 * d + 16)
    # A row that moves has two entries, for the cluster that it joins and then for the one that it leaves.
    (moved,) = xp.nonzero(previous != labels)
    clusters = xp.reshape(xp.stack([xp.take(labels, moved), xp.take(previous, moved)], axis=1), (-1,))
    (entries,) = xp.nonzero(clusters >= 0)
    clusters, rows, leaves = xp.take(clusters, entries), xp.take(moved, entries >> 1), xp.astype(entries & 1, xp.int32)
    edges = [0, rows.shape[0]]
    if n_parts > 1:
        edges = xp.searchsorted(rows, backend.arange(n_parts + 1) * block.n_rows // n_parts).tolist()

    def tally(part: slice) -> tuple[Array, Array]:
        sums, sides = None, None
        for tile in until_cancelled(spans(edges[part.stop], tile_rows, edges[part.start])):
            offsets = block.points(rows[tile])
            offsets -= xp.take(anchors, clusters[tile], axis=0)
            terms = xp.concat([lane_sums(xp, offsets * offsets), xp.ones_like(offsets[:, :1])], axis=1)
            signed = 1.0 - 2.0 * xp.astype(leaves[tile], xp.float64)
            if block.weights is not None:
                weights = xp.take(block.weights, rows[tile])
                terms *= weights[:, None]
                signed *= weights
            offsets *= signed[:, None]
            sums = scatter_add(backend, sums, k, clusters[tile], offsets)
            sides = scatter_add(backend, sides, 2 * k, 2 * clusters[tile] + leaves[tile], terms)
        return sums, sides

    sums, sides = backend.full((k, d), 0.0), backend.full((2 * k, 9), 0.0)
    many = rows.shape[0] * (d + 16) > _ELEMENTS_PER_PART
    for own_sums, own_sides in backend.map_tiles(tally, n_parts, 1) if many else map(tally, spans(n_parts, 1)):
        if own_sums is not None:
            sums += own_sums
            sides += own_sides
    sides = xp.reshape(sides, (k, 2, 9))
    return sums, ledger_from(xp, sides[..., :8], sides[..., 8])
