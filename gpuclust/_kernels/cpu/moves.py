"""What the rows that changed cluster add to each cluster's sums."""

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.launch import aligned, frozen, launch, round_up
from gpuclust._kernels.cpu.machine import lowest_bit, next_ticket, prefetch, stack_array
from gpuclust._kernels.cpu.rows import Rows, one_if_absent, optional
from gpuclust._kernels.cpu.vectors import bits, convert, fma, item, load, load_first, minimum, splat, store, total

_BATCH = 1024  # rows whose labels are compared before the moved ones, by then prefetched, are summed
_MAX_PARTS = 64
_MAX_PARTIAL_SUMS = 2**17
_ELEMENTS_PER_PART = 2**17


@inlined
def _add_row(rows: Rows, row: int, weight: float, anchors: Array, cluster: int, tallies: Array, at: int) -> None:
    """A cluster's tally is its sums, padded to whole vectors, and then its ledger."""
    n_features, factor, squares = anchors.shape[1], one_if_absent(rows.factors, row), splat(0.0, 8)
    for feature in range(0, n_features, 8):
        point = convert(load_first(rows.values, row * n_features + feature, n_features - feature, 8), np.float64)
        offsets = point * factor - load_first(anchors, cluster * n_features + feature, n_features - feature, 8)
        squares = fma(offsets, offsets, squares)
        store(tallies, at + feature, fma(offsets, weight, load(tallies, at + feature, 8)))
    at += tallies.shape[2] - 8
    square = weight * total(squares)
    store(tallies, at, item(tallies, at) + weight)
    store(tallies, at + 1, item(tallies, at + 1) + square)
    store(tallies, at + 2, item(tallies, at + 2) + abs(weight))
    store(tallies, at + 3, item(tallies, at + 3) + abs(square))


@kernel
def _tally(
    tickets: Array,
    n_shares: int,
    rows: Rows,
    weights: Array,
    previous: Array,
    labels: Array,
    anchors: Array,
    tallies: Array,
) -> None:
    """A ticket is one part of the rows and one share of the clusters, so each tally is summed in row order."""
    n_parts, n_clusters, stride = tallies.shape
    moved = stack_array(_BATCH, np.int64)
    while True:
        ticket = next_ticket(tickets)
        if ticket >= n_parts * n_shares:
            break
        part, share = ticket // n_shares, ticket % n_shares
        first, last = share * n_clusters // n_shares, (share + 1) * n_clusters // n_shares
        stop = (part + 1) * labels.size // n_parts
        for batch in range(part * labels.size // n_parts, stop, _BATCH):
            n_moved = 0
            for start in range(batch, minimum(batch + _BATCH, stop), 32):
                left = minimum(stop - start, 32)
                changed = bits(load_first(previous, start, left, 32) != load_first(labels, start, left, 32))
                while changed:
                    row = start + lowest_bit(changed)
                    prefetch(rows.values, row * anchors.shape[1])
                    prefetch(rows.values, (row + 1) * anchors.shape[1] - 1)
                    store(moved, n_moved, row)
                    n_moved, changed = n_moved + 1, changed & (changed - 1)
            for move in range(2 * n_moved):
                row, leaves = item(moved, move >> 1), move & 1
                cluster = np.int64(item(previous, row) if leaves else item(labels, row))
                if first <= cluster < last:
                    weight = one_if_absent(weights, row) * (1 - 2 * leaves)
                    _add_row(rows, row, weight, anchors, cluster, tallies, (part * n_clusters + cluster) * stride)


def tally_moves(
    rows: Rows, weights: Array | None, previous: Array, labels: Array, anchors: Array, threads: int
) -> tuple[Array, Array]:
    (n_rows, n_features), n_clusters = rows.values.shape, len(anchors)
    stride, work = round_up(n_features, 8) + 8, n_rows * (n_features + 16)
    # The parts fix the order of the sums, so their number depends on the shape alone. The shares do not matter.
    n_parts = max(1, min(_MAX_PARTS, _MAX_PARTIAL_SUMS // (n_clusters * stride), work // _ELEMENTS_PER_PART))
    n_shares = min(n_clusters, 1 if n_parts >= 4 * threads else threads)
    tallies = aligned((n_parts, n_clusters, stride), np.float64)
    args = n_shares, rows, optional(weights), frozen(previous), frozen(labels), frozen(anchors), tallies
    launch(lambda tickets, _: _tally(tickets, *args), n_parts * n_shares, work / 4, threads)
    merged = tallies[0] if n_parts == 1 else tallies.sum(axis=0)
    return merged[:, :n_features], merged[:, -8:-4]
