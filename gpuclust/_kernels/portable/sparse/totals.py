"""This module totals clusters of sparse rows, and measures rows against their own centres.

The order of its additions on the CPU is part of the specification, and the CPU's kernels keep it.
"""

from gpuclust._backend import segments
from gpuclust._backend.arrays import Array
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._kernels.portable.sparse.exact import paired_distances
from gpuclust._kernels.portable.sparse.search import NEAR
from gpuclust._kernels.portable.sparse.vocabulary import Vocabulary
from gpuclust._kernels.reduced_distances import SQUARES


def group_totals(
    points: SparseRows, weights: Array | None, labels: Array, n_labels: int
) -> tuple[Array, SparseRows, Array]:
    """Find the weight, the sparse mean and the scatter of the rows that have each label.

    A cluster's entries in one column are summed as offsets from the first, so that a large common offset costs no
    digits. They are then merged with the cluster's zeros in that column (Chan, Golub and LeVeque, 1979).
    """
    backend, xp, labels = points.backend, points.backend.xp, points.backend.xp.astype(labels, points.backend.xp.int64)
    weights = backend.full(points.shape[0], 1.0) if weights is None else weights
    order = xp.argsort(labels, stable=True)
    in_clusters = xp.take(labels, order)
    edges = xp.searchsorted(in_clusters, backend.arange(n_labels + 1))
    totals = segments.segment_sums(backend, xp.take(weights, order), edges, in_clusters)

    (entries,) = xp.nonzero(xp.take(weights, points.rows) > 0)
    rows, columns = xp.take(points.rows, entries), xp.take(points.columns, entries)
    order = segments.sorting_order(backend, xp.take(labels, rows), columns, n_labels, points.n_columns)
    rows, columns, values = (
        xp.take(rows, order),
        xp.take(columns, order),
        xp.take(points.values, xp.take(entries, order)),
    )
    clusters, own = xp.take(labels, rows), xp.take(weights, rows)
    starts, owners = segments.runs_of(backend, clusters, columns)
    anchors, clusters, columns = (xp.take(each, starts[:-1]) for each in (values, clusters, columns))
    offsets = values - xp.take(anchors, owners)
    present, sums, squares = (
        segments.segment_sums(backend, terms, starts, owners) for terms in (own, own * offsets, own * offsets * offsets)
    )

    whole, shifts = xp.take(totals, clusters), sums / present
    stored_means, absent = anchors + shifts, xp.maximum(whole - present, 0.0)
    values = xp.where(absent > 0, (anchors * present + sums) / whole, stored_means)
    scatters = xp.maximum(squares - sums * shifts, 0.0) + stored_means * stored_means * (present * (absent / whole))
    means = SparseRows(
        backend, xp.searchsorted(clusters, backend.arange(n_labels + 1)), columns, values, points.n_columns
    )
    return totals, means, means.row_sums(scatters)


def own_distances(points: SparseRows, centers: SparseRows, labels: Array) -> Array:
    """Measure the squared distance from each row to `centers[label]`, reading only the row's columns where it can.

    The other columns add what is left of the centre's norm. If that has lost too many digits, all of them are read.
    """
    backend, xp, labels = points.backend, points.backend.xp, points.backend.xp.astype(labels, points.backend.xp.int64)
    vocabulary = Vocabulary.of(centers)
    keys = centers.rows * vocabulary.size + vocabulary.slots(centers)
    places = segments.look_up(backend, keys, xp.take(labels, points.rows) * vocabulary.size + vocabulary.slots(points))
    theirs = xp.take(xp.concat([centers.values, backend.full(1, 0.0)]), places)
    norms, differences = xp.take(centers.row_sums(centers.values * centers.values), labels), points.values - theirs
    squares = (norms - points.row_sums(theirs * theirs)) + points.row_sums(differences * differences)
    if xp.any(near := squares < NEAR * norms):
        squares[near] = paired_distances(SQUARES, points, xp.nonzero(near)[0], centers, labels[near])
    return squares
