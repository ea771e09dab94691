"""This kernel updates each cluster's sums from the rows that changed cluster."""

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.engine.rows import Rows, one_if_absent, optional, prefetch_row
from gpuclust._kernels.cpu.launch import aligned, launch, readonly, round_up
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, lowest_bit, next_ticket, prefetch, stack_array
from gpuclust._kernels.cpu.simd.vectors import (
    as_index,
    bits,
    convert,
    fma,
    item,
    load,
    load_first,
    minimum,
    splat,
    store,
)

_BATCH = 1024  # This many rows' labels are compared, and the moved rows prefetched, before those are summed.
_AHEAD = 8  # Prefetching runs this many rows ahead.
_MAX_PARTS = 32
_MAX_PARTIAL_SUMS = 2**17
_ELEMENTS_PER_PART = 2**17


# A cluster's tally holds its sums, padded to whole vectors, and then a ledger. The ledger has one vector for the rows
# that joined and one for those that left, which add up to their weighted squared offsets. Their two weights follow.
_SQUARES, _WEIGHTS, _LEDGER = 0, 16, 24
_TO_LEDGER = np.array([[0, 1, 0, 1]] * 8 + [[0, -1, 0, 1]] * 8 + [[1, 0, 1, 0], [-1, 0, 1, 0]] + [[0] * 4] * 6, float)


@inlined
def _add_row(
    rows: Rows, row: int, weight: float, leaves: int, anchors: Array, cluster: int, tallies: Array, at: int
) -> None:
    n_features, factor, squares = rows.values.shape[1], one_if_absent(rows.factors, row), splat(0.0, 8)
    signed, feature = -weight if leaves else weight, 0
    while feature < n_features:
        point = convert(load_first(rows.values, row * n_features + feature, n_features - feature, 8), np.float64)
        offsets = point * factor - load(anchors, cluster * anchors.shape[1] + feature, 8)
        squares = fma(offsets, offsets, squares)
        store(tallies, at + feature, fma(offsets, signed, load(tallies, at + feature, 8)))
        feature += 8
    squares_at, weight_at = at + feature + _SQUARES + 8 * leaves, at + feature + _WEIGHTS + leaves
    store(tallies, squares_at, fma(squares, weight, load(tallies, squares_at, 8)))
    store(tallies, weight_at, item(tallies, weight_at) + weight)


@kernel
def _tally(
    tickets: Array,
    n_groups: int,
    rows: Rows,
    weights: Array,
    previous: Array,
    labels: Array,
    anchors: Array,
    tallies: Array,
) -> None:
    """Tally the moves. A ticket is one part of the rows and one group of clusters, so each sum is in row order."""
    n_parts, n_clusters, stride = tallies.shape
    moved, n_features = stack_array(_BATCH, np.int64), rows.values.shape[1]
    while True:
        ticket = next_ticket(tickets)
        if ticket >= n_parts * n_groups:
            break
        part, group = ticket // n_groups, ticket % n_groups
        first, last = group * n_clusters // n_groups, (group + 1) * n_clusters // n_groups
        stop = (part + 1) * labels.size // n_parts
        for batch in range(part * labels.size // n_parts, stop, _BATCH):
            if cancelled(tickets):
                return
            n_moved = 0
            for start in range(batch, minimum(batch + _BATCH, stop), 32):
                if start + 32 <= stop:
                    changed = bits(load(previous, start, 32) != load(labels, start, 32))
                else:
                    changed = bits(
                        load_first(previous, start, stop - start, 32) != load_first(labels, start, stop - start, 32)
                    )
                while changed:
                    row = start + lowest_bit(changed)
                    prefetch(rows.values, row * n_features)
                    store(moved, n_moved, row)
                    n_moved, changed = n_moved + 1, changed & (changed - 1)
            for leaves in range(2):
                membership = previous if leaves else labels
                for move in range(n_moved):
                    row = item(moved, move)
                    cluster = as_index(item(membership, row))
                    if n_features > 8 and not leaves:
                        prefetch_row(rows.values, item(moved, minimum(move + _AHEAD, n_moved - 1)))
                    if first <= cluster < last:
                        at = (part * n_clusters + cluster) * stride
                        _add_row(rows, row, one_if_absent(weights, row), leaves, anchors, cluster, tallies, at)


def tally_moves(
    rows: Rows, weights: Array | None, previous: Array, labels: Array, anchors: Array, threads: int
) -> tuple[Array, Array]:
    (n_rows, n_features), n_clusters = rows.values.shape, len(anchors)
    padded, work = round_up(n_features, 8), n_rows * (n_features + 16)
    stride = padded + _LEDGER
    if padded > n_features:
        anchors = np.concatenate([anchors, np.zeros((n_clusters, padded - n_features))], axis=1)
    # The parts fix the order of the sums, so their number depends on the shape alone. The groups affect no result.
    n_parts = max(1, min(_MAX_PARTS, _MAX_PARTIAL_SUMS // (n_clusters * stride), work // _ELEMENTS_PER_PART))
    n_groups = min(n_clusters, 1 if n_parts >= 4 * threads else threads)
    tallies = aligned((n_parts, n_clusters, stride), np.float64)
    args = n_groups, rows, optional(weights), readonly(previous), readonly(labels), readonly(anchors), tallies
    launch(lambda tickets, _: _tally(tickets, *args), n_parts * n_groups, work / 4, threads)
    merged = tallies[0] if n_parts == 1 else tallies.sum(axis=0)
    return merged[:, :n_features], merged[:, padded:] @ _TO_LEDGER
