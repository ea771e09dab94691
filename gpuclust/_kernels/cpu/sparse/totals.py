"""These kernels take one cluster of sparse rows at a time, with a table that has an entry for each slot.

They give the bits of `portable/sparse/totals.py`.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.launch import aligned, launch, readonly, round_up
from gpuclust._kernels.cpu.simd.intrinsics import lowest_bit, next_ticket, prefetch
from gpuclust._kernels.cpu.simd.vectors import as_index, bits, item, load, maximum, minimum, splat, store
from gpuclust._kernels.cpu.sparse.exact import Entries, exact_distance, fetch_row
from gpuclust._kernels.portable.sparse.search import NEAR


class Clusters(NamedTuple):
    """Cluster j has the ascending rows `rows[starts[j]:starts[j + 1]]`."""

    starts: Array
    rows: Array
    n_entries: Array
    """Each cluster's rows have this many entries in all."""


@kernel
def _sort_by_counting(labels: Array, row_starts: Array, out: Clusters) -> None:
    """`out.starts` has a spare place, so that each cluster's start can serve as the cursor of the one before it."""
    for row in range(len(labels)):
        label, length = item(labels, row), item(row_starts, row + 1) - item(row_starts, row)
        store(out.starts, label + 2, item(out.starts, label + 2) + 1)
        store(out.n_entries, label, item(out.n_entries, label) + length)
    for label in range(2, len(out.starts)):
        store(out.starts, label, item(out.starts, label) + item(out.starts, label - 1))
    for row in range(len(labels)):
        cursor = item(labels, row) + 1
        store(out.rows, item(out.starts, cursor), row)
        store(out.starts, cursor, item(out.starts, cursor) + 1)


def clusters_of(points: Entries, labels: Array, n_labels: int) -> Clusters:
    out = Clusters(np.zeros(n_labels + 2, np.int64), np.empty(len(labels), np.int64), np.zeros(n_labels, np.int64))
    _sort_by_counting(readonly(labels.astype(np.int32, copy=False)), points.starts, out)
    return out._replace(starts=out.starts[:-1])


@inlined
def _fetched(points: Entries, clusters: Clusters, member: int) -> Any:
    """Return a member's row, and start fetching a later member's."""
    fetch_row(points, item(clusters.rows, minimum(member + 4, len(clusters.rows) - 1)))
    prefetch(points.starts, item(clusters.rows, minimum(member + 8, len(clusters.rows) - 1)))
    return item(clusters.rows, member)


class _Means(NamedTuple):
    """Cluster j may write its entries from `starts[j]` on, and writes `lengths[j]` of them."""

    starts: Array
    lengths: Array
    slots: Array
    data: Array
    weights: Array
    scatters: Array


@kernel
def _total(
    tickets: Array, points: Entries, weights: Array, clusters: Clusters, table: Array, marks: Array, out: _Means
) -> None:
    """A slot's four numbers in `table` are its anchor, and the sums of w, of w * offset and of w * offset^2."""
    while True:
        cluster = next_ticket(tickets)
        if cluster >= len(out.weights):
            break
        whole, scatter, place = 0.0, 0.0, item(out.starts, cluster)
        for member in range(item(clusters.starts, cluster), item(clusters.starts, cluster + 1)):
            row = _fetched(points, clusters, member)
            weight = item(weights, row) if weights.size else 1.0
            whole += weight
            for entry in range(item(points.starts, row), item(points.starts, row + 1) if weight > 0 else 0):
                slot, value = item(points.slots, entry), item(points.data, entry)
                present = item(table, 4 * slot + 1)
                anchor = item(table, 4 * slot) + value * (present == 0)  # A branch here could not be predicted.
                offset = value - anchor
                store(table, 4 * slot, anchor)
                store(table, 4 * slot + 1, present + weight)
                store(table, 4 * slot + 2, item(table, 4 * slot + 2) + weight * offset)
                store(table, 4 * slot + 3, item(table, 4 * slot + 3) + weight * offset * offset)
                store(marks, slot, 1)
        for first in range(0, len(marks) if whole > 0 else 0, 64):
            marked = bits(load(marks, first, 64) != 0)
            while marked:
                slot, marked = first + lowest_bit(marked), marked & (marked - 1)
                anchor, present = item(table, 4 * slot), item(table, 4 * slot + 1)
                sums, squares = item(table, 4 * slot + 2), item(table, 4 * slot + 3)
                store(table, 4 * slot, splat(0.0, 4))
                store(marks, slot, 0)
                shift, absent = sums / present, maximum(whole - present, 0.0)
                mean = anchor + shift
                scatter += maximum(squares - sums * shift, 0.0) + mean * mean * (present * (absent / whole))
                store(out.slots, place, slot)
                store(out.data, place, (anchor * present + sums) / whole if absent > 0 else mean)
                place += 1
        store(out.lengths, cluster, place - item(out.starts, cluster))
        store(out.weights, cluster, whole)
        store(out.scatters, cluster, scatter)


@kernel
def _close_gaps(means: _Means, slots: Array, data: Array) -> None:
    place = as_index(0)
    for cluster in range(len(means.lengths)):
        for entry in range(item(means.starts, cluster), item(means.starts, cluster) + item(means.lengths, cluster)):
            store(slots, place, item(means.slots, entry))
            store(data, place, item(means.data, entry))
            place += 1


def group_totals(
    points: Entries, n_slots: int, weights: Array | None, labels: Array, n_labels: int, threads: int
) -> tuple[Array, tuple[Array, Array, Array], Array]:
    """Return the clusters' weights, the starts, slots and values of their means, and their scatters."""
    clusters, weights = clusters_of(points, labels, n_labels), readonly(np.empty(0) if weights is None else weights)
    room = np.minimum(clusters.n_entries, n_slots)
    size, per_cluster = int(room.sum()), (np.empty(n_labels), np.empty(n_labels))
    out = _Means(room.cumsum() - room, np.empty_like(room), np.empty(size, np.int64), np.empty(size), *per_cluster)

    def run(tickets: Array, worker: int) -> None:
        _total(
            tickets,
            points,
            weights,
            clusters,
            aligned(4 * n_slots, float),
            aligned(round_up(n_slots, 64), np.int8),
            out,
        )

    launch(run, n_labels, 16 * (len(points.data) - n_slots), threads)
    starts = np.concatenate([[0], out.lengths.cumsum()])
    slots, data = np.empty(starts[-1], np.int64), np.empty(starts[-1])
    _close_gaps(out, slots, data)
    return out.weights, (starts, slots, data), out.scatters


@kernel
def _measure_own(
    tickets: Array, points: Entries, centers: Entries, clusters: Clusters, absolute: bool, table: Array, out: Array
) -> None:
    while True:
        cluster = next_ticket(tickets)
        if cluster >= len(clusters.starts) - 1:
            break
        first, last, norm = item(centers.starts, cluster), item(centers.starts, cluster + 1), 0.0
        for entry in range(first, last):
            store(table, item(centers.slots, entry), item(centers.data, entry))
            norm += item(centers.data, entry) * item(centers.data, entry)
        for member in range(item(clusters.starts, cluster), item(clusters.starts, cluster + 1)):
            row, covered, apart = _fetched(points, clusters, member), 0.0, 0.0
            for entry in range(item(points.starts, row), item(points.starts, row + 1)):
                theirs = item(table, item(points.slots, entry))
                difference = item(points.data, entry) - theirs
                covered, apart = covered + theirs * theirs, apart + difference * difference
            squared = (norm - covered) + apart
            store(
                out, row, exact_distance(absolute, points, row, centers, cluster) if squared < NEAR * norm else squared
            )
        for entry in range(first, last):
            store(table, item(centers.slots, entry), 0.0)


def own_distances(points: Entries, n_slots: int, centers: Entries, labels: Array, threads: int) -> Array:
    n_centers, out = len(centers.starts) - 1, np.empty(len(labels))
    args = points, centers, clusters_of(points, labels, n_centers), False
    cycles = 8 * (len(points.data) + len(centers.data) - n_slots)
    launch(lambda tickets, _: _measure_own(tickets, *args, np.zeros(n_slots), out), n_centers, cycles, threads)
    return out
