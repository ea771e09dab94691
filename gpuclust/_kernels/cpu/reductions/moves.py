"""This kernel updates each cluster's sums from the rows that changed cluster, to the same bits as the portable body."""

from typing import Any

import numpy as np

from gpuclust._backend import host_namespace
from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.engine.rows import Rows, one_if_absent, optional
from gpuclust._kernels.cpu.launch import aligned, launch, readonly, round_up
from gpuclust._kernels.cpu.reductions.bounds import enqueue
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, next_ticket, prefetch, stack_array
from gpuclust._kernels.cpu.simd.vectors import (
    as_index,
    bits,
    convert,
    item,
    load,
    load_first,
    minimum,
    splat,
    store,
)
from gpuclust._kernels.portable.moves import count_parts, ledger_from

_BATCH = 4096  # Up to this many moved rows are listed before they are summed.
_ENTRIES, _LOW_HALF = 2 * _BATCH, 2**32 - 1
_BYTES_AHEAD = 4096  # Prefetching runs about this far ahead.
_CACHED_SUMS = 2**15  # With more sums than this, rows are taken cluster by cluster, so that those stay in the cache.

# A cluster's tally holds its sums, padded to whole vectors, and then a ledger. The ledger has one vector for the rows
# that joined and one for those that left, which add up to their weighted squared offsets. Their two weights follow.
_SQUARES, _WEIGHTS, _LEDGER = 0, 16, 24


@inlined
def _add_offsets(stored: Any, factor: float, signed: float, anchors: Array, first: int, tallies: Array, at: int) -> Any:
    offsets = convert(stored, np.float64) * factor - load(anchors, first, 8)
    store(tallies, at, offsets * signed + load(tallies, at, 8))
    return offsets


@inlined
def _add_row(
    rows: Rows, row: int, later: int, weight: float, leaves: int, anchors: Array, cluster: int, tallies: Array, at: int
) -> None:
    """Add one row to a tally. The row `later` is fetched meanwhile, a little at a time, which hides the wait."""
    n_features, factor, squares = rows.values.shape[1], one_if_absent(rows.factors, row), splat(0.0, 8)
    signed, first, anchor, feature = weight * (1 - 2 * leaves), row * n_features, cluster * anchors.shape[1], 0
    while feature + 8 <= n_features:
        prefetch(rows.values, later * n_features + feature)
        stored = load(rows.values, first + feature, 8)
        offsets = _add_offsets(stored, factor, signed, anchors, anchor + feature, tallies, at + feature)
        squares, feature = offsets * offsets + squares, feature + 8
    prefetch(rows.values, later * n_features + n_features - 1)
    if feature < n_features:
        prefetch(rows.values, later * n_features + feature)
        stored = load_first(rows.values, first + feature, n_features - feature, 8)
        offsets = _add_offsets(stored, factor, signed, anchors, anchor + feature, tallies, at + feature)
        squares, feature = offsets * offsets + squares, feature + 8
    squares_at, weight_at = at + feature + _SQUARES + 8 * leaves, at + feature + _WEIGHTS + leaves
    store(tallies, squares_at, squares * weight + load(tallies, squares_at, 8))
    store(tallies, weight_at, item(tallies, weight_at) + weight)


@inlined
def _list_moved(previous: Array, labels: Array, start: int, end: int, moved: Array) -> Any:
    """List about a batch of the rows whose label changed, and return their number and the row to go on from."""
    n_moved = as_index(0)
    while start < end and n_moved <= _BATCH - 64:
        if start + 32 <= end:
            changed = bits(load(previous, start, 32) != load(labels, start, 32))
        else:
            changed = bits(load_first(previous, start, end - start, 32) != load_first(labels, start, end - start, 32))
        n_moved, start = enqueue(moved, n_moved, changed, start), start + 32
    return n_moved, start


@inlined
def _choose(previous: Array, labels: Array, moved: Array, n_moved: int, clusters: Any, entries: Array) -> Any:
    """List the entries whose cluster is in a range, in order.

    An entry holds its cluster in the high half, and in the low half twice its place in `moved`, plus 1 if it leaves.
    """
    (first, last), count = clusters, as_index(0)
    for move in range(n_moved):
        for leaves in range(2):
            cluster = as_index(item(previous if leaves else labels, item(moved, move)))
            store(entries, count, cluster << 32 | 2 * move + leaves)
            count += (first <= cluster) & (cluster < last)
    return count


@inlined
def _sort_by_cluster(entries: Array, count: int, places: Array, out: Array) -> None:
    for cluster in range(places.size):
        store(places, cluster, 0)
    for at in range(count):
        store(places, item(entries, at) >> 32, item(places, item(entries, at) >> 32) + 1)
    start = as_index(0)
    for cluster in range(places.size):
        start += item(places, cluster)
        store(places, cluster, start - item(places, cluster))
    for at in range(count):
        cluster = item(entries, at) >> 32
        store(out, item(places, cluster), item(entries, at))
        store(places, cluster, item(places, cluster) + 1)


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
    places: Array,
) -> None:
    """Tally the moves. A ticket is one part of the rows and one group of clusters, so each sum is in row order."""
    (n_parts, n_clusters, stride), values = tallies.shape, rows.values
    moved, listed = stack_array(_BATCH, np.int64), stack_array(_ENTRIES, np.int64)
    entries = stack_array(_ENTRIES, np.int64) if places.size else listed
    ahead = minimum(_BYTES_AHEAD // (values.shape[1] * values.itemsize) + 2, 32)
    while True:
        ticket = next_ticket(tickets)
        if ticket >= n_parts * n_groups:
            break
        part, group = ticket // n_groups, ticket % n_groups
        clusters = group * n_clusters // n_groups, (group + 1) * n_clusters // n_groups
        start, stop = part * labels.size // n_parts, (part + 1) * labels.size // n_parts
        while start < stop and not cancelled(tickets):
            n_moved, start = _list_moved(previous, labels, start, stop, moved)
            count = _choose(previous, labels, moved, n_moved, clusters, listed)
            if places.size:
                _sort_by_cluster(listed, count, places, entries)
            for place in range(count):
                entry, following = item(entries, place), item(entries, minimum(place + ahead, count - 1))
                row, later = item(moved, (entry & _LOW_HALF) >> 1), item(moved, (following & _LOW_HALF) >> 1)
                cluster, weight = entry >> 32, one_if_absent(weights, row)
                at = (part * n_clusters + cluster) * stride
                _add_row(rows, row, later, weight, entry & 1, anchors, cluster, tallies, at)


def tally_moves(
    rows: Rows, weights: Array | None, previous: Array, labels: Array, anchors: Array, threads: int
) -> tuple[Array, Array]:
    (n_rows, n_features), n_clusters = rows.values.shape, len(anchors)
    padded, work = round_up(n_features, 8), n_rows * (n_features + 16)
    stride = padded + _LEDGER
    if padded > n_features:
        anchors = np.concatenate([anchors, np.zeros((n_clusters, padded - n_features))], axis=1)
    n_parts = count_parts(n_rows, n_clusters, n_features)
    n_groups = min(n_clusters, 1 if n_parts >= 4 * threads else threads)  # The groups affect no result.
    tallies = aligned((n_parts, n_clusters, stride), np.float64)
    args = n_groups, rows, optional(weights), readonly(previous), readonly(labels), readonly(anchors), tallies
    n_places = n_clusters if n_clusters * stride > _CACHED_SUMS and n_clusters <= _BATCH else 0
    launch(
        lambda tickets, _: _tally(tickets, *args, np.empty(n_places, np.int64)), n_parts * n_groups, work / 4, threads
    )
    merged = tallies[0] if n_parts == 1 else tallies.sum(axis=0)
    ledgers = merged[:, padded:].reshape(n_clusters, 3, 8)
    return merged[:, :n_features], ledger_from(host_namespace, ledgers[:, :2], ledgers[:, 2, :2])
